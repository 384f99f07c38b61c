//! The attempt loop. A single record is a batch of one.

use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::feed::Feed;
use super::gate::{Delay, Gate, Origin, Stop};
use super::halves::Halves;
use super::members::Members;
use super::{calls, outside};
use crate::fault::Fault;
use crate::holds::Closed;
use crate::input::Input;
use crate::policy::{Blame, Decision, Failures, Fate, Witness};
use crate::setback::Setback;
use crate::settle::End;
use crate::steps::{Halfway, Runner};
use crate::{FailureKind, HoldReason, panics};

/// How soon a record tries again for state that another attempt is at.
const BUSY_WAIT: Duration = Duration::from_millis(10);

pub(super) struct Attempts<'a> {
    feed: &'a Feed<'a>,
    pub runner: Runner<'a>,
    /// What its turn is taken for, under `ordered_by_key`.
    pub key: u64,
    gate: Gate<'a>,
    members: Members,
    halves: Halves,
    /// The failures of the next call that no one member is to blame for.
    shared_failures: Failures,
    /// Whether what is being tried again is a call of the ending.
    has_call_failed: bool,
    has_timed_out: bool,
    witness: Option<Witness<'a>>,
}

/// When the loop ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// Each member has settled, or has its items in the runner.
    Gathered,
    Settled,
}

/// One turn of the loop.
#[derive(Clone, Copy)]
enum Stage {
    /// The member at this index sits out its delay.
    Wait(usize),
    /// The steps run for the member at this index.
    Steps(usize),
    /// The ending is called with this many items.
    Call(usize),
}

impl<'a> Attempts<'a> {
    /// A call takes up to `max` items.
    pub fn new(feed: &'a Feed<'a>, max: usize) -> Self {
        Self {
            feed,
            runner: feed.runner(),
            key: 0,
            gate: Gate::new(feed),
            members: Members::default(),
            halves: Halves::new(max),
            shared_failures: Failures::default(),
            has_call_failed: false,
            has_timed_out: false,
            witness: None,
        }
    }

    pub fn set_origin(&mut self, origin: Origin) {
        self.gate.origin = origin;
    }

    #[inline]
    pub fn push(&mut self, input: Input) {
        self.members.push(input);
    }

    pub fn first_unsettled(&self) -> Option<i64> {
        self.members.all.front().map(|first| first.input.offset)
    }

    /// With `halfway`, it goes on with an attempt at its only member that began while the gate was open.
    #[inline]
    pub async fn run(&mut self, until: Until, halfway: Option<Halfway>) -> Result<(), Closed> {
        if halfway.is_some() {
            self.gate.enter_open();
        }
        let (mut stage, mut prepared, mut answer) = match halfway {
            None => (self.next(until), None, None),
            Some(Halfway::Prepared(prepared)) => (Some(Stage::Steps(0)), Some(prepared), None),
            Some(Halfway::Called(answer)) => {
                self.members.prepare(1);
                (Some(Stage::Call(1)), None, Some(answer))
            }
        };
        while let Some(mut now) = stage {
            self.gate.offset = self.members.all[now.member()].input.offset;
            let result = match now {
                Stage::Call(size) if self.feed.is_stored_outside => Box::pin(self.call_when_safe(size, &mut now)).await,
                Stage::Wait(index) => Box::pin(self.wait(index)).await,
                Stage::Steps(index) => self.run_steps(index, prepared.take()).await,
                Stage::Call(size) => self.call(size, answer.take()).await,
            };
            if let Err(stop) = result {
                self.stopped(stop, now).await?;
            }
            if self.halves.is_batch()
                && self.gate.origin == Origin::Feed
                && let Some(first) = self.first_unsettled()
            {
                self.feed.settler.reach(first);
            }
            stage = self.next(until);
        }
        if !self.has_changes() {
            self.gate.leave().await;
        }
        self.halves.clear();
        Ok(())
    }

    /// Whether members may have changed state and not settled. No other feed's record may run until they have.
    #[inline]
    fn has_changes(&self) -> bool {
        self.feed.has_state() && self.members.prepared > 0
    }

    #[inline]
    fn next(&self, until: Until) -> Option<Stage> {
        let Members { all, prepared, .. } = &self.members;
        let first = all.front()?;
        let call = || Stage::Call(if first.goes_singly { 1 } else { self.halves.next().min(self.runner.len()) });
        if first.delay.is_some() {
            return Some(Stage::Wait(0));
        }
        match all.get(*prepared).map(|member| &member.delay) {
            None => (until == Until::Settled).then(call),
            Some(None) if self.runner.len() < self.halves.next() => Some(Stage::Steps(*prepared)),
            Some(Some(Delay::Lookup(_))) if !self.has_changes() => Some(Stage::Wait(*prepared)),
            // The members before one that must wait do not wait with it.
            Some(_) => Some(call()),
        }
    }

