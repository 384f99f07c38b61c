//! Zigzag varints, and the nullable byte strings that they prefix.

/// Seven bits a byte carry 64 bits in ten.
const MAX_BYTES: usize = 10;

/// Takes one number off the front of `input`.
#[inline(always)]
pub(super) fn take(input: &mut &[u8]) -> Option<i64> {
    let (zigzag, rest) = match **input {
        [a, ref rest @ ..] if a < 0x80 => (u64::from(a), rest),
        [a, b, ref rest @ ..] if b < 0x80 => (u64::from(a & 0x7f) | u64::from(b) << 7, rest),
        _ => take_long(input)?,
    };
    *input = rest;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, &byte) in input.iter().take(MAX_BYTES).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((zigzag, &input[index + 1..]));
        }
    }
    None
}

/// Takes a length and that many bytes off the front of `input`. The inner `None` is null.
#[inline(always)]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline(always)]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// The length that [`put`] writes.
#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// The length that [`put_bytes`] writes.
#[inline]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}
