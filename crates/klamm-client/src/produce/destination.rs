//! A topic to write to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use parking_lot::Mutex;

use super::outgoing::Outgoing;
use crate::batch::{BatchBuilder, Compression, HEADER_BYTES};
use crate::cluster::{Cluster, Topic};

/// The most that a record's lengths, deltas and attributes add to its fields.
pub(super) const RECORD_OVERHEAD: usize = 36;

/// Records with no key fill this much of one partition's batch before they go to another, as Java's do.
const STICKY_BYTES: usize = 16 << 10;

/// A topic that a [`Producer`](super::Producer) has looked up.
#[derive(Clone)]
pub struct Destination(Arc<Inner>);

struct Inner {
    number: usize,
    name: Arc<str>,
    partitions: AtomicI32,
    max_bytes: Option<usize>,
    committed_ends: Mutex<BTreeMap<i32, i64>>,
    has_chosen_times: AtomicBool,
    /// Where records with no key go at present, and how many more bytes of them.
    sticky: Mutex<(i32, usize)>,
}

impl Destination {
    pub(super) fn new(number: usize, topic: &Topic, max_bytes: Option<usize>) -> Self {
        Self::with(number, topic.name.clone(), topic.partitions.len() as i32, max_bytes)
    }

    /// A topic of one partition that belongs to no producer, for what stands in for one in a test.
    pub fn detached(name: &str) -> Self {
        Self::with(usize::MAX, name.into(), 1, None)
    }

    fn with(number: usize, name: Arc<str>, partitions: i32, max_bytes: Option<usize>) -> Self {
        Self(Arc::new(Inner {
            number,
            name,
            partitions: partitions.into(),
            max_bytes,
            committed_ends: Mutex::default(),
            has_chosen_times: false.into(),
            sticky: Mutex::default(),
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many partitions it has, as last heard.
    pub fn partitions(&self) -> i32 {
        self.0.partitions.load(SeqCst)
    }

    /// The partition where Java's producer puts this key.
    pub fn partition_for(&self, key: &[u8]) -> i32 {
        (murmur2(key) as i32 & i32::MAX) % self.partitions()
    }

    /// The partition for a record of this size with no key: the last one for a while, and then another that has a leader.
    pub fn sticky_partition(&self, cluster: &Cluster, bytes: usize) -> i32 {
        let (partition, left) = &mut *self.0.sticky.lock();
        if *left == 0 {
            let count = self.partitions();
            let first = (cluster.env().random() % count as u64) as i32;
            let topic = cluster.cached(self.name());
            let is_led = |number: &i32| {
                topic.iter().any(|it| it.partitions.get(*number as usize).is_some_and(|it| it.leader >= 0))
            };
            *partition = (first..count).chain(0..first).find(is_led).unwrap_or(first);
            *left = STICKY_BYTES;
        }
        *left = left.saturating_sub(RECORD_OVERHEAD + bytes);
        *partition
    }

    /// Some of its records have a time that the program chose, so a time that the broker refuses is that record's fault.
    #[inline]
    pub fn expect_chosen_times(&self) {
        if !self.has_chosen_times() {
            self.0.has_chosen_times.store(true, SeqCst);
        }
    }

    pub(super) fn has_chosen_times(&self) -> bool {
        self.0.has_chosen_times.load(SeqCst)
    }

    /// Its `max.message.bytes`, if that is known and this record is over it however it is compressed.
    #[inline]
    pub fn exceeded_by(&self, record: &Outgoing<'_>) -> Option<usize> {
        let fields = [record.key, record.value, Some(record.headers.encoded())];
        let most = HEADER_BYTES + RECORD_OVERHEAD + fields.iter().flatten().map(|field| field.len()).sum::<usize>();
        self.0.max_bytes.filter(|limit| most > *limit && least_bytes(record) > *limit)
    }

    /// An offset in this partition that no later write of this producer's transactions lies before.
    pub fn committed_end(&self, partition: i32) -> i64 {
        self.0.committed_ends.lock().get(&partition).copied().unwrap_or(0)
    }

    /// Each commit sets it. So may a writer that has read the partition to its end.
    pub fn set_committed_end(&self, partition: i32, end: i64) {
        self.0.committed_ends.lock().insert(partition, end);
    }

    /// Its number, and this partition modulo the count.
    #[inline]
    pub(super) fn place(&self, partition: i32) -> (usize, i32) {
        let count = self.partitions();
        (self.number(), if (0..count).contains(&partition) { partition } else { partition.rem_euclid(count) })
    }

    pub(super) fn number(&self) -> usize {
        self.0.number
    }

    /// Its `max.message.bytes` when it was looked up.
    pub(super) fn max_bytes(&self) -> Option<usize> {
        self.0.max_bytes
    }

    pub(super) fn update(&self, topic: &Topic) {
        self.0.partitions.store(topic.partitions.len() as i32, SeqCst);
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Destination({})", self.name())
    }
}

#[cold]
fn least_bytes(record: &Outgoing<'_>) -> usize {
    let mut builder = BatchBuilder::new();
    builder.push(record.timestamp, record.key, record.value, record.headers);
    builder.finish(Compression::Zstd).bytes().len().min(builder.size())
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}
