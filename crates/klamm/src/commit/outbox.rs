//! One feed's position, and the writes of the records before it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use klamm_client::group::{Commit, Committed};
use klamm_client::partition::Position;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ahead, Checkpoints, Cut, Queue, Sink, Starts, Words, is_klamms, metadata};
use crate::assignment::{Assigned, Role};
use crate::holds::Holds;

/// A commit is stored again this often. Kafka expires those on topics outside the subscription, at the soonest after a
/// minute. And outside a transaction, an older commit that had timed out may yet reach the broker and replace it.
const RENEWAL: Duration = Duration::from_secs(20);

/// The alignment keeps the position, which changes with each record, off other feeds' cache lines.
#[repr(align(128))]
pub(crate) struct Outbox {
    pub assigned: Assigned,
    pub letters: Box<dyn Queue>,
    pub output: Box<dyn Queue>,
    /// With state: what it commits with the partition's other feeds.
    pub checkpoints: Option<Arc<Checkpoints>>,
    holds: Arc<Holds>,
    /// Every record before this offset has settled, or will have when its writes are safe.
    passed: AtomicI64,
    is_void: AtomicBool,
    state: Mutex<State>,
}

struct State {
    start: i64,
    epochs: Epochs,
    stored: Option<Stored>,
    /// Under `quarantine_crashes`: the unclean starts, and the offset that they belong to.
    starts: Option<(Starts, i64)>,
    claim: Option<usize>,
    /// Under `offsets_from`: the offset after the last record that the handler took.
    handled: Option<i64>,
    ahead: Ahead,
    /// With state: where it stood at the last checkpoint that is stored, and at each later one at which that differed.
    sealed: VecDeque<Sealed>,
}

#[derive(Clone, PartialEq)]
struct Sealed {
    /// It holds from when this many checkpoints are stored.
    count: i64,
    offset: i64,
    ahead: Option<String>,
    state: Option<String>,
}

/// What the group has stored, and since when.
struct Stored {
    commit: Committed,
    at: Instant,
    /// Whether this feed stored it.
    is_own: bool,
}

/// The leader epochs of the batches read, each with the offset at which it begins.
struct Epochs(VecDeque<Position>);

impl Outbox {
    pub fn new(
        assigned: Assigned,
        start: Position,
        found: Option<Committed>,
        holds: Arc<Holds>,
        sink: &dyn Sink,
        checkpoints: Option<&Arc<Checkpoints>>,
    ) -> Self {
        let resumed = found.as_ref().filter(|found| found.position.offset == start.offset);
        let Words { ahead, state, .. } = resumed.map(Words::lasting).unwrap_or_default();
        let [output, letters] = checkpoints.map_or_else(|| [sink.output(), sink.letters()], Checkpoints::queues);
        let state = State {
            start: start.offset,
            epochs: Epochs::new(start),
            handled: None,
            ahead: resumed.and_then(metadata::ahead).unwrap_or_default(),
            sealed: [Sealed { count: 0, offset: start.offset, ahead, state }].into(),
            stored: found.map(|commit| Stored { commit, at: Instant::now(), is_own: false }),
            starts: None,
            claim: assigned.claim,
        };
        Self {
            assigned,
            letters,
            output,
            checkpoints: checkpoints.cloned(),
            holds,
            passed: start.offset.into(),
            is_void: false.into(),
            state: Mutex::new(state),
        }
    }

    /// Only the feed's own task calls this. Whoever sees the new offset also sees the writes that were queued before it.
    #[inline]
    pub fn pass(&self, offset: i64) {
        if offset > self.passed.load(Relaxed) {
            self.passed.store(offset, Release);
        }
    }

    #[inline]
    pub fn passed(&self) -> i64 {
        self.passed.load(Acquire)
    }

    /// Every record before this offset is settled.
    pub fn settled(&self) -> i64 {
        match self.checkpoints {
            Some(_) => self.state.lock().sealed[0].offset,
            None => self.acknowledged(),
        }
    }

