//! A writer's unacknowledged records, as the writer and the dispatcher share them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Destination;
use super::backlog::Backlog;
use super::outgoing::Outgoing;
use super::receipts::{RECEIPT_BYTES, Receipts};
use super::slip::{Fate, Receipt, Written};
use crate::budget::{Lease, Pool};
use crate::error::Error;

/// A destination's number, and a partition of it.
pub(super) type Place = (usize, i32);

pub(super) type Backlogs = BTreeMap<Place, Backlog>;

pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes everyone who waits for a state.
    settled: Notify,
    /// Whether its writer decides about a record that the broker refuses. Otherwise that is tried again and again.
    takes_refusals: bool,
}

pub(super) struct State {
    /// The dispatcher has a [`Source`] for each, unless its first record is refused. One is empty only if all of its
    /// records were given up, and then its source removes it.
    pub backlogs: Backlogs,
    pub faults: BTreeMap<Place, Error>,
    pub refusals: BTreeMap<Place, Refusal>,
    /// In a transaction, what has been acknowledged, since an abort needs it again.
    kept: Option<Backlogs>,
    /// For a [`Publisher`](super::Publisher).
    pub receipts: Option<Receipts>,
    lease: Lease,
}

/// A record that the broker refuses for what it is: too large, or with no key for a compacted topic.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its tag.
    pub tag: i64,
    /// What the broker said.
    pub error: Error,
    place: Place,
}

impl Queue {
    pub(super) fn new(takes_refusals: bool, pool: &Pool) -> Arc<Self> {
        let state = Mutex::new(State {
            backlogs: BTreeMap::new(),
            faults: BTreeMap::new(),
            refusals: BTreeMap::new(),
            kept: None,
            receipts: None,
            lease: pool.charge(0),
        });
        Arc::new(Self { state, settled: Notify::new(), takes_refusals })
    }

    /// A queue that tells each record's outcome.
    pub(super) fn with_receipts(pool: &Pool) -> Arc<Self> {
        let queue = Self::new(true, pool);
        queue.update(|state| state.receipts = Some(Receipts::default()));
        queue
    }

    /// A queue for one transaction, with its sources. The records stay charged to their owner.
    pub(super) fn borrowing(backlogs: Backlogs, takes_refusals: bool, pool: &Pool) -> (Arc<Self>, Vec<Source>) {
        let queue = Self::new(takes_refusals, pool);
        let sources = backlogs.keys().map(|&place| Source { queue: queue.clone(), place }).collect();
        queue.update(|state| {
            state.backlogs = backlogs;
            state.kept = Some(Backlogs::new());
        });
        (queue, sources)
    }

    /// Takes every record out, those that a transaction has written too.
    pub(super) fn take(&self) -> Backlogs {
        self.update(|state| {
            state.lease.shrink(usize::MAX);
            let mut backlogs = std::mem::take(&mut state.backlogs);
            for (place, kept) in state.kept.take().into_iter().flatten() {
                backlogs.entry(place).or_default().restore(kept);
            }
            backlogs
        })
    }

    /// Queues a record. If that begins a backlog, returns its source, for the task.
    pub(super) fn push(
        self: &Arc<Self>,
        destination: &Destination,
        partition: i32,
        record: &Outgoing<'_>,
        tag: i64,
    ) -> Option<Source> {
        let State { backlogs, lease, .. } = &mut *self.state.lock();
        let (backlog, source) = self.backlog(backlogs, destination, partition);
        lease.grow_often(backlog.push(record, tag));
        source
    }

    /// As [`push`](Self::push), in a queue [with receipts](Self::with_receipts).
    #[inline]
    pub(super) fn push_awaited(
        self: &Arc<Self>,
        destination: &Destination,
        partition: i32,
        record: &Outgoing<'_>,
        deadline: Instant,
    ) -> (Receipt, Option<Source>) {
        let State { backlogs, lease, receipts, .. } = &mut *self.state.lock();
        let (backlog, source) = self.backlog(backlogs, destination, partition);
        let (tag, receipt) = receipts.get_or_insert_default().add(backlog.last_tag(), deadline);
        lease.grow_often(backlog.push(record, tag) + RECEIPT_BYTES);
        (receipt, source)
    }

