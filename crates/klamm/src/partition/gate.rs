//! All that an attempt waits for: its feed's holds, its probe, its turn and the throttle, and the delay after a failure.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::poll_immediate;
use klamm_schema::Wait;
use tokio::time::{Instant, sleep};

use super::feed::Feed;
use super::pause::Probe;
use super::quarantine::Right;
use super::turns::Turn;
use crate::HoldReason;
use crate::assignment::Role;
use crate::commit::Queue;
use crate::fault::Fault;
use crate::holds::{CLOSING, Held, NO_CALL, NO_FETCH, NO_LIVE, NO_NEW};
use crate::throttle::{Class, Permit, Standstill};

/// A held feed gives its buffers back only after this long, since fetching them again costs more than a short pause.
pub(super) const GIVE_BACK_AFTER: Duration = Duration::from_secs(1);

/// Why an attempt, or a wait for one, ended without success.
pub(super) enum Stop {
    Fault(Fault),
    /// A decoder's lookup is under way.
    Lookup(Wait),
    /// State that it needs is not to be had for the moment.
    Busy,
    /// The feed is held for some other cause, and the record must keep neither its batch nor its turn meanwhile.
    Held,
    Closing,
}

/// What a record sits out before its next attempt.
pub(super) enum Delay {
    Lookup(Wait),
    /// It shows as no hold. In a batch, the members before it go first.
    Brief(Duration),
    Hold {
        reason: HoldReason,
        detail: String,
        time: Duration,
        /// The end of a wait that the downstream asked for.
        asked_until: Option<Instant>,
        was_probe: bool,
    },
}

/// Where a gate's records come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Feed,
    /// They are timers, or the followers of keys that are released.
    Store,
    /// They try whether a key's downstream is back. Such a call may hang, so it takes no turn from the other keys.
    Probe,
}

