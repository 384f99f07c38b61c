//! Rust enums, from an Avro enum's symbols, from a string, or from the branches of a union.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, VariantAccess, Visitor};

use super::datum::De;
use crate::avro::error::{Error, Result};
use crate::avro::plan::{Choice, Node};

#[inline(always)]
pub(super) fn read<'a, V: Visitor<'a>>(de: De<'_, 'a>, names: &'static [&'static str], visitor: V) -> Result<V::Value> {
    if let Node::Enum(symbols) = de.node {
        let before = de.reader.input;
        let (index, symbol) = de.reader.symbol(symbols)?;
        if names.get(index) == Some(&symbol) || names.contains(&symbol) {
            return visitor.visit_enum(BorrowedStrDeserializer::new(symbol));
        }
        de.reader.input = before;
    }
    general(de.choose()?, names, visitor)
}

#[inline(never)]
fn general<'a, V: Visitor<'a>>(de: De<'_, 'a>, names: &'static [&'static str], visitor: V) -> Result<V::Value> {
    let (records, before) = (de.reader.records, de.reader.input);
    let is_choice = matches!(de.node, Node::Choice(_));
    let by_type = de.node.find_name(records, names).or_else(|| by_position(de.node, names));
    let word = match de.node.plain() {
        Node::Enum(symbols) => Some(de.reader.symbol(symbols)?.1),
        Node::String => Some(de.reader.string()?),
        Node::Unresolved(..) => return de.any(visitor),
        _ => None,
    };
    // Where a union offers a choice, the type picks the variant. Elsewhere a word that names a variant does.
    if let Some(word) = word
        && (by_type.is_none() || (!is_choice && names.contains(&word)))
    {
        return visitor.visit_enum(BorrowedStrDeserializer::new(word));
    }
    de.reader.input = before;
    let (name, remaining) = (by_type.unwrap_or(de.node.name(records)), before.len());
    let De { reader, node } = de;
    visitor.visit_enum(Named { name, content: De { reader, node } }).map_err(|error| reader.abandon(remaining, error))
}

/// A branch with no name of its own may stand in the same place as its variant. A named one may not, because
/// after a change to the union one record would pass for another.
fn by_position(node: &Node, names: &[&'static str]) -> Option<&'static str> {
    let Node::Choice(choice) = node else { return None };
    let Choice { node, rank, among, .. } = &**choice;
    let mut names = names.iter().filter(|name| !name.eq_ignore_ascii_case("null"));
    let is_unnamed = !matches!(node, Node::Record(_) | Node::Enum(_) | Node::Fixed(_));
    (is_unnamed && names.clone().count() == *among).then(|| names.nth(*rank).copied()).flatten()
}

/// A value under the name of its variant.
pub(super) struct Named<'r, 'a> {
    pub name: &'a str,
    pub content: De<'r, 'a>,
}

impl<'r, 'a> EnumAccess<'a> for Named<'r, 'a> {
    type Error = Error;
    type Variant = Content<'r, 'a>;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self::Variant)> {
        let variant = seed.deserialize(BorrowedStrDeserializer::<Error>::new(self.name))?;
        Ok((variant, Content(self.content)))
    }
}

pub(super) struct Content<'r, 'a>(De<'r, 'a>);

impl<'r, 'a> Content<'r, 'a> {
    fn plain(self) -> De<'r, 'a> {
        De { node: self.0.node.plain(), ..self.0 }
    }
}

impl<'a> VariantAccess<'a> for Content<'_, 'a> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        match self.0.node {
            // An unknown word must not pass for a variant that happens to be called `String`.
            Node::String | Node::Enum(_) => {
                Err(Error::incompatible("expected the name of a variant, found another word"))
            }
            node => self.0.reader.skip(node),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.plain())
    }

    fn tuple_variant<V: Visitor<'a>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.plain().deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value> {
        self.plain().deserialize_struct("", fields, visitor)
    }
}
