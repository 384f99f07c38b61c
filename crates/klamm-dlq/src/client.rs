//! The way in: a connection, and a DLQ as it was at one moment.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::admin::{self, At};
use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::config::Config;
use klamm_client::fetch::Fetcher;
use klamm_client::partition::TopicPartition;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::topics::{Shape, check_name};

/// Often enough that the holder of a lock hears of a rival at once.
const HEARTBEAT_MS: u32 = 500;

/// A merge needs the head of every partition, so no feed may wait for another's memory. Each bounds its own buffer.
const UNSHARED_BUDGET: usize = 1 << 30;

/// Connections for reading and changing DLQs.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Cluster,
    pub(crate) fetcher: Fetcher,
    pub(crate) budget: Budget,
    pub(crate) batch_limit: usize,
    /// Whether the fetcher and the budget are a pipeline's. A reader then holds no memory that it cannot give back.
    pub(crate) is_shared: bool,
}

/// Which dead letters are meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The DLQ's name.
    pub dlq: String,
    /// Only letters from this source topic, where several share the DLQ.
    pub topic: Option<String>,
    /// Only letters of this group, where several share the DLQ.
    pub group: Option<String>,
}

impl Target {
    /// The letters that `group` left of `topic`, in `{topic}.{group}.dlq`.
    pub fn of(topic: &str, group: &str) -> Self {
        Self { dlq: format!("{topic}.{group}.dlq"), topic: Some(topic.into()), group: Some(group.into()) }
    }

    /// Every letter in this topic, whichever framework wrote it.
    pub fn named(dlq: impl Into<String>) -> Self {
        Self { dlq: dlq.into(), topic: None, group: None }
    }
}

/// A DLQ, up to the end offsets that it had when it was opened.
#[derive(Clone)]
pub struct Dlq {
    pub(crate) client: Client,
    pub(crate) target: Target,
    pub(crate) extent: Extent,
}

/// The offsets that each partition of a topic held at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub topic: Arc<str>,
    pub id: Uuid,
    pub ranges: Vec<Range<i64>>,
}

impl Extent {
    /// What is here and was not in `earlier`.
    pub fn after(&self, earlier: &Self) -> Self {
        let mut rest = self.clone();
        if self.id == earlier.id {
            rest.ranges.iter_mut().zip(&earlier.ranges).for_each(|(range, old)| range.start = range.start.max(old.end));
        }
        rest
    }

    /// Leaves out the partitions that `keep` refuses.
    pub fn only(mut self, keep: impl Fn(i32) -> bool) -> Self {
        (0..).zip(&mut self.ranges).filter(|(partition, _)| !keep(*partition)).for_each(|(_, range)| *range = 0..0);
        self
    }

    pub fn len(&self) -> u64 {
        self.ranges.iter().map(offsets_in).sum()
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        (0..self.ranges.len() as i32).map(|partition| TopicPartition::new(self.topic.clone(), partition)).collect()
    }
}

pub(crate) fn offsets_in(range: &Range<i64>) -> u64 {
    (range.end - range.start).max(0) as u64
}

impl Client {
    /// Connects, or fails with the cause and the setting to look at.
    pub async fn connect(config: &Config) -> Result<Self> {
        let cluster = Cluster::connect(&config.clone().set("heartbeat.interval.ms", HEARTBEAT_MS)?).await?;
        let budget = Budget::new(UNSHARED_BUDGET);
        let batch_limit = Budget::new(cluster.settings().buffer_bytes).batch_limit();
        Ok(Self { fetcher: Fetcher::new(&cluster, &budget)?, cluster, budget, batch_limit, is_shared: false })
    }

    /// Reads through a pipeline's connections, and within its budget.
    pub(crate) fn sharing(cluster: &Cluster, fetcher: &Fetcher, budget: &Budget) -> Self {
        Self {
            cluster: cluster.clone(),
            fetcher: fetcher.clone(),
            budget: budget.clone(),
            batch_limit: budget.batch_limit(),
            is_shared: true,
        }
    }

    /// The cluster that it is connected to.
    #[doc(hidden)]
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Opens a DLQ and notes its end offsets.
    pub async fn open(&self, target: Target) -> Result<Dlq> {
        Ok(Dlq { client: self.clone(), extent: self.existing(&target.dlq).await?, target })
    }

    pub(crate) async fn existing(&self, topic: &str) -> Result<Extent> {
        check_name(topic).map_err(Error::Refused)?;
        self.extent(topic).await?.ok_or_else(|| Error::NoTopic(topic.to_owned()))
    }

    /// What can be read at once, up to any open transaction. `None` if there is no such topic.
    pub(crate) async fn extent(&self, topic: &str) -> Result<Option<Extent>> {
        self.extent_of(topic, At::Stable, |_, _| true).await
    }

    /// As [`extent`](Self::extent), for a ledger. Reading it waits for open transactions, which may hide committed entries.
    pub(crate) async fn whole_extent(&self, topic: &str) -> Result<Option<Extent>> {
        self.extent_of(topic, At::HighWatermark, |_, _| true).await
    }

    /// Asks only about the partitions that `keep` takes, given each one's index and their count. The others are empty.
    pub(crate) async fn extent_of(
        &self,
        topic: &str,
        end: At,
        keep: impl Fn(i32, i32) -> bool,
    ) -> Result<Option<Extent>> {
        if check_name(topic).is_err() {
            return Ok(None);
        }
        let topic = match self.cluster.fresh_topic(topic).await {
            Err(error) if error.is_unknown_topic() => return Ok(None),
            topic => topic?,
        };
        let count = topic.partitions.len() as i32;
        let kept = (0..count).filter(|index| keep(*index, count));
        let kept = Vec::from_iter(kept.map(|index| TopicPartition::new(topic.name.clone(), index)));
        let mut ranges = vec![0..0; topic.partitions.len()];
        for (partition, range) in kept.iter().zip(admin::list_ranges(&self.cluster, &kept, end).await?) {
            ranges[partition.partition as usize] = range;
        }
        Ok(Some(Extent { topic: topic.name.clone(), id: topic.id, ranges }))
    }
}

impl Dlq {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.target.dlq
    }

    /// The topic's id.
    pub fn topic_id(&self) -> Uuid {
        self.extent.id
    }

    /// How many offsets it holds, which is at least how many letters.
    #[doc(hidden)]
    pub fn offsets(&self) -> u64 {
        self.extent.len()
    }

    /// How long it keeps a letter at least. `None` if that is for ever, or if an ACL hides it.
    pub async fn retention(&self) -> Result<Option<Duration>> {
        let ms = Shape::read(&self.client.cluster, self.name()).await?.number("retention.ms");
        Ok(ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bootstrap", &self.cluster.settings().bootstrap).finish_non_exhaustive()
    }
}

impl fmt::Debug for Dlq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dlq")
            .field("target", &self.target)
            .field("offsets", &self.extent.ranges)
            .finish_non_exhaustive()
    }
}
