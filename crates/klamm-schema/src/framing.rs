//! Confluent's wire format: which schema a payload names, in its prefix or in a header.

use uuid::Uuid;

use crate::schema_id::SchemaId;
use crate::{Invalid, InvalidKind, Payload};

/// The header that names the schema of a key, or of a value.
#[inline]
pub(crate) fn header_name(is_key: bool) -> &'static str {
    if is_key { "__key_schema_id" } else { "__value_schema_id" }
}

impl SchemaId {
    /// The schema that a payload names, with no lookup.
    #[doc(hidden)]
    pub fn of(payload: Payload<'_>) -> Option<Self> {
        Frame::read(payload).ok().map(|frame| frame.id)
    }
}

/// A payload, taken apart.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub id: SchemaId,
    pub body: &'a [u8],
    /// Where the body starts in the payload.
    pub start: usize,
    /// What follows the id in its header, if a header gave it. Protobuf keeps its message indexes there.
    pub header_tail: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn read(payload: Payload<'a>) -> Result<Self, Invalid> {
        let bytes = payload.required()?;
        let name = header_name(payload.is_key());
        let header = payload.header(name);
        let source = header.unwrap_or(bytes);
        let Some((id, rest)) = split_id(source) else { return Err(refuse(source, header.map(|_| name))) };
        Ok(match header {
            Some(_) => Self { id, body: bytes, start: 0, header_tail: Some(rest) },
            None => Self { id, body: rest, start: bytes.len() - rest.len(), header_tail: None },
        })
    }
}

#[inline(always)]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes {
        [0, a @ ..0x80, b, c, d, rest @ ..] => Some((u32::from_be_bytes([*a, *b, *c, *d]).into(), rest)),
        [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::guid(Uuid::from_bytes(*guid)), rest)),
        _ => None,
    }
}

#[cold]
fn refuse(bytes: &[u8], header: Option<&str>) -> Invalid {
    let message = match bytes {
        [] => "expected a magic byte and a schema id, found no bytes",
        [0, _, _, _, _, ..] => "expected a schema id, found a negative number",
        [0, ..] => "expected a 4-byte schema id after magic byte 0, found fewer bytes",
        [1, ..] => "expected a 16-byte schema GUID after magic byte 1, found fewer bytes",
        [b'{' | b'[', ..] => "expected magic byte 0 or 1, found what looks like plain JSON, which json() reads",
        [b'O', b'b', b'j', 1, ..] => "expected magic byte 0 or 1, found an Avro container file",
        _ => "expected magic byte 0 or 1; this was not written by a schema registry serializer",
    };
    let invalid = |message| Invalid::typed("FramingError", InvalidKind::Undecodable, message);
    match header {
        Some(name) => invalid(std::borrow::Cow::Owned(format!("header {name}: {message}"))),
        None => invalid(message.into()).at(usize::from(matches!(bytes, [0 | 1, ..]))),
    }
}

/// Appends a number as Avro writes a long, and as Protobuf's framing writes a message index.
pub(crate) fn write_zigzag(value: i64, into: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        into.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    into.push(rest as u8);
}
