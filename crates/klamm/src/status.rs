//! A snapshot of a running pipeline.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// A snapshot of a pipeline: see [`Handle::status`](crate::Handle::status).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The consumer group.
    pub group: String,
    /// False once the pipeline is stuck or has failed. A pipeline that holds a partition is live.
    pub live: bool,
    /// Whether it is a member of its group and is not shutting down.
    pub ready: bool,
    /// What has become of records since the start, over all source topics.
    pub counts: Counts,
    /// The same for each source topic.
    pub topics: BTreeMap<String, Counts>,
    /// The topics that match its [`pattern`](crate::pattern) and cannot be consumed, each with why. They are tried again.
    pub unread_topics: BTreeMap<String, String>,
    /// The partitions that it reads now, those of retry and parked topics included.
    pub partitions: Vec<PartitionStatus>,
    /// The dead letter queue of each source topic, once it has been looked at. The member that owns a topic's partition 0
    /// does that for the group.
    pub dead_letter_queues: Vec<DeadLetterQueue>,
    /// Rebalances that it has been through, the first join included.
    pub rebalances: u64,
    /// Commits that failed. Each is tried again.
    pub commit_failures: u64,
    /// Its transactions, if it is [exactly once](crate::Pipeline::exactly_once).
    pub transactions: Option<Transactions>,
    /// Its stores and tables, if it has any.
    pub state: Option<StateStatus>,
    /// Its blocked keys, under [`keep_key_order`](crate::Pipeline::keep_key_order).
    pub blocked: Option<BlockedKeys>,
    /// Lookups in the schema registry, by outcome: `found`, `not-found` or `failed`.
    pub registry_lookups: BTreeMap<&'static str, u64>,
    /// Bytes in use of `klamm.buffer.bytes`.
    pub buffered_bytes: usize,
    /// The throttle's limit on calls at once, while it has one.
    pub concurrency_limit: Option<u32>,
    /// The throttle's limit on calls a second, while it has one.
    pub rate_limit: Option<f64>,
}

impl Status {
    /// One partition, if the pipeline reads it now.
    pub fn partition(&self, topic: &str, partition: i32) -> Option<&PartitionStatus> {
        self.partitions.iter().find(|status| status.topic == topic && status.partition == partition)
    }
}

/// What has become of records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Records whose ending succeeded.
    pub handled: u64,
    /// Records that a filter or the decoder dropped.
    pub dropped: u64,
    /// Records sent to the parking lot.
    pub parked: u64,
    /// Records that were deferred behind their key. Each counts once more when it has run.
    pub deferred: u64,
    /// Dead letters, by their `dlq.reason`.
    pub dead_letters: BTreeMap<&'static str, u64>,
    /// Offsets that retention deleted before they were read.
    pub expired: u64,
    /// How often a partition began to be paused or held, by reason.
    pub holds: BTreeMap<HoldReason, u64>,
}

impl Counts {
    /// Dead letters of every reason.
    pub fn dead_lettered(&self) -> u64 {
        self.dead_letters.values().sum()
    }

    /// How often overload paused a partition.
    pub fn pauses(&self) -> u64 {
        self.holds.get(&HoldReason::Overload).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.handled += other.handled;
        self.dropped += other.dropped;
        self.parked += other.parked;
        self.deferred += other.deferred;
        self.expired += other.expired;
        other.dead_letters.iter().for_each(|(reason, count)| *self.dead_letters.entry(reason).or_default() += count);
        other.holds.iter().for_each(|(reason, count)| *self.holds.entry(*reason).or_default() += count);
    }
}

/// What [`run_to_end`](crate::Pipeline::run_to_end) did, in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Records whose ending succeeded.
    pub handled: u64,
    /// Records that a filter or the decoder dropped.
    pub dropped: u64,
    /// Records that became dead letters.
    pub dead_lettered: u64,
    /// Records that are left for a later run: parked, or waiting for their keys.
    pub waiting: u64,
    /// Offsets that retention deleted before they were read.
    pub expired: u64,
}

