//! Finds the branches of a union that a [`Value`](crate::Value) would be taken out of, were it written again.

use super::plan::{Meaning, Node, Record};

/// What a branch's values look like.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    Integer,
    Text,
    Symbol,
    Time,
    Uuid,
    Bytes,
    Fixed,
    Decimal,
    Duration,
    Map,
    Record,
}

fn look(node: &Node, records: &[Record]) -> Option<Look> {
    let of_meaning = |meaning: Option<Meaning>, plain| match meaning {
        None => plain,
        Some(Meaning::Uuid) => Look::Uuid,
        Some(Meaning::Duration) => Look::Duration,
        Some(Meaning::Decimal { .. } | Meaning::BigDecimal) => Look::Decimal,
    };
    Some(match node {
        Node::Int(None) | Node::Long(None) => Look::Integer,
        Node::Int(_) | Node::Long(_) => Look::Time,
        Node::String => Look::Text,
        Node::Enum(_) => Look::Symbol,
        Node::Bytes(meaning) => of_meaning(*meaning, Look::Bytes),
        Node::Fixed(fixed) => of_meaning(fixed.meaning, Look::Fixed),
        Node::Map(_) => Look::Map,
        Node::Record(index) if records[*index].is_decimal() => Look::Decimal,
        Node::Record(_) => Look::Record,
        _ => return None,
    })
}

/// For each branch, whether the encoder could prefer another for the same value.
pub(super) fn have_twins(branches: &[Node], records: &[Record]) -> Vec<bool> {
    let looks: Vec<_> = branches.iter().map(|branch| look(branch, records)).collect();
    let first = |wanted: Look| looks.iter().position(|look| *look == Some(wanted));
    let any = |wanted: &[Look]| wanted.iter().any(|look| first(*look).is_some());
    let has_twin = |(index, look): (usize, &Option<Look>)| match *look {
        None | Some(Look::Record) => false,
        Some(own) if first(own) != Some(index) => true,
        Some(Look::Text) => any(&[Look::Symbol, Look::Time, Look::Uuid]),
        Some(Look::Fixed) => any(&[Look::Bytes, Look::Decimal, Look::Uuid, Look::Duration]),
        Some(Look::Map) => any(&[Look::Record, Look::Duration]),
        Some(Look::Duration) => any(&[Look::Record]),
        Some(_) => false,
    };
    looks.iter().enumerate().map(has_twin).collect()
}
