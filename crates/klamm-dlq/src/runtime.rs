//! What a running pipeline asks of its own ledger.
//!
//! These reads go through the pipeline's fetcher and count against its budget. `reader` keeps them out of its way.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use klamm_client::admin::At;
use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::error::ErrorKind;
use klamm_client::fetch::Fetcher;
use uuid::Uuid;

use crate::client::{Client, Extent, Target};
use crate::error::{Error, Result};
use crate::format::Stamp;
use crate::ledger::Book;
use crate::read::{Pending, Scan};
use crate::reader::{Order, Reader};
use crate::state::State;
use crate::topics::Topics;

/// The copies in one partition of a retry or parked topic that need no more work.
#[derive(Clone, Debug, Default)]
pub struct Finished(BTreeSet<i64>);

impl Finished {
    /// Whether the copy at this offset has settled before.
    pub fn contains(&self, offset: i64) -> bool {
        self.0.contains(&offset)
    }
}

/// A pipeline's way to its ledgers.
#[derive(Clone)]
pub struct Ledgers {
    client: Client,
}

impl Ledgers {
    /// Takes the pipeline's own cluster, fetcher and budget.
    pub fn new(cluster: &Cluster, fetcher: &Fetcher, budget: &Budget) -> Self {
        Self { client: Client::sharing(cluster, fetcher, budget) }
    }

    /// One partition of the group's retry topic, and how many it has.
    async fn retry_partition(&self, topics: &Topics, partition: i32) -> Result<Option<(Extent, i32)>> {
        let Some(retry) = topics.retry() else { return Ok(None) };
        let retry = self.client.extent_of(retry, At::HighWatermark, |index, count| index == partition % count).await?;
        Ok(retry.map(|retry| {
            let count = retry.ranges.len() as i32;
            (retry, count)
        }))
    }

    /// The redriven copies from `start` on that have succeeded, or have become new dead letters.
    pub async fn finished_redrives(&self, topics: &Topics, partition: i32, start: i64) -> Result<Finished> {
        let (Some(dlq), Some((mut retry, count))) = (topics.dlq(), self.retry_partition(topics, partition).await?)
        else {
            return Ok(Finished::default());
        };
        // A copy's marker comes after it.
        retry.ranges.iter_mut().for_each(|range| range.start = range.start.max(start));
        let client = &self.client;

        // A record may fail again in a recreated DLQ, so the letters of each DLQ have a book of their own.
        let (mut books, mut copies) = (BTreeMap::new(), Vec::new());
        let mut reader = Reader::new(client, retry, Order::Any);
        while let Some(entry) = reader.next().await? {
            let stamp = Stamp::read(entry.record().headers);
            let dlq = stamp.acts_on().map(|letter| letter.topic_id).unwrap_or_default();
            // The pipeline holds at an entry that it cannot read, when it gets there.
            if let Ok(Some((key, State::Queued))) = books.entry(dlq).or_insert_with(|| Book::new(dlq)).enter(&stamp) {
                copies.push((entry.offset(), dlq, key));
            }
        }
        if copies.iter().any(|(_, dlq, key)| books[dlq].state(*key) == State::Queued) {
            match follow(client, dlq, |index| index % count == partition, &mut books).await {
                // A pipeline need not be allowed to read its DLQ. A copy that failed again may then run once more.
                Err(Error::Kafka(error)) if error.kind() == ErrorKind::Authorization => {}
                followed => followed?,
            }
        }
        let finished = copies.into_iter().filter(|(_, dlq, key)| books[dlq].state(*key) != State::Queued);
        Ok(Finished(finished.map(|(offset, ..)| offset).collect()))
    }

    /// The copies at these offsets of a parked partition that have settled.
    pub async fn finished_parked(
        &self,
        topics: &Topics,
        topic_id: Uuid,
        partition: i32,
        offsets: Range<i64>,
    ) -> Result<Finished> {
        let mut finished = Finished::default();
        let Some((retry, _)) = self.retry_partition(topics, partition).await? else { return Ok(finished) };
        let mut reader = Reader::new(&self.client, retry, Order::Any);
        while let Some(entry) = reader.next().await? {
            let stamp = Stamp::read(entry.record().headers);
            let copy = stamp.parked().filter(|copy| (copy.topic_id, copy.partition) == (topic_id, partition));
            // With no topic id, a marker may be about another of the parked topics.
            let is_own = stamp.group.text() == Some(topics.group()) && !topic_id.is_nil();
            finished.0.extend(copy.map(|copy| copy.offset).filter(|offset| is_own && offsets.contains(offset)));
        }
        Ok(finished)
    }

    /// Removes the records of a group's topics that are old and closed, where those topics are klamm's to trim.
    pub async fn trim(&self, topics: &Topics) -> Result<()> {
        crate::trim::trim(&self.client, topics).await
    }
}

/// Shows each book the letters that its copies became.
async fn follow(
    client: &Client,
    dlq: &str,
    partitions: impl Fn(i32) -> bool,
    books: &mut BTreeMap<Uuid, Book>,
) -> Result<()> {
    let Some(dlq) = client.extent_of(dlq, At::Stable, |index, _| partitions(index)).await? else { return Ok(()) };
    let mut reader = Reader::new(client, dlq, Order::Any);
    while let Some(letter) = reader.next().await? {
        let stamp = Stamp::read(letter.record().headers);
        if let Some(book) = books.get_mut(&stamp.previous().map(|letter| letter.topic_id).unwrap_or_default()) {
            book.follow(&stamp);
        }
    }
    Ok(())
}

/// Keeps count of one group's pending letters.
pub struct Backlog {
    ledgers: Ledgers,
    target: Option<Target>,
    counted: Option<(Scan, Pending)>,
}

impl Backlog {
    /// It reads nothing until it is asked to measure.
    pub fn new(ledgers: &Ledgers, topics: &Topics) -> Self {
        let (topic, group) = (Some(topics.source().to_owned()), Some(topics.group().to_owned()));
        let target = topics.dlq().map(|dlq| Target { dlq: dlq.to_owned(), topic, group });
        Self { ledgers: ledgers.clone(), target, counted: None }
    }

    /// Reads only the new letters, unless the ledger has changed or retention has removed some. Cancel-safe.
    pub async fn measure(&mut self) -> Result<Pending> {
        let Some(target) = self.target.clone() else { return Ok(Pending::default()) };
        let dlq = self.ledgers.client.open(target).await?;
        let starts = |dlq: &crate::Dlq| (dlq.extent.id, dlq.extent.ranges.iter().map(|range| range.start).sum::<i64>());
        let mut kept = self.counted.take().filter(|(scan, _)| starts(&scan.dlq) == starts(&dlq));
        if let Some((scan, _)) = &mut kept
            && scan.extend().await?
        {
            kept = None;
        }
        let (mut scan, mut pending) = kept.unwrap_or_else(|| (dlq.count_pending(), Pending::default()));
        pending.add(&mut scan).await?;
        self.counted = Some((scan, pending));
        Ok(pending)
    }

    /// How many records the DLQ held at the last measurement, closed ones too.
    pub fn stored(&self) -> Option<u64> {
        self.counted.as_ref().map(|(scan, _)| scan.dlq.offsets())
    }
}
