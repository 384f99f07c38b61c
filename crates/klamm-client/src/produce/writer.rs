//! A writer, and what it leaves for the producer's task.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Destination;
use super::outgoing::Outgoing;
use super::queue::{Queue, Refusal, Source};
use crate::batch::Sequence;
use crate::budget::Pool;
use crate::error::Error;

/// Writes records, in order for each partition. When its last clone drops, what is not yet sealed is discarded.
#[derive(Clone)]
pub struct Writer(Arc<Owner>);

struct Owner {
    producer: TaskHandle,
    queue: Arc<Queue>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.queue.take();
    }
}

impl Writer {
    pub(super) fn new(producer: TaskHandle, takes_refusals: bool) -> Self {
        Self(Arc::new(Owner { queue: Queue::new(takes_refusals, &producer.pool), producer }))
    }

    /// Copies a record into the queue and charges it to the outbound pool. It never waits.
    ///
    /// `partition` is taken modulo the topic's count. `destination` must come from this writer's producer.
    #[inline]
    pub fn send(&self, destination: &Destination, partition: i32, record: Outgoing<'_>, tag: i64) {
        if let Some(source) = self.0.queue.push(destination, partition, &record, tag) {
            self.0.producer.post(source);
        }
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
    pub fn resolve(&self, refusal: Refusal, drops: bool) {
        self.0.queue.resolve(refusal, drops).into_iter().for_each(|source| self.0.producer.post(source));
    }

    /// Whether the budget has room for more.
    pub fn has_room(&self) -> bool {
        self.0.producer.pool.has_room()
    }

    /// Waits for room. A writer with nothing queued always has some, so that one stuck write cannot stop the others.
    pub async fn room(&self) {
        tokio::select! {
            biased;
            () = self.flush() => {}
            () = self.0.producer.pool.room() => {}
        }
    }

    /// Waits until every record is acknowledged.
    pub async fn flush(&self) {
        self.0.producer.hurry();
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

/// What handles leave for the task.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) mail: Mutex<Mail>,
    pub(super) arrived: Notify,
    /// Whether somebody has begun to wait for a record since the last request went out.
    pub(super) is_awaited: AtomicBool,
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

impl TaskHandle {
    /// Has the next request go at once.
    #[inline]
    pub(super) fn hurry(&self) {
        if !self.mailbox.is_awaited.load(Relaxed) && !self.mailbox.is_awaited.swap(true, Relaxed) {
            self.mailbox.arrived.notify_one();
        }
    }

    pub(super) fn post(&self, source: Source) {
        self.mailbox.mail.lock().sources.push(source);
        self.mailbox.arrived.notify_one();
    }
}
