//! Looks through a value for what its JSON would not show: numbers that become null, and which texts are decimals.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::error::invalid;
use crate::value::{DECIMAL_TOKEN, word};
use crate::verdict::clip;
use crate::{Invalid, InvalidKind};

/// Refuses a value that JSON cannot hold. `decimals` gains the text of each of its decimals.
pub(super) fn survey<T: Serialize>(value: &T, decimals: Option<&mut BTreeSet<String>>) -> Result<(), Invalid> {
    let mut survey = Survey { decimals, in_decimal: false };
    value.serialize(&mut survey).map_err(|Unwritable(cause)| {
        let traced = serde_path_to_error::serialize(value, &mut survey).err();
        let path = traced.filter(|it| it.path().iter().len() > 0).map(|it| clip(it.path()));
        invalid(InvalidKind::Incompatible, format!("cannot be written as JSON: {cause}"))
            .within(path.unwrap_or_default())
    })
}

#[derive(Debug)]
struct Unwritable(String);

type Done = Result<(), Unwritable>;

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unwritable {}

impl ser::Error for Unwritable {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self(clip(message))
    }
}

struct Survey<'a> {
    decimals: Option<&'a mut BTreeSet<String>>,
    in_decimal: bool,
}

type Name = &'static str;

macro_rules! pass {
    ($($method:ident($($type:ty),*))* ; $($opener:ident($($argument:ty),*) $part:ident)*) => {
        $(#[inline] fn $method(self, $(_: $type),*) -> Done {
            Ok(())
        })*
        $(type $part = Self;
        #[inline] fn $opener(self, $(_: $argument),*) -> Result<Self, Unwritable> {
            Ok(self)
        })*
    };
}

impl Serializer for &mut Survey<'_> {
    type Ok = ();
    type Error = Unwritable;

    pass! {
        serialize_bool(bool) serialize_char(char) serialize_bytes(&[u8]) serialize_none() serialize_unit()
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name);
        serialize_seq(Option<usize>) SerializeSeq
        serialize_tuple(usize) SerializeTuple
        serialize_tuple_struct(Name, usize) SerializeTupleStruct
        serialize_tuple_variant(Name, u32, Name, usize) SerializeTupleVariant
        serialize_map(Option<usize>) SerializeMap
        serialize_struct(Name, usize) SerializeStruct
        serialize_struct_variant(Name, u32, Name, usize) SerializeStructVariant
    }

    fn serialize_f32(self, number: f32) -> Done {
        self.serialize_f64(number.into())
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Done {
        if number.is_finite() { Ok(()) } else { Err(Unwritable(format!("it has no number for {}", word(number)))) }
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Done {
        if std::mem::take(&mut self.in_decimal)
            && let Some(decimals) = &mut self.decimals
        {
            decimals.insert(text.to_owned());
        }
        Ok(())
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, _: &T) -> Done {
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Done {
        self.in_decimal = name == DECIMAL_TOKEN;
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, _: Name, value: &T) -> Done {
        value.serialize(self)
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($name:ty)?))+ })*) => {$(
        impl ser::$trait for &mut Survey<'_> {
            type Ok = ();
            type Error = Unwritable;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Done {
                part.serialize(&mut **self)
            })+

            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() } SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() } SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) } SerializeStructVariant { serialize_field(Name) }
}
