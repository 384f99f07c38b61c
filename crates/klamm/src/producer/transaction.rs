//! Records that are written together or not at all.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::produce::{Destination, Outgoing, Staging};

use super::commits::Commits;
use super::shared::Owner;
use super::topic::TopicProducer;
use crate::{Error, ErrorKind, Record};

/// Records for any topics, which stay in memory until [`commit`](Self::commit). Dropping it writes none of them.
///
/// So it may stay open for any time, and holds up no reader.
///
/// ```no_run
/// use klamm::prelude::*;
///
/// # async fn transfer(producer: klamm::Producer) -> Result<(), klamm::Error> {
/// let bookings = producer.topic("bookings", json::<i64>());
/// let mut transfer = producer.transaction().await?;
/// transfer.send(&bookings, Record::new(-500).with_key("account-1")).await?;
/// transfer.send(&bookings, Record::new(500).with_key("account-2")).await?;
/// transfer.commit().await
/// # }
/// ```
#[must_use = "nothing is written before `commit`"]
pub struct Transaction {
    owner: Arc<Owner>,
    commits: Commits,
    staging: Staging,
    records: u64,
    /// Why a record is missing. The others must not commit without it.
    gap: Option<Error>,
}

impl Transaction {
    pub(super) async fn begin(owner: Arc<Owner>) -> Result<Self, Error> {
        owner.check_open()?;
        let start = || Box::pin(Commits::start(&owner.cluster, &owner.producer));
        let commits = owner.commits.get_or_try_init(start).await?.clone();
        Ok(Self { staging: commits.staging(), commits, owner, records: 0, gap: None })
    }

    /// Adds a record. After an error, or if this future is dropped, the transaction can no longer commit.
    pub async fn send<T>(&mut self, topic: &TopicProducer<T>, record: Record<T>) -> Result<(), Error> {
        let earlier = self.gap.replace(Error::new(ErrorKind::Unsent, "a send was cancelled"));
        let sent = self.add(topic, record).await;
        self.gap = earlier.or(sent.clone().err());
        sent
    }

    async fn add<T>(&mut self, topic: &TopicProducer<T>, record: Record<T>) -> Result<(), Error> {
        let Self { owner, staging, .. } = self;
        if !topic.belongs_to(owner) {
            return Err(Error::config("the topic comes from another producer than the transaction"));
        } else if staging.bytes() >= owner.pool.capacity() {
            return Err(Error::new(ErrorKind::Refused, "the transaction is larger than klamm.buffer.bytes"));
        }
        let span = topic.span(&record, true);
        let stage = |topic: &Destination, partition, record: Outgoing<'_>| staging.send(topic, partition, record, 0);
        topic.write(record, owner.deadline(), span.as_ref(), stage).await?;
        self.records += 1;
        Ok(())
    }

    /// Writes its records. After an error none is written, unless that is [`ErrorKind::InDoubt`]: then all or none.
    pub async fn commit(self) -> Result<(), Error> {
        let outcome = match (self.gap, self.owner.check_open()) {
            (Some(gap), _) => Err(Error::new(gap.kind(), format!("the transaction lacks a record: {gap}"))),
            (None, Ok(())) if self.records > 0 => self.commits.commit(self.staging, self.owner.deadline()).await,
            (None, is_open) => is_open,
        };
        if outcome.is_ok() { &self.owner.written } else { &self.owner.failed }.fetch_add(self.records, Relaxed);
        outcome
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("records", &self.records).finish_non_exhaustive()
    }
}
