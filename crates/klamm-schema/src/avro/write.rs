//! Writes a [`Value`] in Avro's binary encoding. What the schema has no place for is an error, never dropped.

use std::borrow::Cow;

use serde::Deserialize;
use uuid::Uuid;

use super::error::{Error, Result};
use super::logical::DURATION_PARTS;
use super::plan::{Field, Meaning, Node, Record};
use super::time::Time;
use crate::framing::write_zigzag;
use crate::limits::Allowance;
use crate::{Decimal, Value};

/// The bytes of a field's default, if it has one.
pub(super) fn encode_default(field: &Field, records: &[Record]) -> Option<Result<Vec<u8>>> {
    let mut out = Vec::new();
    let written = Writer::new(records, &mut out, Mode::Default).default(field)?;
    Some(written.map(|()| out).map_err(|error| error.in_field(&field.name)))
}

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The program's own type, whose clock and floats are finer than it means them to be.
    Typed,
    /// A `Value`, all of whose digits were given to it.
    Exact,
    /// A schema's default, which writes bytes as a string, one character to a byte, and knows no logical types.
    Default,
}

pub(super) struct Writer<'a> {
    pub records: &'a [Record],
    pub out: &'a mut Vec<u8>,
    pub left: Allowance,
    pub mode: Mode,
}

impl<'a> Writer<'a> {
    pub fn new(records: &'a [Record], out: &'a mut Vec<u8>, mode: Mode) -> Self {
        Self { records, out, left: Allowance::new(), mode }
    }

    pub fn long(&mut self, value: i64) {
        write_zigzag(value, self.out);
    }

