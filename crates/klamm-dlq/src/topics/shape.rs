//! A topic as it is, and the job that it has.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_client::admin::NewTopic;

/// Kafka's default, for a topic whose properties cannot be read.
const DEFAULT_MESSAGE_BYTES: i64 = 1_048_588;

/// A topic as it is.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub name: String,
    pub partitions: i32,
    pub replication: i16,
    /// Empty if they cannot be read.
    pub configs: BTreeMap<String, String>,
}

impl Shape {
    pub fn planned(topic: NewTopic) -> Self {
        let NewTopic { name, partitions, replication, configs } = topic;
        Self { name, partitions, replication, configs: configs.into_iter().collect() }
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.configs.get(name)?.parse().ok()
    }

    pub(super) fn message_bytes(&self) -> i64 {
        self.number("max.message.bytes").unwrap_or(DEFAULT_MESSAGE_BYTES)
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.configs.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }
}

/// A topic's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// With how long letters are to be kept, if not for ever.
    Dlq(Option<Duration>),
    /// The retry topic, or `{dlq}.ledger`.
    Ledger,
    Parked(Duration),
    Deferred,
}
