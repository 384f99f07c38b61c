//! Record batches in Kafka's format version 2, read without copying and written in any codec.
//!
//! [`split`] cuts a fetch answer into [`RawBatch`]es by their headers alone. [`RawBatch::open`] checks and decompresses
//! one, on the thread that will use it. The [`Batch`] then lends its records, with no allocation or reference count each.

mod buffer;
mod builder;
mod codec;
mod header;
mod headers;
mod lz4;
mod packed;
mod raw;
mod records;
mod refusal;
mod varint;

use crate::error::{Error, ErrorKind};
pub use builder::BatchBuilder;
pub use codec::Compression;
pub use header::{BatchHeader, Sequence};
pub use headers::{HeaderBuf, HeaderIter, Headers};
pub(crate) use packed::Packed;
pub(crate) use raw::take;
pub use raw::{RawBatch, split};
pub use records::{Batch, Cursor, RecordRef, Slot};

/// The length of a batch before its first record.
pub const HEADER_BYTES: usize = 61;

#[cold]
fn corrupt(base_offset: i64, why: impl std::fmt::Display) -> Error {
    let advice = "inspect the segment with kafka-dump-log, or move the group's offset past the batch";
    Error::new(ErrorKind::Batch, format_args!("the record batch at offset {base_offset} is corrupt: {why}; {advice}"))
}

#[cfg(test)]
mod tests;