    async fn wait(&mut self, index: usize) -> Result<(), Stop> {
        self.detach(index);
        match self.members.all[index].delay.take() {
            Some(delay) => self.gate.sit_out(delay).await,
            None => Ok(()),
        }
    }

    /// Decodes a member and runs its steps, unless they have `prepared` it already as far as they can without waiting.
    #[inline]
    async fn run_steps(&mut self, index: usize, prepared: Option<Result<bool, Setback>>) -> Result<(), Stop> {
        let is_batch = self.halves.is_batch();
        self.gate.enter(self.key, !is_batch).await?;
        let before = if prepared.is_some() { 0 } else { self.runner.len() };
        if let Some(keys) = self.feed.settler.keys.filter(|_| prepared.is_none()) {
            self.members.check_key(keys);
        }
        let member = &mut self.members.all[index];
        member.count_attempt();
        let prepared = prepared.or(member.waits.then_some(Ok(true)));
        let is_whole = prepared.unwrap_or_else(|| prepare(self.feed, &mut self.runner, &member.input))?;
        let is_replay = is_batch && self.has_call_failed;
        if !is_whole {
            if is_replay { Box::pin(self.gate.admit_aside()).await? } else { self.gate.admit().await? }.in_flight();
            self.runner.finish().await?;
        }
        let items = self.runner.len() - before;
        self.members.prepare(items);
        // A single record's steps and its call are one attempt, with one permit.
        if !is_batch && items > 0 {
            return Ok(());
        }
        self.runner.end_span();
        if is_batch {
            self.runner.effects.mark_member();
        }
        if !is_whole || !is_replay {
            self.gate.answered();
        }
        if !is_replay {
            self.progressed();
        }
        let is_its_turn = index == 0 || !self.feed.has_state();
        if let Some(member) = (items == 0 && is_its_turn).then(|| self.members.remove(index)).flatten() {
            if !member.waits {
                self.feed.note_dropped();
            }
            self.gate.leave().await;
            if self.members.all.is_empty() {
                self.progressed();
            }
            let end = member.end(&mut self.runner.effects);
            self.feed.settler.settle(&member.input, end).await.map_err(|Closed| Stop::Closing)?;
        }
        Ok(())
    }

    #[inline]
    async fn call(&mut self, size: usize, answer: Option<Poll<Result<(), Setback>>>) -> Result<(), Stop> {
        self.gate.enter(self.key, true).await?;
        if self.halves.is_batch() && self.has_changes() {
            self.gate.unless_paused().await?;
        }
        let unfinished = self.members.unfinished();
        if unfinished > 0 {
            let first = &mut self.members.all[0];
            if first.count_attempt() {
                self.runner.renew(unfinished, &first.input.meta);
            }
        }
        let members = &self.members;
        let records = std::iter::once(()).flat_map(|()| members.all.iter().take(members.owner(size - 1) + 1));
        self.runner.trace_call(self.halves.is_batch(), records.map(|member| &member.input.meta));
        calls::call(self.feed, &mut self.gate, &mut self.runner, size, unfinished.min(size), answer).await?;
        if unfinished > 0 {
            self.runner.lend(0);
        }
        self.gate.answered();
        self.progressed();
        self.halves.remove(size);
        let mut items = size;
        while let Some(member) = self.members.finish(&mut items) {
            self.runner.end_span();
            if !self.has_changes() {
                self.gate.leave().await;
            }
            let end = member.end(&mut self.runner.effects);
            self.feed.settler.settle(&member.input, end).await.map_err(|Closed| Stop::Closing)?;
        }
        Ok(())
    }

    /// As [`call`](Self::call), under `offsets_from`. The call may have to be smaller, which `stage` then shows.
    async fn call_when_safe(&mut self, size: usize, stage: &mut Stage) -> Result<(), Stop> {
        let size = size.min(outside::until_safe(self.feed, &mut self.gate, &mut self.members).await?);
        *stage = Stage::Call(size);
        let last = self.members.all[self.members.owner(size - 1)].input.offset;
        self.call(size, None).await?;
        self.feed.view.outbox.set_handled(Some(last + 1));
        Ok(())
    }

    /// Nothing is being tried again any more.
    #[inline]
    fn progressed(&mut self) {
        self.gate.next_record();
        self.shared_failures = Failures::default();
        self.has_call_failed = false;
        self.has_timed_out = false;
        self.witness = None;
    }

