//! The short forms that Protobuf's JSON mapping has for the well-known types.
//!
//! A value that has no such form, such as a timestamp past the year 9999, is shown as the message that it is.

use prost_reflect::prost_types::{Duration, Timestamp};

use super::pool::camel_case;
use crate::Value;

pub(super) const ANY: &str = "google.protobuf.Any";

/// The years 1 to 9999.
const TIMESTAMP_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// 10,000 years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;

const NANOS_IN_SECOND: i64 = 1_000_000_000;

/// The field that a type is shown as, if it has just one.
fn only_field(name: &str) -> Option<&'static str> {
    match name {
        "Struct" => Some("fields"),
        "ListValue" => Some("values"),
        "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value" | "UInt32Value" | "BoolValue"
        | "StringValue" | "BytesValue" => Some("value"),
        _ => None,
    }
}

fn short(type_name: &str) -> Option<&str> {
    type_name.strip_prefix("google.protobuf.")
}

pub(super) fn has_short_form(type_name: &str) -> bool {
    short(type_name).is_some_and(|name| {
        only_field(name).is_some() || matches!(name, "Timestamp" | "Duration" | "FieldMask" | "Value" | "Any" | "Empty")
    })
}

fn snake_case(path: &str) -> String {
    let letters =
        path.chars().flat_map(|it| it.is_ascii_uppercase().then_some('_').into_iter().chain([it.to_ascii_lowercase()]));
    letters.collect()
}

/// The short form of a message with these fields, which are in the order of their names.
pub(super) fn shorten(type_name: &str, fields: &[(String, Value)]) -> Option<Value> {
    let text = match (short(type_name)?, fields) {
        ("Timestamp", [(_, Value::Int(nanos @ 0..NANOS_IN_SECOND)), (_, Value::Int(seconds))])
            if TIMESTAMP_SECONDS.contains(seconds) =>
        {
            Timestamp { seconds: *seconds, nanos: *nanos as i32 }.to_string()
        }
        ("Duration", [(_, Value::Int(nanos)), (_, Value::Int(seconds))]) => {
            let fits = seconds.unsigned_abs() <= MAX_DURATION_SECONDS && nanos.unsigned_abs() < NANOS_IN_SECOND as u64;
            let is_valid = fits && seconds.signum() * nanos.signum() >= 0;
            is_valid.then(|| Duration { seconds: *seconds, nanos: *nanos as i32 }.to_string())?
        }
        ("FieldMask", [(_, Value::Array(paths))]) => {
            let is_plain =
                |path: &&str| !path.is_empty() && !path.contains(',') && snake_case(&camel_case(path)) == *path;
            let paths = paths.iter().map(|path| path.as_str().filter(is_plain).map(camel_case));
            paths.collect::<Option<Vec<_>>>()?.join(",")
        }
        ("Value", [(name, value)]) => {
            let is_plain = name.ends_with("_value") && value.as_f64().is_none_or(f64::is_finite);
            return is_plain.then(|| value.clone());
        }
        (name, [(field, value)]) if only_field(name) == Some(field) => return Some(value.clone()),
        _ => return None,
    };
    Some(Value::String(text))
}

/// The fields that a short form stands for, or `None` if this is no short form of the type.
pub(super) fn expand(type_name: &str, value: &Value) -> Option<Value> {
    let one = |name: &str, value: Value| vec![(name.to_owned(), value)];
    let time =
        |seconds, nanos: i32| [one("seconds", Value::Int(seconds)), one("nanos", Value::Int(nanos.into()))].concat();
    let is_too_fine = |text: &str| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction).bytes().take_while(u8::is_ascii_digit);
        fraction.skip(NANOS_IN_SECOND.ilog10() as usize).any(|digit| digit != b'0')
    };
    let fields = match (short(type_name)?, value.plain()) {
        ("Timestamp" | "Duration", Value::String(text)) if is_too_fine(text) => return None,
        ("Timestamp", Value::String(text)) => text.parse().ok().map(|it: Timestamp| time(it.seconds, it.nanos))?,
        ("Duration", Value::String(text)) => text.parse().ok().map(|it: Duration| time(it.seconds, it.nanos))?,
        ("FieldMask", Value::String(text)) => {
            one("paths", Value::Array(text.split_terminator(',').map(|path| Value::String(snake_case(path))).collect()))
        }
        ("Value", value) => {
            let kind = match value {
                Value::Null => "null_value",
                Value::Bool(_) => "bool_value",
                Value::String(_) => "string_value",
                Value::Array(_) => "list_value",
                Value::Map(_) | Value::Record { .. } => "struct_value",
                _ => "number_value",
            };
            one(kind, value.clone())
        }
        (name, value) if name == "Struct" || value.entries().is_none() => one(only_field(name)?, value.clone()),
        _ => return None,
    };
    Some(Value::Map(fields))
}