    fn acknowledged(&self) -> i64 {
        // In this order: a write is queued before its record is passed, and a letter before refused output is dropped.
        let passed = self.passed();
        [self.output.first_pending(), self.letters.first_pending()].into_iter().flatten().fold(passed, i64::min)
    }

    pub fn start(&self) -> i64 {
        self.state.lock().start
    }

    pub fn committed(&self) -> Option<i64> {
        self.state.lock().stored.as_ref().map(|stored| stored.commit.position.offset)
    }

    /// The offsets that have been passed and not committed.
    pub fn uncommitted(&self) -> std::ops::Range<i64> {
        self.committed().unwrap_or_else(|| self.start())..self.passed()
    }

    /// Whether its writes are stored together with its position.
    pub fn is_transactional(&self) -> bool {
        self.checkpoints.is_some() || self.letters.staging().is_some()
    }

    /// Waits until the records that it has passed are settled. A refused output makes a letter, so it comes first.
    pub async fn flush(&self) {
        self.output.flush(self.passed()).await;
        self.letters.flush(self.passed()).await;
    }

    /// Before its first record, the feed turns out to start elsewhere.
    pub fn move_start(&self, start: Position) {
        let mut state = self.state.lock();
        state.start = start.offset;
        state.epochs = Epochs::new(start);
        state.ahead = Ahead::default();
        self.passed.store(start.offset, Release);
    }

    /// Reads or changes what has settled past its position.
    pub fn ahead<R>(&self, visit: impl FnOnce(&mut Ahead) -> R) -> R {
        visit(&mut self.state.lock().ahead)
    }

    /// Notes where it stands, for the open checkpoint. `words` are what its commit says of the stores.
    pub fn seal(&self, number: i64, words: Option<String>) {
        let state = &mut *self.state.lock();
        let offset = self.passed();
        state.ahead.forget_before(offset);
        let now = Sealed { count: number + 1, offset, ahead: state.ahead.text(offset), state: words };
        if state.sealed.back().is_none_or(|last| Sealed { count: now.count, ..last.clone() } != now) {
            state.sealed.push_back(now);
        }
    }

    /// Whether it has moved since the last checkpoint.
    pub(super) fn is_unsealed(&self) -> bool {
        self.state.lock().sealed.back().is_some_and(|last| last.offset != self.passed())
    }

    pub fn set_handled(&self, next: Option<i64>) {
        self.state.lock().handled = next;
    }

    /// Its offsets no longer mean anything: the tenure was lost, or the log is another. It commits nothing more.
    pub fn void(&self) {
        self.is_void.store(true, Relaxed);
    }

