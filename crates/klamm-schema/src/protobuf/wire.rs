//! Protobuf's encoding, taken apart and put together with no schema.

use std::borrow::Cow;

use prost::encoding::{WireType, decode_key, encode_key, encode_varint};

use super::error::invalid;
use crate::{Invalid, InvalidKind};

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub number: u32,
    pub wire: WireType,
    /// What follows the key and any length. That of a group is without its end.
    pub content: &'a [u8],
    pub whole: &'a [u8],
}

pub(super) fn broken(message: impl std::fmt::Display) -> Invalid {
    invalid(InvalidKind::Undecodable, message)
}

pub(super) fn read_varint(input: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(input).ok()
}

pub(super) fn read_key(input: &mut &[u8]) -> Result<(u32, WireType), Invalid> {
    decode_key(input).map_err(|_| broken("expected a field's number and wire type"))
}

fn consumed<'a>(before: &'a [u8], after: &[u8]) -> &'a [u8] {
    &before[..before.len() - after.len()]
}

/// Passes one value that is not a group, and gives its content.
pub(super) fn take<'a>(wire: WireType, input: &mut &'a [u8]) -> Result<&'a [u8], Invalid> {
    let before = *input;
    let mut varint = || read_varint(input).ok_or_else(|| broken("expected a varint, found a cut-off or overlong one"));
    let length = match wire {
        WireType::Varint => return varint().map(drop).map(|()| consumed(before, input)),
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => usize::try_from(varint()?).unwrap_or(usize::MAX),
        WireType::StartGroup | WireType::EndGroup => return Err(broken("expected a value, found the end of a group")),
    };
    let left = input.len();
    input.split_off(..length).ok_or_else(|| broken(format_args!("expected {length} bytes, found {left}")))
}

fn take_group<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Invalid> {
    let start = *input;
    let mut depth = 0_usize;
    loop {
        let content = consumed(start, input);
        match read_key(input)? {
            (_, WireType::EndGroup) if depth == 0 => return Ok(content),
            (_, WireType::EndGroup) => depth -= 1,
            (_, WireType::StartGroup) => depth += 1,
            (_, wire) => drop(take(wire, input)?),
        }
    }
}

pub(super) fn items(mut input: &[u8]) -> Result<Vec<Item<'_>>, Invalid> {
    let mut items = Vec::new();
    while !input.is_empty() {
        let before = input;
        let (number, wire) = read_key(&mut input)?;
        let content = if wire == WireType::StartGroup { take_group(&mut input)? } else { take(wire, &mut input)? };
        items.push(Item { number, wire, content, whole: consumed(before, input) });
    }
    Ok(items)
}

/// The content of each value of a list whose values have this wire type, packed or not.
pub(super) fn unpack<'a>(items: &[Item<'a>], wire: WireType) -> Result<Vec<&'a [u8]>, Invalid> {
    let mut values = Vec::new();
    for item in items {
        let mut packed = if item.wire == wire { &[] } else { item.content };
        values.extend((item.wire == wire).then_some(item.content));
        while !packed.is_empty() {
            values.push(take(wire, &mut packed)?);
        }
    }
    Ok(values)
}

/// A message that occurs more than once is all its occurrences, one after another.
pub(super) fn merged<'a>(items: &[Item<'a>]) -> Cow<'a, [u8]> {
    match items {
        [only] => only.content.into(),
        _ => items.iter().flat_map(|item| item.content).copied().collect(),
    }
}

pub(super) fn occurrence(number: u32, wire: WireType, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(number, wire, &mut out);
    if wire == WireType::LengthDelimited {
        encode_varint(content.len() as u64, &mut out);
    }
    out.extend(content);
    if wire == WireType::StartGroup {
        encode_key(number, WireType::EndGroup, &mut out);
    }
    out
}
