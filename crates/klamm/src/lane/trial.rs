//! The attempts at one record or batch: waiting for leave to call, and calling.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout_at};

use super::holds::{CLOSING, Held, NO_CALL, NO_FETCH, NO_NEW};
use super::quarantine::Company;
use super::reader::GIVE_BACK_AFTER;
use super::{Input, Lane, Role};
use crate::exec::{Runner, Setback};
use crate::policy::Failing;
use crate::throttle::{Class, Permit, Standstill};
use crate::{Failure, HoldReason};

/// A service that is not ready for this long shows as overload.
const NOT_READY_PATIENCE: Duration = Duration::from_secs(1);

/// Why an attempt ended without success.
pub(super) enum Break {
    Setback(Setback),
    /// An operator asked to dead-letter the record, with these words.
    Skipped(String),
    /// The lane is held for some other cause, and the record must not keep its batch in memory meanwhile.
    Held,
    Closing,
}

impl From<Setback> for Break {
    fn from(setback: Setback) -> Self {
        Self::Setback(setback)
    }
}

pub(super) struct Trial<'a> {
    pub lane: &'a Lane,
    /// The record that holds are shown on, and that an operator can skip: in a batch, the first.
    pub offset: i64,
    /// Whether it has had no attempt yet, and so must wait for any record that holds the lane.
    pub is_new: bool,
    /// Whether the last call was refused.
    pub was_refused: bool,
    /// Whether it has let go of its batch for a hold, and so may wait out any further one.
    pub has_let_go: bool,
    pub failing: Option<Failing>,
    /// The end of the wait that the last failure asked for.
    pub asked_until: Option<Instant>,
    /// Waits in a row that use up no attempts.
    pub stalls: u32,
    pub held: Option<Held>,
    pub permit: Option<Permit<'a>>,
    /// The lane's one turn to probe.
    pub probe: Option<MutexGuard<'a, ()>>,
    pub company: Option<Company>,
}

impl<'a> Trial<'a> {
    #[inline]
    pub fn new(lane: &'a Lane, offset: i64) -> Self {
        Self {
            lane,
            offset,
            is_new: true,
            was_refused: false,
            has_let_go: false,
            failing: None,
            asked_until: None,
            stalls: 0,
            held: None,
            permit: None,
            probe: None,
            company: None,
        }
    }

    /// Whether a new record may be called at once, with no trial unless the call fails or has to wait.
    #[inline]
    pub fn is_needless(lane: &Lane) -> bool {
        !lane.holds.any(NO_CALL | NO_NEW | CLOSING)
            && !Company::is_needed(lane)
            && lane.runtime.throttle.is_open()
            && lane.output.has_room()
    }

    /// Whether an attempt may begin without [`begin`](Self::begin).
    #[inline]
    pub fn is_clear(&self) -> bool {
        !self.lane.holds.any(self.obstacles() | CLOSING) && !self.was_refused && !Company::is_needed(self.lane)
    }

    /// Waits until an attempt may begin. A refused record waits for its probe here, before it is decoded again.
    pub async fn begin(&mut self) -> Result<(), Break> {
        let lane = self.lane;
        self.wait(self.until_unheld()).await??;
        let mut class = self.flowing_class();
        if self.was_refused {
            let turn = self.wait(lane.probe_turn.lock()).await?;
            loop {
                let released = lane.released.notified();
                let Some(pause) = *lane.pause.lock() else { break };
                if pause.due <= Instant::now() {
                    (class, self.probe) = (pause.class(), Some(turn));
                    break;
                }
                drop(self.wait(timeout_at(pause.due, released)).await?);
            }
        }
        // Company comes before a permit everywhere, or two lanes could each hold what the other waits for.
        if Company::is_needed(lane) {
            self.company = Some(self.wait(Company::join(lane)).await?);
        }
        if self.was_refused {
            self.permit = Some(self.queue(class).await?);
            if self.probe.is_none() {
                self.held = None;
            }
        }
        Ok(())
    }

    /// Decodes the record and runs its steps, which adds its items to the runner's.
    #[inline]
    pub async fn prepare(&mut self, runner: &mut Runner<'_>, input: &Input) -> Result<(), Break> {
        let prepared = runner.prepare(input.meta.clone());
        self.finish_steps(runner, prepared).await
    }

    /// Waits for the async steps, if [`Runner::prepare`] left any.
    #[inline]
    pub async fn finish_steps(
        &mut self,
        runner: &mut Runner<'_>,
        prepared: Result<bool, Setback>,
    ) -> Result<(), Break> {
        if !prepared? {
            runner.finish(self.admit().await?).await?;
        }
        Ok(())
    }

    /// Calls the ending with the runner's first `count` items.
    #[inline]
    pub async fn call(&mut self, runner: &mut Runner<'_>, count: usize) -> Result<(), Break> {
        let (lane, offset) = (self.lane, self.offset);
        loop {
            if !lane.output.has_room() {
                self.wait(lane.output.room()).await?;
            }
            self.admit().await?;
            match poll_fn(|cx| Poll::Ready(runner.poll_ready(cx))).await {
                Poll::Ready(ready) => ready?,
                Poll::Pending => Box::pin(self.until_ready(runner)).await?,
            }
            let began = runner.latency.start();
            let answer = poll_fn(|cx| Poll::Ready(runner.call(count, offset, cx))).await;
            if self.finish_call(runner, answer, began).await? {
                return Ok(());
            }
        }
    }

