//! The fields of a batch that say where it lies and who wrote it.

/// Who wrote a batch, and its place among that producer's batches on the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The producer's id.
    pub producer_id: i64,
    /// The producer's epoch.
    pub producer_epoch: i16,
    /// The sequence number of the first record.
    pub first: i32,
}

impl Sequence {
    /// What a producer that is not idempotent writes.
    pub const NONE: Self = Self { producer_id: -1, producer_epoch: -1, first: -1 };
}

/// The fields of a batch that a producer or a broker sets without touching its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// What the records' offsets count from.
    pub base_offset: i64,
    /// The last offset that the batch covers, from its base. Compaction leaves it as it was.
    pub last_offset_delta: i32,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// The broker's time, if that replaces each record's own.
    pub append_time: Option<i64>,
    /// Its producer.
    pub sequence: Sequence,
    /// Whether it is part of a transaction.
    pub transactional: bool,
    /// Whether it holds a transaction marker in place of data.
    pub control: bool,
}
