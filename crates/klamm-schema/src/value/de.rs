//! Reads a [`Value`] or a [`Decimal`] through serde. From JSON, each takes a number's own text.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::tokens::{BRANCH_TOKEN, DECIMAL_TOKEN, RAW_TOKEN, VALUE_TOKEN, is_precise_number, is_same};
use super::{Decimal, Value, buffered};
use crate::syntax::{Kind, Node, Text};
use crate::verdict::clip;
use crate::{Invalid, InvalidKind};

/// Room made for a collection before its items are seen.
const MAX_RESERVED: usize = 256;

impl Value {
    /// As reading it through serde_json, but half a surrogate pair becomes U+FFFD where that would refuse it.
    #[doc(hidden)]
    pub fn from_json_lossy(json: &str) -> Result<Self, Invalid> {
        Self::of(&Node::parse(json)?, true)
    }

    pub(crate) fn of(node: &Node<'_>, allows_loss: bool) -> Result<Self, Invalid> {
        let string = |text: &Text<'_>| {
            if text.is_lossy && !allows_loss {
                let message = "expected Unicode text, found half a surrogate pair";
                return Err(Invalid::typed("JsonError", InvalidKind::Incompatible, message));
            }
            Ok(text.content.to_string())
        };
        Ok(match &node.kind {
            Kind::Null => Self::Null,
            Kind::Bool(value) => Self::Bool(*value),
            Kind::Number => Self::number(node.text)?,
            Kind::String(text) => Self::String(string(text)?),
            Kind::Array(items) => {
                let mut values = Vec::with_capacity(items.len());
                for (index, item) in items.iter().enumerate() {
                    values.push(Self::of(item, allows_loss).map_err(|error| error.within(format!("[{index}]")))?);
                }
                Self::Array(values)
            }
            Kind::Object(members) => {
                let mut entries = Vec::with_capacity(members.len());
                for member in members {
                    let name = string(&member.name)?;
                    let value = Self::of(&member.value, allows_loss).map_err(|error| error.within(clip(&name)))?;
                    entries.push((name, value));
                }
                Self::Map(entries)
            }
        })
    }
}

/// What is read from its own text where the format is JSON, and by a visitor elsewhere.
trait Exact: Sized {
    fn from_node(node: &Node<'_>) -> Result<Self, Invalid>;
    fn visit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;

    #[inline]
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if is_same::<D::Error, serde_json::Error>() {
            deserializer.deserialize_newtype_struct(RAW_TOKEN, OwnText(PhantomData))
        } else {
            Self::visit(deserializer)
        }
    }
}

struct OwnText<T>(PhantomData<T>);

impl<'de, T: Exact> Visitor<'de> for OwnText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<T, A::Error> {
        let (_, json): (IgnoredAny, String) =
            access.next_entry()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        Node::parse(&json).and_then(|node| T::from_node(&node)).map_err(de::Error::custom)
    }

    /// serde has buffered it.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        T::visit(inner)
    }
}

/// The JSON text that a buffered number came from.
fn literal<E: de::Error>(number: f64) -> Result<Option<String>, E> {
    if is_same::<E, serde_json::Error>() { buffered::literal(number).map_err(E::custom) } else { Ok(None) }
}

impl Exact for Value {
    fn from_node(node: &Node<'_>) -> Result<Self, Invalid> {
        Self::of(node, false)
    }

    fn visit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(VALUE_TOKEN, ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! leaves {
    ($($method:ident($($value:ident: $type:ty)?) => $make:expr;)*) => {$(
        fn $method<E: de::Error>(self, $($value: $type)?) -> Result<Value, E> {
            Ok($make)
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves! {
        visit_unit() => Value::Null;
        visit_none() => Value::Null;
        visit_bool(value: bool) => Value::Bool(value);
        visit_i64(value: i64) => Value::Int(value);
        visit_u64(value: u64) => Value::integer(value);
        visit_i128(value: i128) => Value::integer(value);
        visit_u128(value: u128) => Value::integer(value);
        visit_f32(value: f32) => Value::Float(value);
        visit_str(value: &str) => Value::String(value.to_owned());
        visit_bytes(value: &[u8]) => Value::Bytes(value.to_vec());
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        literal(value)?.map_or(Ok(Value::Double(value)), |text| Value::number(&text).map_err(E::custom))
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        Value::deserialize(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        Value::read(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::with_capacity(access.size_hint().unwrap_or(0).min(MAX_RESERVED));
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut entries: Vec<(String, _)> = Vec::with_capacity(access.size_hint().unwrap_or(0).min(MAX_RESERVED));
        while let Some(name) = access.next_key()? {
            entries.push((name, access.next_value()?));
        }
        of_entries(entries)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<Value, A::Error> {
        let (name, content): (String, _) = access.variant()?;
        if name == DECIMAL_TOKEN || name.starts_with(BRANCH_TOKEN) {
            return of_token(&name, content);
        }
        Ok(match content.newtype_variant_seed(self)? {
            Value::Map(fields) => Value::Record { name, fields },
            other => other,
        })
    }
}

// These two stand apart to keep small the frames that each level of a deep value takes.

#[inline(never)]
fn of_entries<E: de::Error>(entries: Vec<(String, Value)>) -> Result<Value, E> {
    match &entries[..] {
        [(key, Value::String(text))] if is_precise_number(key) => Value::number(text).map_err(E::custom),
        _ => Ok(Value::Map(entries)),
    }
}

#[inline(never)]
fn of_token<'de, A: VariantAccess<'de>>(token: &str, content: A) -> Result<Value, A::Error> {
    match token.strip_prefix(BRANCH_TOKEN) {
        Some(name) => Ok(Value::Branch { name: name.to_owned(), value: content.newtype_variant()? }),
        None => content.newtype_variant().map(Value::Decimal),
    }
}

impl<'de> de::DeserializeSeed<'de> for ValueVisitor {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Exact for Decimal {
    fn from_node(node: &Node<'_>) -> Result<Self, Invalid> {
        if let Kind::String(text) = &node.kind { text.content.parse() } else { node.text.parse() }
    }

    fn visit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DecimalVisitor)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(deserializer)
    }
}

struct DecimalVisitor;

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: de::Error>(self, number: $type) -> Result<Decimal, E> {
            Ok(Decimal::whole(number))
        }
    )*};
}

impl<'de> Visitor<'de> for DecimalVisitor {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal, or a floating-point number of at most 15 digits")
    }

    integers! { visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        text.parse().map_err(E::custom)
    }

    /// Its digits are those that it prints with, which widening it would change.
    fn visit_f32<E: de::Error>(self, number: f32) -> Result<Decimal, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Decimal, E> {
        match literal(number)? {
            Some(text) => self.visit_str(&text),
            None => Decimal::from_double(number).ok_or_else(|| E::invalid_value(de::Unexpected::Float(number), &self)),
        }
    }

    /// Debezium's variable-scale form.
    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Decimal, A::Error> {
        let parts = ValueVisitor.visit_map(fields)?;
        let scale = parts.get("scale").and_then(Value::as_i64).and_then(|scale| scale.try_into().ok());
        let decimal = match (parts.get("value"), scale) {
            (Some(Value::Bytes(bytes)), Some(scale)) => Decimal::from_bytes(bytes, scale),
            _ => parts.to_string().parse(),
        };
        decimal.map_err(de::Error::custom)
    }
}
