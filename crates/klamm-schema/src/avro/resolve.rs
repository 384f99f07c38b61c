//! Schema resolution, as the Avro specification defines it, done once into a plan.
//!
//! A mismatch becomes a node that fails only when a payload reaches it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{Choice, Enum, Field, Fixed, Name, Node, Plan, Promotion, Record, Source, short};
use super::write::encode_default;
use crate::notices::Notices;

/// A plan with the writer's records, then the reader's, then one for each pair of them that is met.
pub(super) fn resolve(writer: &Plan, reader: &Plan, notices: &Notices) -> Plan {
    let shift = writer.records.len();
    let mut records = [&writer.records[..], &reader.records].concat();
    let mut wanted = reader.root.clone();
    let fields = records[shift..].iter_mut().flat_map(|record| &mut record.fields);
    fields.map(|field| &mut field.node).chain([&mut wanted]).for_each(|node| renumber(node, shift));

    let mut resolver = Resolver { records: &records, pairs: Vec::new(), numbers: BTreeMap::new(), notices };
    let root = resolver.node(&writer.root, &wanted);
    let mut resolved = Vec::new();
    while let Some(&(writer, reader)) = resolver.pairs.get(resolved.len()) {
        resolved.push(resolver.record(&records[writer], &records[reader]));
    }
    records.append(&mut resolved);
    Plan { root, records }
}

fn renumber(node: &mut Node, shift: usize) {
    match node {
        Node::Record(index) => *index += shift,
        Node::Array(inner) | Node::Map(inner) => renumber(inner, shift),
        Node::Choice(choice) => renumber(&mut choice.node, shift),
        Node::Union(branches) => branches.iter_mut().for_each(|branch| renumber(branch, shift)),
        _ => {}
    }
}

struct Resolver<'a> {
    records: &'a [Record],
    /// The writer's and the reader's record, for each record that the plan gains.
    pairs: Vec<(usize, usize)>,
    numbers: BTreeMap<(usize, usize), usize>,
    notices: &'a Notices,
}

fn is_same(writer: &Name, reader: &Name) -> bool {
    short(&writer.full) == short(&reader.full) || reader.aliases.contains(&writer.full)
}

/// Milliseconds read as microseconds, or another scale, would be a wrong value.
fn agree<L: PartialEq>(writer: &Option<L>, reader: &Option<L>) -> bool {
    writer.is_none() || reader.is_none() || writer == reader
}