    pub fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }

    /// The records from `offset` on were written in this leader epoch.
    pub fn note_epoch(&self, offset: i64, epoch: i32) {
        self.state.lock().epochs.note(offset, epoch);
    }

    /// `offset`, with the epoch of the record before it.
    pub fn position(&self, offset: i64) -> Position {
        self.state.lock().epochs.position(offset)
    }

    pub fn keep_starts(&self, starts: Starts) {
        let mut state = self.state.lock();
        state.starts = Some((starts, state.start));
    }

    /// Changes the unclean starts and their offset, while they are kept.
    pub fn change_starts<R>(&self, change: impl FnOnce(&mut Starts, &mut i64) -> R) -> Option<R> {
        self.state.lock().starts.as_mut().map(|(starts, offset)| change(starts, offset))
    }

    /// The feed has ended in good order, which its last commit will say.
    pub fn end(&self) {
        let mut state = self.state.lock();
        state.starts = None;
        state.claim = None;
    }

    /// What there is to commit now, if anything, for a feed without state.
    pub(super) fn cut(&self, now_ms: i64) -> Option<Cut> {
        let hold = self.holds.note(now_ms);
        let state = &mut *self.state.lock();
        let settled = self.acknowledged();
        let stagings = [&self.output, &self.letters].into_iter().filter_map(|queue| queue.staging());
        let offset = match self.is_transactional() {
            true => stagings.clone().filter_map(|staging| staging.limit(1)).fold(self.passed(), i64::min),
            false => settled,
        };
        state.epochs.forget_before(settled);
        let (commit, is_due) =
            self.commit(state, offset, Words { ahead: state.ahead.text(offset), hold, ..Words::default() });
        ((is_due || settled < offset) && !self.is_void()).then(|| Cut {
            commits: vec![commit],
            stagings: stagings.cloned().collect(),
            before: offset,
        })
    }

    /// Its commit for when this many checkpoints are stored, and whether that says anything new.
    pub(super) fn commit_after(&self, count: i64, now_ms: i64) -> (Commit, bool) {
        let hold = self.holds.note(now_ms);
        let state = &mut *self.state.lock();
        state.epochs.forget_before(state.sealed[0].offset);
        let sealed = state.sealed.iter().rfind(|sealed| sealed.count <= count).unwrap_or(&state.sealed[0]).clone();
        self.commit(state, sealed.offset, Words { ahead: sealed.ahead, state: sealed.state, hold, ..Words::default() })
    }

    fn commit(&self, state: &State, offset: i64, words: Words) -> (Commit, bool) {
        let is_source = self.assigned.role == Role::Source;
        let starts = state.starts.map(|(starts, at)| if at == offset { starts } else { Starts::default().restarted() });
        let metadata = Words { starts, claim: state.claim, handled: state.handled, ..words }.metadata();
        let is_due = match &state.stored {
            Some(Stored { commit, at, is_own }) => {
                // Another program's metadata stays until there is progress to store.
                let is_reworded = commit.metadata != metadata && (!metadata.is_empty() || is_klamms(&commit.metadata));
                let is_old = (!is_source || (*is_own && !self.is_transactional())) && at.elapsed() >= RENEWAL;
                commit.position.offset != offset || is_reworded || is_old
            }
            None => offset > 0 || is_source || !metadata.is_empty(),
        };
        let Assigned { tenure, partition, .. } = &self.assigned;
        let position = state.epochs.position(offset);
        (Commit { tenure: *tenure, partition: partition.clone(), position, metadata }, is_due)
    }

    pub(super) fn note_stored(&self, Commit { position, metadata, .. }: Commit) {
        self.state.lock().stored =
            Some(Stored { commit: Committed { position, metadata }, at: Instant::now(), is_own: true });
    }

    /// This many checkpoints are stored.
    pub(super) fn confirm(&self, count: i64) {
        let sealed = &mut self.state.lock().sealed;
        while sealed.get(1).is_some_and(|next| next.count <= count) {
            sealed.pop_front();
        }
    }
}

impl Epochs {
    fn new(start: Position) -> Self {
        Self([Position { offset: i64::MIN, epoch: start.epoch }].into())
    }

    fn note(&mut self, offset: i64, epoch: i32) {
        if self.0.back().is_none_or(|last| last.epoch != epoch && last.offset < offset) {
            self.0.push_back(Position { offset, epoch });
        }
    }

    fn position(&self, offset: i64) -> Position {
        Position {
            offset,
            epoch: self.0.iter().rfind(|begins| begins.offset < offset).map_or(-1, |begins| begins.epoch),
        }
    }

    /// No position before `offset` will be asked for again.
    fn forget_before(&mut self, offset: i64) {
        while self.0.get(1).is_some_and(|next| next.offset < offset) {
            self.0.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_carries_the_epoch_of_the_record_before_it() {
        let mut epochs = Epochs::new(Position { offset: 10, epoch: 2 });
        epochs.note(10, 3);
        epochs.note(20, 5);
        epochs.note(10, 3);
        let found = |epochs: &Epochs| [10, 11, 20, 21].map(|offset| epochs.position(offset).epoch);
        assert_eq!(found(&epochs), [2, 3, 3, 5]);
        epochs.forget_before(20);
        assert_eq!(found(&epochs)[2..], [3, 5]);
    }
}
