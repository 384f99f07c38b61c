//! Puts any serde deserializer under the per-record limits.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::Fields;
use crate::limits::{Allowance, Exceeded};
use crate::syntax::measure;
use crate::value::{RAW_TOKEN, is_buffer, is_same};

const WOULD_ROUND: &str =
    "expected a number that an f64 holds, as this type reads through one; klamm::Decimal and klamm::Value hold any";

/// Whether a type that has not asked for a float may be given the nearest `f64` to a number.
pub(super) enum Rounding {
    Allowed,
    /// Not these, by their bits.
    Refused(BTreeSet<u64>),
}

/// The allowance of one payload, and what its reading met with.
pub(super) struct Meter {
    left: Cell<Allowance>,
    pub exceeded: Cell<Option<Exceeded>>,
    rounding: Rounding,
    pub gave_untyped_float: Cell<bool>,
    fields: Option<Fields>,
    /// The next string is the name of a field.
    in_name: Cell<bool>,
}

impl Meter {
    #[inline]
    pub fn new(fields: Option<Fields>, rounding: Rounding) -> Self {
        Self {
            left: Cell::new(Allowance::new()),
            exceeded: Cell::new(None),
            rounding,
            gave_untyped_float: Cell::new(false),
            fields,
            in_name: Cell::new(false),
        }
    }

    /// Begins a reading, with the whole allowance.
    #[inline]
    pub fn start<D>(&self, deserializer: D) -> Metered<'_, D> {
        self.left.set(Allowance::new());
        self.exceeded.set(None);
        self.wrap(deserializer)
    }

    #[inline]
    fn text<E: de::Error>(&self, text: &str) -> Result<(), E> {
        if let Some(fields) = &self.fields
            && self.in_name.take()
        {
            fields.meet(text);
        }
        self.spend(|left| left.allocate(text.len()))
    }

    #[inline]
    fn wrap<X>(&self, inner: X) -> Metered<'_, X> {
        Metered(inner, self)
    }

    #[inline]
    fn spend<E: de::Error>(&self, spend: impl FnOnce(&mut Allowance) -> Result<(), Exceeded>) -> Result<(), E> {
        let mut left = self.left.get();
        let spent = spend(&mut left);
        self.left.set(left);
        spent.map_err(|exceeded| {
            self.exceeded.set(Some(exceeded));
            E::custom(exceeded.message())
        })
    }

    #[inline]
    fn nested<T, E: de::Error>(&self, visit: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.spend(Allowance::descend)?;
        let visited = visit();
        let mut left = self.left.get();
        left.ascend();
        self.left.set(left);
        visited
    }

    #[inline]
    fn item<T, E: de::Error>(&self) -> Result<(), E> {
        self.spend(|left| left.count(1).and_then(|()| left.allocate(size_of::<T>())))
    }
}

/// A deserializer, or any of the visitors, seeds and accessors that it hands out.
pub(super) struct Metered<'m, X>(X, &'m Meter);

macro_rules! pass_hints {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* self.1.wrap(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Metered<'_, D> {
    type Error = D::Error;

    pass_hints! {
        deserialize_any() deserialize_bool() deserialize_char()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    // A type that asks for a float takes the nearest, and a number costs nothing.
    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_f32(visitor)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_f64(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.1.in_name.set(true);
        self.0.deserialize_identifier(self.1.wrap(visitor))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.1.fields.iter().for_each(Fields::open);
        let value = self.0.deserialize_struct(name, wanted, self.1.wrap(visitor));
        self.1.fields.iter().for_each(|fields| fields.close(name, wanted, value.is_ok()));
        value
    }

    /// What is taken as text is parsed out of the meter's sight, so it is paid for beforehand.
    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, D::Error> {
        if name != RAW_TOKEN {
            return self.0.deserialize_newtype_struct(name, self.1.wrap(visitor));
        }
        let json = <&RawValue>::deserialize(self.0)?.get();
        self.1.spend(|left| measure(json, left))?;
        visitor.visit_map(MapDeserializer::new(std::iter::once((RAW_TOKEN, BorrowedStrDeserializer::new(json)))))
    }
}

macro_rules! pass_values {
    ($($method:ident($type:ty) $($sized:ident)?;)*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            $(self.1.spend(|left| left.allocate(value.$sized()))?;)?
            self.0.$method(value)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Metered<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    pass_values! {
        visit_bool(bool); visit_i64(i64); visit_i128(i128); visit_u64(u64); visit_u128(u128); visit_f32(f32);
        visit_string(String) len;
        visit_bytes(&[u8]) len; visit_borrowed_bytes(&'de [u8]) len; visit_byte_buf(Vec<u8>) len;
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<V::Value, E> {
        self.1.text(text)?;
        self.0.visit_str(text)
    }

    #[inline]
    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<V::Value, E> {
        self.1.text(text)?;
        self.0.visit_borrowed_str(text)
    }

    #[inline]
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<V::Value, E> {
        if !is_same::<V::Value, f64>() && !is_same::<V::Value, f32>() && !is_buffer::<V>() {
            self.1.gave_untyped_float.set(true);
            if matches!(&self.1.rounding, Rounding::Refused(long) if long.contains(&number.to_bits())) {
                return Err(E::custom(WOULD_ROUND));
            }
        }
        self.0.visit_f64(number)
    }

    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_unit()
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(self.1.wrap(inner))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(self.1.wrap(inner))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.1.nested(|| self.0.visit_seq(self.1.wrap(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.1.nested(|| self.0.visit_map(self.1.wrap(entries)))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.1.nested(|| self.0.visit_enum(self.1.wrap(variant)))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Metered<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(self.1.wrap(inner))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let element = self.0.next_element_seed(self.1.wrap(seed))?;
        if element.is_some() {
            self.1.item::<S::Value, _>()?;
        }
        Ok(element)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(self.1.wrap(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.1.item::<S::Value, _>()?;
        self.0.next_value_seed(self.1.wrap(seed))
    }
}

impl<'de, 'm, A: EnumAccess<'de>> EnumAccess<'de> for Metered<'m, A> {
    type Error = A::Error;
    type Variant = Metered<'m, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, self.1.wrap(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    pass_hints! { tuple_variant(length: usize) struct_variant(fields: &'static [&'static str]) }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(self.1.wrap(seed))
    }
}