    /// Drops what the attempt had done, and does what the policy says.
    async fn stopped(&mut self, stop: Stop, stage: Stage) -> Result<(), Closed> {
        let (culprit, blame) = self.blame(&stop, stage);
        if let Stop::Fault(fault) = &stop {
            let record = &mut self.members.all[culprit].input.meta;
            self.runner.trace_fault(fault, (blame == Blame::Known).then_some(record));
        }
        let involved =
            if let Stage::Call(size) = stage { 0..self.members.owner(size - 1) + 1 } else { culprit..culprit + 1 };
        let had_begun = self.members.unfinished() > 0;
        // Changes of state keep the turn, which neither a long hold nor a quarantine can wait for.
        let may_keep = !self.feed.has_state() || !(matches!(stop, Stop::Held) || self.feed.quarantine.applies());
        self.undo(if let Stop::Held = stop { Stage::Call(0) } else { stage }, may_keep);
        let starts_over = had_begun && self.members.unfinished() == 0;
        match (&stop, stage) {
            // A lookup's answer may not last through another wait for the turn or the throttle.
            (Stop::Lookup(_), _) => {}
            _ if !self.has_changes() => self.gate.leave().await,
            (_, Stage::Steps(_)) => {}
            _ => self.gate.keep_turn(),
        }
        let fault = match stop {
            Stop::Closing => return Err(Closed),
            Stop::Held => {
                self.gate.let_go();
                self.detach(0);
                return Ok(());
            }
            Stop::Lookup(wait) => return self.put_off(culprit, Delay::Lookup(wait)),
            Stop::Busy => return self.put_off(culprit, Delay::Brief(BUSY_WAIT)),
            Stop::Fault(fault) => self.classify(fault),
        };
        let fault = self.for_key(fault, culprit, blame);
        // It has failed on state that the members before it may never settle. So they go first, and it is tried alone.
        let is_own = matches!(stage, Stage::Steps(_)) || !is(&fault, FailureKind::Overloaded);
        if culprit > 0 && is_own && self.feed.has_state() {
            return self.put_off(culprit, Delay::Brief(Duration::ZERO));
        }
        if !matches!(fault, Fault::Unavailable(_) | Fault::NoTopic(_) | Fault::Skipped(_)) {
            self.members.all.range_mut(involved).for_each(|member| member.has_failed = true);
        }
        self.has_call_failed = matches!(stage, Stage::Call(_));
        let is_overload = is(&fault, FailureKind::Overloaded);
        self.members.all[0].goes_singly |= starts_over && !is_overload;
        self.follow_policy(fault, if is_overload { stage.member() } else { culprit }, blame, stage).await
    }

    /// No attempt of this member is counted.
    fn put_off(&mut self, index: usize, delay: Delay) -> Result<(), Closed> {
        self.gate.failed(false);
        self.members.all[index].delay = Some(delay);
        Ok(())
    }

    async fn follow_policy(&mut self, fault: Fault, culprit: usize, blame: Blame, stage: Stage) -> Result<(), Closed> {
        let feed = self.feed;
        let now = Instant::now();
        let member = &mut self.members.all[culprit];
        let failures = match stage {
            _ if blame == Blame::Unknown => &mut self.shared_failures,
            Stage::Steps(_) if self.halves.is_batch() => &mut member.step_failures,
            _ => &mut member.call_failures,
        };
        if is(&fault, FailureKind::Transient) && !failures.has_transient() {
            self.witness = feed.recent.witness();
        }
        let decision = feed.recent.decide(&fault, blame, failures, &feed.context.spec.policy, now);
        let was_retried = failures.has_transient();

        let retry_after = if let Fault::Failure(failure) = &fault { failure.delay() } else { None };
        let was_probe = decision == Decision::Pause && self.gate.refused(retry_after);
        if is(&fault, FailureKind::Permanent) || (is(&fault, FailureKind::NotReady) && !was_retried) {
            self.gate.answered();
        }
        self.gate.failed(matches!(fault, Fault::Skipped(_)));

        let (reason, time, retry_after) = match decision {
            Decision::Pause => (HoldReason::Overload, Duration::ZERO, retry_after),
            Decision::Retry(time) => (HoldReason::Retrying, feed.context.env.jitter(time), retry_after),
            Decision::Hold(reason @ HoldReason::Failing, time) => (reason, time, None),
            Decision::Hold(reason, time) => (reason, feed.context.env.jitter(time), None),
            Decision::Split => {
                self.halves.split(if let Stage::Call(size) = stage { size } else { self.halves.next() });
                self.progressed();
                return Ok(());
            }
            Decision::Settle(fate) => return self.set_aside(culprit, fate, &fault).await,
        };
        let asked_until = retry_after.map(|delay| now + delay);
        member.delay = Some(Delay::Hold { reason, detail: feed.describe(&fault), time, asked_until, was_probe });
        Ok(())
    }

