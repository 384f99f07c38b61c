//! JSON, plain or under a registered JSON Schema.

mod error;
mod fields;
mod meter;
mod patch;
#[cfg(feature = "json-schema")]
pub(crate) mod schema;
mod survey;

use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use self::error::invalid;
use self::fields::{Fields, Sampler};
use self::meter::{Meter, Rounding};
pub use self::patch::patch_json;
use crate::combine::nullable_method;
use crate::notices::Notices;
use crate::syntax::floats;
use crate::value::with_digits;
use crate::verdict::clip;
use crate::{Decimal, Decoder, Encoder, Invalid, InvalidKind, Output, Payload, Verdict};

/// Plain JSON, with no framing and no registry, to and from `T` through serde.
pub fn json<T>() -> Json<T> {
    Json(Sampler::default(), PhantomData)
}

/// See [`json`].
pub struct Json<T>(Sampler, PhantomData<fn() -> T>);

impl<T> Json<T> {
    nullable_method!();
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "json::<{}>()", std::any::type_name::<T>())
    }
}

impl<T: DeserializeOwned + Send + 'static> Decoder for Json<T> {
    type Value = T;

    #[inline]
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        payload.required().and_then(|bytes| parse(bytes, 0, self.0.next())).into()
    }
}

impl<T: Serialize + 'static> Encoder<T> for Json<T> {
    fn encode(&mut self, value: &T, out: &mut Output<'_>) -> Verdict<()> {
        write(value, None, out.buffer()).into()
    }
}

fn write<T: Serialize>(value: &T, decimals: Option<&mut BTreeSet<String>>, into: &mut Vec<u8>) -> Result<(), Invalid> {
    survey::survey(value, decimals)?;
    serde_json::to_writer(into, value)
        .map_err(|error| invalid(InvalidKind::Incompatible, format!("cannot be written as JSON: {error}")))
}

/// The meter has the limit on depth, since serde_json's own is too low for a tree 100 deep.
fn reader(text: &str) -> serde_json::Deserializer<serde_json::de::StrRead<'_>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    reader
}

/// Reads the document that begins at byte `start` of its payload.
#[inline]
fn parse<T: DeserializeOwned>(bytes: &[u8], start: usize, notices: Option<&Notices>) -> Result<T, Invalid> {
    let (text, start) = open(bytes, start)?;
    let meter = Meter::new(notices.map(Fields::new), Rounding::Allowed);
    let value = with_digits(text, |text| read(text, start, &meter));
    if value.is_ok() && meter.gave_untyped_float.get() { check_rounding(text, start).unwrap_or(value) } else { value }
}

/// As `parse`, for the validator, which works with floats.
#[cfg(feature = "json-schema")]
fn parse_rounding(bytes: &[u8], start: usize) -> Result<serde_json::Value, Invalid> {
    let (text, start) = open(bytes, start)?;
    read(text, start, &Meter::new(None, Rounding::Allowed))
}

/// A `serde_json::Value` or another crate's decimal gets only an `f64` for a long number. A second reading refuses that.
#[inline(never)]
fn check_rounding<T: DeserializeOwned>(text: &str, start: usize) -> Option<Result<T, Invalid>> {
    let is_long = |literal: &str| literal.parse::<Decimal>().ok().and_then(|it| it.to_float::<f64>()).is_none();
    let long: BTreeSet<_> = floats(text).filter(|(literal, _)| is_long(literal)).map(|(_, it)| it.to_bits()).collect();
    let meter = Meter::new(None, Rounding::Refused(Some(long).filter(|long| !long.is_empty())?));
    Some(with_digits(text, |text| read(text, start, &meter)))
}

/// The text of a document, and where that begins.
#[inline]
fn open(bytes: &[u8], start: usize) -> Result<(&str, usize), Invalid> {
    if let [0, ..] = bytes
        && start == 0
    {
        let message = "expected JSON, found what looks like a registry's framing, which json_schema() or avro() reads";
        return Err(invalid(InvalidKind::Undecodable, message).at(0));
    }
    let whole = smoothutf8::from_utf8(bytes).ok_or_else(|| {
        let good = bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
        invalid(InvalidKind::Undecodable, "expected UTF-8 text").at(start + good)
    })?;
    // .NET producers often write a byte order mark.
    let text = whole.strip_prefix("\u{feff}").unwrap_or(whole);
    Ok((text, start + whole.len() - text.len()))
}

#[inline]
fn read<T: DeserializeOwned>(text: &str, start: usize, meter: &Meter) -> Result<T, Invalid> {
    let mut reader = reader(text);
    let parsed = T::deserialize(meter.start(&mut reader)).and_then(|value| reader.end().map(|()| value));
    parsed.map_err(|error| match meter.exceeded.get() {
        Some(limit) => invalid(InvalidKind::Limit, limit.message()).at(start + offset(text, &error)),
        None => explain::<T>(text, start, error, meter),
    })
}

/// Tells broken JSON from JSON that `T` cannot hold, and reads it once more to find the field.
#[cold]
fn explain<T: DeserializeOwned>(text: &str, start: usize, error: serde_json::Error, meter: &Meter) -> Invalid {
    let (kind, cause) = match serde_json::from_str::<IgnoredAny>(text) {
        Err(broken) => (InvalidKind::Undecodable, broken),
        Ok(_) => (InvalidKind::Incompatible, error),
    };
    let at = offset(text, &cause);
    let mut message = cause.to_string();
    message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
    if cause.is_eof() {
        message = format!("expected more JSON, found {message}");
    }
    let path = match serde_path_to_error::deserialize::<_, T>(meter.start(&mut reader(text))) {
        Err(traced) if traced.path().iter().len() > 0 && offset(text, traced.inner()) == at => {
            traced.path().to_string()
        }
        _ => String::new(),
    };
    invalid(kind, clip(message)).within(clip(path.trim_end_matches(['.', '?']))).at(start + at)
}

/// serde_json counts lines and columns from 1, and points at the last byte that it read.
fn offset(text: &str, error: &serde_json::Error) -> usize {
    if error.is_eof() {
        return text.len();
    }
    let above: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    above + error.column().saturating_sub(1)
}
