//! Writes a batch.

use super::codec::Compression;
use super::header::{BatchHeader, Sequence};
use super::headers::Headers;
use super::raw::RawBatch;
use super::{HEADER_BYTES, varint};
use crate::budget::passing_capacity;

/// Collects records into a batch, which must stay under 2 GiB. Clear it and use it again to keep its memory.
#[derive(Clone, Default)]
pub struct BatchBuilder {
    records: Vec<u8>,
    count: i32,
    next_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a record at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: Headers<'_>) {
        let count = headers.len() as i64;
        self.begin(
            timestamp,
            varint::bytes_size(key) + varint::bytes_size(value) + varint::size(count) + headers.encoded().len(),
        );
        varint::put_bytes(&mut self.records, key);
        varint::put_bytes(&mut self.records, value);
        varint::put(&mut self.records, count);
        self.records.extend_from_slice(headers.encoded());
    }

    /// Appends a record whose key, value and headers are encoded already.
    #[inline]
    pub(crate) fn push_body(&mut self, timestamp: i64, body: &[u8]) {
        self.begin(timestamp, body.len());
        self.records.extend_from_slice(body);
    }

    /// Writes what goes before a body of this length.
    #[inline(always)]
    fn begin(&mut self, timestamp: i64, body_bytes: usize) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let offset_delta = self.next_delta.into();
        let out = &mut self.records;
        varint::put(out, (1 + varint::size(timestamp_delta) + varint::size(offset_delta) + body_bytes) as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        self.next_delta += 1;
    }

    /// Makes room for this many more bytes.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.records.reserve(passing_capacity(self.records.len() + bytes) - self.records.len());
    }

    /// Leaves a gap of this many offsets, as compaction does.
    pub fn skip(&mut self, offsets: u32) {
        self.next_delta = self.next_delta.saturating_add_unsigned(offsets);
    }

    /// How many records it holds.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// The length of the batch without compression.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    /// Removes every record.
    pub fn clear(&mut self) {
        self.records.clear();
        (self.count, self.next_delta) = (0, 0);
    }

    /// The batch, at offset 0 and from no producer. [`RawBatch::with_header`] changes those.
    pub fn finish(&self, codec: Compression) -> RawBatch {
        self.finish_from(Sequence::NONE, false, codec)
    }

    /// As [`finish`](Self::finish), from this producer.
    pub(crate) fn finish_from(&self, sequence: Sequence, transactional: bool, codec: Compression) -> RawBatch {
        let mut bytes = vec![0; HEADER_BYTES];
        codec.compress(&self.records, &mut bytes);
        let header = BatchHeader {
            base_offset: 0,
            last_offset_delta: (self.next_delta - 1).max(0),
            leader_epoch: -1,
            append_time: None,
            sequence,
            transactional,
            control: false,
        };
        RawBatch::assemble(bytes, codec, self.count, (self.base_timestamp, self.max_timestamp)).with_header(header)
    }
}
