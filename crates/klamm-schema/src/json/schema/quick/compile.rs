//! From a flat schema to its shapes.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use serde_json::Value as Document;

use super::properties::Properties;
use super::shape::{Kind, Pattern, Shape};

/// The keywords that a shape's own rules cover.
const KNOWN: [&str; 16] = [
    "type",
    "enum",
    "const",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "items",
    "properties",
    "additionalProperties",
    "required",
];
/// How many references and unions in a row are followed. They may go in a circle.
const MAX_HOPS: usize = 8;

static ANYTHING: Document = Document::Bool(true);

/// The first is the root's.
pub(super) fn shapes(flat: &Document) -> Vec<Shape> {
    let mut compiler = Compiler { flat, schemas: Vec::new(), numbers: BTreeMap::new() };
    compiler.number(compiler.target(flat).unwrap_or(flat));
    let mut shapes = Vec::new();
    while let Some(schema) = compiler.schemas.get(shapes.len()) {
        shapes.push(compiler.shape(schema));
    }
    for number in 0..shapes.len() {
        let is_silent =
            |kind: Kind| shapes[number].judges[kind as usize].is_some_and(|it| shapes[it].is_silent_on(kind));
        shapes[number].takes_any = Kind::ALL.map(is_silent);
    }
    shapes
}

struct Compiler<'a> {
    flat: &'a Document,
    schemas: Vec<&'a Document>,
    numbers: BTreeMap<*const Document, usize>,
}

impl<'a> Compiler<'a> {
    fn number(&mut self, schema: &'a Document) -> usize {
        *self.numbers.entry(schema).or_insert_with(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        })
    }

    fn target(&self, schema: &Document) -> Option<&'a Document> {
        self.flat.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    fn shape(&mut self, schema: &'a Document) -> Shape {
        let size = |keyword: &str| schema[keyword].as_u64().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        let sizes = |least, most| size(least).unwrap_or(0)..=size(most).unwrap_or(usize::MAX);
        let bound = |keyword: &str| schema[keyword].as_f64();
        let bounds = [
            bound("minimum").map(|it| (Included(it), Unbounded)),
            bound("maximum").map(|it| (Unbounded, Included(it))),
            bound("exclusiveMinimum").map(|it| (Excluded(it), Unbounded)),
            bound("exclusiveMaximum").map(|it| (Unbounded, Excluded(it))),
        ];
        let texts =
            |choices: &[Document]| choices.iter().filter_map(|it| Some(it.as_str()?.as_bytes().into())).collect();
        let other_properties = self.number(schema.get("additionalProperties").unwrap_or(&ANYTHING));
        let properties = self.properties(schema, other_properties);
        Shape {
            judges: Kind::ALL.map(|kind| self.judge(schema, kind).map(|judge| self.number(judge))),
            takes_any: Default::default(),
            bounds: bounds.into_iter().flatten().collect(),
            lengths: Some(sizes("minLength", "maxLength")).filter(|lengths| *lengths != (0..=usize::MAX)),
            choices: choices(schema).map(texts),
            pattern: schema["pattern"].as_str().map(Pattern::new),
            counts: sizes("minItems", "maxItems"),
            items: self.number(schema.get("items").unwrap_or(&ANYTHING)),
            required: properties.required(),
            properties,
            other_properties,
        }
    }

    fn properties(&mut self, schema: &'a Document, others: usize) -> Properties {
        let mut all = Properties::default();
        for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
            all.add(name, self.number(schema));
        }
        for (name, bit) in required(schema).iter().filter_map(Document::as_str).zip(0..u64::BITS) {
            all.add(name, others).bit = 1 << bit;
        }
        all
    }

    /// The schema whose own rules are enough for a value of this kind to meet `schema`.
    fn judge(&self, mut schema: &'a Document, kind: Kind) -> Option<&'a Document> {
        for _ in 0..MAX_HOPS {
            let Some(keywords) = schema.as_object() else { return (*schema == true).then_some(schema) };
            if !has_type(schema, kind) {
                return None;
            }
            let mut others = keywords.iter().filter(|(keyword, _)| *keyword != "type");
            schema = match (others.next().map(|(keyword, value)| (keyword.as_str(), value)), others.next()) {
                (Some(("$ref", _)), None) => self.target(schema)?,
                (Some((keyword @ ("anyOf" | "oneOf"), Document::Array(branches))), None) => {
                    let mut possible = branches.iter().filter(|branch| self.may_take(branch, kind));
                    possible.next().filter(|_| keyword == "anyOf" || possible.next().is_none())?
                }
                _ => {
                    return (keywords.keys().all(|it| KNOWN.contains(&&**it)) && covers(schema, kind))
                        .then_some(schema);
                }
            };
        }
        None
    }

    /// False only if no value of this kind meets it.
    fn may_take(&self, schema: &'a Document, kind: Kind) -> bool {
        let kind = if kind == Kind::Fraction { Kind::Integer } else { kind };
        let chain = std::iter::successors(Some(schema), |schema| self.target(schema));
        chain.take(MAX_HOPS).all(|schema| has_type(schema, kind))
    }
}

fn has_type(schema: &Document, kind: Kind) -> bool {
    let names: &[&str] = match kind {
        Kind::Null => &["null"],
        Kind::Boolean => &["boolean"],
        Kind::Integer => &["integer", "number"],
        Kind::Fraction => &["number"],
        Kind::Text => &["string"],
        Kind::Array => &["array"],
        Kind::Object => &["object"],
    };
    schema["type"].as_array().is_none_or(|listed| listed.iter().any(|it| names.iter().any(|name| it == name)))
}

/// Whether a shape can hold all that its known keywords ask of this kind.
fn covers(schema: &Document, kind: Kind) -> bool {
    let has_both = schema.get("enum").is_some() && schema.get("const").is_some();
    match (kind, choices(schema)) {
        (Kind::Text, _) => !has_both,
        (Kind::Null, Some(choices)) => !has_both && choices.contains(&Document::Null),
        (_, Some(_)) => false,
        (Kind::Object, None) => required(schema).len() <= u64::BITS as usize,
        (_, None) => true,
    }
}

fn choices(schema: &Document) -> Option<&[Document]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| Some(schema["enum"].as_array()?))
}

fn required(schema: &Document) -> &[Document] {
    schema["required"].as_array().map_or(&[], Vec::as_slice)
}
