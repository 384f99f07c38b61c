//! What a type means, by its `logicalType` or by what Kafka Connect says of it.

use serde_json::{Map, Value as Json};

use super::plan::Meaning;

/// The fields that a `duration` is read into, in the order of its bytes.
pub(super) const DURATION_PARTS: [&str; 3] = ["months", "days", "millis"];

type Object = Map<String, Json>;

const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// What Connect writes for a column that has no precision, whatever its scale.
const CONNECT_PRECISION: i64 = 64;

/// Connect and Debezium may name a type in `connect.name` alone.
pub(super) fn logical_type(object: &Object) -> &str {
    ["logicalType", "connect.name"].iter().find_map(|key| object.get(*key)?.as_str()).unwrap_or_default()
}

/// `size` is that of a `fixed`.
pub(super) fn meaning(object: &Object, size: Option<usize>) -> Option<Meaning> {
    match (logical_type(object), size) {
        ("decimal", _) => decimal(object, size).or_else(|| connect_decimal(object)),
        (CONNECT_DECIMAL, _) => connect_decimal(object),
        ("big-decimal", None) => Some(Meaning::BigDecimal),
        ("uuid", Some(16)) => Some(Meaning::Uuid),
        ("duration", Some(12)) => Some(Meaning::Duration),
        _ => None,
    }
}

/// Connect's parameters are text.
fn scale(object: &Object) -> Option<i32> {
    match object.get("scale").or_else(|| object.get("connect.parameters")?.get("scale")) {
        None => Some(0),
        Some(Json::String(text)) => text.parse().ok(),
        Some(number) => number.as_i64()?.try_into().ok(),
    }
}

fn decimal(object: &Object, size: Option<usize>) -> Option<Meaning> {
    let precision = u32::try_from(object.get("precision")?.as_u64()?).ok().filter(|precision| *precision > 0)?;
    let scale = scale(object)?;
    let digits = size.map_or(f64::MAX, |size| (8.0 * size as f64 - 1.0) * std::f64::consts::LOG10_2);
    (u32::try_from(scale).ok()? <= precision && f64::from(precision) <= digits)
        .then_some(Meaning::Decimal { precision, scale })
}

/// Connect goes by the scale alone, which may be negative or past the precision.
fn connect_decimal(object: &Object) -> Option<Meaning> {
    let is_connects = object.keys().any(|key| key.starts_with("connect."))
        || object.get("precision").is_some_and(|precision| precision == CONNECT_PRECISION);
    is_connects.then_some(Meaning::Decimal { precision: u32::MAX, scale: scale(object)? })
}
