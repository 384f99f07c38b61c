//! A writer for callers who wait for each record's outcome, and not for ever.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::destination::Destination;
use super::outgoing::Outgoing;
use super::queue::{Queue, State};
use super::receipts::Receipts;
use super::slip::{Receipt, Undelivered};
use super::writer::TaskHandle;
use crate::error::{Error, ErrorKind};

/// A record is given up at most this long after its deadline.
const TICK: Duration = Duration::from_millis(250);

/// Writes records, in order for each partition, for as long as [`run`](Self::run) is polled.
#[derive(Clone)]
pub struct Publisher {
    producer: TaskHandle,
    queue: Arc<Queue>,
    timeout: Duration,
}

/// What has become of a publisher's records.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// How many wait for their outcome.
    pub pending: u64,
    /// How many were acknowledged.
    pub written: u64,
    /// How many were given up.
    pub failed: u64,
    /// Why some partition cannot be written at present.
    pub fault: Option<Error>,
}

impl Publisher {
    pub(super) fn new(producer: TaskHandle, timeout: Duration) -> Self {
        Self { queue: Queue::with_receipts(&producer.pool), producer, timeout }
    }

    /// As [`Writer::send`](super::Writer::send). The record is given up if it is not acknowledged by the deadline.
    pub fn send(&self, destination: &Destination, partition: i32, record: &Outgoing<'_>, deadline: Instant) -> Receipt {
        let (receipt, source) = self.queue.push_awaited(destination, partition, record, deadline);
        source.into_iter().for_each(|source| self.producer.post(source));
        receipt
    }

    /// Says that somebody waits for the records so far, so that they do not wait for company.
    #[inline]
    pub fn hurry(&self) {
        self.producer.hurry();
    }

    /// Waits until each record so far has had its outcome.
    pub async fn flush(&self) {
        self.hurry();
        let last = self.receipts(|receipts| receipts.queued);
        let has_settled = |state: &State| state.receipts.as_ref()?.has_settled(&state.backlogs, last).then_some(());
        self.queue.until(has_settled).await;
    }

    /// How many records have failed since the last call with nobody listening, and the last of them.
    pub fn take_unheard(&self) -> Option<(u64, Undelivered)> {
        self.receipts(|receipts| receipts.unheard.lock().take())
    }

    /// The counts so far.
    pub fn tally(&self) -> Tally {
        let (queued, written, failed) = self.receipts(|it| (it.queued, it.written, it.failed));
        Tally { pending: queued - written - failed, written, failed, fault: self.queue.fault() }
    }

    /// Drops what the broker refuses, and what is late. It never returns.
    pub async fn run(&self) {
        let late = |fault: Option<&Error>| {
            let late = format!("no broker acknowledged it within delivery.timeout.ms={}", self.timeout.as_millis());
            fault.map_or_else(|| Error::new(ErrorKind::Network, &late), |fault| fault.clone().about(&late))
        };
        let expire = async {
            loop {
                sleep(TICK.min(self.timeout / 4)).await;
                self.queue.expire(Instant::now(), late);
            }
        };
        let pass_refused = async {
            loop {
                let refusal = self.queue.until(|state| state.refusals.values().next().cloned()).await;
                self.queue.resolve(refusal, true).into_iter().for_each(|source| self.producer.post(source));
            }
        };
        tokio::join!(biased; expire, pass_refused);
    }

    fn receipts<T: Default>(&self, read: impl FnOnce(&Receipts) -> T) -> T {
        self.queue.read(|state| state.receipts.as_ref().map(read).unwrap_or_default())
    }
}