    /// Sees a call to its end, from its first `answer`. After `false` it must be made again.
    #[inline]
    pub async fn finish_call(
        &mut self,
        runner: &mut Runner<'_>,
        answer: Poll<Result<(), Setback>>,
        began: Option<Instant>,
    ) -> Result<bool, Break> {
        let permit = self.permit.get_or_insert_with(|| self.lane.runtime.throttle.unasked());
        let answer = match answer {
            Poll::Ready(answer) => answer,
            Poll::Pending => runner.finish(permit).await,
        };
        if let Some(began) = began {
            runner.latency.stop(began);
        }
        if let Err(setback) = answer {
            return Box::pin(self.look_up(setback)).await.map(|()| false);
        }
        self.succeed();
        self.lane.reset_streak();
        Ok(true)
    }

    /// The downstream answered a call, if there was one, and nothing holds the record any more.
    #[inline]
    pub fn succeed(&mut self) {
        self.answered();
        if !self.is_new {
            (self.failing, self.stalls, self.held) = (None, 0, None);
        }
    }

    #[inline]
    pub fn answered(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.accepted();
        }
        self.unpause();
    }

    #[inline]
    pub fn unpause(&mut self) {
        self.was_refused = false;
        if let Some(_turn) = self.probe.take() {
            *self.lane.pause.lock() = None;
        }
    }

    /// Waits for `future`, unless the lane closes or the record is skipped first.
    pub async fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Break> {
        tokio::select! {
            biased;
            () = self.lane.holds.until_any(CLOSING) => Err(Break::Closing),
            why = self.lane.skips.until_asked(self.offset) => Err(Break::Skipped(why)),
            output = future => Ok(output),
        }
    }

    #[inline]
    fn obstacles(&self) -> u8 {
        if self.is_new { NO_CALL | NO_NEW } else { NO_CALL }
    }

    /// Waits out what holds the lane, unless that lasts and the record still keeps memory from other lanes.
    async fn until_unheld(&self) -> Result<(), Break> {
        tokio::select! {
            biased;
            () = self.lane.holds.until_none(self.obstacles()) => Ok(()),
            () = sleep(GIVE_BACK_AFTER), if !self.has_let_go => Err(Break::Held),
        }
    }

    fn flowing_class(&self) -> Class {
        if self.lane.role == Role::Source { Class::Live } else { Class::Redriven }
    }

    #[inline]
    async fn admit(&mut self) -> Result<&mut Permit<'a>, Break> {
        let permit = match self.permit.take().or_else(|| self.lane.runtime.throttle.try_admit()) {
            Some(permit) => permit,
            None => Box::pin(self.queue(self.flowing_class())).await?,
        };
        Ok(self.permit.insert(permit))
    }

    /// Waits in the throttle's queue, and steps out of it while the lane is held.
    async fn queue(&self, class: Class) -> Result<Permit<'a>, Break> {
        let (Lane { holds, runtime, .. }, obstacles) = (self.lane, self.obstacles());
        let show_outage = async {
            let mut shown = None;
            let mut held = None;
            loop {
                shown = runtime.throttle.standstill(shown).await;
                let (detail, until) = match shown {
                    _ if self.held.is_some() => return std::future::pending().await,
                    Some(Standstill::Asked(until)) => ("the downstream asked another partition to wait", Some(until)),
                    _ => ("the downstream refuses every call; partitions take turns to probe it", None),
                };
                holds.keep(&mut held, HoldReason::Overload, NO_FETCH, detail.to_owned(), Some(self.offset));
                held.iter().for_each(|held| held.set_asked_until(until));
            }
        };
        let admitted = async {
            loop {
                self.until_unheld().await?;
                tokio::select! {
                    biased;
                    () = holds.until_any(obstacles) => {}
                    permit = runtime.throttle.admit(class) => return Ok(permit),
                }
            }
        };
        self.wait(async {
            tokio::select! {
                biased;
                permit = admitted => permit,
                permit = show_outage => permit,
            }
        })
        .await?
    }

    async fn until_ready(&self, runner: &mut Runner<'_>) -> Result<(), Break> {
        let show = async {
            sleep(NOT_READY_PATIENCE).await;
            let detail = "the service is not ready".to_owned();
            let _held = self.lane.holds.hold(HoldReason::Overload, NO_FETCH, detail, Some(self.offset));
            std::future::pending().await
        };
        let ready = async {
            tokio::select! {
                biased;
                ready = poll_fn(|cx| runner.poll_ready(cx)) => ready,
                ready = show => ready,
            }
        };
        Ok(self.wait(ready).await??)
    }

    /// Gets what an ending that writes to Kafka is waiting for. Any other setback ends the attempt.
    async fn look_up(&self, setback: Setback) -> Result<(), Break> {
        match setback {
            Setback::Wait(wait) => self.wait(wait).await,
            Setback::Unresolved(topic) => {
                let runtime = &self.lane.runtime;
                if let Some(refusal) = runtime.spec.refuse_output(&runtime.sides, &topic) {
                    return Err(Setback::Failed(Failure::permanent(refusal)).into());
                }
                let found = self.wait(self.lane.output.look_up(&topic)).await?;
                Ok(found.map_err(|error| Setback::Unresolved(error.to_string()))?)
            }
            setback => Err(setback.into()),
        }
    }
}
