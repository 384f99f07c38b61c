//! The one place where a record ends: handled, dropped, dead-lettered, parked or deferred.
//!
//! What it writes goes to the outbox before the position moves past it.

mod clock;
mod counters;
mod letters;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::env::Env;
use klamm_dlq::Reason;
use klamm_dlq::stores::BlockCause;
use parking_lot::Mutex;

pub(crate) use self::clock::Clock;
pub(crate) use self::counters::Counters;
pub(crate) use self::letters::Letters;
use crate::assignment::Role;
use crate::commit::{Author, Checkpoints, Outbox, Outcome, Queue, Sink};
use crate::effects::Effects;
use crate::fault::Fault;
use crate::holds::{CLOSING, Closed, Holds, NO_CALL};
use crate::input::Input;
use crate::keys::{Keys, Verdict};
use crate::policy::Fate;
use crate::state::Stores;

/// How a record ends.
pub(crate) enum End<'a> {
    /// With the effects of its last attempt.
    Handled(&'a mut Effects),
    /// Its steps gave nothing to the ending. They may have changed state.
    Dropped(&'a mut Effects),
    Failed(Fate, &'a Fault),
    /// It has not run, since its key is blocked.
    Waits(&'a mut Effects),
}

pub(crate) struct Settler<'a> {
    pub outbox: &'a Outbox,
    pub counters: &'a Counters,
    pub holds: &'a Arc<Holds>,
    pub sink: &'a dyn Sink,
    pub env: &'a Env,
    /// The partition's stores, and the index of the feed's source topic among those that share them.
    pub stores: Option<&'a Stores>,
    pub source: usize,
    /// The outbox of that source's own feed.
    pub source_outbox: &'a Outbox,
    pub keys: Option<&'a Keys>,
    /// Whether records settle in any order.
    pub is_keyed: bool,
    pub letters: Letters<'a>,
    /// Most feeds have no output, and this spares them a look at the budget for each record.
    pub has_output: AtomicBool,
    /// The unsettled records that were handled, and became dead letters when their output was refused.
    pub refused: Mutex<BTreeSet<i64>>,
}

impl Settler<'_> {
    /// Settles a record of the source topic that went through, which never has to wait.
    #[inline]
    pub fn settle_at_once(&self, offset: i64, effects: &mut Effects, is_handled: bool, clock: &mut Clock) {
        self.succeed(offset, (offset, 0), effects, is_handled, clock);
        self.pass(offset);
    }

    /// Which record this is, for the output that it has.
    pub fn author(&self, input: &Input) -> Author {
        Author { source: self.source, offset: input.meta.slot.offset, redrives: input.meta.place().redrives }
    }

    /// The record at this offset has been read, and may settle before earlier ones.
    pub fn expect(&self, offset: i64) {
        if self.stores.is_some() {
            self.outbox.ahead(|ahead| ahead.read(offset));
        }
    }

    /// Whether a record of the source topic can become a letter with no waiting.
    pub fn can_fail_at_once(&self) -> bool {
        self.outbox.letters.has_room() && !self.outbox.is_void()
    }

    pub fn fail_at_once(&self, input: &Input, fate: Fate, fault: &Fault) {
        self.write_letter(input, fate, fault);
        self.pass(input.offset);
    }

    /// Settles any record.
    #[inline]
    pub async fn settle(&self, input: &Input, end: End<'_>) -> Result<(), Closed> {
        let is_handled = matches!(end, End::Handled(_));
        let has_failed = matches!(end, End::Failed(..));
        match end {
            End::Handled(effects) | End::Dropped(effects) => {
                let origin = (input.meta.slot.offset, input.meta.place().redrives);
                self.succeed(input.offset, origin, effects, is_handled, &mut Clock::default());
                self.tell_key(input, if is_handled { Verdict::Handled } else { Verdict::Passed });
                if input.envelope.is_some() {
                    Box::pin(self.close_copy(input)).await?;
                }
            }
            End::Failed(fate, fault) => self.fail(input, fate, fault).await?,
            End::Waits(effects) => {
                effects.apply_changes(i64::MIN);
                // A timer stays set, and a follower stays where it is.
                if input.timer.is_some() || input.release.is_some() {
                    return Ok(());
                }
                self.tell_key(input, Verdict::Waits);
                self.letters.mark_unparked(input.offset);
            }
        }
        if let (Some(stores), Some(timer)) = (self.stores, &input.timer) {
            stores.shards[timer.store].fired(timer);
        }
        self.pass(if input.release.is_some() { -1 } else { input.offset });
        if has_failed && self.keys.is_some() && !self.outbox.letters.has_room() {
            Box::pin(self.room_for_letter(input.offset)).await?;
        }
        Ok(())
    }

    /// Settles a record of the source topic whose key is blocked.
    pub fn defer_at_once(&self, input: &Input) {
        self.tell_key(input, Verdict::Waits);
        self.pass(input.offset);
    }

    /// Changes the block of the record's key, and defers the record if that is what comes of it.
    #[inline]
    fn tell_key(&self, input: &Input, verdict: Verdict<'_>) {
        if let Some((keys, stores)) = self.keys.zip(self.stores)
            && let Some(follower) = keys.settle(input, verdict)
        {
            self.letters.defer(input, &keys.deferred, stores.setting.partition, follower);
            self.count(input.offset, Outcome::Deferred);
        }
    }

    /// Ends a record anew that had been handled, since the broker refuses its output.
    pub async fn overturn(&self, input: &Input, fate: Fate, fault: &Fault) -> Result<(), Closed> {
        // A copy's ledger entries would have been committed with its output.
        self.outbox.letters.staging().inspect(|entries| entries.discard(input.offset));
        self.fail(input, fate, fault).await?;
        self.counters.refused.add(1);
        let mut refused = self.refused.lock();
        *refused = refused.split_off(&self.outbox.settled());
        refused.insert(input.offset);
        Ok(())
    }

    pub fn is_overturned(&self, offset: i64) -> bool {
        self.refused.lock().contains(&offset)
    }

    /// No record before `offset` is unsettled: it has settled out of its turn, or the offset holds none.
    #[inline]
    pub fn reach(&self, offset: i64) {
        self.outbox.pass(offset);
    }

    /// Whether an attempt may make more output.
    #[inline]
    pub fn has_room(&self) -> bool {
        !self.has_output.load(Relaxed) || self.outbox.output.has_room()
    }

    /// Waits for room for the record at `offset`, but never for writes that wait for that record themselves.
    pub async fn room(&self, queue: &dyn Queue, offset: i64) {
        queue.room(if self.is_keyed { offset } else { offset.min(self.outbox.passed()) }).await;
    }

    /// Waits for the writes so far. A feed that is closing waits too, unless it is held, as it is while its writes fail.
    pub async fn acknowledged(&self, queue: &dyn Queue) -> Result<(), Closed> {
        let given_up = async {
            self.holds.until_any(CLOSING).await;
            self.holds.until_any(NO_CALL).await;
        };
        tokio::select! {
            biased;
            () = queue.flush(self.outbox.passed()) => Ok(()),
            () = given_up => Err(Closed),
        }
    }

    #[inline]
    fn pass(&self, offset: i64) {
        if let Some(checkpoints) = &self.outbox.checkpoints {
            return self.pass_with_state(offset, checkpoints);
        }
        if self.outbox.passed() == offset {
            self.outbox.pass(offset + 1);
        }
    }

    /// The next checkpoint has the record's changes, so it must show that the record has settled.
    #[inline]
    fn pass_with_state(&self, offset: i64, checkpoints: &Checkpoints) {
        checkpoints.touch();
        if self.is_keyed && offset >= 0 {
            self.outbox.ahead(|ahead| ahead.settle(offset));
        }
        if !self.is_keyed || self.outbox.passed() == offset {
            self.outbox.pass(offset + 1);
        }
    }

    /// `origin` is the record's offset on its source topic, and its redrives.
    #[inline]
    fn succeed(&self, offset: i64, origin: (i64, u32), effects: &mut Effects, mut is_handled: bool, clock: &mut Clock) {
        if let Some(checkpoints) = &self.outbox.checkpoints {
            let settled = effects.apply_changes(if self.is_keyed { self.source_outbox.passed() } else { i64::MAX });
            is_handled |= settled.is_counted;
            if settled.is_large {
                checkpoints.ask();
            }
            if effects.has_outputs() {
                checkpoints.begin(Author { source: self.source, offset: origin.0, redrives: origin.1 });
            }
        }
        if effects.has_outputs() {
            self.write_outputs(offset, effects, clock.now_ms(self.env));
        }
        self.count(offset, if is_handled { Outcome::Handled } else { Outcome::Dropped });
    }

    fn write_outputs(&self, offset: i64, effects: &mut Effects, now_ms: i64) {
        for (topic, partition, record) in effects.outputs(now_ms) {
            self.outbox.output.send(topic, partition, &record, offset);
        }
        effects.clear_outputs();
        self.has_output.store(true, Relaxed);
    }

    #[inline]
    fn count(&self, offset: i64, outcome: Outcome<'_>) {
        match outcome {
            Outcome::Handled => self.counters.handled.add(1),
            Outcome::Dropped => self.counters.dropped.add(1),
            Outcome::Parked => self.counters.parked.add(1),
            Outcome::Deferred => self.counters.deferred.add(1),
            // These are counted by their cause, as they are written.
            Outcome::DeadLetter(..) => {}
        }
        self.sink.note(&self.outbox.assigned.partition, offset, outcome);
    }

    /// Tells the ledger that a redriven or parked copy went through.
    async fn close_copy(&self, input: &Input) -> Result<(), Closed> {
        // A copy with a marker is not handled again, so its output must be safe first.
        self.before_marker(&*self.outbox.output).await?;
        if !self.is_overturned(input.offset) {
            // No checkpoint may come between a record's changes and its position.
            if self.stores.is_none() {
                self.room_for_letter(input.offset).await?;
            }
            self.letters.mark_done(input);
            self.letters.mark_unparked(input.offset);
        }
        Ok(())
    }

    async fn fail(&self, input: &Input, fate: Fate, fault: &Fault) -> Result<(), Closed> {
        // The record has given up its turn, so a key that is to be blocked must be before anything waits.
        if self.keys.is_none() && !self.outbox.letters.has_room() {
            Box::pin(self.room_for_letter(input.offset)).await?;
        }
        if self.outbox.is_void() {
            return Err(Closed);
        }
        self.write_letter(input, fate, fault);
        if matches!(self.outbox.assigned.role, Role::Parked(_))
            && Box::pin(self.before_marker(&*self.outbox.letters)).await.is_ok()
        {
            self.letters.mark_unparked(input.offset);
        }
        Ok(())
    }

    fn write_letter(&self, input: &Input, fate: Fate, fault: &Fault) {
        let (outcome, cause, reason) = match (fate, fault) {
            (Fate::DeadLetter(reason), _) => (Outcome::DeadLetter(reason, fault), BlockCause::Letter, reason.as_str()),
            (_, Fault::ForKey(failure)) => {
                let error = &self.letters.describe(fault);
                return self
                    .tell_key(input, Verdict::Refused { error, tenant: failure.tenant(), wait: failure.delay() });
            }
            _ => (Outcome::Parked, BlockCause::Parked, "not ready"),
        };
        self.letters.write(input, fate, fault, self.counters);
        self.count(input.offset, outcome);
        // No redrive cures a late record, so its key would wait for nothing.
        let passes =
            fate == Fate::DeadLetter(Reason::Late) || matches!(fault, Fault::Failure(it) if it.lets_key_pass());
        self.tell_key(input, if passes { Verdict::Passed } else { Verdict::Blocks(cause, reason) });
    }

    /// Waits until a marker cannot outlast these writes. In a transaction it never can.
    async fn before_marker(&self, queue: &dyn Queue) -> Result<(), Closed> {
        if self.outbox.is_transactional() { Ok(()) } else { self.acknowledged(queue).await }
    }

    async fn room_for_letter(&self, offset: i64) -> Result<(), Closed> {
        self.holds.unless_closing(self.room(&*self.outbox.letters, offset)).await
    }
}