    /// With its source, if it is new.
    #[inline]
    fn backlog<'a>(
        self: &Arc<Self>,
        backlogs: &'a mut Backlogs,
        destination: &Destination,
        partition: i32,
    ) -> (&'a mut Backlog, Option<Source>) {
        let place = destination.place(partition);
        let mut source = None;
        let backlog = backlogs.entry(place).or_insert_with(|| {
            source = Some(Source { queue: self.clone(), place });
            Backlog::default()
        });
        (backlog, source)
    }

    /// Gives up the records whose deadline has come. `late` says why, from their partition's fault.
    pub(super) fn expire(&self, now: Instant, late: impl Fn(Option<&Error>) -> Error) {
        self.update(|State { backlogs, faults, receipts, lease, .. }| {
            let Some(receipts) = receipts else { return };
            for (place, backlog) in backlogs {
                lease.shrink(receipts.give_up(backlog, Some(now), || late(faults.get(place))));
            }
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        drop(state);
        self.settled.notify_waiters();
        result
    }

    pub(super) async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let settled = self.settled.notified();
            if let Some(found) = found(&self.state.lock()) {
                return found;
            }
            settled.await;
        }
    }

    pub(super) fn lowest_pending(&self) -> Option<i64> {
        self.state.lock().backlogs.values().filter_map(Backlog::lowest_tag).min()
    }

    pub(super) fn fault(&self) -> Option<Error> {
        self.state.lock().faults.values().next().cloned()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Drops the refused record, or keeps it to be sent again. Returns the source that goes on, if one does.
    pub(super) fn resolve(self: &Arc<Self>, Refusal { place, .. }: Refusal, drops: bool) -> Option<Source> {
        self.state.lock().refusals.remove(&place)?;
        Source { queue: self.clone(), place }.acknowledge(drops.into(), -1)
    }
}

impl State {
    fn is_wanted(&mut self, place: Place) -> bool {
        if self.backlogs.get(&place).is_some_and(Backlog::is_empty) {
            self.backlogs.remove(&place);
            self.faults.remove(&place);
        }
        self.backlogs.contains_key(&place)
    }
}

/// The dispatcher's handle to one backlog. Records stay in the backlog until they are acknowledged.
pub(super) struct Source {
    queue: Arc<Queue>,
    pub place: Place,
}

impl Source {
    /// Whether it has any records. If not, it is spent.
    pub(super) fn is_wanted(&self) -> bool {
        self.queue.state.lock().is_wanted(self.place)
    }

    /// `fill` copies the first records into a batch, and says how many. `None` if there are none, and this source is spent.
    pub(super) fn seal(&self, fill: impl FnOnce(&Backlog) -> usize) -> Option<usize> {
        let state = &mut *self.queue.state.lock();
        let backlog = state.is_wanted(self.place).then(|| &state.backlogs[&self.place])?;
        let count = fill(backlog);
        state.receipts.iter_mut().for_each(|receipts| receipts.seal(backlog.tags().take(count)));
        Some(count)
    }

    /// Its records are in no batch any more.
    pub(super) fn unseal(&self, is_in_doubt: bool) {
        let state = &mut *self.queue.state.lock();
        if let Some((receipts, backlog)) = state.receipts.as_mut().zip(state.backlogs.get(&self.place)) {
            receipts.unseal(backlog, is_in_doubt);
        }
    }

    /// Removes the first `count` records, which lie from `offset` on, and returns the source if it has more.
    pub(super) fn acknowledge(self, count: usize, offset: i64) -> Option<Self> {
        let has_more = self.queue.update(|state| {
            state.faults.remove(&self.place);
            let Some(backlog) = state.backlogs.get_mut(&self.place) else { return false };
            if let Some(receipts) = &mut state.receipts {
                receipts.acknowledge(backlog.tags().take(count), Written { partition: self.place.1, offset });
                state.lease.shrink(count * RECEIPT_BYTES);
            }
            state.lease.shrink(backlog.pop(count, state.kept.as_mut().map(|kept| kept.entry(self.place).or_default())));
            let has_more = !backlog.is_empty();
            if !has_more {
                state.backlogs.remove(&self.place);
            }
            has_more
        });
        has_more.then_some(self)
    }

    /// Leaves the first record to its writer, and says whether that takes it. If so, this source is spent.
    pub(super) fn refuse(&self, error: &Error) -> bool {
        self.queue.takes_refusals
            && self.queue.update(|state| {
                state.faults.remove(&self.place);
                let tag = state.backlogs.get(&self.place).and_then(|backlog| backlog.tags().next());
                if let Some((receipts, tag)) = state.receipts.as_mut().zip(tag) {
                    receipts.fail(tag, error, Fate::Refused);
                }
                state
                    .refusals
                    .extend(tag.map(|tag| (self.place, Refusal { tag, error: error.clone(), place: self.place })));
                true
            })
    }

    pub(super) fn fail(&self, error: &Error) {
        self.queue.update(|State { backlogs, faults, receipts, lease, .. }| {
            faults.insert(self.place, error.clone());
            // Somebody waits for these, and no waiting will help.
            if let Some((receipts, backlog)) = receipts.as_mut().zip(backlogs.get_mut(&self.place))
                && !error.is_retriable()
            {
                lease.shrink(receipts.give_up(backlog, None, || error.clone()));
            }
        });
    }

    /// Moves the records to another partition, behind any that wait there. Returns the source that this begins.
    pub(super) fn relocate(self, partition: i32) -> Option<Self> {
        let place = (self.place.0, partition);
        let begins = self.queue.update(|state| {
            state.faults.remove(&self.place);
            let Some(moved) = state.backlogs.remove(&self.place) else { return false };
            let begins = !state.backlogs.contains_key(&place);
            state.backlogs.entry(place).or_default().append(moved);
            begins
        });
        begins.then_some(Self { place, ..self })
    }
}
