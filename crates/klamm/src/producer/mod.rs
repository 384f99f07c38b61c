//! Writing records from anywhere in a program.

mod commits;
mod delivery;
mod draft;
mod shared;
mod topic;
mod transaction;

use std::fmt;
use std::sync::Arc;

use klamm_schema::Encoder;

pub use self::delivery::{Delivery, Sent};
use self::shared::Owner;
pub use self::topic::TopicProducer;
pub use self::transaction::Transaction;
use crate::{Config, Error, ErrorKind, ProducerStatus};

/// Writes typed records: idempotent, with `acks=all`, and in order within each partition.
///
/// Clones share its connections, its batches and its buffer of `klamm.buffer.bytes`. Make one for a process.
///
/// ```no_run
/// use klamm::prelude::*;
///
/// # async fn publish(config: Config) -> Result<(), klamm::Error> {
/// let producer = klamm::Producer::connect(config).await?;
/// let amounts = producer.topic("amounts", json::<i64>());
/// let sent = amounts.send(Record::new(1250).with_key("account-1")).await?;
/// println!("partition {}, offset {}", sent.partition, sent.offset);
/// producer.close().await
/// # }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Owner>);

impl Producer {
    /// Reaches the cluster, or says within 15 s why not.
    pub async fn connect(config: Config) -> Result<Self, Error> {
        Ok(Self(Arc::new(Box::pin(Owner::connect(config)).await?)))
    }

    /// Writes to one topic, which must exist by the first send. Keep the result, since its encoder has caches.
    pub fn topic<T>(&self, name: impl AsRef<str>, encoder: impl Encoder<T>) -> TopicProducer<T> {
        TopicProducer::new(self.0.clone(), name.as_ref(), encoder)
    }

    /// Begins a set of records that a `read_committed` reader sees all or none of. Any number can be under way at once.
    ///
    /// The first call takes a transactional id, and fails if the user may not have one.
    pub async fn transaction(&self) -> Result<Transaction, Error> {
        Transaction::begin(self.0.clone()).await
    }

    /// Waits until each record that was enqueued before has been written or given up.
    ///
    /// It fails if any record has failed since the last flush whose [`Delivery`] nobody awaited.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.publisher.flush().await;
        self.0.publish_metrics();
        let Some((count, last)) = self.0.publisher.take_unheard() else { return Ok(()) };
        // The others may have had another fate than the last.
        let kind = if count == 1 { delivery::kind(last.fate) } else { ErrorKind::InDoubt };
        Err(Error::new(kind, format!("records that nobody awaited have failed: {count}; the last: {}", last.error)))
    }

    /// Refuses further records, from every clone, and [flushes](Self::flush). Call it before the process ends.
    ///
    /// Without it, dropping the last clone blocks for up to 5 s while records are pending, and cannot tell of a failure.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close();
        self.flush().await
    }

    /// A snapshot. It asks no broker.
    pub fn status(&self) -> ProducerStatus {
        self.0.status()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("status", &self.status()).finish_non_exhaustive()
    }
}
