//! Picks the branch of a union that a value is written as. It looks one level down only, so it takes linear time.

use super::error::{Error, Result};
use super::plan::{Node, Record};
use super::write::{Mode, Writer};
use crate::Value;

/// How well a value suits a branch. The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    FullName,
    ShortName,
    /// A symbol, date, decimal or UUID says more than a string does.
    Specific,
    Natural,
    Converted,
}

impl Writer<'_> {
    /// The branch's index, and what to write in it.
    pub fn choose<'v>(&self, branches: &[Node], value: &'v Value) -> Result<(usize, &'v Value)> {
        if let Value::Branch { name, value } = value {
            let is_own = |branch: &Node| branch.name(self.records) == name && self.fit(branch, value).is_some();
            return branches.iter().position(is_own).map_or_else(|| self.choose(branches, value), |it| Ok((it, value)));
        }
        if let Some(index) = branches.iter().position(|branch| self.is_only_candidate(branch, value)) {
            return Ok((index, value));
        }
        // A Rust enum's variant, and Avro's JSON encoding, wrap the value in the name of its branch.
        let wrapped = match value {
            Value::Map(entries) if entries.len() == 1 && !self.is_meant_as_map(branches, &entries[0].1) => {
                entries.first()
            }
            _ => None,
        };
        if let Some((name, content)) = wrapped {
            let full = branches.iter().position(|branch| branch.name(self.records) == name);
            let short = || branches.iter().position(|branch| branch.find_name(self.records, &[name]).is_some());
            if let Some(index) = full.or_else(short).filter(|index| self.fit(&branches[*index], content).is_some()) {
                return Ok((index, content));
            }
        }
        if let Some(index) = self.best(branches, value)? {
            return Ok((index, value));
        }
        if let Some((_, content)) = wrapped
            && let Some(index) = self.best(branches, content)?
        {
            return Ok((index, content));
        }
        if let [Node::Null, only] | [only, Node::Null] | [only] = branches {
            return Ok((usize::from(!std::ptr::eq(only, &branches[0])), value));
        }
        let names: Vec<_> = branches.iter().map(|branch| branch.name(self.records)).collect();
        Err(Error::incompatible(format_args!("expected one of {}, found {}", names.join(", "), value.kind())))
    }

    /// A map of one entry that was read as a map stays one, even if its key is the name of a branch.
    fn is_meant_as_map(&self, branches: &[Node], entry: &Value) -> bool {
        let takes = |item: &Node| match item {
            Node::Union(inner) => inner.iter().any(|branch| self.fit(branch, entry).is_some()),
            item => self.fit(item, entry).is_some(),
        };
        let is_its_map = |branch: &Node| matches!(branch.plain(), Node::Map(item) if takes(item));
        self.mode == Mode::Default || (self.mode == Mode::Exact && branches.iter().any(is_its_map))
    }

    /// Null and the other branch of an optional type need no search, and the latter's own error says more.
    fn is_only_candidate(&self, branch: &Node, value: &Value) -> bool {
        match (branch, value) {
            (Node::Null, _) | (_, Value::Null) => matches!((branch, value), (Node::Null, Value::Null)),
            (Node::Choice(_), _) => false,
            (_, Value::Map(entries)) => entries.len() != 1,
            _ => true,
        }
    }

    fn best(&self, branches: &[Node], value: &Value) -> Result<Option<usize>> {
        let fits = branches.iter().enumerate().filter_map(|(index, branch)| Some((self.fit(branch, value)?, index)));
        let mut fits: Vec<_> = fits.collect();
        if self.mode == Mode::Default {
            return Ok(fits.first().map(|(_, index)| *index));
        }
        fits.sort_unstable();
        let is_record = |index: usize| matches!(branches[index].plain(), Node::Record(_));
        if let [(best, first), (next, second), ..] = fits[..]
            && best == next
            && is_record(first)
            && is_record(second)
        {
            let (first, second) = (branches[first].name(self.records), branches[second].name(self.records));
            let advice = format!("name the branch, as in {{\"{first}\": {{..}}}}");
            return Err(Error::incompatible(format_args!("the value fits both {first} and {second}; {advice}")));
        }
        Ok(fits.first().map(|(_, index)| *index))
    }

    fn fit(&self, branch: &Node, value: &Value) -> Option<Fit> {
        let branch = branch.plain();
        let value = value.plain();
        match (branch, value) {
            (Node::Array(_), Value::Array(_)) | (Node::Map(_), Value::Map(_)) => Some(Fit::Natural),
            (Node::Map(_), Value::Record { .. }) => Some(Fit::Converted),
            (Node::Record(_), Value::Record { name, .. }) if branch.name(self.records) == name => Some(Fit::FullName),
            (Node::Record(_), Value::Record { name, .. }) if branch.find_name(self.records, &[name]).is_some() => {
                Some(Fit::ShortName)
            }
            (Node::Record(index), Value::Map(fields) | Value::Record { fields, .. }) => {
                has_shape(&self.records[*index], fields).then_some(Fit::Specific)
            }
            _ => {
                Writer { out: &mut Vec::new(), ..*self }.leaf(branch, value).ok()?;
                Some(match (branch, value) {
                    (Node::Double, Value::Decimal(_)) => Fit::Natural,
                    (Node::String, Value::String(_))
                    | (Node::Int(None) | Node::Long(None), Value::Int(_))
                    | (Node::Float, Value::Float(_))
                    | (Node::Double, Value::Double(_))
                    | (Node::Bytes(None), Value::Bytes(_)) => Fit::Natural,
                    (Node::Enum(_) | Node::Int(Some(_)) | Node::Long(Some(_)), Value::String(_))
                    | (Node::Bytes(Some(_)) | Node::Fixed(_) | Node::Record(_), Value::Decimal(_)) => Fit::Specific,
                    (Node::Fixed(fixed), Value::String(_) | Value::Map(_)) if fixed.meaning.is_some() => Fit::Specific,
                    _ => Fit::Converted,
                })
            }
        }
    }
}

fn has_shape(record: &Record, given: &[(String, Value)]) -> bool {
    let is_given = |name: &str| given.iter().any(|(known, _)| known == name);
    let is_nullable =
        |node: &Node| matches!(node, Node::Union(branches) if branches.iter().any(|it| matches!(it, Node::Null)));
    record.fields.iter().filter(|field| is_given(&field.name)).count() == given.len()
        && record
            .fields
            .iter()
            .all(|field| field.default.is_some() || is_nullable(&field.node) || is_given(&field.name))
}
