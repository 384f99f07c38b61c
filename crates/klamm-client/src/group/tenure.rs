//! What a member owns, and the positions that it may store for it.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::partition::{Position, TopicPartition};

/// One unbroken ownership of one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    /// Never used twice by one member.
    pub id: u64,
    /// What is owned.
    pub partition: TopicPartition,
    /// The id of its topic when the tenure began.
    pub topic_id: Uuid,
}

/// A position to store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The id of the tenure that gives the right to store it.
    pub tenure: u64,
    /// The tenure's partition, or one outside the subscription that goes with it.
    pub partition: TopicPartition,
    /// The next offset to read.
    pub position: Position,
    /// Stored beside the position.
    pub metadata: String,
}

/// A stored position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to read.
    pub position: Position,
    /// What was stored beside it.
    pub metadata: String,
}

/// What lets a transaction commit offsets: the member, its last generation that was not in doubt, and its live tenures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    pub member: StrBytes,
    pub generation: i32,
    pub instance_id: Option<String>,
    pub tenures: BTreeSet<u64>,
}
