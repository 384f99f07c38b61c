//! What one schema asks of a value. Shapes name each other by their places in one list.

use std::ops::{Bound, RangeInclusive};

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
    /// A number lies within each of these.
    pub bounds: Vec<(Bound<f64>, Bound<f64>)>,
    /// In characters.
    pub lengths: Option<RangeInclusive<usize>>,
    /// The only texts allowed, in order.
    pub choices: Option<Vec<String>>,
    pub counts: RangeInclusive<usize>,
    pub items: usize,
    /// By their [`rank`], and then by name.
    pub properties: Vec<Property>,
    pub other_properties: usize,
    /// The bits of all required properties.
    pub required: u64,
}

pub(super) struct Property {
    pub name: String,
    pub rank: usize,
    pub shape: usize,
    /// Zero unless it is required.
    pub bit: u64,
}

/// Tells most names apart with no look at the rest of them.
#[inline]
pub(super) fn rank(name: &[u8]) -> usize {
    let byte = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
    name.len() << 16 | byte(name.first()) << 8 | byte(name.last())
}

impl Shape {
    #[inline]
    pub fn property(&self, name: &[u8]) -> Option<&Property> {
        let rank = rank(name);
        let alike = &self.properties[self.properties.partition_point(|property| property.rank < rank)..];
        match alike.first() {
            Some(first) if first.name.as_bytes() == name => Some(first),
            _ => {
                alike.binary_search_by_key(&(rank, name), |it| (it.rank, it.name.as_bytes())).ok().map(|at| &alike[at])
            }
        }
    }
}
