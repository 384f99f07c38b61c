//! Decimals in the form that their place in a JSON Schema asks for: a number, text, or Kafka Connect's base64.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Document, json};

use crate::json::error::invalid;
use crate::syntax::{Kind, Node, splice};
use crate::verdict::clip;
use crate::{Decimal, Invalid, InvalidKind};

/// The keyword under which a flattened schema keeps what [`connect_decimal`] found.
pub(super) const CONNECT_DECIMAL: &str = "klamm.decimal";

/// Connect writes a decimal's bytes in base64 by default, even where its schema says `number`.
pub(super) fn connect_decimal(schema: &Document) -> Option<Document> {
    let is_number = admits(schema, "number");
    let is_named = schema["title"] == "org.apache.kafka.connect.data.Decimal";
    let scale = &schema["connect.parameters"]["scale"];
    let scale = scale.as_str().and_then(|text| text.parse().ok()).or(scale.as_i64()).unwrap_or(0);
    (is_named || (is_number && schema["connect.type"] == "bytes")).then(|| json!([scale, is_number]))
}

fn admits(schema: &Document, kind: &str) -> bool {
    schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.iter().any(|it| it == kind))
}

/// What the schemas that apply at one place say of it.
pub(super) struct Place {
    pub takes_number: bool,
    pub takes_text: bool,
    connect: Option<ConnectDecimal>,
}

#[derive(Clone, Copy)]
struct ConnectDecimal {
    scale: i32,
    is_number: bool,
}

/// New text for a string or a number, if it needs any.
type Change = Result<Option<String>, Invalid>;

impl Place {
    fn of(schemas: &[&Document]) -> Self {
        let plain = |kind| schemas.iter().any(|it| it[CONNECT_DECIMAL].is_null() && admits(it, kind));
        let takes_text = plain("string");
        let connect = schemas.iter().filter(|_| !takes_text).find_map(|schema| {
            let found = &schema[CONNECT_DECIMAL];
            Some(ConnectDecimal { scale: found[0].as_i64()?.try_into().ok()?, is_number: found[1] == true })
        });
        Self { takes_number: plain("number") || plain("integer"), takes_text, connect }
    }

    /// Connect's base64, as a number.
    pub fn read(&self, node: &Node<'_>) -> Change {
        let (Some(connect), Kind::String(text)) = (self.connect, &node.kind) else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(&*text.content);
        let bytes = bytes.map_err(|_| invalid(InvalidKind::Undecodable, "expected a decimal's bytes in base64"))?;
        Ok(Some(Decimal::from_bytes(&bytes, connect.scale)?.to_string()))
    }

    /// Text that a person gave for one of Connect's decimals, as a number. `"1234"` must not pass for base64.
    pub fn typed(&self, node: &Node<'_>) -> Change {
        let (Some(_), Kind::String(text)) = (self.connect, &node.kind) else { return Ok(None) };
        Ok(Some(text.content.parse::<Decimal>()?.to_string()))
    }

    /// A number, or one of `decimals`, as Connect's schema has it. Any other decimal is a number if `as_number`.
    pub fn write(&self, node: &Node<'_>, decimals: &BTreeSet<String>, as_number: bool) -> Change {
        let digits = match &node.kind {
            Kind::String(text) if decimals.contains(&*text.content) => &text.content,
            Kind::Number if !self.takes_number => node.text,
            _ => return Ok(None),
        };
        match self.connect {
            Some(ConnectDecimal { scale, is_number: false }) => {
                let refuse = || invalid(InvalidKind::Incompatible, format!("expected a decimal of scale {scale}"));
                let exact = digits.parse::<Decimal>()?.rescaled(u32::MAX, scale).ok_or_else(refuse)?;
                Ok(Some(format!("\"{}\"", BASE64_STANDARD.encode(exact.unscaled_bytes()))))
            }
            connect => Ok((connect.is_some() || as_number).then(|| digits.to_owned())),
        }
    }

    /// Whether this is text that would be taken for base64 where Connect's schema says `number`.
    pub fn is_misleading(&self, node: &Node<'_>, decimals: &BTreeSet<String>) -> bool {
        matches!(&node.kind, Kind::String(text) if !decimals.contains(&*text.content))
            && self.connect.is_some_and(|connect| connect.is_number)
    }
}

/// `json`, with what `change` makes of each string and number at its place in the flattened `schema`.
pub(super) fn convert(
    schema: &Document,
    json: &str,
    change: &dyn Fn(&Place, &Node<'_>) -> Change,
) -> Result<String, Invalid> {
    let mut walk = Walk { root: schema, change, changes: Vec::new() };
    walk.node(&Node::parse(json)?, vec![schema])?;
    Ok(splice(json, walk.changes))
}

struct Walk<'s, 'a> {
    root: &'s Document,
    change: &'s dyn Fn(&Place, &Node<'_>) -> Change,
    changes: Vec<(&'a str, String)>,
}

impl<'s, 'a> Walk<'s, 'a> {
    /// The schemas, and all that they mention for the same place.
    fn expand(&self, mut pending: Vec<&'s Document>) -> Vec<&'s Document> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        while let Some(schema) = pending.pop() {
            if schema.is_object() && seen.insert(std::ptr::from_ref(schema)) {
                let target = schema["$ref"].as_str().and_then(|path| self.root["$defs"].get(path.rsplit('/').next()?));
                pending.extend(target.into_iter().chain(["then", "else"].iter().filter_map(|key| schema.get(key))));
                pending.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten());
                pending.extend(schema["dependentSchemas"].as_object().into_iter().flat_map(|it| it.values()));
                found.push(schema);
            }
        }
        found
    }

    fn node(&mut self, node: &Node<'a>, schemas: Vec<&'s Document>) -> Result<(), Invalid> {
        let schemas = self.expand(schemas);
        match &node.kind {
            _ if schemas.is_empty() => {}
            Kind::Null | Kind::Bool(_) => {}
            Kind::Number | Kind::String(_) => {
                self.changes.extend((self.change)(&Place::of(&schemas), node)?.map(|text| (node.text, text)));
            }
            Kind::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let inner = schemas.iter().map(|it| it["prefixItems"].get(index).unwrap_or(&it["items"]));
                    self.node(item, inner.collect()).map_err(|error| error.within(format!("[{index}]")))?;
                }
            }
            Kind::Object(members) => {
                for member in members {
                    let name = &*member.name.content;
                    let inner = schemas.iter().flat_map(|schema| property(schema, name)).collect();
                    self.node(&member.value, inner).map_err(|error| error.within(clip(name)))?;
                }
            }
        }
        Ok(())
    }
}

/// The schemas that may apply to a property. Patterns are not run: the validator has the last word.
fn property<'s>(schema: &'s Document, name: &str) -> Vec<&'s Document> {
    let patterns = schema["patternProperties"].as_object().into_iter().flat_map(|it| it.values());
    match schema["properties"].get(name) {
        Some(own) => vec![own],
        None => patterns.chain(schema.get("additionalProperties")).collect(),
    }
}
