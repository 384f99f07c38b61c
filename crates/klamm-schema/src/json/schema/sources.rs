//! The documents of a JSON Schema, and what a `$ref` means among them. Nothing is ever fetched or opened.

use std::collections::BTreeMap;
use std::ptr;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::Value as Document;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Draft {
    V4,
    V6,
    V7,
    V2019,
    V2020,
}

impl Draft {
    /// `$schema` means what it does to Confluent's registry: with no version it is draft 4.
    fn of(schema: &Document) -> Option<Self> {
        let (_, path) = schema.get("$schema")?.as_str()?.split_once("://json-schema.org/")?;
        Some(match path.trim_end_matches('#') {
            "schema" | "draft-04/schema" => Self::V4,
            "draft-06/schema" => Self::V6,
            "draft-07/schema" => Self::V7,
            "draft/2019-09/schema" => Self::V2019,
            "draft/2020-12/schema" => Self::V2020,
            _ => return None,
        })
    }
}

/// What a subschema's references are relative to.
#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub draft: Draft,
    root: &'a Document,
    /// The nearest schema around it that has an id.
    resource: &'a Document,
    base: Url,
}

impl<'a> Scope<'a> {
    fn id(&self, schema: &'a Document) -> Option<&'a str> {
        schema.get("$id").or_else(|| schema.get("id").filter(|_| self.draft == Draft::V4))?.as_str()
    }

    /// The scope within `schema`.
    pub fn enter(&self, schema: &'a Document) -> Self {
        let is_new = !ptr::eq(schema, self.resource);
        match self.id(schema).filter(|id| is_new && !id.starts_with('#')).and_then(|id| self.address(id)) {
            Some(base) => Self { draft: Draft::of(schema).unwrap_or(self.draft), resource: schema, base, ..*self },
            None => self.clone(),
        }
    }

    fn address(&self, name: &str) -> Option<Url> {
        self.base.join(name.split('#').next()?).ok()
    }

    fn of_document(root: &'a Document, draft: Draft, base: Url) -> Self {
        let scope = Self { draft: Draft::of(root).unwrap_or(draft), root, resource: root, base };
        Self { base: scope.id(root).and_then(|id| scope.address(id)).unwrap_or_else(|| scope.base.clone()), ..scope }
    }
}

pub(super) struct Sources<'a> {
    pub root: Scope<'a>,
    /// By the names that they are registered under.
    imports: Vec<(&'a str, Scope<'a>)>,
    by_id: BTreeMap<Url, Scope<'a>>,
    anchors: BTreeMap<(*const Document, &'a str), (&'a Document, Scope<'a>)>,
}

impl<'a> Sources<'a> {
    pub fn new(root: &'a Document, imports: &'a [(&'a str, Document)]) -> Self {
        let nowhere = Url::parse("registry://schemas/").expect("the URL is well formed");
        let root = Scope::of_document(root, Draft::V7, nowhere);
        let import = |(name, document): &'a (&'a str, Document)| {
            let base = root.address(name).unwrap_or_else(|| root.base.clone());
            (name.trim_end_matches('#'), Scope::of_document(document, root.draft, base))
        };
        let imports: Vec<_> = imports.iter().map(import).collect();
        let scopes: Vec<_> = [&root].into_iter().chain(imports.iter().map(|(_, scope)| scope)).cloned().collect();
        let mut sources = Self { root, imports, by_id: BTreeMap::new(), anchors: BTreeMap::new() };
        scopes.iter().for_each(|scope| sources.index(scope.root, scope));
        sources
    }

    fn index(&mut self, part: &'a Document, outer: &Scope<'a>) {
        let Some(members) = part.as_object() else {
            return part.as_array().into_iter().flatten().for_each(|item| self.index(item, outer));
        };
        let scope = outer.enter(part);
        if ptr::eq(scope.resource, part) {
            self.by_id.entry(scope.base.clone()).or_insert_with(|| scope.clone());
        }
        let in_id = scope.id(part).or(part["id"].as_str()).and_then(|id| Some(id.split_once('#')?.1));
        for name in ["$anchor", "$dynamicAnchor"].iter().filter_map(|key| members.get(*key)?.as_str()).chain(in_id) {
            self.anchors.entry((scope.root, name)).or_insert_with(|| (part, scope.clone()));
            self.anchors.insert((scope.resource, name), (part, scope.clone()));
        }
        members.values().for_each(|member| self.index(member, &scope));
    }

    pub fn resolve(&self, reference: &str, from: &Scope<'a>) -> Option<(&'a Document, Scope<'a>)> {
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let scope = if name.is_empty() { from } else { self.document(name, from)? };
        let decoded = percent_decode_str(fragment).decode_utf8_lossy();
        // Generators put an id on a subschema, and go on pointing from the root of the file.
        [scope.resource, scope.root].into_iter().find_map(|owner| {
            if let Some(anchor) = self.anchors.get(&(owner, &*decoded)).filter(|_| !fragment.is_empty()) {
                return Some(anchor.clone());
            }
            [&*decoded, fragment].into_iter().find_map(|pointer| Some((follow(owner, pointer)?, scope.clone())))
        })
    }

    /// What a `$recursiveRef` or `$dynamicRef` means, if the root overrides it.
    pub fn overridden(&self, reference: &str, from: &Scope<'a>) -> Option<(&'a Document, Scope<'a>)> {
        let (_, name) = reference.split_once('#')?;
        let is_open =
            |it: &Document| it["$dynamicAnchor"] == name || (name.is_empty() && it["$recursiveAnchor"] == true);
        self.resolve(reference, from).filter(|(target, _)| is_open(target))?;
        self.resolve(&format!("#{name}"), &self.root).filter(|(target, _)| is_open(target))
    }

    fn document(&self, name: &str, from: &Scope<'a>) -> Option<&Scope<'a>> {
        let address = from.address(name);
        let whole = percent_decode_str(address.as_ref().map_or(name, Url::as_str)).decode_utf8_lossy();
        let ends_in = |known: &str| {
            let stem = whole.strip_suffix(known.trim_start_matches(['.', '/']));
            stem.is_some_and(|stem| stem.is_empty() || stem.ends_with('/'))
        };
        let exactly = self.imports.iter().find(|(known, _)| *known == name);
        let by_ending = || self.imports.iter().filter(|(known, _)| ends_in(known)).max_by_key(|(known, _)| known.len());
        let by_id = || self.by_id.get(address.as_ref()?);
        exactly.map(|(_, scope)| scope).or_else(by_id).or_else(|| by_ending().map(|(_, scope)| scope))
    }
}

/// Confluent's registry finds under `definitions` what is looked for under `$defs`.
fn follow<'a>(root: &'a Document, pointer: &str) -> Option<&'a Document> {
    let path = pointer.strip_prefix('/').unwrap_or(pointer);
    if path.is_empty() {
        return Some(root);
    }
    root.pointer(&format!("/{path}")).or_else(|| match path.split_once('/')? {
        ("$defs", rest) => root.pointer(&format!("/definitions/{rest}")),
        ("definitions", rest) => root.pointer(&format!("/$defs/{rest}")),
        _ => None,
    })
}
