//! The general path: any Avro type, for any hint. Logical types take the form that the hint asks for.

use std::fmt::LowerExp;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use uuid::Uuid;

use super::collections;
use super::datum::De;
use super::variants::Named;
use crate::avro::error::{Error, Result};
use crate::avro::logical::DURATION_PARTS;
use crate::avro::plan::{Meaning, Node, Promotion};
use crate::avro::reader::Reader;
use crate::avro::root::{big_decimal, without_length};
use crate::avro::time::{Buffer, Time};
use crate::value::{DECIMAL_TOKEN, is_same, word};
use crate::{Decimal, InvalidKind, Value};

/// What a field costs beside its name when it is kept by name: a `String` and a small value.
const NAMED_FIELD_SIZE: usize = 72;

/// A value with no parts. Reading these in one place keeps the code for each visitor, and its stack frame, small.
enum Leaf<'a> {
    Null,
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    Decimal(Decimal),
    Uuid(Uuid),
    Duration([u32; 3]),
}

impl<'a> De<'_, 'a> {
    /// The bytes of a `bytes` or `fixed`, or `None`, with nothing read, for another type.
    fn opaque(&mut self) -> Result<Option<(&'a [u8], Option<Meaning>)>> {
        Ok(Some(match self.node {
            Node::Bytes(meaning) => (self.reader.bytes()?, *meaning),
            Node::Rest(meaning) => (self.reader.fixed(self.reader.input.len())?, *meaning),
            Node::Fixed(fixed) => (self.reader.fixed(fixed.size)?, fixed.meaning),
            Node::Promoted(_, Promotion::Bytes) => (self.reader.string()?.as_bytes(), None),
            _ => return Ok(None),
        }))
    }

    fn leaf(mut self) -> Result<Leaf<'a>> {
        if let Some((bytes, meaning)) = self.opaque()? {
            let at_root = meaning.filter(|_| matches!(self.node, Node::Rest(_)));
            return interpret(at_root.and_then(|it| without_length(bytes, it)).unwrap_or(bytes), meaning, self.reader);
        }
        Ok(match self.node {
            Node::Boolean => Leaf::Boolean(self.reader.boolean()?),
            Node::Int(_) => Leaf::Int(self.reader.int()?),
            Node::Long(_) => Leaf::Long(self.reader.long()?),
            Node::Float => Leaf::Float(self.reader.float()?),
            Node::Double => Leaf::Double(self.reader.double()?),
            Node::String => Leaf::Str(self.reader.string()?),
            Node::Enum(symbols) => {
                let (_, symbol) = self.reader.symbol(symbols)?;
                self.reader.left.allocate(symbol.len())?;
                Leaf::Str(symbol)
            }
            Node::Promoted(written, to) => promote(Self { node: written, ..self }.leaf()?, *to)?,
            Node::Unresolved(written, cause) => {
                self.reader.skip(written)?;
                return Err(Error::incompatible(cause));
            }
            Node::Guarded(_, cause) => {
                return Err(self.reader.abandon(self.reader.input.len(), Error::incompatible(cause)));
            }
            _ => Leaf::Null,
        })
    }

    #[inline(never)]
    pub(super) fn any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let settled = self.settle()?;
        match settled.node {
            Node::Array(item) => collections::array(settled.reader, item, visitor),
            Node::Map(value) => collections::map(settled.reader, value, visitor),
            Node::Record(index) => {
                let record = &settled.reader.records[*index];
                let size = record.fields.iter().map(|field| field.name.len() + NAMED_FIELD_SIZE).sum();
                collections::record(settled.reader, record, size, visitor)
            }
            _ => visit(settled.leaf()?, visitor),
        }
    }

    /// serde would fill a struct from an array by position, which is never what a schema means.
    #[inline(never)]
    pub(super) fn structure<V: Visitor<'a>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let settled = self.settle()?;
        if matches!(settled.node, Node::Record(_)) {
            return settled.deserialize_struct(name, names, visitor);
        }
        if !matches!(settled.node, Node::Array(_)) {
            return settled.any(visitor);
        }
        settled.reader.skip(settled.node)?;
        Err(serde::de::Error::invalid_type(serde::de::Unexpected::Seq, &visitor))
    }

    /// A float takes an integer only if it has room for all its digits.
    #[inline(never)]
    pub(super) fn real<F: FromStr + LowerExp, V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let settled = self.settle()?;
        if !matches!(settled.node, Node::Int(_) | Node::Long(_)) {
            return settled.any(visitor);
        }
        let number =
            if let Node::Int(_) = settled.node { settled.reader.int()?.into() } else { settled.reader.long()? };
        if number.unsigned_abs() >> f32::MANTISSA_DIGITS > 0 && Value::Int(number).to_float::<F>().is_none() {
            return Err(Error::incompatible(format_args!("expected a number that a float holds, found {number}")));
        }
        visitor.visit_i64(number)
    }

    pub(super) fn single<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.real::<f32, V>(visitor)
    }

    pub(super) fn double<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.real::<f64, V>(visitor)
    }

    /// The count and kind of a date or time, or `None`, with nothing read, for another type.
    fn temporal(&mut self) -> Result<Option<(i64, Time)>> {
        Ok(match if let Node::Guarded(time, _) = self.node { time } else { self.node } {
            Node::Int(Some(time)) => Some((self.reader.int()?.into(), *time)),
            Node::Long(Some(time)) => Some((self.reader.long()?, *time)),
            _ => None,
        })
    }

    fn is_variable_decimal(&self) -> bool {
        matches!(self.node, Node::Record(index) if self.reader.records[*index].is_decimal())
    }

    #[inline(never)]
    pub(super) fn text<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let mut settled = self.settle()?;
        if let Some((count, time)) = settled.temporal()? {
            let beyond = || format!("expected a time that text can hold, found {count}; read it as an integer");
            let mut buffer: Buffer = [0; _];
            return visitor.visit_str(time.format(count, &mut buffer).ok_or_else(|| Error::incompatible(beyond()))?);
        }
        if settled.is_variable_decimal() {
            return visit(Leaf::Decimal(Decimal::deserialize(settled)?), visitor);
        }
        settled.any(visitor)
    }

    #[inline(never)]
    pub(super) fn raw<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let mut settled = self.settle()?;
        match settled.opaque()? {
            Some((bytes, _)) => visitor.visit_borrowed_bytes(bytes),
            None => settled.any(visitor),
        }
    }

    /// A `Vec<u8>` or `[u8; N]` asks for a sequence.
    #[inline(never)]
    pub(super) fn sequence<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let mut settled = self.settle()?;
        match settled.opaque()? {
            Some((bytes, _)) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            None => settled.any(visitor),
        }
    }

    /// For [`crate::Value`], which is told the names of records and which texts are decimals.
    pub(super) fn value<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.enter()? {
            (Some(name), content) => visitor.visit_enum(Named { name, content }),
            (None, inner @ Self { node: Node::Array(_) | Node::Map(_), .. }) => inner.any(visitor),
            (None, leaf) => leaf.leaf_value(visitor),
        }
    }

    /// Reads up to a value's content, and gives the name of its branch or record if a `Value` keeps that.
    #[inline(never)]
    fn enter(self) -> Result<(Option<&'a str>, Self)> {
        let chosen = self.choose()?;
        let tag = if let Node::Choice(choice) = chosen.node { choice.tag.as_deref() } else { None };
        let settled = chosen.settle()?;
        let name = tag.or(match settled.node {
            Node::Record(index) if !settled.is_variable_decimal() => Some(&settled.reader.records[*index].name.full),
            _ => None,
        });
        settled.reader.left.allocate(name.map_or(0, str::len))?;
        Ok((name, settled))
    }

    #[inline(never)]
    fn leaf_value<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value> {
        if let Some((count, time)) = self.temporal()? {
            return match time.format(count, &mut [0; _]) {
                Some(text) => visitor.visit_str(text),
                None => visitor.visit_i64(count),
            };
        }
        match if self.is_variable_decimal() { Leaf::Decimal(Decimal::deserialize(self)?) } else { self.leaf()? } {
            Leaf::Decimal(decimal) => {
                let entry = MapDeserializer::new(std::iter::once((DECIMAL_TOKEN, decimal.to_string())));
                visitor.visit_enum(serde::de::value::MapAccessDeserializer::new(entry))
            }
            leaf => visit(leaf, visitor),
        }
    }
}

