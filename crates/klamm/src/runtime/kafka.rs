//! A pipeline's place in its cluster, and the reading of its topics.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::fetch::{Control, Event, Feed, Fetcher};
use klamm_client::group::Member;
use klamm_client::partition::Position;
use klamm_dlq::{Finished, Ledgers, Topics};

use crate::assignment::{Assigned, Role};
use crate::partition::{Log, Logs};

pub(super) struct Kafka {
    pub cluster: Cluster,
    pub member: Member,
}

pub(super) struct KafkaLogs {
    pub cluster: Cluster,
    pub fetcher: Fetcher,
    pub ledgers: Ledgers,
}

impl Logs for KafkaLogs {
    fn open(&self, assigned: &Assigned, start: Position) -> Box<dyn Log> {
        let open = if assigned.role == Role::Source { Fetcher::open } else { Fetcher::open_quiet };
        Box::new(open(&self.fetcher, assigned.partition.clone(), assigned.topic_id, start))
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