    async fn set_aside(&mut self, index: usize, fate: Fate, fault: &Fault) -> Result<(), Closed> {
        if index < self.members.prepared {
            self.runner.cancel(0, 0);
            self.members.prepared = 0;
            self.gate.leave().await;
        }
        self.progressed();
        let Some(member) = self.members.remove(index) else { return Ok(()) };
        self.halves.remove(member.left);
        self.feed.settler.settle(&member.input, End::Failed(fate, fault)).await
    }

    /// Which member is at fault, as far as that is known.
    fn blame(&self, stop: &Stop, stage: Stage) -> (usize, Blame) {
        match (stop, stage) {
            (Stop::Fault(Fault::Failure(failure)), Stage::Call(size @ 2..)) => match failure.index() {
                Some(index) if index < size => (self.members.owner(index), Blame::Known),
                _ => (0, Blame::Unknown),
            },
            (Stop::Fault(Fault::Panic(_)), Stage::Call(2..)) => (0, Blame::Unknown),
            _ => (stage.member(), Blame::Known),
        }
    }

    /// Drops the items and effects of what has stopped. A record with children that have gone through keeps the others.
    fn undo(&mut self, stage: Stage, may_keep: bool) {
        self.runner.end_span();
        let kept = match stage {
            Stage::Wait(_) => return,
            Stage::Steps(_) => self.members.all.iter().take(self.members.prepared).map(|member| member.left).sum(),
            Stage::Call(_) => {
                let unfinished = self.members.unfinished();
                let is_kept = unfinished > 0 && may_keep && self.runner.take_back(unfinished);
                self.members.prepared = is_kept.into();
                if is_kept { unfinished } else { 0 }
            }
        };
        self.runner.cancel(kept, self.members.prepared);
    }

    /// The members from `first` on let go of their batches, before a wait that may be long.
    fn detach(&mut self, first: usize) {
        self.members.all.range_mut(first..).for_each(|member| member.input.detach());
        if let Some(member) = self.members.all.front().filter(|_| first == 0) {
            self.runner.renew(self.members.unfinished(), &member.input.meta);
        }
    }

    /// Whether overload is that of one key's downstream. It is taken to be where one call keeps timing out.
    fn for_key(&mut self, fault: Fault, culprit: usize, blame: Blame) -> Fault {
        match fault {
            Fault::Failure(failure)
                if failure.kind() == FailureKind::Overloaded && self.feed.context.spec.keeps_key_order =>
            {
                let keeps_timing_out = failure.is_time_out()
                    && (std::mem::replace(&mut self.has_timed_out, true) || self.gate.origin == Origin::Probe);
                let Input { meta, release, .. } = &self.members.all[culprit].input;
                let can_wait = blame == Blame::Unknown
                    || meta.raw().key.is_some()
                    || failure.tenant().is_some()
                    || release.is_some();
                if can_wait && (failure.is_for_key() || keeps_timing_out) {
                    Fault::ForKey(failure)
                } else {
                    Fault::Failure(failure)
                }
            }
            fault => fault,
        }
    }

    fn classify(&self, mut fault: Fault) -> Fault {
        let Feed { context, view, .. } = self.feed;
        if let (Fault::Failure(failure), Some(classify)) = (&mut fault, &context.spec.classify)
            && let Err(text) = panics::contain(context.spec.redact_errors, || failure.classify(classify))
        {
            fault = Fault::Panic(text);
        }
        if let Fault::Panic(_) = fault {
            let describe =
                || format!("offset {} of {}: {}", self.gate.offset, view.partition(), self.feed.describe(&fault));
            view.first_panic.get_or_init(describe);
        }
        fault
    }
}

impl Stage {
    /// The member that it is about: of a call, the first.
    #[inline]
    fn member(self) -> usize {
        match self {
            Self::Wait(index) | Self::Steps(index) => index,
            Self::Call(_) => 0,
        }
    }
}

/// Runs a record's steps, unless it is known what must become of it.
#[inline]
fn prepare(feed: &Feed<'_>, runner: &mut Runner<'_>, input: &Input) -> Result<bool, Setback> {
    if let Some(stores) = feed.settler.stores {
        if input.timer.as_ref().is_some_and(|timer| !stores.shards[timer.store].is_set(timer)) {
            return Ok(true);
        }
        if let Some(why) = feed.siblings.refusal(feed.settler.author(input)) {
            return Err(Setback::Fault(Fault::Refused(why)));
        }
    }
    runner.prepare(input.meta.clone())
}

fn is(fault: &Fault, kind: FailureKind) -> bool {
    matches!(fault, Fault::Failure(failure) if failure.kind() == kind)
}
