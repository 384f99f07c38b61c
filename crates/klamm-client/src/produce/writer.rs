//! A writer, and the side of it that the producer's task sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Destination;
use super::backlog::Backlog;
use super::outgoing::Outgoing;
use crate::batch::Sequence;
use crate::budget::{Lease, Pool};
use crate::error::Error;

/// A destination's number, and a partition of it.
pub(super) type Place = (usize, i32);

/// Writes records, in order for each partition. When its last clone drops, what is not yet sealed is discarded.
#[derive(Clone)]
pub struct Writer(Arc<Owner>);

struct Owner {
    producer: TaskHandle,
    queue: Arc<Queue>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.queue.update(|state| {
            state.backlogs.clear();
            state.lease.shrink(usize::MAX);
        });
    }
}

/// What a writer and the task share.
pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes everyone who waits for a state.
    settled: Notify,
    /// Whether its writer decides about a record that the broker refuses. Otherwise that is tried again and again.
    takes_refusals: bool,
}

struct State {
    /// None is empty, and the task has a [`Source`] for each, unless its first record is refused.
    backlogs: BTreeMap<Place, Backlog>,
    faults: BTreeMap<Place, Error>,
    refusals: BTreeMap<Place, Refusal>,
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
            lease: pool.charge(0),
        });
        Arc::new(Self { state, settled: Notify::new(), takes_refusals })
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

    async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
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
}

impl Writer {
    pub(super) fn new(producer: TaskHandle, takes_refusals: bool) -> Self {
        Self(Arc::new(Owner { queue: Queue::new(takes_refusals, &producer.pool), producer }))
    }

    /// Copies a record into the queue and charges it to the outbound pool. It never waits.
    ///
    /// `partition` is taken modulo the topic's count. `destination` must come from this writer's producer.
    pub fn send(&self, destination: &Destination, partition: i32, record: Outgoing<'_>, tag: i64) {
        if let Some(source) = self.0.queue.push(destination, partition, &record, tag) {
            self.post(source);
        }
    }

    fn post(&self, source: Source) {
        let mailbox = &self.0.producer.mailbox;
        mailbox.mail.lock().sources.push(source);
        mailbox.arrived.notify_one();
    }

    /// The least tag that a broker has not acknowledged.
    pub fn lowest_pending(&self) -> Option<i64> {
        self.0.queue.lowest_pending()
    }

    /// Why some record cannot be written at present. It is still being tried.
    pub fn fault(&self) -> Option<Error> {
        self.0.queue.fault()
    }

    /// Waits for the earliest record that is refused. Those behind it in its partition wait for [`Writer::resolve`].
    pub async fn refused(&self) -> Refusal {
        self.0.queue.until(|state| state.refusals.values().min_by_key(|refusal| refusal.tag).cloned()).await
    }

    /// Drops the refused record, or else sends it again.
    pub fn resolve(&self, Refusal { place, .. }: Refusal, drops: bool) {
        if self.0.queue.state.lock().refusals.remove(&place).is_some() {
            let source = Source { queue: self.0.queue.clone(), place };
            source.acknowledge(drops.into()).into_iter().for_each(|source| self.post(source));
        }
    }

    /// Waits until every record is acknowledged.
    pub async fn flush(&self) {
        self.0.queue.until(|state| state.backlogs.is_empty().then_some(())).await;
    }

    /// Waits until there is no fault.
    pub async fn healed(&self) {
        self.0.queue.until(|state| state.faults.is_empty().then_some(())).await;
    }

    /// Waits for a fault.
    pub async fn faulted(&self) -> Error {
        self.0.queue.until(|state| state.faults.values().next().cloned()).await
    }
}

/// The task's handle to one backlog. Records stay in the backlog until they are acknowledged.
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
            state.lease.shrink(backlog.pop(count));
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

/// What handles leave for the task.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) mail: Mutex<Mail>,
    pub(super) arrived: Notify,
}

#[derive(Default)]
pub(super) struct Mail {
    /// Every topic that was looked up, by its number.
    pub(super) destinations: Vec<Destination>,
    /// Backlogs that have just begun.
    pub(super) sources: Vec<Source>,
    pub(super) pinned: Option<Sequence>,
}

/// A writer's hold on the producer's task, which ends with the last of them.
#[derive(Clone)]
pub(super) struct TaskHandle {
    pub(super) pool: Pool,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) _alive: Arc<oneshot::Sender<()>>,
}
