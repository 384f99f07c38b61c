//! A pipeline's place in its cluster, and the reading of its topics.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::admin::{At, delete_records, list_offsets};
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::fetch::{Control, Event, Feed, Fetcher};
use klamm_client::group::Member;
use klamm_client::partition::{Position, TopicPartition};
use klamm_dlq::{Finished, Ledgers, Topics};
use uuid::Uuid;

use super::ends::{Bounded, Ends};
use crate::assignment::{Assigned, Role};
use crate::partition::{Log, Logs};

pub(super) struct Kafka {
    pub cluster: Cluster,
    pub member: Member,
    pub fetcher: Fetcher,
}

pub(super) struct KafkaLogs {
    pub cluster: Cluster,
    pub fetcher: Fetcher,
    pub ledgers: Ledgers,
    /// Under `run_to_end`.
    pub ends: Option<Arc<Ends>>,
}

impl Logs for KafkaLogs {
    fn open(&self, assigned: &Assigned, start: Position) -> Box<dyn Log> {
        let open = if assigned.role == Role::Source { Fetcher::open } else { Fetcher::open_quiet };
        let log = Box::new(open(&self.fetcher, assigned.partition.clone(), assigned.topic_id, start));
        let Some(ends) = &self.ends else { return log };
        let end = ends.get(&assigned.partition).filter(|end| end.topic_id == assigned.topic_id);
        Box::new(Bounded::new(log, end.map_or(0, |end| end.own)))
    }

    fn read(&self, partition: &TopicPartition, topic_id: Uuid, from: i64, end: Option<i64>) -> Box<dyn Log> {
        Box::new(match end {
            Some(end) => self.fetcher.open_range(partition.clone(), topic_id, from..end),
            None => self.fetcher.open_quiet(partition.clone(), topic_id, Position::at(from)),
        })
    }

    fn ends<'a>(&'a self, partitions: &'a [TopicPartition]) -> BoxFuture<'a, klamm_client::error::Result<Vec<i64>>> {
        Box::pin(list_offsets(&self.cluster, partitions, At::HighWatermark))
    }

    fn trim<'a>(
        &'a self,
        partition: &'a TopicPartition,
        before: i64,
    ) -> BoxFuture<'a, klamm_client::error::Result<()>> {
        Box::pin(delete_records(&self.cluster, partition, before))
    }

    fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.cluster.cached(name)
    }

    fn finished<'a>(
        &'a self,
        assigned: &'a Assigned,
        topics: &'a Topics,
        offsets: Range<i64>,
    ) -> BoxFuture<'a, klamm_dlq::Result<Finished>> {
        let partition = assigned.partition.partition;
        match assigned.role {
            Role::Retry => Box::pin(self.ledgers.finished_redrives(topics, partition, offsets.start)),
            _ => Box::pin(self.ledgers.finished_parked(topics, assigned.topic_id, partition, offsets)),
        }
    }
}

impl Log for Feed {
    fn next(&mut self) -> BoxFuture<'_, Event> {
        Box::pin(Feed::next(self))
    }

    fn try_next(&mut self) -> Option<Event> {
        Feed::try_next(self)
    }

    fn rewind(&mut self, to: Position) {
        Feed::rewind(self, to);
    }

    fn control(&self) -> Option<Control> {
        Some(Feed::control(self))
    }
}