    pub fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend_from_slice(bytes);
    }

    pub fn value(&mut self, node: &Node, value: &Value) -> Result<()> {
        match (node.plain(), value.plain()) {
            (Node::Union(branches), _) => {
                let (index, content) = self.choose(branches, value)?;
                self.long(index as i64);
                self.value(&branches[index], content)
            }
            (Node::Array(item), Value::Array(items)) => self
                .block(items, |writer, index, value| writer.value(item, value).map_err(|error| error.in_item(index))),
            (Node::Map(item), Value::Map(entries) | Value::Record { fields: entries, .. }) => {
                self.block(entries, |writer, _, (key, value)| {
                    writer.sized(key.as_bytes());
                    writer.value(item, value).map_err(|error| error.in_item(key))
                })
            }
            (Node::Record(index), Value::Map(fields) | Value::Record { fields, .. }) => {
                self.fields(&self.records[*index], fields)
            }
            (node, value) => self.leaf(node, value),
        }
    }

    pub fn block<T>(&mut self, items: &[T], write: impl Fn(&mut Self, usize, &T) -> Result<()>) -> Result<()> {
        self.left.descend()?;
        self.left.count(items.len())?;
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.iter().enumerate().try_for_each(|(index, item)| write(self, index, item))?;
        }
        self.long(0);
        self.left.ascend();
        Ok(())
    }

    fn fields(&mut self, record: &Record, given: &[(String, Value)]) -> Result<()> {
        self.record(record, given, |writer, index, value| writer.value(&record.fields[index].node, value))
    }

    /// `write` is called for each field that is given, with its index in the record.
    pub fn record(
        &mut self,
        record: &Record,
        given: &[(String, Value)],
        write: impl Fn(&mut Self, usize, &Value) -> Result<()>,
    ) -> Result<()> {
        self.left.descend()?;
        self.left.count(record.fields.len())?;
        let mut used = 0;
        for (index, field) in record.fields.iter().enumerate() {
            let is_named = |(name, _): &&(String, Value)| *name == field.name;
            let found = given.get(index).filter(is_named).or_else(|| given.iter().find(is_named));
            used += usize::from(found.is_some());
            let written = match found {
                Some((_, value)) => write(self, index, value),
                None => self.default(field).unwrap_or_else(|| self.value(&field.node, &Value::Null)),
            };
            written.map_err(|error| error.in_field(&field.name))?;
        }
        if used < given.len() && self.mode != Mode::Default {
            let unknown = given.iter().find(|(name, _)| record.fields.iter().all(|field| field.name != *name));
            let error = Error::incompatible(format_args!("expected only fields of {}, once each", record.name.full));
            return Err(error.in_field(unknown.map_or("", |(name, _)| name)));
        }
        self.left.ascend();
        Ok(())
    }

    fn default(&mut self, field: &Field) -> Option<Result<()>> {
        let value = Value::deserialize(field.default.as_ref()?).map_err(Error::incompatible);
        let outer = std::mem::replace(&mut self.mode, Mode::Default);
        let written = value.and_then(|value| self.value(&field.node, &value));
        self.mode = outer;
        Some(written)
    }

    /// Writes a value with no parts.
    #[inline(never)]
    pub fn leaf(&mut self, node: &Node, value: &Value) -> Result<()> {
        let records = self.records;
        let mismatch =
            || Error::incompatible(format_args!("expected {}, found {}", describe(node, records), value.kind()));
        match (node, value) {
            (Node::Null, Value::Null) => {}
            (Node::Boolean, Value::Bool(value)) => self.out.push(u8::from(*value)),
            (Node::Int(time), _) => {
                let number = self.integer(*time, value).filter(|number| i32::try_from(*number).is_ok());
                self.long(number.ok_or_else(mismatch)?);
            }
            (Node::Long(time), _) => self.long(self.integer(*time, value).ok_or_else(mismatch)?),
            (Node::Float, Value::Float(number)) => self.out.extend(number.to_le_bytes()),
            (Node::Double, Value::Double(number)) => self.out.extend(number.to_le_bytes()),
            (Node::Float, _) => {
                let near =
                    value.as_f64().filter(|it| self.may_round(value) && it.is_finite() == (*it as f32).is_finite());
                let number = near.map(|near| near as f32).or_else(|| value.to_float());
                self.out.extend(number.ok_or_else(mismatch)?.to_le_bytes());
            }
            (Node::Double, _) => {
                let number = value.as_f64().filter(|_| self.may_round(value)).or_else(|| value.to_float());
                self.out.extend(number.ok_or_else(mismatch)?.to_le_bytes());
            }
            (Node::String, Value::String(text)) => self.sized(text.as_bytes()),
            (Node::String, Value::Decimal(decimal)) if self.mode != Mode::Exact || decimal.literal().is_none() => {
                self.sized(decimal.to_string().as_bytes())
            }
            (Node::Enum(symbols), Value::String(symbol)) => {
                let index = symbols.symbols.iter().position(|known| known.as_ref() == Ok(symbol));
                let unknown = || {
                    Error::incompatible(format_args!("expected a symbol of {}, found {symbol:?}", symbols.name.full))
                };
                self.long(index.ok_or_else(unknown)? as i64);
            }
            (Node::Bytes(meaning), _) => self.sized(&self.opaque(*meaning, None, value)?.ok_or_else(mismatch)?),
            (Node::Rest(meaning), _) => self.out.extend(&*self.opaque(*meaning, None, value)?.ok_or_else(mismatch)?),
            (Node::Fixed(fixed), _) => {
                let bytes = self.opaque(fixed.meaning, Some(fixed.size), value)?;
                self.out.extend(&*bytes.filter(|bytes| bytes.len() == fixed.size).ok_or_else(mismatch)?);
            }
            (Node::Record(index), _) if records[*index].is_decimal() => {
                let decimal = self.decimal(value).ok_or_else(mismatch)?;
                let parts =
                    [("scale", Value::Int(decimal.scale().into())), ("value", Value::Bytes(decimal.unscaled_bytes()))];
                self.fields(&records[*index], &parts.map(|(name, value)| (name.to_owned(), value)))?;
            }
            _ => return Err(mismatch()),
        }
        Ok(())
    }

    /// The content of a `bytes` or `fixed`, or `None` if the value is of another kind.
    fn opaque<'v>(
        &self,
        meaning: Option<Meaning>,
        size: Option<usize>,
        value: &'v Value,
    ) -> Result<Option<Cow<'v, [u8]>>> {
        let bytes: Option<Vec<u8>> = match (meaning, value) {
            (_, Value::Bytes(bytes)) => return Ok(Some(bytes.into())),
            (_, Value::String(text)) if self.mode == Mode::Default => {
                text.chars().map(|letter| letter.try_into().ok()).collect()
            }
            (_, Value::Array(items)) => items.iter().map(|item| item.as_i64()?.try_into().ok()).collect(),
            (None, Value::String(text)) => return Ok(Some(text.as_bytes().into())),
            (None, _) => None,
            (Some(Meaning::Uuid), _) => value.as_str().and_then(|text| Uuid::try_parse(text).ok()).map(Vec::from),
            (Some(Meaning::Duration), _) => {
                let part = |name| Some(u32::try_from(value.get(name)?.as_i64()?).ok()?.to_le_bytes());
                DURATION_PARTS.into_iter().map(part).collect::<Option<Vec<_>>>().map(|parts| parts.concat())
            }
            (Some(Meaning::BigDecimal), _) => self.decimal(value).map(|decimal| {
                let mut out = Vec::new();
                let mut inner = Writer { out: &mut out, ..*self };
                inner.sized(&decimal.unscaled_bytes());
                inner.long(decimal.scale().into());
                out
            }),
            (Some(Meaning::Decimal { precision, scale }), _) => {
                let Some(decimal) = self.decimal(value) else { return Ok(None) };
                let Some(exact) = decimal.rescaled(precision, scale) else {
                    let digits =
                        if precision == u32::MAX { String::new() } else { format!("precision {precision} and ") };
                    let expected = format!("a decimal of {digits}scale {scale}");
                    return Err(Error::incompatible(format_args!("expected {expected}, found {decimal}")));
                };
                let bytes = exact.unscaled_bytes();
                let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { 0xff } else { 0 };
                Some(std::iter::repeat_n(sign, size.unwrap_or(0).saturating_sub(bytes.len())).chain(bytes).collect())
            }
        };
        Ok(bytes.map(Cow::Owned))
    }

    fn may_round(&self, value: &Value) -> bool {
        self.mode == Mode::Default || (self.mode == Mode::Typed && matches!(value, Value::Double(_)))
    }

    fn integer(&self, time: Option<Time>, value: &Value) -> Option<i64> {
        match value {
            Value::Int(number) => Some(*number),
            Value::String(text) => time?.parse(text, self.mode == Mode::Exact),
            _ => None,
        }
    }

    fn decimal(&self, value: &Value) -> Option<Decimal> {
        match value {
            Value::Decimal(decimal) => Some(decimal.clone()),
            Value::String(text) => text.parse().ok(),
            Value::Double(number) if self.mode != Mode::Exact => Decimal::from_double(*number),
            Value::Int(_) | Value::Double(_) => value.to_string().parse().ok(),
            _ => None,
        }
    }
}

fn describe(node: &Node, records: &[Record]) -> String {
    match node {
        Node::Int(Some(time)) | Node::Long(Some(time)) => {
            format!("ISO 8601 text in whole {}, or a number, for this {}", time.unit(), node.name(records))
        }
        Node::Float | Node::Double => format!("a number that a {} holds without rounding", node.name(records)),
        Node::Int(None) => "an int of 32 bits".to_owned(),
        Node::Fixed(fixed) => format!("{} of {} bytes", fixed.name.full, fixed.size),
        _ => node.name(records).to_owned(),
    }
}
