//! What one task reads: a source partition, and the retry and parked partitions that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::partition::TopicPartition;
use klamm_client::produce::Destination;
use klamm_dlq::Topics;
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// The source partition's comes first. Sources that share state have their partitions of one number here together.
    pub feeds: Vec<Assigned>,
}

impl Assignment {
    pub fn source(&self) -> &Assigned {
        &self.feeds[0]
    }

    pub fn rests_on(&self, tenure: u64) -> bool {
        self.feeds.iter().any(|feed| feed.tenure == tenure)
    }
}

/// What one feed reads, and by what right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assigned {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub role: Role,
    /// The source topic that it belongs to.
    pub source: Arc<str>,
    /// Tells its letters from those that were written beside an earlier retry topic of the same name.
    pub retry_topic_id: Option<Uuid>,
    pub tenure: u64,
    /// The source's count of partitions, if another count would give this partition another reader.
    pub claim: Option<usize>,
}

/// Which of a source's topics a feed reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Retry,
    /// A parked topic, with the index of the parking lot's delay that follows it.
    Parked(usize),
}

/// By name.
pub(crate) type Sources = BTreeMap<Arc<str>, Arc<SourceTopic>>;

/// What a pipeline consumes at present.
#[derive(Default)]
pub(crate) struct Consumed {
    pub sources: Sources,
    /// The topics that match its pattern and cannot be consumed, each with why.
    pub unread: BTreeMap<String, String>,
}

/// A topic that the pipeline consumes, with the topics that it writes for it.
pub(crate) struct SourceTopic {
    pub name: Arc<str>,
    pub topics: Topics,
    /// One for each of `topics`.
    pub destinations: Vec<Destination>,
    /// Partitions from this number on were added to a topic that the group knew, so they start at their beginning.
    pub first_added: i32,
}

impl SourceTopic {
    pub fn destination(&self, topic: &str) -> Option<&Destination> {
        self.destinations.iter().find(|destination| destination.name() == topic)
    }
}
