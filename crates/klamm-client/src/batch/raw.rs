//! A batch as it is on the wire.

use std::fmt;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::codec::Compression;
use super::header::{BatchHeader, Sequence};
use super::records::Batch;
use super::refusal::Refusal;
use super::{HEADER_BYTES, corrupt};
use crate::error::{Error, ErrorKind, Result};

// Where the fields of the header start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;

// The attributes.
const CODEC: u16 = 0x07;
const APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;

/// The format of every batch since Kafka 0.11.
const FORMAT: u8 = 2;

/// Cuts a fetch answer into whole batches, and drops a last one that the broker cut off. An error ends the iteration.
pub fn split(mut records: Bytes) -> impl Iterator<Item = Result<RawBatch>> {
    std::iter::from_fn(move || {
        let next = take(&mut records).transpose()?;
        if next.is_err() {
            records.clear();
        }
        Some(next)
    })
}

/// Takes the first batch off `records`, if all of it is there.
pub(crate) fn take(records: &mut Bytes) -> Result<Option<RawBatch>> {
    let Some(&format) = records.get(MAGIC) else { return Ok(None) };
    let mut prefix = &records[..];
    let (base_offset, length) = (prefix.get_i64(), prefix.get_i32());
    if format != FORMAT {
        let message = format!(
            "the record batch at offset {base_offset} has message format {format}, and klamm reads only format \
             {FORMAT} (Kafka 0.11 and later); copy these records to a new topic, or move the group's offset past them"
        );
        return Err(Error::new(ErrorKind::Batch, message));
    }
    let size = usize::try_from(length).map_or(0, |length| LEADER_EPOCH + length);
    if size < HEADER_BYTES {
        return Err(corrupt(base_offset, format_args!("its length is {length}")));
    }
    if size > records.len() {
        return Ok(None);
    }
    let batch = RawBatch(records.split_to(size));
    let delta = i32::from_be_bytes(batch.field(LAST_OFFSET_DELTA));
    if delta < 0 || base_offset.checked_add(i64::from(delta) + 1).is_none() {
        return Err(corrupt(base_offset, "its offsets are out of range"));
    }
    Ok(Some(batch))
}

/// A whole batch, not yet checked or decompressed.
#[derive(Clone, PartialEq, Eq)]
pub struct RawBatch(Bytes);

