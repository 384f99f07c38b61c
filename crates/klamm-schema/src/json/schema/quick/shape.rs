//! What one schema asks of a value. Shapes name each other by their places in one list.

use std::ops::{Bound, RangeInclusive};
use std::sync::OnceLock;

use hashbrown::HashSet;
use jsonschema::Validator;
use serde_json::json;

use super::properties::Properties;
use crate::registry::contain_panic;

/// What the first bytes of a value tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    /// A number with a point, which may yet be whole.
    Fraction,
    Text,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Null, Self::Boolean, Self::Integer, Self::Fraction, Self::Text, Self::Array, Self::Object];
}

pub(super) struct Shape {
    /// For each kind of value, the shape whose rules decide: this one, or that of a reference or a union's branch.
    pub judges: [Option<usize>; Kind::ALL.len()],
    /// For each kind of scalar, whether its judge takes every value of that kind. Most do.
    pub takes_any: [bool; Kind::ALL.len()],
    /// A number lies within each of these.
    pub bounds: Vec<(Bound<f64>, Bound<f64>)>,
    /// In characters.
    pub lengths: Option<RangeInclusive<usize>>,
    /// The only texts allowed.
    pub choices: Option<HashSet<Box<[u8]>>>,
    pub pattern: Option<Pattern>,
    pub counts: RangeInclusive<usize>,
    pub items: usize,
    pub properties: Properties,
    pub other_properties: usize,
    /// The bits of all required properties.
    pub required: u64,
}

impl Shape {
    /// Whether it has no rule of its own for a scalar of this kind.
    pub fn is_silent_on(&self, kind: Kind) -> bool {
        match kind {
            Kind::Null | Kind::Boolean => true,
            Kind::Integer | Kind::Fraction => self.bounds.is_empty(),
            Kind::Text => self.lengths.is_none() && self.choices.is_none() && self.pattern.is_none(),
            Kind::Array | Kind::Object => false,
        }
    }
}

/// The validator runs it, so that both mean the same by it. It is compiled when a text first meets it.
pub(super) struct Pattern {
    source: String,
    validator: OnceLock<Option<Validator>>,
}

impl Pattern {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), validator: OnceLock::new() }
    }

    pub fn surely_matches(&self, text: &str) -> bool {
        let build = || jsonschema::draft202012::new(&json!({"pattern": self.source})).ok();
        let matches = || self.validator.get_or_init(build).as_ref().is_some_and(|it| it.is_valid(&text.into()));
        contain_panic(matches).unwrap_or(false)
    }
}
