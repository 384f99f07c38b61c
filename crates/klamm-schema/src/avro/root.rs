//! Decimals whose bytes have a form of their own: a `big-decimal`, and any at the root of a schema.

use super::plan::Meaning;
use super::reader::Reader;
use crate::Decimal;

/// The digits and scale of a `big-decimal`.
pub(super) fn big_decimal(bytes: &[u8]) -> Option<(&[u8], i32)> {
    let mut reader = Reader::new(bytes, 0, &[]);
    let parts = (reader.bytes().ok()?, reader.int().ok()?);
    reader.input.is_empty().then_some(parts)
}

/// Confluent's serializers write root `bytes` bare, and others after their length. This gives what follows the length,
/// if only that is a value of the type.
pub(super) fn without_length(bytes: &[u8], meaning: Meaning) -> Option<&[u8]> {
    let is_valid = |bytes: &[u8]| match meaning {
        Meaning::Decimal { precision, scale } => {
            Decimal::from_bytes(bytes, scale).is_ok_and(|decimal| decimal.rescaled(precision, scale).is_some())
        }
        _ => big_decimal(bytes).is_some(),
    };
    let mut reader = Reader::new(bytes, 0, &[]);
    reader.bytes().ok().filter(|inner| reader.input.is_empty() && is_valid(inner) && !is_valid(bytes))
}
