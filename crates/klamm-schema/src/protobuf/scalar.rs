//! Values with no parts, between their bytes and Protobuf's JSON mapping.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use prost::encoding::encode_varint;

use super::descriptor::Type;
use super::pool::Enum;
use super::wire::read_varint;
use crate::{Decimal, Value};

const NULL_VALUE: &str = "google.protobuf.NullValue";

/// `content` has been checked. With no bytes, it is the type's default.
pub(super) fn read(kind: Type, content: &[u8]) -> Value {
    let varint = || read_varint(&mut { content }).unwrap_or(0);
    let fixed = || content.iter().rev().fold(0, |high: u64, byte| high << 8 | u64::from(*byte));
    let unzigzag = |zigzag: u64| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
    match kind {
        Type::Bool => Value::Bool(varint() != 0),
        Type::Int32 | Type::Enum => Value::integer(varint() as i32),
        Type::Int64 => Value::integer(varint() as i64),
        Type::Uint32 => Value::integer(varint() as u32),
        Type::Uint64 => Value::integer(varint()),
        Type::Sint32 => Value::Int(unzigzag((varint() as u32).into())),
        Type::Sint64 => Value::Int(unzigzag(varint())),
        Type::Fixed32 | Type::Fixed64 => Value::integer(fixed()),
        Type::Sfixed32 => Value::integer(fixed() as i32),
        Type::Sfixed64 => Value::integer(fixed() as i64),
        Type::Float => Value::Float(f32::from_bits(fixed() as u32)),
        Type::Double => Value::Double(f64::from_bits(fixed())),
        Type::String => Value::String(String::from_utf8_lossy(content).into_owned()),
        Type::Bytes | Type::Message | Type::Group => Value::String(BASE64_STANDARD.encode(content)),
    }
}

/// Its name, or its number if the schema has no name for that.
pub(super) fn read_enum(enumeration: &Enum, content: &[u8]) -> Value {
    let number = read(Type::Enum, content);
    match enumeration.values.iter().find(|value| number.as_i64() == Some(value.number.into())) {
        Some(_) if enumeration.name == NULL_VALUE => Value::Null,
        Some(value) => Value::String(value.name.clone()),
        None => number,
    }
}

/// The mapping allows an integer as text, and with a point or an exponent.
fn integer<N: TryFrom<i128>>(value: &Value) -> Option<N> {
    let decimal: Decimal = value.as_str().map_or_else(|| value.to_string().parse(), str::parse).ok()?;
    decimal.rescaled(i128::MAX.ilog10(), 0)?.unscaled()?.try_into().ok()
}

fn varint(number: u64) -> Vec<u8> {
    let mut content = Vec::new();
    encode_varint(number, &mut content);
    content
}

/// `None` if the type cannot hold the value exactly.
pub(super) fn write(kind: Type, value: &Value) -> Option<Vec<u8>> {
    let zigzag = |number: i64| varint(((number << 1) ^ (number >> 63)) as u64);
    Some(match (kind, value.plain()) {
        (Type::Bool, Value::Bool(value)) => varint((*value).into()),
        (Type::Bool, value) => varint(value.as_str()?.parse::<bool>().ok()?.into()),
        (Type::Int32 | Type::Enum, _) => varint(i64::from(integer::<i32>(value)?) as u64),
        (Type::Int64, _) => varint(integer::<i64>(value)? as u64),
        (Type::Uint32, _) => varint(integer::<u32>(value)?.into()),
        (Type::Uint64, _) => varint(integer(value)?),
        (Type::Sint32, _) => zigzag(integer::<i32>(value)?.into()),
        (Type::Sint64, _) => zigzag(integer(value)?),
        (Type::Fixed32, _) => integer::<u32>(value)?.to_le_bytes().into(),
        (Type::Fixed64, _) => integer::<u64>(value)?.to_le_bytes().into(),
        (Type::Sfixed32, _) => integer::<i32>(value)?.to_le_bytes().into(),
        (Type::Sfixed64, _) => integer::<i64>(value)?.to_le_bytes().into(),
        (Type::Float, _) => value.to_float::<f32>()?.to_le_bytes().into(),
        (Type::Double, _) => value.to_float::<f64>()?.to_le_bytes().into(),
        (Type::String, Value::Decimal(decimal)) if decimal.literal().is_none() => decimal.to_string().into(),
        (Type::String, _) => value.as_str()?.into(),
        (_, Value::Bytes(bytes)) => bytes.clone(),
        _ => {
            let standard = value.as_str()?.trim_end_matches('=').replace('-', "+").replace('_', "/");
            BASE64_STANDARD_NO_PAD.decode(standard).ok()?
        }
    })
}

pub(super) fn write_enum(enumeration: &Enum, value: &Value) -> Option<Vec<u8>> {
    match enumeration.values.iter().find(|known| value.as_str() == Some(&known.name)) {
        Some(known) => write(Type::Enum, &Value::Int(known.number.into())),
        None if *value == Value::Null && enumeration.name == NULL_VALUE => Some(varint(0)),
        None => write(Type::Enum, value),
    }
}
