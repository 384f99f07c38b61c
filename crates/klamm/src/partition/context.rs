//! What all partitions of a pipeline share.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::budget::Budget;
use klamm_client::cluster::Topic;
use klamm_client::env::Env;
use klamm_client::fetch::{Control, Event};
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::watch;
use klamm_dlq::{Finished, Topics};
use klamm_schema::Registry;
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::shared::SharedState;
use crate::assignment::{Assigned, Consumed};
use crate::commit::Committer;
use crate::policy::Outage;
use crate::spec::Spec;
use crate::throttle::Throttle;
use crate::trace::Tracer;

pub(crate) struct Context {
    pub spec: Spec,
    pub consumed: Arc<watch::Sender<Consumed>>,
    pub env: Env,
    pub budget: Budget,
    pub registry: Option<Registry>,
    pub throttle: Arc<Throttle>,
    pub outage: Outage,
    pub tracer: Tracer,
    pub logs: Box<dyn Logs>,
    pub committer: Committer,
    pub state: SharedState,
    /// Some feed must [start again](super::View::restart).
    pub restart_wanted: Notify,
}

/// Where records come from: Kafka, or a test's script.
pub(crate) trait Logs: Send + Sync {
    fn open(&self, assigned: &Assigned, start: Position) -> Box<dyn Log>;

    /// Reads committed records from an offset on, for a table, or up to an end, for a changelog.
    fn read(&self, partition: &TopicPartition, topic_id: Uuid, from: i64, end: Option<i64>) -> Box<dyn Log>;

    /// The offset after each partition's last record, even if a transaction before it is open.
    fn ends<'a>(&'a self, partitions: &'a [TopicPartition]) -> BoxFuture<'a, klamm_client::error::Result<Vec<i64>>>;

    /// A time at which this partition had no record from `offset` on, if it has none now as far as is known.
    fn ended_before(&self, _: &TopicPartition, fetching: Option<Control>, offset: i64) -> Option<Instant> {
        fetching?.ended_before(offset)
    }

    /// Deletes the records before this offset.
    fn trim<'a>(&'a self, partition: &'a TopicPartition, before: i64)
    -> BoxFuture<'a, klamm_client::error::Result<()>>;

    /// What was last heard of a topic.
    fn topic(&self, name: &str) -> Option<Arc<Topic>>;

    /// The copies at these offsets of a retry or parked partition that have settled before.
    fn finished<'a>(
        &'a self,
        assigned: &'a Assigned,
        topics: &'a Topics,
        offsets: Range<i64>,
    ) -> BoxFuture<'a, klamm_dlq::Result<Finished>>;
}

/// One partition being read.
pub(crate) trait Log: Send {
    /// It is safe to cancel.
    fn next(&mut self) -> BoxFuture<'_, Event>;

    fn try_next(&mut self) -> Option<Event>;

    /// Drops what is buffered, and goes on from `to`.
    fn rewind(&mut self, to: Position);

    fn control(&self) -> Option<Control>;

    /// The offset at which it stops, although its partition may go on.
    fn end(&self) -> Option<i64> {
        None
    }

    /// How often the records of the batch at this offset have been redriven, and the number of their first attempt.
    fn past(&self, _offset: i64) -> (u32, u32) {
        (0, 1)
    }
}