/// A snapshot of a [`Producer`](crate::Producer).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProducerStatus {
    /// Records that were acknowledged, or committed.
    pub written: u64,
    /// Records whose send or commit failed.
    pub failed: u64,
    /// Records outside transactions that wait for a broker.
    pub pending: u64,
    /// Bytes in use of `klamm.buffer.bytes`.
    pub buffered_bytes: usize,
    /// Why some partition cannot be written at present.
    pub fault: Option<String>,
}

/// A pipeline's transactions since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Transactions {
    /// How many have committed.
    pub committed: u64,
    /// How many were aborted. Their records are written again, and no user code runs for that.
    pub aborted: u64,
    /// How long those that committed took, together.
    pub commit_time: Duration,
    /// The same for those that were aborted, with the recovery after each.
    pub abort_time: Duration,
}

/// A pipeline's stores and tables in this process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StateStatus {
    /// An estimate of the memory that they take together.
    pub bytes: usize,
    /// `klamm.state.bytes`.
    pub limit: usize,
    /// Each store, over the partitions that this process has.
    pub stores: Vec<StoreStatus>,
    /// Each table, by the name of its topic.
    pub tables: Vec<StoreStatus>,
}

/// The keys that are blocked in this process's partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BlockedKeys {
    /// How many there are.
    pub keys: u64,
    /// The same for each [`cause`](BlockedKey::cause).
    pub causes: BTreeMap<&'static str, u64>,
    /// How many records wait for them.
    pub followers: u64,
    /// The 20 that have been blocked longest. `klamm dlq keys` has them all.
    pub oldest: Vec<BlockedKey>,
}

impl BlockedKeys {
    pub(crate) const SHOWN: usize = 20;
}

/// One key that is blocked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BlockedKey {
    /// Its source topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its first 200 bytes, with those that are not ASCII escaped. `None` under `redact_errors`.
    pub key: Option<String>,
    /// `letter`, `parked` or `overload`, or `released` while its followers run.
    pub cause: &'static str,
    /// The letter's reason, or the start of the error.
    pub detail: String,
    /// The source offset of the letter, or of the parked record.
    pub offset: Option<i64>,
    /// The [tenant](crate::Failure::for_tenant) that the handler named. `None` under `redact_errors`.
    pub tenant: Option<String>,
    /// How long it has been blocked.
    pub duration: Duration,
    /// How many records wait for it.
    pub followers: u64,
}

/// The size of a store or a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// Its name.
    pub name: String,
    /// Its keys. In a store of windows, each open window is one.
    pub keys: u64,
    /// An estimate of their memory.
    pub bytes: usize,
}

/// A source topic's dead letter queue. It is read from the topics, so it counts the letters of every member and every run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeadLetterQueue {
    /// Its topic.
    pub topic: String,
    /// The source topic.
    pub source: String,
    /// The letters that nobody has acted on, or `None` while they cannot be counted.
    pub pending: Option<u64>,
    /// The age of the oldest of them.
    pub oldest_age: Option<Duration>,
    /// The records that it holds, closed letters, other groups' and transaction markers too, or `None` while they cannot be counted.
    pub stored: Option<u64>,
    /// How long it keeps a letter, if that is limited and known.
    pub retention: Option<Duration>,
}

/// One partition that a pipeline reads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: i32,
    /// The source topic: `topic` itself, unless that is a retry or parked topic.
    pub source: String,
    /// Every record before this offset is settled.
    pub settled: i64,
    /// The group's committed offset.
    pub committed: Option<i64>,
    /// Offsets from `settled` to the end of the log, once the broker has told it.
    pub lag: Option<u64>,
    /// Offsets from the start of the log to `settled`. While there is lag, retention is about to take records if it nears 0.
    pub retention_margin: Option<u64>,
    /// Why it is not flowing, oldest first. Empty while it flows.
    pub holds: Vec<Hold>,
}

