//! Records, arrays and maps.
//!
//! A visitor's result is returned untouched, since a look at it would cost a copy of the whole value. What is left to
//! do after a visit, such as noting the place of a failure, is done when the visitor drops its accessor.

use std::marker::PhantomData;
use std::slice;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::datum::De;
use crate::avro::error::{Error, Result, index};
use crate::avro::plan::{Field, Node, Record, Source};
use crate::avro::reader::Reader;

/// `size` is what the value will take in memory.
#[inline]
pub(super) fn record<'a, V: Visitor<'a>>(
    reader: &mut Reader<'a>,
    record: &'a Record,
    size: usize,
    visitor: V,
) -> Result<V::Value> {
    visitor.visit_map(Fields::open(reader, record, size)?)
}

/// For a struct whose fields line up with the record's. A derived visitor then has no names to match.
#[inline]
pub(super) fn record_in_turn<'a, V: Visitor<'a>>(
    reader: &mut Reader<'a>,
    record: &'a Record,
    visitor: V,
) -> Result<V::Value> {
    visitor.visit_seq(InTurn::open(reader, record, size_of::<V::Value>())?)
}

/// Stands for the current field until a visitor asks for the first.
static UNREAD: Field =
    Field { name: String::new(), node: Node::Null, source: Source::Written, aliases: Vec::new(), default: None };

/// The fields of a record, as a sequence.
struct InTurn<'r, 'a> {
    reader: &'r mut Reader<'a>,
    rest: slice::Iter<'a, Field>,
}

impl<'r, 'a> InTurn<'r, 'a> {
    #[inline(always)]
    fn open(reader: &'r mut Reader<'a>, record: &'a Record, size: usize) -> Result<Self> {
        reader.descend(record.fields.len(), size + record.defaults_size)?;
        Ok(Self { reader, rest: record.fields.iter() })
    }

    #[inline(always)]
    fn read<S: DeserializeSeed<'a>>(&mut self, field: &'a Field, seed: S) -> Result<S::Value> {
        match &field.source {
            Source::Default(encoded) => default(self.reader, &field.node, encoded, seed),
            _ => seed.deserialize(De { reader: self.reader, node: &field.node }),
        }
    }
}

impl Drop for InTurn<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.left.ascend();
        self.reader.derailed |= self.rest.len() > 0;
    }
}

impl<'a> SeqAccess<'a> for InTurn<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(field) = self.rest.next() else { return Ok(None) };
        let remaining = self.reader.input.len();
        match self.read(field, seed) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(field_failed(self.reader, remaining, field, error)),
        }
    }

    #[inline(always)]
    fn next_element<T: serde::Deserialize<'a>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(PhantomData)
    }
}

#[cold]
#[inline(never)]
fn field_failed(reader: &mut Reader<'_>, remaining: usize, field: &Field, error: Error) -> Error {
    reader.give_up(remaining, &field.name);
    error
}

/// The fields of a record, by name.
struct Fields<'r, 'a> {
    turn: InTurn<'r, 'a>,
    /// The field being read, if any is.
    current: Option<&'a Field>,
    /// The bytes that were left at its start.
    remaining: usize,
}

impl<'r, 'a> Fields<'r, 'a> {
    #[inline]
    fn open(reader: &'r mut Reader<'a>, record: &'a Record, size: usize) -> Result<Self> {
        Ok(Self { remaining: reader.input.len(), turn: InTurn::open(reader, record, size)?, current: Some(&UNREAD) })
    }
}

impl Drop for Fields<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(field) = self.current {
            self.turn.reader.give_up(self.remaining, &field.name);
        }
    }
}

impl<'a> MapAccess<'a> for Fields<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        loop {
            (self.current, self.remaining) = (self.turn.rest.next(), self.turn.reader.input.len());
            match self.current {
                Some(Field { source: Source::Dropped, node, .. }) => self.turn.reader.skip(node)?,
                Some(field) => return seed.deserialize(BorrowedStrDeserializer::new(&field.name)).map(Some),
                None => return Ok(None),
            }
        }
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        self.turn.read(self.current.unwrap_or(&UNREAD), seed)
    }

    #[inline(always)]
    fn next_key<K: serde::Deserialize<'a>>(&mut self) -> Result<Option<K>> {
        self.next_key_seed(PhantomData)
    }

    #[inline(always)]
    fn next_value<T: serde::Deserialize<'a>>(&mut self) -> Result<T> {
        self.next_value_seed(PhantomData)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.turn.rest.len())
    }
}

