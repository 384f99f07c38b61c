//! Data whose shape is not known at compile time.

mod buffered;
mod capture;
mod de;
mod decimal;
mod edit;
mod ser;
mod tokens;

use std::fmt;

pub(crate) use self::buffered::with_digits;
pub use self::decimal::Decimal;
pub(crate) use self::edit::align;
pub(crate) use self::tokens::{BRANCH_TOKEN, DECIMAL_TOKEN, RAW_TOKEN, VALUE_TOKEN, is_buffer, is_same};
use crate::Invalid;

/// Any decoded value. It prints, and serializes, as plain data: `serde_json::to_string(&value)` is its JSON.
///
/// Enum symbols, UUIDs, dates, times and timestamps are strings, the last three in ISO 8601. A union is its branch. A
/// number that is not finite prints as `"NaN"`, `"Infinity"` or `"-Infinity"`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// Null.
    Null,
    /// A boolean.
    Bool(bool),
    /// An `int` or a `long`.
    Int(i64),
    /// A `float`.
    Float(f32),
    /// A `double`, or a JSON number that an `f64` prints just as it was written.
    Double(f64),
    /// A decimal, which serializes as text. Or any other number, such as `1.50` in JSON or an integer too large for
    /// `Int`, which serializes as the number that it was.
    Decimal(Decimal),
    /// Text.
    String(String),
    /// A `bytes` or a `fixed`.
    Bytes(Vec<u8>),
    /// An array.
    Array(Vec<Value>),
    /// A map or a JSON object, in the order written.
    Map(Vec<(String, Value)>),
    /// A record. It serializes as a map of its fields.
    Record {
        /// The full name of its type, which tells the branches of a union apart.
        name: String,
        /// Its fields, in the order written.
        fields: Vec<(String, Value)>,
    },
    /// A branch of an Avro union that its value alone would not tell from another, as the `long` of `["int", "long"]`.
    /// It prints, compares and answers every method as its value does.
    Branch {
        /// The name of its type.
        name: String,
        /// Its value.
        value: Box<Value>,
    },
}

impl Value {
    /// The value itself, or what a [`Branch`](Self::Branch) holds. Match on this.
    pub fn plain(&self) -> &Self {
        let mut inner = self;
        while let Self::Branch { value, .. } = inner {
            inner = value;
        }
        inner
    }

    /// A record's field, or a map's entry.
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entries()?.iter().rfind(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self.plain() { Some(text) } else { None }
    }

    /// The number, if this is an integer.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Int(number) = self.plain() { Some(*number) } else { None }
    }

    /// The nearest `f64`, if this is a number of any kind.
    pub fn as_f64(&self) -> Option<f64> {
        match self.plain() {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some((*number).into()),
            Self::Double(number) => Some(*number),
            Self::Decimal(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }

    pub(crate) fn entries(&self) -> Option<&[(String, Self)]> {
        if let Self::Map(entries) | Self::Record { fields: entries, .. } = self.plain() { Some(entries) } else { None }
    }

    pub(crate) fn integer<N: TryInto<i64> + fmt::Display + Copy>(number: N) -> Self {
        let wide = |_| Self::Decimal(Decimal::whole(number).written_as(number.to_string()));
        number.try_into().map_or_else(wide, Self::Int)
    }

    /// A JSON number, in the first variant that prints as it was written.
    pub(crate) fn number(literal: &str) -> Result<Self, Invalid> {
        if let Some(number) = literal.parse().ok().filter(|_| literal != "-0") {
            return Ok(Self::Int(number));
        }
        let prints_so = |it: &f64| serde_json::Number::from_f64(*it).is_some_and(|it| it.to_string() == literal);
        match literal.parse().ok().filter(prints_so) {
            Some(number) => Ok(Self::Double(number)),
            None => Ok(Self::Decimal(literal.parse::<Decimal>()?.written_as(literal))),
        }
    }

    /// As a float of either width, unless that would change its digits. JSON has only words for what is not finite.
    pub(crate) fn to_float<F: std::str::FromStr + fmt::LowerExp>(&self) -> Option<F> {
        match self.plain() {
            Self::Int(number) => Decimal::whole(number).to_float(),
            Self::Float(number) => f64::from(*number).to_string().parse().ok(),
            Self::Double(number) if !number.is_finite() => word(*number).parse().ok(),
            Self::Double(number) => {
                let text = format!("{number:e}");
                // A float that was widened has more digits, and yet loses nothing.
                let fits =
                    f64::from(*number as f32) == *number || text.parse::<Decimal>().ok()?.to_float::<F>().is_some();
                text.parse().ok().filter(|_| fits)
            }
            Self::Decimal(number) if number.literal().is_some() => number.to_float(),
            Self::String(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => text.parse().ok(),
            _ => None,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Branch { value, .. } => value.kind(),
            Self::Null => "null or no value",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) | Self::Double(_) => "a floating-point number",
            Self::Decimal(_) => "a decimal",
            Self::String(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::Array(_) => "an array",
            Self::Map(_) => "a map",
            Self::Record { .. } => "a record",
        }
    }
}

/// Its JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = if f.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        f.write_str(&json.map_err(|_| fmt::Error)?)
    }
}

/// The name of a union's branch does not count.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self.plain(), other.plain()) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Double(a), Self::Double(b)) => a == b,
            (Self::Decimal(a), Self::Decimal(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Array(a), Self::Array(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            (Self::Record { name, fields }, Self::Record { name: b, fields: b_fields }) => {
                name == b && fields == b_fields
            }
            _ => false,
        }
    }
}

/// What Java and JavaScript call a number that is not finite.
pub(crate) fn word(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