impl RawBatch {
    /// Fills in the first [`HEADER_BYTES`] of `bytes`, whose rest is records in `codec`.
    pub(super) fn assemble(mut bytes: Vec<u8>, codec: Compression, count: i32, timestamps: (i64, i64)) -> Self {
        let length = (bytes.len() - LEADER_EPOCH) as i32;
        (&mut bytes[LENGTH..]).put_i32(length);
        bytes[MAGIC] = FORMAT;
        (&mut bytes[ATTRIBUTES..]).put_u16(codec as u16);
        (&mut bytes[BASE_TIMESTAMP..]).put_i64(timestamps.0);
        (&mut bytes[MAX_TIMESTAMP..]).put_i64(timestamps.1);
        (&mut bytes[COUNT..]).put_i32(count);
        Self(bytes.into())
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a batch has a whole header")
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES))
    }

    /// The whole batch.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The first offset that the batch covers. Compaction may have removed that record.
    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(0))
    }

    /// The offset after the last that the batch covers.
    pub fn next_offset(&self) -> i64 {
        self.base_offset() + i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1
    }

    /// The epoch of the leader that appended it, or -1.
    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(LEADER_EPOCH))
    }

    /// How many records it says that it holds.
    pub fn count(&self) -> i32 {
        i32::from_be_bytes(self.field(COUNT))
    }

    /// The latest timestamp of its records.
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP))
    }

    /// Its codec, unless that is unknown.
    pub fn compression(&self) -> Option<Compression> {
        Compression::ALL.get(usize::from(self.attributes() & CODEC)).copied()
    }

    /// Its offsets, producer and flags.
    pub fn header(&self) -> BatchHeader {
        let has = |flag| self.attributes() & flag != 0;
        BatchHeader {
            base_offset: self.base_offset(),
            last_offset_delta: i32::from_be_bytes(self.field(LAST_OFFSET_DELTA)),
            leader_epoch: self.leader_epoch(),
            append_time: has(APPEND_TIME).then(|| self.max_timestamp()),
            sequence: Sequence {
                producer_id: i64::from_be_bytes(self.field(PRODUCER_ID)),
                producer_epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH)),
                first: i32::from_be_bytes(self.field(BASE_SEQUENCE)),
            },
            transactional: has(TRANSACTIONAL),
            control: has(CONTROL),
        }
    }

    /// The same records under another header, with a new CRC. The bytes are copied only if they are shared.
    pub fn with_header(self, header: BatchHeader) -> Self {
        let flag = |flag, on| if on { flag } else { 0 };
        let attributes = self.attributes() & !(APPEND_TIME | TRANSACTIONAL | CONTROL)
            | flag(APPEND_TIME, header.append_time.is_some())
            | flag(TRANSACTIONAL, header.transactional)
            | flag(CONTROL, header.control);
        let mut bytes = BytesMut::from(self.0);
        (&mut bytes[..]).put_i64(header.base_offset);
        (&mut bytes[LEADER_EPOCH..]).put_i32(header.leader_epoch);
        (&mut bytes[ATTRIBUTES..]).put_u16(attributes);
        (&mut bytes[LAST_OFFSET_DELTA..]).put_i32(header.last_offset_delta);
        if let Some(time) = header.append_time {
            (&mut bytes[MAX_TIMESTAMP..]).put_i64(time);
        }
        (&mut bytes[PRODUCER_ID..]).put_i64(header.sequence.producer_id);
        (&mut bytes[PRODUCER_EPOCH..]).put_i16(header.sequence.producer_epoch);
        (&mut bytes[BASE_SEQUENCE..]).put_i32(header.sequence.first);
        let crc = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES..]);
        (&mut bytes[CRC..]).put_u32(crc);
        Self(bytes.freeze())
    }

    /// Checks the CRC.
    pub fn verify(&self) -> Result<()> {
        if crc_fast::crc32_iscsi(&self.0[ATTRIBUTES..]) == u32::from_be_bytes(self.field(CRC)) {
            return Ok(());
        }
        Err(corrupt(self.base_offset(), "its CRC does not match"))
    }

    /// Checks the CRC and decompresses the records, to `limit` bytes at most.
    pub fn open(&self, limit: usize) -> Result<Batch> {
        self.verify()?;
        let offset = self.base_offset();
        let codec = self.compression().ok_or_else(|| corrupt(offset, "its compression codec is unknown"))?;
        let count = u32::try_from(self.count()).map_err(|_| corrupt(offset, "its record count is negative"))?;
        // Spans within a batch are 32 bits wide.
        let limit = limit.min(i32::MAX as usize);
        let records = codec.decompress(self.0.slice(HEADER_BYTES..), limit).map_err(|refusal| match refusal {
            Refusal::Malformed(why) => corrupt(offset, format_args!("its {codec} data cannot be read ({why})")),
            Refusal::TooLarge => Error::new(
                ErrorKind::Batch,
                format_args!(
                    "the record batch at offset {offset} holds more than {limit} bytes of records; \
                     raise klamm.buffer.bytes to read it"
                ),
            ),
        })?;
        if count == 0 && !records.is_empty() {
            return Err(corrupt(offset, "it holds records and declares none"));
        }
        Ok(Batch::new(records, count, &self.header(), i64::from_be_bytes(self.field(BASE_TIMESTAMP))))
    }
}

impl fmt::Debug for RawBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBatch({}..{}, {} bytes)", self.base_offset(), self.next_offset(), self.0.len())
    }
}