#[inline(never)]
fn visit<'a, V: Visitor<'a>>(leaf: Leaf<'a>, visitor: V) -> Result<V::Value> {
    let is_json = is_same::<V::Value, serde_json::Value>();
    match leaf {
        // A `serde_json::Value` would become null.
        Leaf::Float(value) if is_json && !value.is_finite() => Err(not_json(value.into())),
        Leaf::Double(value) if is_json && !value.is_finite() => Err(not_json(value)),
        Leaf::Null => visitor.visit_unit(),
        Leaf::Boolean(value) => visitor.visit_bool(value),
        Leaf::Int(value) => visitor.visit_i32(value),
        Leaf::Long(value) => visitor.visit_i64(value),
        Leaf::Float(value) => visitor.visit_f32(value),
        Leaf::Double(value) => visitor.visit_f64(value),
        Leaf::Str(value) => visitor.visit_borrowed_str(value),
        Leaf::Bytes(value) => visitor.visit_borrowed_bytes(value),
        Leaf::Decimal(value) => visitor.visit_string(value.to_string()),
        Leaf::Uuid(value) => visitor.visit_str(value.hyphenated().encode_lower(&mut Uuid::encode_buffer())),
        Leaf::Duration(parts) => {
            let parts = DURATION_PARTS.into_iter().zip(parts);
            MapDeserializer::new(parts).into_deserializer().deserialize_any(visitor)
        }
    }
}

