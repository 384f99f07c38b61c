//! A schema, compiled into what the decoder and the encoder walk.

use std::sync::{Arc, OnceLock};

use super::time::Time;
use crate::notices::Notices;

/// A root type and the records that it reaches. Records are numbered, since they can contain themselves.
#[derive(Debug)]
pub(crate) struct Plan {
    pub root: Node,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug)]
#[repr(u8)] // A plain tag makes the check before each value one comparison.
pub(crate) enum Node {
    Null,
    Boolean,
    Int(Option<Time>),
    Long(Option<Time>),
    Float,
    Double,
    String,
    Bytes(Option<Meaning>),
    /// Top-level `bytes`, which Confluent's serializers write with no length.
    Rest(Option<Meaning>),
    Fixed(Arc<Fixed>),
    Enum(Arc<Enum>),
    Array(Box<Node>),
    Map(Box<Node>),
    Record(usize),
    Union(Box<[Node]>),
    /// One of several branches of a union, null aside. It adds no bytes.
    Choice(Box<Choice>),
    /// Written as one type, and read as another.
    Promoted(Box<Node>, Promotion),
    /// Written as a type that the reader schema has no place for, and why.
    Unresolved(Box<Node>, Arc<str>),
    /// A time that must not be read as an integer, and why.
    Guarded(Box<Node>, Arc<str>),
}

/// The logical types of `bytes` and `fixed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Decimal { precision: u32, scale: i32 },
    BigDecimal,
    Uuid,
    Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Promotion {
    Float,
    Double,
    String,
    Bytes,
}

#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub node: Node,
    pub rank: usize,
    pub among: usize,
    /// Its name for a `Value`, if that would not tell it from another branch.
    pub tag: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Name {
    pub full: String,
    pub aliases: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Fixed {
    pub name: Name,
    pub size: usize,
    pub meaning: Option<Meaning>,
}

#[derive(Debug)]
pub(crate) struct Enum {
    pub name: Name,
    /// `Err` is a symbol that the reader schema lacks.
    pub symbols: Vec<Result<String, String>>,
    pub default: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub name: Name,
    pub fields: Vec<Field>,
    /// Bytes that its defaults add to each value.
    pub defaults_size: usize,
    /// The field names of the first struct that it was read into, if they are its own and in its order.
    pub twin: OnceLock<Option<&'static [&'static str]>>,
    /// Where to say that the struct seems to have misspelt a field.
    pub notices: Option<Notices>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: String,
    pub node: Node,
    pub source: Source,
    pub aliases: Vec<String>,
    pub default: Option<serde_json::Value>,
}

#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Source {
    Written,
    /// Written, but not in the reader schema.
    Dropped,
    /// Only in the reader schema: its default, encoded.
    Default(Box<[u8]>),
}

/// A name without its namespace.
pub(crate) fn short(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, short)| short)
}

impl Record {
    /// Whether a struct with these fields can take the record's in turn, with no look at their names.
    #[inline(always)]
    pub fn lines_up_with(&self, type_name: &'static str, names: &'static [&'static str]) -> bool {
        let twin = self.twin.get().unwrap_or_else(|| self.meet(type_name, names));
        twin.is_some_and(|twin| std::ptr::eq(twin, names))
    }

    #[cold]
    fn meet(&self, type_name: &str, names: &'static [&'static str]) -> &Option<&'static [&'static str]> {
        self.twin.get_or_init(|| {
            let read =
                self.fields.iter().map(|field| (!matches!(field.source, Source::Dropped)).then_some(&*field.name));
            if let Some(notices) = &self.notices {
                let type_name = if type_name.is_empty() { &self.name.full } else { type_name };
                notices.compare_fields(type_name, names, &read.clone().flatten().collect::<Vec<_>>());
            }
            read.eq(names.iter().copied().map(Some)).then_some(names)
        })
    }

    /// Debezium's form for a decimal whose column has no fixed scale.
    pub fn is_decimal(&self) -> bool {
        self.name.full == "io.debezium.data.VariableScaleDecimal"
    }
}

impl Node {
    /// The type, without the note of its place in a union.
    #[inline]
    pub fn plain(&self) -> &Self {
        if let Self::Choice(choice) = self { &choice.node } else { self }
    }

    /// What a union calls this type.
    pub fn name<'a>(&'a self, records: &'a [Record]) -> &'a str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float | Self::Promoted(_, Promotion::Float) => "float",
            Self::Double | Self::Promoted(_, Promotion::Double) => "double",
            Self::String | Self::Promoted(_, Promotion::String) => "string",
            Self::Bytes(_) | Self::Rest(_) | Self::Promoted(_, Promotion::Bytes) => "bytes",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Fixed(fixed) => &fixed.name.full,
            Self::Enum(symbols) => &symbols.name.full,
            Self::Record(index) => &records[*index].name.full,
            Self::Choice(choice) => choice.node.name(records),
            Self::Unresolved(written, _) | Self::Guarded(written, _) => written.name(records),
        }
    }

    /// The one of `names` that stands for this type: its full name, or else its short name in any letter case.
    pub fn find_name<'n>(&self, records: &[Record], names: &[&'n str]) -> Option<&'n str> {
        let full = self.name(records);
        let short = short(full);
        let exact = |wanted| names.iter().find(|name| **name == wanted);
        exact(full)
            .or_else(|| exact(short))
            .or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(short)))
            .copied()
    }
}
