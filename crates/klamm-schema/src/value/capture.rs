//! Turns anything that serde can serialize into a [`Value`], for an encoder to fit to a schema.

use std::fmt;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::Value;
use super::tokens::{BRANCH_TOKEN, DECIMAL_TOKEN, NUMBER_TOKEN, RAW_TOKEN, RECORD_TOKEN};
use crate::{Invalid, InvalidKind};

impl Value {
    pub(crate) fn from_serde<T: Serialize + ?Sized>(value: &T) -> std::result::Result<Self, Invalid> {
        value
            .serialize(Capture)
            .map_err(|Refused(cause)| Invalid::typed("EncodeError", InvalidKind::Incompatible, cause))
    }
}

#[derive(Debug)]
pub(super) struct Refused(String);

type Result<T = Value> = std::result::Result<T, Refused>;

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl ser::Error for Refused {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self(message.to_string())
    }
}

struct Capture;

/// A variant with content is a map of one entry, as in JSON.
fn wrap(variant: Option<&str>, content: Value) -> Value {
    match variant {
        Some(variant) => Value::Map(vec![(variant.to_owned(), content)]),
        None => content,
    }
}

macro_rules! capture {
    ($($method:ident($($argument:tt: $type:ty),*) -> $output:ty = $make:expr;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<$output> {
            Ok($make)
        }
    )*};
}

type Name = &'static str;

impl Serializer for Capture {
    type Ok = Value;
    type Error = Refused;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Entries;
    type SerializeStruct = Entries;
    type SerializeStructVariant = Entries;

    capture! {
        serialize_bool(value: bool) -> Value = Value::Bool(value);
        serialize_i8(value: i8) -> Value = Value::Int(value.into());
        serialize_i16(value: i16) -> Value = Value::Int(value.into());
        serialize_i32(value: i32) -> Value = Value::Int(value.into());
        serialize_i64(value: i64) -> Value = Value::Int(value);
        serialize_i128(value: i128) -> Value = Value::integer(value);
        serialize_u8(value: u8) -> Value = Value::Int(value.into());
        serialize_u16(value: u16) -> Value = Value::Int(value.into());
        serialize_u32(value: u32) -> Value = Value::Int(value.into());
        serialize_u64(value: u64) -> Value = Value::integer(value);
        serialize_u128(value: u128) -> Value = Value::integer(value);
        serialize_f32(value: f32) -> Value = Value::Float(value);
        serialize_f64(value: f64) -> Value = Value::Double(value);
        serialize_char(value: char) -> Value = Value::String(value.into());
        serialize_str(value: &str) -> Value = Value::String(value.to_owned());
        serialize_bytes(value: &[u8]) -> Value = Value::Bytes(value.to_vec());
        serialize_none() -> Value = Value::Null;
        serialize_unit() -> Value = Value::Null;
        serialize_unit_struct(name: Name) -> Value = Value::Record { name: name.to_owned(), fields: Vec::new() };
        serialize_unit_variant(_: Name, _: u32, variant: Name) -> Value = Value::String(variant.to_owned());
        serialize_seq(length: Option<usize>) -> Items = Items(None, Vec::with_capacity(length.unwrap_or(0)));
        serialize_tuple(length: usize) -> Items = Items(None, Vec::with_capacity(length));
        serialize_tuple_struct(_: Name, length: usize) -> Items = Items(None, Vec::with_capacity(length));
        serialize_tuple_variant(_: Name, _: u32, variant: Name, _: usize) -> Items = Items(Some(variant), Vec::new());
        serialize_map(length: Option<usize>) -> Entries = Entries(None, Vec::with_capacity(length.unwrap_or(0)));
        serialize_struct(name: Name, length: usize) -> Entries = Entries(Some(name), Vec::with_capacity(length));
        serialize_struct_variant(_: Name, _: u32, variant: Name, _: usize) -> Entries = Entries(Some(variant), Vec::new());
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result {
        match value.serialize(self)? {
            Value::String(text) if name == DECIMAL_TOKEN => {
                text.parse().map(Value::Decimal).map_err(ser::Error::custom)
            }
            Value::String(text) if name == NUMBER_TOKEN => Value::number(&text).map_err(ser::Error::custom),
            value => Ok(value),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, variant: Name, value: &T) -> Result {
        Ok(wrap(Some(variant), value.serialize(self)?))
    }
}

/// The variant that holds them, if one does, and the items.
struct Items(Option<Name>, Vec<Value>);

/// The name of their struct or variant, if they have one, and the entries.
struct Entries(Option<Name>, Vec<(String, Value)>);

macro_rules! collect_items {
    ($($trait:ident::$method:ident)*) => {$(
        impl ser::$trait for Items {
            type Ok = Value;
            type Error = Refused;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                item.serialize(Capture).map(|item| self.1.push(item))
            }

            fn end(self) -> Result {
                Ok(wrap(self.0, Value::Array(self.1)))
            }
        }
    )*};
}

collect_items! {
    SerializeSeq::serialize_element SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field SerializeTupleVariant::serialize_field
}

macro_rules! collect_fields {
    ($($trait:ident)*) => {$(
        impl ser::$trait for Entries {
            type Ok = Value;
            type Error = Refused;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<()> {
                value.serialize(Capture).map(|value| self.1.push((name.to_owned(), value)))
            }

            fn end(self) -> Result {
                match &self.1[..] {
                    [(name, Value::String(json))] if name == RAW_TOKEN => {
                        serde_json::from_str(json).map_err(ser::Error::custom)
                    }
                    _ => Ok(Value::Record { name: self.0.unwrap_or_default().to_owned(), fields: self.1 }),
                }
            }
        }
    )*};
}

collect_fields! { SerializeStruct SerializeStructVariant }

impl ser::SerializeMap for Entries {
    type Ok = Value;
    type Error = Refused;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let key = match key.serialize(Capture)? {
            Value::String(key) => key,
            Value::Int(key) => key.to_string(),
            Value::Decimal(key) => key.to_string(),
            other => return Err(Refused(format!("expected a string as a map's key, found {}", other.kind()))),
        };
        self.1.push((key, Value::Null));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let (_, place) =
            self.1.last_mut().ok_or_else(|| Refused("expected a map's key before its value".to_owned()))?;
        value.serialize(Capture).map(|value| *place = value)
    }

    /// A `Value` within another type passes the names of its records and branches as entries.
    fn end(mut self) -> Result {
        if let [(key, value)] = &mut self.1[..]
            && let Some(name) = key.strip_prefix(BRANCH_TOKEN)
        {
            return Ok(Value::Branch { name: name.to_owned(), value: Box::new(std::mem::replace(value, Value::Null)) });
        }
        let name = self.1.extract_if(.., |(key, _)| key == RECORD_TOKEN).last();
        Ok(match name {
            Some((_, Value::String(name))) => Value::Record { name, fields: self.1 },
            _ => Value::Map(self.1),
        })
    }
}
