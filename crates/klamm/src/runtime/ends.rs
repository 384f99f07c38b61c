//! Where the partitions ended when a pipeline started, and a log that stops there.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::admin::{At, list_offsets, list_ranges};
use klamm_client::cluster::Cluster;
use klamm_client::error::Result;
use klamm_client::fetch::{Control, Event};
use klamm_client::partition::{Position, TopicPartition};
use uuid::Uuid;

use crate::assignment::Sources;
use crate::holds::ENDED;
use crate::partition::Log;

pub(super) type Ends = BTreeMap<TopicPartition, End>;

pub(super) struct End {
    pub topic_id: Uuid,
    pub is_source: bool,
    pub is_parked: bool,
    /// This member reads up to here.
    pub own: i64,
    /// Another member must have committed this, unless the partition was empty.
    ///
    /// All of these are taken before any of `own`. Otherwise two members could each wait for records past the other's end.
    pub foreign: Option<i64>,
}

/// The ends of every partition that the pipeline reads.
pub(super) async fn find(cluster: &Cluster, sources: &Sources) -> Result<Ends> {
    let mut ends = Ends::new();
    for source in sources.values() {
        let topics = &source.topics;
        let read = Vec::from_iter(topics.read_back().chain([topics.source()]));
        for name in read {
            let topic = cluster.topic(name).await?;
            let is_source = name == topics.source();
            let is_parked = !is_source && Some(name) != topics.retry();
            for number in 0..topic.partitions.len() as i32 {
                let end = End { topic_id: topic.id, is_source, is_parked, own: 0, foreign: None };
                ends.insert(TopicPartition::new(Arc::clone(&topic.name), number), end);
            }
        }
    }
    let partitions = Vec::from_iter(ends.keys().cloned());
    let first = list_ranges(cluster, &partitions, At::End).await?;
    let second = list_offsets(cluster, &partitions, At::End).await?;
    for (index, end) in ends.values_mut().enumerate() {
        end.own = second[index];
        end.foreign = (!first[index].is_empty()).then_some(first[index].end);
    }
    Ok(ends)
}

pub(super) struct Bounded {
    log: Box<dyn Log>,
    end: i64,
    has_ended: bool,
}

impl Bounded {
    pub fn new(log: Box<dyn Log>, end: i64) -> Self {
        Self { log, end, has_ended: false }
    }

    /// An end lies between two batches, so none has to be cut.
    fn bound(&mut self, event: Event) -> Event {
        let is_past = match &event {
            Event::Batch(batch) => batch.base_offset() >= self.end,
            Event::Advanced(to) => to.offset > self.end,
            _ => false,
        };
        if !is_past {
            return event;
        }
        self.set_ended(true);
        self.log.rewind(Position::at(self.end));
        Event::Advanced(Position::at(self.end))
    }

    fn set_ended(&mut self, has_ended: bool) {
        self.has_ended = has_ended;
        self.log.control().inspect(|fetching| fetching.set_reason(ENDED, has_ended));
    }
}

impl Log for Bounded {
    fn next(&mut self) -> BoxFuture<'_, Event> {
        Box::pin(async {
            if self.has_ended {
                return std::future::pending().await;
            }
            let event = self.log.next().await;
            self.bound(event)
        })
    }

    fn try_next(&mut self) -> Option<Event> {
        let event = (!self.has_ended).then(|| self.log.try_next())??;
        Some(self.bound(event))
    }

    fn rewind(&mut self, to: Position) {
        self.log.rewind(to);
        self.set_ended(false);
    }

    fn control(&self) -> Option<Control> {
        self.log.control()
    }

    fn end(&self) -> Option<i64> {
        Some(self.end)
    }
}
