//! Writes a [`Value`] or a [`Decimal`] through serde.

use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::capture::Refused;
use super::tokens::{BRANCH_TOKEN, DECIMAL_TOKEN, NUMBER_TOKEN, RECORD_TOKEN, is_same};
use super::{Decimal, Value, word};

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(DECIMAL_TOKEN, &self.to_string())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_json = is_same::<S::Error, serde_json::Error>();
        let is_captured = is_same::<S::Error, Refused>();
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(value) => serializer.serialize_i64(*value),
            // serde_json would write null.
            Self::Float(value) if is_json && !value.is_finite() => serializer.serialize_str(word((*value).into())),
            Self::Double(value) if is_json && !value.is_finite() => serializer.serialize_str(word(*value)),
            Self::Float(value) => serializer.serialize_f32(*value),
            Self::Double(value) => serializer.serialize_f64(*value),
            Self::Decimal(value) => match value.literal() {
                Some(text) if is_json => {
                    serde_json::from_str::<&RawValue>(text).map_err(S::Error::custom)?.serialize(serializer)
                }
                Some(text) if is_captured => serializer.serialize_newtype_struct(NUMBER_TOKEN, text),
                Some(_) => number(value, serializer),
                None => value.serialize(serializer),
            },
            Self::String(value) => serializer.serialize_str(value),
            Self::Bytes(value) => serializer.serialize_bytes(value),
            Self::Array(items) => serializer.collect_seq(items),
            Self::Branch { name, value } if is_captured => {
                serializer.collect_map([([BRANCH_TOKEN, name].concat(), value)])
            }
            Self::Branch { value, .. } => value.serialize(serializer),
            Self::Record { name, fields } if is_captured => {
                let mut map = serializer.serialize_map(None)?;
                map.serialize_entry(RECORD_TOKEN, name)?;
                fields.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
                map.end()
            }
            Self::Map(entries) | Self::Record { fields: entries, .. } => {
                serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
            }
        }
    }
}

/// A JSON number, for another format: as one of serde's numbers if one holds it, or else as text.
fn number<S: Serializer>(decimal: &Decimal, serializer: S) -> Result<S::Ok, S::Error> {
    let text = decimal.to_string();
    match (text.parse(), text.parse(), decimal.to_float()) {
        (Ok(signed), ..) => serializer.serialize_i128(signed),
        (_, Ok(unsigned), _) => serializer.serialize_u128(unsigned),
        (.., Some(float)) => serializer.serialize_f64(float),
        _ => decimal.serialize(serializer),
    }
}