impl PartitionStatus {
    /// Whether it is paused or held for this reason.
    pub fn is_held(&self, reason: HoldReason) -> bool {
        self.holds.iter().any(|hold| hold.reason == reason)
    }
}

/// One reason for which a partition is paused or held.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hold {
    /// The kind of reason.
    pub reason: HoldReason,
    /// The cause, for a person.
    pub detail: String,
    /// The record that it waits on, if there is one. [`Handle::skip`](crate::Handle::skip) takes this.
    pub offset: Option<i64>,
    /// How long it has lasted.
    pub duration: Duration,
    /// What is left of a wait that the downstream [asked for](crate::Failure::retry_after).
    pub retry_after: Option<Duration>,
}

/// Why a partition is paused or held. It prints as the label that metrics and logs use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HoldReason {
    /// The downstream is overloaded or down.
    Overload,
    /// [`Handle::pause`](crate::Handle::pause) was called.
    Operator,
    /// A record failed transiently, and waits for its next attempt.
    Retrying,
    /// The schema registry, or what another decoder needs, is unavailable.
    Registry,
    /// The dead letter queue, the retry topic or a parked topic cannot be written.
    Dlq,
    /// The output topic cannot be written.
    Output,
    /// A record is bad, and [`DeadLetters::hold`](crate::DeadLetters::hold) has nowhere to put it.
    BadRecord,
    /// [`max_dead_letters`](crate::Pipeline::max_dead_letters) is used up.
    MaxDeadLetters,
    /// A batch is corrupt or too large, or a ledger entry is from a later release.
    Unreadable,
    /// The partition cannot be fetched.
    Fetch,
    /// The first record of a parked partition is not due yet.
    NotDue,
    /// So many records in a row have failed that the fault may not be theirs, so dead letters are written slowly.
    Failing,
    /// [`quarantine_crashes`](crate::Pipeline::quarantine_crashes) runs one record at a time in this process.
    Quarantine,
    /// Under [`exactly_once`](crate::Pipeline::exactly_once), no transaction can be committed.
    Commit,
    /// [`offsets_from`](crate::Pipeline::offsets_from) fails to say where the partition starts.
    Offsets,
    /// Its stores, or a table, are being read into memory.
    Restore,
    /// Its state would be wrong if it went on, takes more than `klamm.state.bytes`, or cannot be written.
    State,
    /// It has as many blocked keys as [`max_blocked_keys`](crate::Pipeline::max_blocked_keys) allows, or one whose
    /// followers cannot be found.
    Blocked,
}

impl HoldReason {
    pub(crate) const ALL: [Self; 18] = [
        Self::Overload,
        Self::Operator,
        Self::Retrying,
        Self::Registry,
        Self::Dlq,
        Self::Output,
        Self::BadRecord,
        Self::MaxDeadLetters,
        Self::Unreadable,
        Self::Fetch,
        Self::NotDue,
        Self::Failing,
        Self::Quarantine,
        Self::Commit,
        Self::Offsets,
        Self::Restore,
        Self::State,
        Self::Blocked,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Overload => "overload",
            Self::Operator => "operator",
            Self::Retrying => "retrying",
            Self::Registry => "registry",
            Self::Dlq => "dlq",
            Self::Output => "output",
            Self::BadRecord => "bad-record",
            Self::MaxDeadLetters => "max-dead-letters",
            Self::Unreadable => "unreadable",
            Self::Fetch => "fetch",
            Self::NotDue => "not-due",
            Self::Failing => "failing",
            Self::Quarantine => "quarantine",
            Self::Commit => "commit",
            Self::Offsets => "offsets",
            Self::Restore => "restore",
            Self::State => "state",
            Self::Blocked => "blocked",
        }
    }
}

impl fmt::Display for HoldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())
    }
}

impl Serialize for HoldReason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}
