//! Writing records: idempotent, with `acks=all`, and never giving up on one.
//!
//! Each [`Writer`] queues its records by partition. One task owns every partition's sequence, seals what is queued into
//! batches, and keeps one batch in flight for each. What arrives during a request forms the next.
//!
//! A [`Publisher`] alone gives up, since somebody waits for each of its records. A [`Transactor`] writes the same way, but only what a [`Staging`] has gathered, one whole transaction at a time.

mod backlog;
mod batcher;
mod destination;
mod dispatcher;
mod driver;
mod gathering;
mod identity;
mod lazy_batch;
mod outgoing;
mod outlet;
mod publisher;
mod queue;
mod receipts;
mod slip;
mod transaction;
mod writer;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

pub use self::destination::Destination;
pub use self::outgoing::Outgoing;
pub use self::publisher::{Publisher, Tally};
pub use self::queue::Refusal;
pub use self::slip::{Fate, Receipt, Undelivered, Written};
pub use self::transaction::{
    Aborted, Part, Staging, Stagings, Transactor, check_transactions, producer_id_prefix, transactional_id,
};
pub use self::writer::Writer;
use self::writer::{Mail, Mailbox, TaskHandle};
use crate::admin;
use crate::batch::Sequence;
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::engine::{self, Engine, Setbacks};
use crate::error::Result;

/// Makes writers, which share its batches and requests. Its task ends when it and every writer are dropped.
#[derive(Clone)]
pub struct Producer {
    cluster: Cluster,
    engine: Arc<dyn Engine>,
    task: TaskHandle,
}

impl Producer {
    /// A producer on the engine that the settings name. It connects when it first has something to write.
    pub fn new(cluster: &Cluster, budget: &Budget) -> Result<Self> {
        let (engine, pool, mailbox) = (engine::select(cluster)?, budget.outbound().clone(), Arc::<Mailbox>::default());
        let (alive, gone) = oneshot::channel();
        cluster.env().spawn_io(driver::run(cluster.clone(), engine.clone(), pool.clone(), mailbox.clone(), gone));
        Ok(Self { cluster: cluster.clone(), engine, task: TaskHandle { pool, mailbox, _alive: Arc::new(alive) } })
    }

    /// Looks up a topic, for this producer's writers.
    pub async fn topic(&self, name: &str) -> Result<Destination> {
        let known = |mail: &Mail| mail.destinations.iter().find(|known| known.name() == name).cloned();
        let topic = self.cluster.topic(name).await?;
        if let Some(destination) = known(&self.task.mailbox.mail.lock()) {
            return Ok(destination);
        }
        // A user who may write need not be allowed to read the limit. The broker's refusals then teach it.
        let config = admin::topic_config(&self.cluster, name).await.unwrap_or_default();
        let max_bytes = config.get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
        let mut mail = self.task.mailbox.mail.lock();
        Ok(known(&mail).unwrap_or_else(|| {
            let destination = Destination::new(mail.destinations.len(), &topic, max_bytes);
            mail.destinations.push(destination.clone());
            self.task.mailbox.arrived.notify_one();
            destination
        }))
    }

    /// Fails if the broker will not give this user a producer id, without which nothing can be written.
    pub async fn require_identity(&self) -> Result<()> {
        match self.engine.identity().await {
            Err(error) if !error.is_retriable() => Err(error),
            _ => Ok(()),
        }
    }

    /// A new writer.
    pub fn writer(&self) -> Writer {
        Writer::new(self.task.clone(), false)
    }

    /// A new writer that is told of the records which the broker [refuses](Writer::refused).
    pub fn writer_with_refusals(&self) -> Writer {
        Writer::new(self.task.clone(), true)
    }

    /// A new writer that tells each record's outcome, and gives it up after `delivery.timeout.ms`.
    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.task.clone(), self.cluster.settings().delivery_timeout)
    }

    /// Takes a producer id and epoch, before the first write, and keeps them for good, so that another run can fence
    /// this one. Where a broker refuses them, writers fault. `None` on an engine that is not idempotent.
    pub async fn pin_identity(&self) -> Result<Option<(i64, i16)>> {
        let mut setbacks = Setbacks::default();
        let fresh = loop {
            let (outcome, now) = (self.engine.identity().await, Instant::now());
            match outcome {
                Ok(fresh) => break fresh,
                Err(error) if setbacks.fail(&error, now, |pause| pause) => return Err(error),
                Err(_) => sleep_until(setbacks.waits_until(now).unwrap_or(now)).await,
            }
        };
        let pinned = *self.task.mailbox.mail.lock().pinned.get_or_insert(fresh);
        Ok((pinned != Sequence::NONE).then_some((pinned.producer_id, pinned.producer_epoch)))
    }
}

#[cfg(test)]
mod tests;
