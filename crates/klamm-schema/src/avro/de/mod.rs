//! A serde `Deserializer` that follows a plan.
//!
//! Each hint first tries the type that it usually meets, inline. Everything else takes the general path in `any`.

mod any;
mod collections;
mod datum;
mod variants;

use serde::de::{DeserializeOwned, Deserializer, Visitor};

use self::datum::De;
use super::error::{Error, Result};
use super::plan::{Node, Plan};
use super::reader::Reader;
use crate::framing::Frame;
use crate::value::VALUE_TOKEN;
use crate::{Invalid, InvalidKind, Verdict};

impl Plan {
    #[inline(never)]
    pub(crate) fn read<T: DeserializeOwned>(
        &self,
        frame: Frame<'_>,
        allow_trailing: bool,
        needs_names: &mut bool,
    ) -> Verdict<T> {
        self.read_or(frame, allow_trailing, needs_names, Verdict::Invalid)
    }

    /// `otherwise` has the last word on a payload that is valid, but not for `T`.
    #[inline(always)]
    pub(super) fn read_or<T: DeserializeOwned>(
        &self,
        frame: Frame<'_>,
        allow_trailing: bool,
        needs_names: &mut bool,
        otherwise: impl FnOnce(Invalid) -> Verdict<T>,
    ) -> Verdict<T> {
        let mut reader = Reader::new(frame.body, frame.start, &self.records);
        reader.in_turn = !*needs_names;
        // Strings and bytes cannot take more than the payload does, so they are charged all at once.
        if let Err(limit) = reader.left.allocate(frame.body.len()) {
            return Verdict::Invalid(self.explain(frame, allow_trailing, Some(limit.into())));
        }
        match T::deserialize(De { reader: &mut reader, node: &self.root }) {
            Ok(value) if !reader.derailed && (allow_trailing || reader.input.is_empty()) => Verdict::Decoded(value),
            other => {
                let invalid = self.explain(frame, allow_trailing, other.err().map(|error| reader.place(error)));
                let verdict = if *needs_names || invalid.kind() != InvalidKind::Incompatible {
                    Verdict::Invalid(invalid)
                } else {
                    self.read_by_name(frame, allow_trailing, needs_names)
                };
                match verdict {
                    Verdict::Invalid(invalid) if invalid.kind() == InvalidKind::Incompatible => otherwise(invalid),
                    other => other,
                }
            }
        }
    }

    /// Only a reading by name can show that a type does not fit.
    #[cold]
    #[inline(never)]
    fn read_by_name<T: DeserializeOwned>(
        &self,
        frame: Frame<'_>,
        allow_trailing: bool,
        needs_names: &mut bool,
    ) -> Verdict<T> {
        *needs_names = true;
        let verdict = self.read(frame, allow_trailing, needs_names);
        *needs_names = matches!(verdict, Verdict::Decoded(_));
        verdict
    }

    /// A payload is `incompatible` only if it is valid to its end, since that reason promises that an upgrade cures it.
    #[cold]
    fn explain(&self, frame: Frame<'_>, allow_trailing: bool, mut error: Option<Error>) -> Invalid {
        if error.as_ref().is_none_or(|error| error.0.kind() == InvalidKind::Incompatible) {
            let mut reader = Reader::new(frame.body, frame.start, &self.records);
            let checked = reader.skip(&self.root).and_then(|()| if allow_trailing { Ok(()) } else { reader.finish() });
            error = checked.err().or(error);
        }
        let unread = || Error::incompatible("expected no more items than the type reads, and no error that it ignores");
        error.unwrap_or_else(unread).0.at(frame.start).under(frame.id)
    }
}

macro_rules! hints {
    ($($($method:ident)+: |$reader:ident, $visitor:ident| { $($node:pat => $visit:expr,)* } else $general:ident;)*) => {$(
        hints!(@each [$($method)+] $reader $visitor { $($node => $visit,)* } $general);
    )*};
    (@each [$($method:ident)+] $reader:ident $visitor:ident $arms:tt $general:ident) => {$(
        hints!(@one $method $reader $visitor $arms $general);
    )+};
    (@one $method:ident $reader:ident $visitor:ident { $($node:pat => $visit:expr,)* } $general:ident) => {
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, $visitor: V) -> Result<V::Value> {
            let Self { reader: $reader, node } = self;
            match node {
                $($node => $visit,)*
                _ => Self { reader: $reader, node }.$general($visitor),
            }
        }
    };
}

impl<'a> Deserializer<'a> for De<'_, 'a> {
    type Error = Error;

    hints! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_u8 deserialize_u16: |reader, visitor| {
            Node::Int(_) => visitor.visit_i32(reader.int()?),
        } else any;
        deserialize_i64 deserialize_u32 deserialize_u64 deserialize_i128 deserialize_u128: |reader, visitor| {
            Node::Long(_) => visitor.visit_i64(reader.long()?),
            Node::Int(_) => visitor.visit_i32(reader.int()?),
        } else any;
        deserialize_bool: |reader, visitor| { Node::Boolean => visitor.visit_bool(reader.boolean()?), } else any;
        deserialize_f32: |reader, visitor| { Node::Float => visitor.visit_f32(reader.float()?), } else single;
        deserialize_f64: |reader, visitor| { Node::Double => visitor.visit_f64(reader.double()?), } else double;
        deserialize_str deserialize_string deserialize_char deserialize_identifier: |reader, visitor| {
            Node::String => visitor.visit_borrowed_str(reader.string()?),
        } else text;
        deserialize_bytes deserialize_byte_buf: |reader, visitor| {
            Node::Bytes(_) => visitor.visit_borrowed_bytes(reader.bytes()?),
        } else raw;
        deserialize_seq: |reader, visitor| { Node::Array(item) => collections::array(reader, item, visitor), } else sequence;
        deserialize_map: |reader, visitor| { Node::Map(value) => collections::map(reader, value, visitor), } else any;
        deserialize_unit: |reader, visitor| { Node::Null => visitor.visit_unit(), } else any;
    }

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.any(visitor)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let chosen = self.choose()?;
        if matches!(chosen.node, Node::Null) { visitor.visit_none() } else { visitor.visit_some(chosen) }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let Node::Record(index) = self.node else { return self.structure(name, names, visitor) };
        let record = &self.reader.records[*index];
        if self.reader.in_turn && record.lines_up_with(name, names) {
            collections::record_in_turn(self.reader, record, visitor)
        } else {
            collections::record(self.reader, record, size_of::<V::Value>(), visitor)
        }
    }

    #[inline(always)]
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, names: &'static [&'static str], visitor: V) -> Result<V::Value> {
        variants::read(self, names, visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        if name == VALUE_TOKEN { self.value(visitor) } else { visitor.visit_newtype_struct(self) }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.sequence(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value> {
        self.sequence(visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        let settled = self.settle()?;
        if matches!(settled.node, Node::Record(_)) {
            settled.deserialize_ignored_any(visitor)
        } else {
            settled.any(visitor)
        }
    }

    #[inline(always)]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.reader.skip(self.node)?;
        visitor.visit_unit()
    }
}
