//! Makes one document of draft 2020-12 from a registered schema of any draft and its references.
//!
//! Whether a schema is valid is the registry's business. Only the keywords that assert something are carried over, and
//! only where they are well formed, so the validator has nothing to refuse.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value as Document, json};

use super::decimals::{CONNECT_DECIMAL, connect_decimal};
use super::pattern;
use super::sources::{Draft, Scope, Sources};

type Object = Map<String, Document>;

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

pub(super) struct Flat {
    /// Each `$ref` in it is to a number under its `$defs`.
    pub document: Document,
    /// A `$ref` that leads nowhere, and so asserts nothing.
    pub unresolved: Option<String>,
    pub has_connect_decimals: bool,
}

pub(super) fn flatten(root: &Document, imports: &[(&str, Document)]) -> Flat {
    let sources = Sources::new(root, imports);
    let mut flattener = Flattener {
        sources: &sources,
        targets: Vec::new(),
        numbers: BTreeMap::new(),
        unresolved: None,
        has_connect_decimals: false,
    };
    let start = flattener.mention(root, sources.root.clone());
    let mut definitions = Object::new();
    while let Some((target, scope)) = flattener.targets.get(definitions.len()).cloned() {
        definitions.insert(definitions.len().to_string(), flattener.schema(target, &scope));
    }
    let Flattener { unresolved, has_connect_decimals, .. } = flattener;
    Flat { document: json!({"$ref": start, "$defs": definitions}), unresolved, has_connect_decimals }
}

struct Flattener<'s, 'a> {
    sources: &'s Sources<'a>,
    targets: Vec<(&'a Document, Scope<'a>)>,
    numbers: BTreeMap<*const Document, usize>,
    unresolved: Option<String>,
    has_connect_decimals: bool,
}

/// The first draft that has a keyword.
fn since(keyword: &str) -> Draft {
    match keyword {
        "const" | "contains" | "propertyNames" => Draft::V6,
        "if" | "then" | "else" => Draft::V7,
        "dependentRequired"
        | "dependentSchemas"
        | "maxContains"
        | "minContains"
        | "unevaluatedItems"
        | "unevaluatedProperties"
        | "$recursiveRef" => Draft::V2019,
        "prefixItems" | "$dynamicRef" => Draft::V2020,
        _ => Draft::V4,
    }
}

fn names(list: &Document) -> Option<Document> {
    let mut seen = BTreeSet::new();
    Some(list.as_array()?.iter().filter_map(Document::as_str).filter(|name| seen.insert(*name)).collect())
}

