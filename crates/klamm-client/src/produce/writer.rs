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
    desk: Arc<Desk>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.desk.update(|state| {
            state.backlogs.clear();
            state.lease.shrink(usize::MAX);
        });
    }
}

/// What a writer and the task share.
pub(super) struct Desk {
    state: Mutex<State>,
    /// Wakes everyone who waits for a state.
    settled: Notify,
    /// Remembers a change for one caller of [`Writer::changed`].
    changed: Notify,
}

struct State {
    /// None is empty, and the task has a [`Source`] for each.
    backlogs: BTreeMap<Place, Backlog>,
    faults: BTreeMap<Place, Error>,
    lease: Lease,
}

impl Desk {
    pub(super) fn new(pool: &Pool) -> Arc<Self> {
        let state = Mutex::new(State { backlogs: BTreeMap::new(), faults: BTreeMap::new(), lease: pool.charge(0) });
        Arc::new(Self { state, settled: Notify::new(), changed: Notify::new() })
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
        begins.then(|| Source { desk: self.clone(), place })
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        drop(state);
        self.settled.notify_waiters();
        self.changed.notify_one();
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
    pub(super) fn new(producer: TaskHandle) -> Self {
        Self(Arc::new(Owner { desk: Desk::new(&producer.pool), producer }))
    }

    /// Copies a record into the queue and charges it to the outbound pool. It never waits.
    ///
    /// `partition` is taken modulo the topic's count. `destination` must come from this writer's producer.
    pub fn send(&self, destination: &Destination, partition: i32, record: Outgoing<'_>, tag: i64) {
        if let Some(source) = self.0.desk.push(destination, partition, &record, tag) {
            let mailbox = &self.0.producer.mailbox;
            mailbox.mail.lock().sources.push(source);
            mailbox.arrived.notify_one();
        }
    }

    /// The least tag that a broker has not acknowledged.
    pub fn lowest_pending(&self) -> Option<i64> {
        self.0.desk.lowest_pending()
    }

    /// Why some record cannot be written at present. It is still being tried.
    pub fn fault(&self) -> Option<Error> {
        self.0.desk.fault()
    }

    /// Waits for an acknowledgement or a change of fault since the last call.
    pub async fn changed(&self) {
        self.0.desk.changed.notified().await;
    }

    /// Waits until every record is acknowledged.
    pub async fn flush(&self) {
        self.0.desk.until(|state| state.backlogs.is_empty().then_some(())).await;
    }

    /// Waits until there is no fault.
    pub async fn healed(&self) {
        self.0.desk.until(|state| state.faults.is_empty().then_some(())).await;
    }

    /// Waits for a fault.
    pub async fn faulted(&self) -> Error {
        self.0.desk.until(|state| state.faults.values().next().cloned()).await
    }
}

/// The task's handle to one backlog. Records stay in the backlog until they are acknowledged.
pub(super) struct Source {
    desk: Arc<Desk>,
    pub place: Place,
}

impl Source {
    /// `None` once the writer is gone.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Backlog) -> T) -> Option<T> {
        self.desk.state.lock().backlogs.get(&self.place).map(read)
    }

    /// Removes the first `count` records, and returns the source if it has more.
    pub(super) fn acknowledge(self, count: usize) -> Option<Self> {
        let has_more = self.desk.update(|state| {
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

    pub(super) fn fail(&self, error: &Error) {
        self.desk.update(|state| state.faults.insert(self.place, error.clone()));
    }

    /// Moves the records to another partition, behind any that wait there. Returns the source that this begins.
    pub(super) fn relocate(self, partition: i32) -> Option<Self> {
        let place = (self.place.0, partition);
        let begins = self.desk.update(|state| {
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