#[inline(never)]
fn default<'a, S: DeserializeSeed<'a>>(
    reader: &mut Reader<'a>,
    node: &'a Node,
    encoded: &'a [u8],
    seed: S,
) -> Result<S::Value> {
    let payload = std::mem::replace(&mut reader.input, encoded);
    let value = seed.deserialize(De { reader, node });
    reader.input = payload;
    value.map_err(|error| error.at(reader.offset(reader.input.len())))
}

#[inline(always)]
pub(super) fn array<'a, V: Visitor<'a>>(reader: &mut Reader<'a>, item: &'a Node, visitor: V) -> Result<V::Value> {
    visitor.visit_seq(Items::open(reader, item)?)
}

#[inline(always)]
pub(super) fn map<'a, V: Visitor<'a>>(reader: &mut Reader<'a>, value: &'a Node, visitor: V) -> Result<V::Value> {
    visitor.visit_map(Items::open(reader, value)?)
}

/// The items of an array, or the entries of a map, block after block.
struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    node: &'a Node,
    /// Items begun, and items that the blocks so far declare. A count of zero has been read when `ended`.
    begun: usize,
    declared: usize,
    ended: bool,
    key: &'a str,
}

impl<'r, 'a> Items<'r, 'a> {
    #[inline(always)]
    fn open(reader: &'r mut Reader<'a>, node: &'a Node) -> Result<Self> {
        let declared = reader.block()?;
        reader.descend(0, 0)?;
        Ok(Self { reader, node, begun: 0, declared, ended: declared == 0, key: "" })
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        if self.begun == self.declared {
            let count = if self.ended { 0 } else { self.reader.block()? };
            if count == 0 {
                self.ended = true;
                return Ok(false);
            }
            self.declared += count;
        }
        self.begun += 1;
        Ok(true)
    }

    /// A count from the wire is believed only as far as there are bytes behind it.
    #[inline(always)]
    fn hint(&self) -> Option<usize> {
        Some((self.declared - self.begun).min(self.reader.input.len()))
    }
}

impl Drop for Items<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.left.ascend();
        if !self.ended {
            stop_early(self.reader, self.declared - self.begun);
        }
    }
}

/// A tuple stops asking when it is full, which is right only if the array ends there too.
#[inline(never)]
fn stop_early(reader: &mut Reader<'_>, unread: usize) {
    reader.derailed = reader.derailed || unread > 0 || !matches!(reader.block(), Ok(0));
}

#[cold]
fn item_failed(reader: &mut Reader<'_>, remaining: usize, place: impl std::fmt::Debug, error: Error) -> Error {
    reader.give_up(remaining, &index(place));
    error
}

impl<'a> SeqAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        self.reader.left.allocate(size_of::<S::Value>())?;
        let remaining = self.reader.input.len();
        match seed.deserialize(De { reader: self.reader, node: self.node }) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(item_failed(self.reader, remaining, self.begun - 1, error)),
        }
    }

    #[inline(always)]
    fn next_element<T: serde::Deserialize<'a>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(PhantomData)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'a> MapAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        self.reader.left.allocate(size_of::<S::Value>())?;
        self.key = self.reader.string()?;
        seed.deserialize(Key(self.key)).map(Some)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        self.reader.left.allocate(size_of::<S::Value>())?;
        let remaining = self.reader.input.len();
        let value = seed.deserialize(De { reader: self.reader, node: self.node });
        value.map_err(|error| item_failed(self.reader, remaining, self.key, error))
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

/// A map's key is always a string, but a program may key its map by a newtype, an enum or a number.
struct Key<'a>(&'a str);

macro_rules! numeric_keys {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            match (self.0.parse(), self.0.parse()) {
                (Ok(signed), _) => visitor.visit_i64(signed),
                (_, Ok(unsigned)) => visitor.visit_u64(unsigned),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Key<'a> {
    type Error = Error;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    numeric_keys! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i128 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