fn not_json(number: f64) -> Error {
    Error::incompatible(format_args!("expected a number that serde_json::Value can hold, found {}", word(number)))
}

fn interpret<'a>(bytes: &'a [u8], meaning: Option<Meaning>, reader: &mut Reader<'a>) -> Result<Leaf<'a>> {
    let undecodable = |message: &'static str| Error::new(InvalidKind::Undecodable, message);
    let (unscaled, scale) = match meaning {
        None => return Ok(Leaf::Bytes(bytes)),
        Some(Meaning::Uuid) => {
            return Uuid::from_slice(bytes).map(Leaf::Uuid).map_err(|_| undecodable("expected a UUID"));
        }
        Some(Meaning::Duration) => {
            let (words, _) = bytes.as_chunks();
            return Ok(Leaf::Duration(std::array::from_fn(|index| u32::from_le_bytes(words[index]))));
        }
        Some(Meaning::Decimal { scale, .. }) => (bytes, scale),
        Some(Meaning::BigDecimal) => big_decimal(bytes)
            .ok_or_else(|| undecodable("expected a big-decimal's digits and scale, found other bytes"))?,
    };
    let decimal = Decimal::from_bytes(unscaled, scale).map_err(Error)?;
    reader.left.allocate(decimal.text_size())?;
    Ok(Leaf::Decimal(decimal))
}

fn promote(leaf: Leaf<'_>, to: Promotion) -> Result<Leaf<'_>> {
    Ok(match (leaf, to) {
        (Leaf::Int(value), Promotion::Float) => Leaf::Float(value as f32),
        (Leaf::Long(value), Promotion::Float) => Leaf::Float(value as f32),
        (Leaf::Int(value), Promotion::Double) => Leaf::Double(value.into()),
        (Leaf::Long(value), Promotion::Double) => Leaf::Double(value as f64),
        (Leaf::Float(value), Promotion::Double) => Leaf::Double(value.into()),
        (Leaf::Bytes(value), Promotion::String) => Leaf::Str(
            str::from_utf8(value)
                .map_err(|_| Error::incompatible("expected a string, found bytes that are not UTF-8"))?,
        ),
        (leaf, _) => leaf,
    })
}
