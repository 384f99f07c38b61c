//! What the partitions of one pipeline know together: whether all their calls fail.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use klamm_client::backoff::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Records that are all poison look like an outage too, so it cannot excuse them for ever.
const LONGEST_OUTAGE: Duration = Duration::from_secs(600);

/// After this many dead letters in a row from failed calls, in one partition or in the pipeline, they are slowed.
pub(super) const PARTITION_RUN: u32 = 50;
const PIPELINE_RUN: u32 = 100;
/// The gaps between slowed dead letters.
const GAPS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));

#[derive(Default)]
pub(crate) struct Outage {
    /// Whether a success has anything to undo. Otherwise it takes no lock.
    is_suspected: AtomicBool,
    witnesses_ever: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The records, by number, since whose first failure no call has begun and succeeded.
    witnesses: BTreeSet<u64>,
    since: Option<Instant>,
    run: Run,
}

/// Stands for a record that fails transiently, until it is dropped.
pub(crate) struct Witness<'a> {
    outage: &'a Outage,
    number: u64,
}

/// The dead letters from failed calls since the last success.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    letters: u32,
    last: Option<Instant>,
}

impl Outage {
    /// A call that begins now can speak against the witnesses up to this number.
    #[inline]
    pub fn latest_witness(&self) -> u64 {
        self.witnesses_ever.load(Relaxed)
    }

    /// A call has succeeded, which began at this [`latest_witness`](Self::latest_witness).
    #[inline]
    pub fn succeeded(&self, latest_witness: u64) {
        if self.is_suspected.load(Relaxed) {
            self.acquit(latest_witness);
        }
    }

    #[cold]
    fn acquit(&self, latest_witness: u64) {
        let mut state = self.state.lock();
        state.witnesses.retain(|number| *number > latest_witness);
        state.since = None;
        state.run = Run::default();
        self.is_suspected.store(!state.witnesses.is_empty(), Relaxed);
    }

    pub fn witness(&self) -> Witness<'_> {
        let mut state = self.state.lock();
        let number = self.witnesses_ever.fetch_add(1, Relaxed) + 1;
        state.witnesses.insert(number);
        self.is_suspected.store(true, Relaxed);
        Witness { outage: self, number }
    }

    /// An operator says that the failures are the records' own.
    pub(super) fn end_run(&self) {
        self.state.lock().run = Run::default();
    }

    /// Whether it is an outage now, and until when dead letters must wait.
    pub(super) fn assess(&self, now: Instant) -> (bool, Option<Instant>) {
        let mut state = self.state.lock();
        let is_outage = state.witnesses.len() > 1 && now - *state.since.get_or_insert(now) < LONGEST_OUTAGE;
        (is_outage, state.run.slowed_until(PIPELINE_RUN))
    }

    pub(super) fn extend_run(&self, now: Instant) {
        let mut state = self.state.lock();
        state.run.extend(now);
        self.is_suspected.store(true, Relaxed);
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.outage.state.lock().witnesses.remove(&self.number);
    }
}

impl Run {
    pub fn extend(&mut self, now: Instant) {
        *self = Self { letters: self.letters.saturating_add(1), last: Some(now) };
    }

    pub fn slowed_until(&self, bound: u32) -> Option<Instant> {
        let past = self.letters.checked_sub(bound)?;
        Some(self.last? + GAPS.after(past + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_began_after_a_failure_shows_that_it_was_no_outage() {
        let outage = Outage::default();
        let now = Instant::now();
        let early_call = outage.latest_witness();
        let _first = outage.witness();
        assert!(!outage.assess(now).0);
        outage.succeeded(early_call);
        let _second = outage.witness();
        assert!(outage.assess(now).0 && !outage.assess(now + LONGEST_OUTAGE).0);

        outage.succeeded(outage.latest_witness());
        let _third = outage.witness();
        assert!(!outage.assess(now).0);
    }
}
