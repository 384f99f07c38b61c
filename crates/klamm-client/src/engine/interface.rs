//! What an engine is asked, and what it answers.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use uuid::Uuid;

use crate::batch::{Compression, RawBatch, Sequence};
use crate::error::Result;
use crate::partition::TopicPartition;

/// Each call is one try, on a connection that no other call is using. Answers are in the order of the questions.
pub(crate) trait Engine: Send + Sync {
    fn admit<'a>(&'a self, topics: &'a [&'a str]) -> BoxFuture<'a, Result<Vec<String>>>;

    /// Whether one fetch can name several partitions.
    fn shares_fetches(&self) -> bool;

    /// Opens a first connection to a broker, for a fetch that is soon to come. A failure is left for that to meet.
    fn connect(&self, _broker: i32) -> BoxFuture<'_, ()> {
        Box::pin(std::future::ready(()))
    }

    fn fetch<'a>(&'a self, fetch: &'a Fetch) -> BoxFuture<'a, Vec<Result<Fetched>>>;

    /// The nearest codec that the engine can write.
    fn codec(&self, wanted: Compression) -> Compression;

    /// The first sequence of a producer that no broker has seen. [`Sequence::NONE`] if the engine is not idempotent.
    fn identity(&self) -> BoxFuture<'_, Result<Sequence>>;

    /// Gives each batch's offset, or -1 if the broker does not say.
    fn produce<'a>(&'a self, broker: i32, writes: &'a [Write]) -> BoxFuture<'a, Vec<Result<i64>>>;
}

/// One partition of one incarnation of a topic.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
}

#[derive(Debug)]
pub(crate) struct Fetch {
    pub broker: i32,
    /// Those that come first are served first.
    pub reads: Vec<Read>,
    pub max_bytes: usize,
    pub partition_bytes: usize,
    pub wait: Duration,
    /// Whether open and aborted transactions are kept from the reader.
    pub is_committed: bool,
    /// With a rack, a leader may name a replica to read from.
    pub rack: Option<String>,
    /// Polls with one number follow each other, and are for much the same partitions.
    pub series: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub target: Target,
    pub leader_epoch: i32,
    pub offset: i64,
}

#[derive(Clone, Default)]
pub(crate) struct Fetched {
    pub records: Bytes,
    /// The first offset and the producer id of each aborted transaction that the records touch.
    pub aborted: Vec<(i64, i64)>,
    pub log_start: Option<i64>,
    /// The end of what this fetch may read.
    pub end: Option<i64>,
    /// Whether an open transaction keeps records past that end from the reader.
    pub hides_records: bool,
    /// The broker to ask in this one's place. It then sends no records.
    pub referral: Option<i32>,
}

pub(crate) struct Write {
    pub target: Target,
    pub batch: RawBatch,
}

/// Groups `items` by topic, in the order that each topic first appears.
pub(crate) fn by_topic<T>(items: &[T], target: impl Fn(&T) -> &Target) -> Vec<(&Target, Vec<&T>)> {
    let mut places = std::collections::BTreeMap::new();
    let mut groups = Vec::new();
    for item in items {
        let target = target(item);
        let place = *places.entry((&target.partition.topic, target.topic_id)).or_insert(groups.len());
        if place == groups.len() {
            groups.push((target, Vec::new()));
        }
        groups[place].1.push(item);
    }
    groups
}
