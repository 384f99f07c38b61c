//! An opened batch, and the records in it.

use std::fmt;

use bytes::Bytes;

use super::corrupt;
use super::header::BatchHeader;
use super::headers::{self, Headers};
use super::varint::{Scan, Span};
use crate::error::Result;

/// The checked, decompressed records of one batch.
pub struct Batch {
    records: Bytes,
    count: u32,
    base_offset: i64,
    last_offset_delta: i32,
    base_timestamp: i64,
    append_time: Option<i64>,
}

/// How far a [`Batch`] has been read.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    at: u32,
    left: u32,
    /// Offsets must rise, or a reader that skips what it has seen would lose a record.
    least_delta: u32,
}

impl Cursor {
    /// How many more records the batch declares.
    pub fn left(&self) -> usize {
        self.left as usize
    }
}

/// Where one record lies in its [`Batch`].
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The record's offset.
    pub offset: i64,
    timestamp: i64,
    key: Span,
    value: Span,
    headers: Span,
    header_count: u32,
}

impl Slot {
    /// The same record, with another time.
    #[must_use]
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }
}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordRef<'a> {
    /// Its offset.
    pub offset: i64,
    /// Its time, in milliseconds since 1970.
    pub timestamp: i64,
    /// Whether that is the broker's time and not the producer's.
    pub append_time: bool,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
}

impl Batch {
    pub(super) fn new(records: Bytes, count: u32, header: &BatchHeader, base_timestamp: i64) -> Self {
        let &BatchHeader { base_offset, last_offset_delta, append_time, .. } = header;
        Self { records, count, base_offset, last_offset_delta, base_timestamp, append_time }
    }

    /// An owned copy of one record. Only the slot reaches it: a cursor finds nothing in this batch.
    pub fn single(record: RecordRef<'_>) -> (Self, Slot) {
        let fields = [record.key, record.value, Some(record.headers.encoded())];
        let mut records = Vec::with_capacity(fields.iter().flatten().map(|field| field.len()).sum());
        let [key, value, headers] = fields.map(|field| {
            let (Some(field), start) = (field, records.len() as u32) else { return Span::NULL };
            records.extend_from_slice(field);
            Span { start, end: records.len() as u32 }
        });
        let RecordRef { offset, timestamp, .. } = record;
        let batch = Self {
            records: records.into(),
            count: 0,
            base_offset: offset,
            last_offset_delta: 0,
            base_timestamp: timestamp,
            append_time: record.append_time.then_some(timestamp),
        };
        (batch, Slot { offset, timestamp, key, value, headers, header_count: record.headers.len() as u32 })
    }

    /// The bytes of its records.
    #[inline]
    pub fn size(&self) -> usize {
        self.records.len()
    }

    /// A cursor before the first record.
    #[inline]
    pub fn cursor(&self) -> Cursor {
        let at = if self.count == 0 { self.records.len() as u32 } else { 0 };
        Cursor { at, left: self.count, least_delta: 0 }
    }

    /// Checks the next record and moves past it. After an error the cursor stays, and gives that error again.
    #[inline]
    pub fn next(&self, cursor: &mut Cursor) -> Option<Result<Slot>> {
        if cursor.left == 0 {
            let done = cursor.at as usize == self.records.len();
            return (!done).then(|| Err(corrupt(self.base_offset, "it holds more records than it declares")));
        }
        Some(self.parse(cursor).ok_or_else(|| self.malformed(cursor)))
    }

    /// As [`next`](Self::next), for a caller that leaves the end and any error to that.
    #[inline(always)]
    pub fn next_whole(&self, cursor: &mut Cursor) -> Option<Slot> {
        if cursor.left == 0 { None } else { self.parse(cursor) }
    }

    #[cold]
    fn malformed(&self, cursor: &Cursor) -> crate::error::Error {
        corrupt(
            self.base_offset,
            format_args!("record {} of {} is malformed", self.count - cursor.left + 1, self.count),
        )
    }

    #[inline(always)]
    fn parse(&self, cursor: &mut Cursor) -> Option<Slot> {
        let Span { start, end } = Scan { bytes: &self.records, at: cursor.at as usize }.required()?;
        // A record's first byte holds attributes, of which Kafka has defined none.
        let mut body = Scan { bytes: self.records.get(..end as usize)?, at: start as usize + 1 };
        let (timestamp_delta, delta) = (body.number()?, body.count()?);
        if delta < cursor.least_delta || i64::from(delta) > i64::from(self.last_offset_delta) {
            return None;
        }
        let (key, value, header_count) = (body.nullable()?, body.nullable()?, body.count()?);
        let headers = Span { start: body.at as u32, end };
        for _ in 0..header_count {
            headers::next(&mut body)?;
        }
        if body.at != body.bytes.len() {
            return None;
        }
        *cursor = Cursor { at: end, left: cursor.left - 1, least_delta: delta + 1 };
        let timestamp = self.append_time.unwrap_or(self.base_timestamp.wrapping_add(timestamp_delta));
        Some(Slot { offset: self.base_offset + i64::from(delta), timestamp, key, value, headers, header_count })
    }

    /// The record at a slot of this batch.
    #[inline]
    pub fn record(&self, slot: &Slot) -> RecordRef<'_> {
        let records = &self.records[..];
        RecordRef {
            offset: slot.offset,
            timestamp: slot.timestamp,
            append_time: self.append_time.is_some(),
            key: slot.key.of(records),
            value: slot.value.of(records),
            headers: Headers::from_wire(slot.header_count as usize, slot.headers.of(records).unwrap_or_default()),
        }
    }

    /// Every record, in order. An error ends the iteration.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Result<RecordRef<'_>>> {
        let mut cursor = Some(self.cursor());
        std::iter::from_fn(move || {
            let next = self.next(cursor.as_mut()?)?;
            if next.is_err() {
                cursor = None;
            }
            Some(next.map(|slot| self.record(&slot)))
        })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch(at {}, {} bytes)", self.base_offset, self.size())
    }
}

/// Shows lengths only, since payloads must not reach logs.
impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordRef")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("append_time", &self.append_time)
            .field("key_bytes", &self.key.map(<[u8]>::len))
            .field("value_bytes", &self.value.map(<[u8]>::len))
            .field("headers", &self.headers)
            .finish()
    }
}
