//! A writer's unacknowledged records, as the writer and the dispatcher share them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Destination;
use super::backlog::Backlog;
use super::outgoing::Outgoing;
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
    /// None is empty, and the dispatcher has a [`Source`] for each, unless its first record is refused.
    pub backlogs: Backlogs,
    pub faults: BTreeMap<Place, Error>,
    pub refusals: BTreeMap<Place, Refusal>,
    /// In a transaction, what has been acknowledged, since an abort needs it again.
    kept: Option<Backlogs>,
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
            lease: pool.charge(0),
        });
        Arc::new(Self { state, settled: Notify::new(), takes_refusals })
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
        let mut state = self.state.lock();
        let place = (destination.number(), partition.rem_euclid(destination.partitions()));
        let backlog = state.backlogs.entry(place).or_default();
        let begins = backlog.is_empty();
        let cost = backlog.push(record, tag);
        state.lease.grow(cost);
        begins.then(|| Source { queue: self.clone(), place })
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
        Source { queue: self.clone(), place }.acknowledge(drops.into())
    }
}

/// The dispatcher's handle to one backlog. Records stay in the backlog until they are acknowledged.
pub(super) struct Source {
    queue: Arc<Queue>,
    pub place: Place,
}

impl Source {
    /// `None` once the writer is gone.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Backlog) -> T) -> Option<T> {
        self.queue.state.lock().backlogs.get(&self.place).map(read)
    }

    /// Removes the first `count` records, and returns the source if it has more.
    pub(super) fn acknowledge(self, count: usize) -> Option<Self> {
        let has_more = self.queue.update(|state| {
            state.faults.remove(&self.place);
            let Some(backlog) = state.backlogs.get_mut(&self.place) else { return false };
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
                let tag = state.backlogs.get(&self.place).and_then(Backlog::first_tag);
                state
                    .refusals
                    .extend(tag.map(|tag| (self.place, Refusal { tag, error: error.clone(), place: self.place })));
                true
            })
    }

    pub(super) fn fail(&self, error: &Error) {
        self.queue.update(|state| state.faults.insert(self.place, error.clone()));
    }

    /// Moves the records to another partition, behind any that wait there. Returns the source that this begins.
    pub(super) fn relocate(self, partition: i32) -> Option<Self> {
        let place = (self.place.0, partition);
        let begins = self.queue.update(|state| {
            state.faults.remove(&self.place);
            let Some(moved) = state.backlogs.remove(&self.place) else { return false };
            let backlog = state.backlogs.entry(place).or_default();
            let begins = backlog.is_empty();
            backlog.append(moved);
            begins
        });
        begins.then_some(Self { place, ..self })
    }
}
