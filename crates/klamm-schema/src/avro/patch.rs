//! Carries an edit over to the Avro that it was made from, so that what it left alone keeps its bytes.

use std::collections::BTreeMap;

use super::error::Result;
use super::plan::{Node, Plan};
use super::reader::Reader;
use super::root::without_length;
use super::write::{Mode, Writer};
use crate::framing::Frame;
use crate::value::align;
use crate::{Value, Verdict};

/// Writes `edited`. If `original` cannot be read, there is nothing of it to keep.
pub(crate) fn patch(plan: &Plan, original: Option<Frame<'_>>, edited: &Value, out: &mut Vec<u8>) -> Verdict<()> {
    let mut writer = Writer::new(&plan.records, out, Mode::Exact);
    let old = original.map(|frame| (frame.body, plan.read(frame, false, &mut false)));
    let written = match old {
        Some((bytes, Verdict::Decoded(value))) => writer.patch(&plan.root, Old { bytes, value: &value }, edited),
        _ => writer.value(&plan.root, edited),
    };
    written.map_err(|error| error.0).into()
}

/// One value of the original.
#[derive(Clone, Copy)]
struct Old<'o> {
    bytes: &'o [u8],
    value: &'o Value,
}

impl Writer<'_> {
    fn patch(&mut self, node: &Node, old: Old<'_>, new: &Value) -> Result<()> {
        if old.value.looks_like(new) {
            self.out.extend(old.bytes);
            return Ok(());
        }
        let mut reader = Reader::new(old.bytes, 0, self.records);
        match (node.plain(), old.value.plain(), new, new.entries()) {
            (Node::Union(branches), ..) => self.patch_union(node, branches, old, new),
            (Node::Record(index), Value::Record { fields, .. }, _, Some(given)) => {
                let record = &self.records[*index];
                let spans = record.fields.iter().map(|field| span(&mut reader, &field.node));
                let spans = spans.collect::<Result<Vec<_>>>()?;
                self.record(record, given, |writer, index, new| {
                    writer.patch(&record.fields[index].node, Old { bytes: spans[index], value: &fields[index].1 }, new)
                })
            }
            (Node::Array(item), Value::Array(values), Value::Array(items), _) => {
                let olds = parts(&mut reader, item, false, values.iter())?;
                let origins = align(values, items);
                self.block(items, |writer, index, new| {
                    let old = origins[index].map(|origin| olds[origin]);
                    writer.patch_or_write(item, old, new).map_err(|error| error.in_item(index))
                })
            }
            (Node::Map(item), Value::Map(entries), _, Some(given)) => {
                let olds = parts(&mut reader, item, true, entries.iter().map(|(_, value)| value))?;
                let olds: BTreeMap<_, _> = entries.iter().map(|(key, _)| key).zip(olds).collect();
                self.block(given, |writer, _, (key, new)| {
                    writer.sized(key.as_bytes());
                    writer.patch_or_write(item, olds.get(key).copied(), new).map_err(|error| error.in_item(key))
                })
            }
            (Node::Rest(Some(meaning)), ..) if without_length(old.bytes, *meaning).is_some() => {
                self.value(&Node::Bytes(Some(*meaning)), new)
            }
            _ => self.value(node, new),
        }
    }

    fn patch_or_write(&mut self, node: &Node, old: Option<Old<'_>>, new: &Value) -> Result<()> {
        match old {
            Some(old) => self.patch(node, old, new),
            None => self.value(node, new),
        }
    }

    /// A value stays in its branch for as long as that holds it.
    fn patch_union(&mut self, union: &Node, branches: &[Node], old: Old<'_>, new: &Value) -> Result<()> {
        let mut reader = Reader::new(old.bytes, 0, self.records);
        let branch = reader.branch(branches)?;
        let became_text = matches!((old.value.plain(), new), (Value::Bytes(_), Value::String(_)));
        if became_text || matches!(branch, Node::Null) || matches!(new, Value::Branch { .. }) {
            return self.value(union, new);
        }
        let start = self.out.len();
        let left = self.left;
        self.out.extend(&old.bytes[..old.bytes.len() - reader.input.len()]);
        self.patch(branch, Old { bytes: reader.input, ..old }, new).or_else(|error| {
            self.out.truncate(start);
            self.left = left;
            self.value(union, new).map_err(|other| if new.entries().is_some() { error } else { other })
        })
    }
}

/// Passes one value, and gives its bytes.
fn span<'o>(reader: &mut Reader<'o>, node: &'o Node) -> Result<&'o [u8]> {
    let before = reader.input;
    reader.skip(node)?;
    Ok(&before[..before.len() - reader.input.len()])
}

/// The items of an array or the values of a map, which were read as `values`.
fn parts<'o>(
    reader: &mut Reader<'o>,
    item: &'o Node,
    is_map: bool,
    mut values: impl Iterator<Item = &'o Value>,
) -> Result<Vec<Old<'o>>> {
    let mut parts = Vec::new();
    while let count @ 1.. = reader.block()? {
        for value in values.by_ref().take(count) {
            if is_map {
                reader.string()?;
            }
            parts.push(Old { bytes: span(reader, item)?, value });
        }
    }
    Ok(parts)
}