impl Resolver<'_> {
    fn node(&mut self, writer: &Node, reader: &Node) -> Node {
        let writer = writer.plain();
        let resolved = match (writer, reader) {
            (Node::Union(branches), _) => Some(Node::Union(branches.iter().map(|it| self.node(it, reader)).collect())),
            (_, Node::Union(branches)) => self.branch(writer, branches),
            _ => self.pair(writer, reader),
        };
        resolved.unwrap_or_else(|| {
            let (expected, found) = (reader.name(self.records), writer.name(self.records));
            let differing = if expected == found { " of another size or logical type" } else { "" };
            let cause = format!("expected the reader schema's {expected}, found {found}{differing}");
            Node::Unresolved(Box::new(writer.clone()), cause.into())
        })
    }

    /// A branch of the same type comes before one that needs a promotion, as in Java.
    fn branch(&mut self, writer: &Node, branches: &[Node]) -> Option<Node> {
        let records = self.records;
        let same = branches.iter().filter(|branch| branch.name(records) == writer.name(records));
        same.chain(branches).find_map(|branch| {
            let node = self.pair(writer, branch.plain())?;
            Some(match branch {
                Node::Choice(choice) => Node::Choice(Box::new(Choice { node, tag: choice.tag.clone(), ..**choice })),
                _ => node,
            })
        })
    }

    fn pair(&mut self, writer: &Node, reader: &Node) -> Option<Node> {
        use Node::*;
        let promoted = |written, to| Promoted(Box::new(written), to);
        Some(match (writer, reader) {
            (Null, Null) | (Boolean, Boolean) | (Float, Float) | (Double, Double) | (String, String) => writer.clone(),
            (Guarded(time, _), Int(Some(_)) | Long(Some(_))) => self.pair(time, reader)?,
            (Guarded(time, cause), _) => {
                self.pair(time, reader).map(|_| Guarded(Box::new(plain(time)), cause.clone()))?
            }
            (Int(written), Int(read) | Long(read)) if agree(written, read) => Int(*read),
            (Long(written), Long(read)) if agree(written, read) => Long(*read),
            (Int(_) | Long(_), Float) => promoted(writer.clone(), Promotion::Float),
            (Int(_) | Long(_) | Float, Double) => promoted(writer.clone(), Promotion::Double),
            (Bytes(written), Bytes(read) | Rest(read)) if agree(written, read) => Bytes(*read),
            (Rest(written), Bytes(read) | Rest(read)) if agree(written, read) => Rest(*read),
            (String, Bytes(None) | Rest(None)) => promoted(String, Promotion::Bytes),
            (Bytes(_), String) => promoted(Bytes(None), Promotion::String),
            (Rest(_), String) => promoted(Rest(None), Promotion::String),
            (Fixed(written), Fixed(read)) if fits(written, read) => reader.clone(),
            (Enum(written), Enum(read)) if is_same(&written.name, &read.name) => Enum(Arc::new(symbols(written, read))),
            (Array(written), Array(read)) => Array(Box::new(self.node(written, read))),
            (Map(written), Map(read)) => Map(Box::new(self.node(written, read))),
            (&Record(written), &Record(read)) if is_same(&self.records[written].name, &self.records[read].name) => {
                Record(*self.numbers.entry((written, read)).or_insert_with(|| {
                    self.pairs.push((written, read));
                    self.records.len() + self.pairs.len() - 1
                }))
            }
            _ => return None,
        })
    }

    fn record(&mut self, writer: &Record, reader: &Record) -> Record {
        let mut unmatched: Vec<&Field> = reader.fields.iter().collect();
        let is_written = |field: &Field| writer.fields.iter().any(|written| written.name == field.name);
        let mut fields = Vec::new();
        for written in &writer.fields {
            let by_name = unmatched.iter().position(|read| read.name == written.name);
            let by_alias =
                || unmatched.iter().position(|read| read.aliases.contains(&written.name) && !is_written(read));
            fields.push(match by_name.or_else(by_alias).map(|index| unmatched.remove(index)) {
                Some(read) => Field { node: self.node(&written.node, &read.node), ..read.clone() },
                None => Field { source: Source::Dropped, ..written.clone() },
            });
        }
        let dropped = fields.iter().filter(|field| matches!(field.source, Source::Dropped));
        let wanted: Vec<_> = unmatched.iter().map(|field| &*field.name).collect();
        self.notices.compare_fields(&reader.name.full, &wanted, &dropped.map(|it| &*it.name).collect::<Vec<_>>());
        let mut defaults_size = 0;
        for read in unmatched {
            fields.push(match encode_default(read, self.records) {
                // The usual default takes no bytes, so it can pass for written.
                Some(Ok(_)) if read.default == Some(serde_json::Value::Null) => {
                    Field { node: Node::Null, ..read.clone() }
                }
                Some(Ok(encoded)) => {
                    defaults_size += encoded.len();
                    Field { source: Source::Default(encoded.into()), ..read.clone() }
                }
                _ => {
                    let cause =
                        "expected this field, which the writer's schema lacks and the reader's gives no default";
                    Field { node: Node::Unresolved(Box::new(Node::Null), cause.into()), ..read.clone() }
                }
            });
        }
        Record { name: reader.name.clone(), fields, defaults_size, ..Record::default() }
    }
}

/// The count of a time, for a reader that knows it only as a number.
fn plain(time: &Node) -> Node {
    if matches!(time, Node::Int(_)) { Node::Int(None) } else { Node::Long(None) }
}

fn fits(written: &Fixed, read: &Fixed) -> bool {
    is_same(&written.name, &read.name) && written.size == read.size && agree(&written.meaning, &read.meaning)
}

fn symbols(written: &Enum, read: &Enum) -> Enum {
    let symbols = written.symbols.iter().flatten().map(|symbol| {
        let known = read.symbols.iter().flatten().find(|known| *known == symbol);
        known.or(read.default.as_ref()).cloned().ok_or_else(|| symbol.clone())
    });
    Enum { name: read.name.clone(), symbols: symbols.collect(), default: None }
}