/// A keyword that holds no schema, as draft 2020-12 has it.
fn assertion<'k>(keyword: &'k str, value: &Document, siblings: &Object) -> Option<(&'k str, Document)> {
    let is_exclusive = |flag| siblings.get(flag).is_some_and(|it| it == true);
    let keyword = match keyword {
        "minimum" if is_exclusive("exclusiveMinimum") => "exclusiveMinimum",
        "maximum" if is_exclusive("exclusiveMaximum") => "exclusiveMaximum",
        other => other,
    };
    let value = match keyword {
        "type" => {
            let listed = names(value).unwrap_or_else(|| json!([value]));
            let known = listed.as_array()?.iter().all(|name| TYPES.iter().any(|known| name == known));
            Some(listed).filter(|listed| known && listed.get(0).is_some())?
        }
        "required" => names(value)?,
        "pattern" => pattern::translate(value.as_str()?)?.into(),
        "const" => value.clone(),
        "enum" if value.is_array() => value.clone(),
        "uniqueItems" if value.is_boolean() => value.clone(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" if value.is_number() => value.clone(),
        "multipleOf" if value.as_f64()? > 0.0 => value.clone(),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" | "minContains"
        | "maxContains" => (value.as_f64().filter(|count| *count >= 0.0)? as u64).into(),
        _ => return None,
    };
    Some((keyword, value))
}

impl<'a> Flattener<'_, 'a> {
    fn mention(&mut self, target: &'a Document, scope: Scope<'a>) -> Document {
        let number = *self.numbers.entry(target).or_insert_with(|| {
            self.targets.push((target, scope));
            self.targets.len() - 1
        });
        format!("#/$defs/{number}").into()
    }

    fn reference(&mut self, keyword: &str, reference: &str, scope: &Scope<'a>) -> Option<Document> {
        let overridden = (keyword != "$ref").then(|| self.sources.overridden(reference, scope)).flatten();
        let target = overridden.or_else(|| self.sources.resolve(reference, scope));
        // A meta-schema says that a value is itself a schema, which is left unchecked.
        if target.is_none() && !reference.contains("://json-schema.org/") {
            self.unresolved.get_or_insert_with(|| reference.to_owned());
        }
        target.map(|(target, scope)| self.mention(target, scope))
    }

    fn schema(&mut self, schema: &'a Document, outer: &Scope<'a>) -> Document {
        let Some(keywords) = schema.as_object() else { return (*schema != false).into() };
        let scope = outer.enter(schema);
        let is_alone = scope.draft <= Draft::V7 && schema["$ref"].is_string();
        let mut flat = Object::new();
        for (keyword, value) in keywords {
            if since(keyword) <= scope.draft && (!is_alone || keyword == "$ref") {
                self.keyword(keyword, value, keywords, &scope, &mut flat);
            }
        }
        let patterns = |object: &Object| object.get("patternProperties").and_then(Document::as_object).map(Map::len);
        if patterns(&flat) != patterns(keywords) {
            // Without one of the patterns, nobody can say which properties are left over.
            flat.retain(|keyword, _| !matches!(&**keyword, "additionalProperties" | "unevaluatedProperties"));
        }
        if let Some(decimal) = connect_decimal(schema) {
            self.has_connect_decimals = true;
            let nullable = flat.get("type").and_then(Document::as_array).is_none_or(|it| it.contains(&json!("null")));
            flat.insert("type".into(), ["number", "string"].into_iter().chain(nullable.then_some("null")).collect());
            flat.insert(CONNECT_DECIMAL.into(), decimal);
        }
        flat.into()
    }

    fn keyword(&mut self, keyword: &str, value: &'a Document, siblings: &Object, scope: &Scope<'a>, flat: &mut Object) {
        let mut put = |keyword: &str, value| drop(flat.insert(keyword.to_owned(), value));
        match (keyword, value) {
            ("$ref" | "$recursiveRef" | "$dynamicRef", Document::String(reference)) => {
                self.reference(keyword, reference, scope).into_iter().for_each(|target| put("$ref", target));
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Document::Array(list)) if !list.is_empty() => {
                let schemas = list.iter().map(|schema| self.schema(schema, scope)).collect();
                put(if keyword == "items" { "prefixItems" } else { keyword }, schemas);
            }
            ("additionalItems", _) if siblings.get("items").is_some_and(Document::is_array) => {
                put("items", self.schema(value, scope));
            }
            (
                "not"
                | "if"
                | "then"
                | "else"
                | "items"
                | "contains"
                | "propertyNames"
                | "additionalProperties"
                | "unevaluatedItems"
                | "unevaluatedProperties",
                Document::Object(_) | Document::Bool(_),
            ) => put(keyword, self.schema(value, scope)),
            ("properties", Document::Object(members)) => {
                put(keyword, members.iter().map(|(name, schema)| (name, self.schema(schema, scope))).collect());
            }
            ("patternProperties", Document::Object(members)) => {
                let usable = members.iter().filter_map(|(name, schema)| Some((pattern::translate(name)?, schema)));
                put(keyword, usable.map(|(name, schema)| (name, self.schema(schema, scope))).collect());
            }
            ("dependencies" | "dependentRequired" | "dependentSchemas", Document::Object(members)) => {
                for (name, needed) in members {
                    let (keyword, needed) = match names(needed) {
                        Some(names) => ("dependentRequired", names),
                        None => ("dependentSchemas", self.schema(needed, scope)),
                    };
                    flat.entry(keyword).or_insert(Document::Null)[name] = needed;
                }
            }
            _ => assertion(keyword, value, siblings).into_iter().for_each(|(keyword, value)| put(keyword, value)),
        }
    }
}