pub(super) struct Gate<'a> {
    feed: &'a Feed<'a>,
    /// The record that holds are shown on, and that an operator can skip.
    pub offset: i64,
    pub origin: Origin,
    /// Whether it has had no attempt yet, and so must wait for any record that holds the feed.
    is_new: bool,
    /// Whether it has let go of its batch for a hold, and so may wait out any further one.
    has_let_go: bool,
    was_refused: bool,
    /// Whether it waits because the downstream asked for that.
    was_asked: bool,
    held: Option<Held>,
    permit: Option<Permit<'a>>,
    probe: Option<Probe<'a>>,
    inside: Option<(Turn<'a>, Option<Right>)>,
    /// The same, between attempts that share their changes of state.
    kept: Option<(Turn<'a>, Option<Right>)>,
}

impl<'a> Gate<'a> {
    pub fn new(feed: &'a Feed<'a>) -> Self {
        Self {
            feed,
            offset: -1,
            origin: Origin::Feed,
            is_new: true,
            has_let_go: false,
            was_refused: false,
            was_asked: false,
            held: None,
            permit: None,
            probe: None,
            inside: None,
            kept: None,
        }
    }

    /// Whether a new record of a feed with one call at a time has nothing to wait for.
    #[inline]
    pub fn is_open(feed: &Feed<'_>) -> bool {
        !feed.holds.any(NO_CALL | NO_NEW | NO_LIVE | CLOSING)
            && !feed.quarantine.applies()
            && !feed.is_stored_outside
            && !feed.siblings.has_refusals()
            && feed.context.throttle.is_open()
            && feed.turns.is_free()
            && feed.settler.has_room()
    }

    /// For an attempt that began while the gate [was open](Self::is_open).
    pub fn enter_open(&mut self) {
        self.inside = Some((self.feed.turns.take_free(), None));
        self.permit = Some(self.feed.context.throttle.unasked());
    }

    /// Waits until user code may run. A record that will probe or yield waits for the throttle here, where it has no turn.
    #[inline]
    pub async fn enter(&mut self, key: u64, will_call: bool) -> Result<(), Stop> {
        let feed = self.feed;
        if self.inside.is_some() {
            return Ok(());
        }
        if feed.holds.any(self.obstacles() | CLOSING) || self.was_refused || !feed.settler.has_room() {
            Box::pin(self.until_due()).await?;
        }
        if self.was_refused || (will_call && self.class() == Class::Redriven) {
            self.admit().await?;
            if self.was_refused && self.probe.is_none() {
                self.held = None;
            }
        }
        let offset = self.offset;
        let kept = self.kept.take();
        let is_probe = self.origin == Origin::Probe;
        let mut entry = pin!(async {
            if let Some(kept) = kept {
                return kept;
            }
            let quarantine = feed
                .quarantine
                .applies()
                .then(|| Box::pin(feed.quarantine.enter(offset, &feed.context.committer, feed.holds)));
            let right = futures_util::future::OptionFuture::from(quarantine).await;
            (if is_probe { Turn::default() } else { feed.turns.take(key).await }, right)
        });
        self.inside = Some(match poll_immediate(&mut entry).await {
            Some(inside) => inside,
            None => {
                // Whoever has the turn may need this permit's place in the window.
                self.permit.iter_mut().for_each(Permit::step_aside);
                Box::pin(self.wait(entry)).await?
            }
        });
        // A hold may have begun while it waited for its turn.
        self.unless_paused().await
    }

    /// For a record that has had its turn for a while.
    #[inline]
    pub async fn unless_paused(&self) -> Result<(), Stop> {
        if self.feed.holds.any(NO_CALL | CLOSING) {
            Box::pin(self.wait(self.until_unheld())).await??;
        }
        Ok(())
    }

    /// Lets nobody else have the turn, while the record waits for its next attempt as any other does.
    pub fn keep_turn(&mut self) {
        self.kept = self.inside.take().or(self.kept.take());
    }

    /// Gives up the turn.
    #[inline]
    pub async fn leave(&mut self) {
        if let Some((_turn, Some(right))) = self.inside.take().or_else(|| self.kept.take()) {
            // If the feed closes meanwhile, its last commit withdraws the intent.
            let left = Box::pin(self.feed.quarantine.leave(right, &self.feed.context.committer));
            let _ = self.feed.holds.unless_closing(left).await;
        }
    }

    /// Gives up the turn and the permit, before a wait that has nothing to do with the downstream.
    pub async fn step_out(&mut self) {
        self.permit = None;
        self.leave().await;
    }

    /// Waits for the writes of the records before this one.
    pub async fn until_safe(&self, queue: &dyn Queue) -> Result<(), Stop> {
        self.unless_held(|| queue.flush(self.offset)).await
    }

    /// Waits for leave to make a call, unless it has that.
    #[inline]
    pub async fn admit(&mut self) -> Result<&mut Permit<'a>, Stop> {
        let throttle = &self.feed.context.throttle;
        let permit = match self.permit.take().or_else(|| throttle.try_admit().filter(|_| !self.was_refused)) {
            Some(permit) => permit,
            None => Box::pin(self.queue(self.probe.as_ref().map_or(self.class(), |probe| probe.class))).await?,
        };
        Ok(self.permit.insert(permit))
    }

    /// As [`admit`](Self::admit), for a call that only leads up to the one that failed, and so is no probe.
    pub async fn admit_aside(&mut self) -> Result<&mut Permit<'a>, Stop> {
        self.permit = None;
        let permit = self.queue(self.class()).await?;
        Ok(self.permit.insert(permit))
    }

    /// The downstream took the call, if there was one.
    #[inline]
    pub fn answered(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.accepted();
        }
    }

    /// The call was refused. Says whether it was a probe.
    pub fn refused(&mut self, retry_after: Option<Duration>) -> bool {
        // A step that does not wait has asked for no permit, but its refusal counts all the same.
        self.permit.take().unwrap_or_else(|| self.feed.context.throttle.unasked()).refused(retry_after);
        self.probe.take().is_some()
    }

    /// The attempt has failed.
    pub fn failed(&mut self, was_skipped: bool) {
        if std::mem::take(&mut self.was_asked) && was_skipped {
            self.feed.end_wait();
        }
        self.is_new = false;
        self.unpause();
    }

    /// What had failed has gone through, or settled, and another record comes next.
    #[inline]
    pub fn next_record(&mut self) {
        self.unpause();
        self.held = None;
        self.was_asked = false;
        self.is_new = true;
        self.has_let_go = false;
    }

    /// After [`Stop::Held`].
    pub fn let_go(&mut self) {
        self.has_let_go = true;
        self.permit = None;
        self.probe = None;
    }

    pub async fn sit_out(&mut self, delay: Delay) -> Result<(), Stop> {
        let Feed { context, holds, pause, look_ahead, .. } = self.feed;
        self.is_new = false;
        let (reason, mut detail, time, asked_until, was_probe) = match delay {
            Delay::Hold { reason, detail, time, asked_until, was_probe } => {
                (reason, detail, time, asked_until, was_probe)
            }
            Delay::Brief(time) => return if time.is_zero() { Ok(()) } else { self.wait(sleep(time)).await },
            Delay::Lookup(wait) => {
                look_ahead.notify_one();
                self.wait(wait).await?;
                if holds.any(NO_CALL) {
                    self.leave().await;
                }
                return Ok(());
            }
        };
        if reason == HoldReason::Overload {
            pause.extend(holds.has(reason), was_probe, asked_until, &context.env);
            self.was_refused = true;
        }
        // Other keys go on while one is tried again, unless it keeps failing and memory is short: only a feed that is held
        // gives back the records that wait behind that key.
        let is_crowding = self.held.is_some() && context.budget.opened().is_wanted();
        let has_company = context.spec.calls_per_partition > 1 || self.origin == Origin::Probe;
        let is_alone = reason == HoldReason::Retrying && has_company && !is_crowding;
        let asked = asked_until.map(|until| until.saturating_duration_since(Instant::now()));
        detail.extend(asked.map(|wait| format!("; asked to wait {:.0} s", wait.as_secs_f64())));
        holds.keep(&mut self.held, reason, if is_alone { 0 } else { NO_FETCH | NO_NEW }, detail, Some(self.offset));
        self.held.iter().for_each(|held| held.set_asked_until(asked_until));
        self.was_asked = asked.is_some();
        if reason == HoldReason::Overload {
            return Ok(());
        }
        let ends_on_resume = self.was_asked || matches!(reason, HoldReason::MaxDeadLetters | HoldReason::Failing);
        self.wait(async {
            tokio::select! {
                biased;
                () = sleep(time.max(asked.unwrap_or_default())) => {}
                () = pause.released(), if ends_on_resume => {}
            }
        })
        .await
    }

    /// Waits for `future`, unless the feed closes or the record is skipped first.
    pub async fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.feed.holds.until_any(CLOSING) => Err(Stop::Closing),
            why = self.feed.view.until_skipped(self.offset) => Err(Stop::Fault(Fault::Skipped(why))),
            output = future => Ok(output),
        }
    }

    #[inline]
    fn unpause(&mut self) {
        self.permit = None;
        self.was_refused = false;
        if let Some(probe) = self.probe.take() {
            probe.end_pause();
        }
    }

    #[inline]
    fn obstacles(&self) -> u8 {
        match self.origin {
            _ if !self.is_new => NO_CALL,
            Origin::Feed => NO_CALL | NO_NEW | NO_LIVE,
            Origin::Store | Origin::Probe => NO_CALL | NO_NEW,
        }
    }

    #[inline]
    fn class(&self) -> Class {
        if self.feed.view.assigned().role == Role::Source { Class::Live } else { Class::Redriven }
    }

    async fn until_due(&mut self) -> Result<(), Stop> {
        let Feed { settler, pause, .. } = self.feed;
        self.unless_held(|| async {
            // One that has failed may hold the feed, and with it an earlier record, without which no room can be made.
            let before = if self.is_new { self.offset } else { self.offset.min(settler.outbox.passed()) };
            if !settler.has_room() {
                settler.room(&*settler.outbox.output, before).await;
            }
        })
        .await?;
        if self.was_refused && self.probe.is_none() {
            self.probe = self.wait(pause.probe(self.kept.is_some())).await?;
        }
        Ok(())
    }

    /// Waits out what holds the feed, unless that lasts and the record still keeps memory or a turn from others.
    async fn until_unheld(&self) -> Result<(), Stop> {
        tokio::select! {
            biased;
            () = self.feed.holds.until_none(self.obstacles()) => Ok(()),
            () = sleep(GIVE_BACK_AFTER), if !self.has_let_go || self.inside.is_some() || self.kept.is_some() => Err(Stop::Held),
        }
    }

    /// Waits for a future, and starts it anew after each hold.
    async fn unless_held<F: Future>(&self, start: impl Fn() -> F) -> Result<F::Output, Stop> {
        self.wait(async {
            loop {
                self.until_unheld().await?;
                tokio::select! {
                    biased;
                    () = self.feed.holds.until_any(self.obstacles()) => {}
                    output = start() => return Ok(output),
                }
            }
        })
        .await?
    }

    /// Waits in the throttle's queue, and steps out of it while the feed is held.
    async fn queue(&self, class: Class) -> Result<Permit<'a>, Stop> {
        let holds = self.feed.holds;
        let throttle = &self.feed.context.throttle;
        let show_outage = async {
            let mut shown = None;
            let mut held = None;
            loop {
                shown = throttle.standstill(shown).await;
                let (detail, until) = match shown {
                    _ if self.held.is_some() => return std::future::pending().await,
                    Some(Standstill::Asked(until)) => ("the downstream asked another partition to wait", Some(until)),
                    _ => ("the downstream refuses every call; partitions take turns to probe it", None),
                };
                holds.keep(&mut held, HoldReason::Overload, NO_FETCH, detail.to_owned(), Some(self.offset));
                held.iter().for_each(|held| held.set_asked_until(until));
            }
        };
        tokio::select! {
            biased;
            permit = self.unless_held(|| throttle.admit(class)) => permit,
            permit = show_outage => permit,
        }
    }
}
