//! From a schema's JSON to plan nodes.
//!
//! It asks only for what decoding needs. Registries hold schemas with ill-typed defaults, odd names and ill-formed
//! logical types, and their records are good.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::logical::{logical_type, meaning};
use super::plan::{Choice, Enum, Field, Fixed, Name, Node, Plan, Record, Source};
use super::time::Time;
use super::twins::have_twins;
use crate::registry::Schema;
use crate::syntax::document;
use crate::value::BRANCH_TOKEN;

type Object = Map<String, Json>;

impl Plan {
    pub fn of(schema: &Schema) -> Result<Self, String> {
        parse(&schema.text, &schema.imports)
    }
}

/// Types within types, counting those that are met by name before they are defined.
const MAX_NESTING: usize = 400;

/// Compiles `text`, which may use the names that `imports` define.
pub(super) fn parse(text: &str, imports: &[(String, Arc<str>)]) -> Result<Plan, String> {
    let in_import = |name: &str, cause| format!("its reference {name}: {cause}");
    let imported = imports.iter().map(|(name, text)| document(text).map_err(|cause| in_import(name, cause)));
    let imported = imported.collect::<Result<Vec<_>, _>>()?;
    let own = document(text)?;
    let mut parser = Parser { records: Vec::new(), names: BTreeMap::new(), ahead: BTreeMap::new(), depth: 0 };
    imported.iter().chain([&own]).for_each(|json| parser.look_ahead(json, ""));
    for (json, (name, _)) in imported.iter().zip(imports) {
        parser.node(json, "").map_err(|cause| in_import(name, cause))?;
    }
    let root = match parser.node(&own, "")? {
        Node::Bytes(meaning) => Node::Rest(meaning),
        root => root,
    };
    Ok(Plan { root, records: parser.records })
}

/// The full name of a schema's root, if that is a named type.
pub(super) fn root_name(text: Option<&str>) -> Option<String> {
    name(document(text?).ok()?.as_object()?, "").ok().map(|name| name.full)
}

struct Parser<'a> {
    records: Vec<Record>,
    names: BTreeMap<String, Node>,
    /// Each definition, with the namespace around it. Java lets a name be used before it is defined.
    ahead: BTreeMap<String, (&'a Json, String)>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn look_ahead(&mut self, json: &'a Json, namespace: &str) {
        let is_named = matches!(json["type"].as_str(), Some("record" | "error" | "enum" | "fixed"));
        let own = json.as_object().filter(|_| is_named).and_then(|object| name(object, namespace).ok());
        if let Some(own) = &own {
            self.ahead.entry(own.full.clone()).or_insert_with(|| (json, namespace.to_owned()));
        }
        let inner = own.as_ref().map_or(namespace, |own| namespace_of(&own.full));
        let parts = ["type", "items", "values", "fields"].iter().filter_map(|key| json.get(key));
        parts.chain(json.as_array().into_iter().flatten()).for_each(|part| self.look_ahead(part, inner));
    }

    fn node(&mut self, json: &Json, namespace: &str) -> Result<Node, String> {
        self.depth += 1;
        let node = match json {
            _ if self.depth > MAX_NESTING => Err(format!("its types pass the limit of {MAX_NESTING} levels")),
            Json::String(name) => self.named(name, namespace),
            Json::Array(branches) => self.union(branches, namespace),
            Json::Object(object) => self.object(object, namespace),
            other => Err(format!("expected a type, found {other}")),
        };
        self.depth -= 1;
        node
    }

    fn named(&mut self, name: &str, namespace: &str) -> Result<Node, String> {
        Ok(match name {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "int" => Node::Int(None),
            "long" => Node::Long(None),
            "float" => Node::Float,
            "double" => Node::Double,
            "string" => Node::String,
            "bytes" => Node::Bytes(None),
            _ => {
                let full = qualify(name, namespace);
                if let Some(known) = self.names.get(&full).or_else(|| self.names.get(name)) {
                    return Ok(known.clone());
                }
                let later = self.ahead.remove(&full).or_else(|| self.ahead.remove(name));
                let (json, around) =
                    later.ok_or_else(|| format!("type {name} is not defined, in it or in a reference"))?;
                self.node(json, &around)?
            }
        })
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<Node, String> {
        let nodes = branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        if nodes.iter().any(|node| matches!(node, Node::Union(_))) {
            return Err("a union holds another union".to_owned());
        }
        let among = nodes.iter().filter(|node| !matches!(node, Node::Null)).count();
        let twins = have_twins(&nodes, &self.records);
        let mut ranks = 0..;
        let mark = |(node, has_twin): (Node, bool)| match node {
            Node::Null => node,
            _ if among == 1 => node,
            _ => {
                let tag = has_twin.then(|| [BRANCH_TOKEN, node.name(&self.records)].concat().into());
                Node::Choice(Box::new(Choice { node, rank: ranks.next().unwrap_or_default(), among, tag }))
            }
        };
        Ok(Node::Union(nodes.into_iter().zip(twins).map(mark).collect()))
    }

    fn object(&mut self, object: &Object, namespace: &str) -> Result<Node, String> {
        let kind = member(object, "type")?;
        let node = match kind.as_str() {
            Some("record" | "error") => return self.record(object, namespace),
            Some("array") => return Ok(Node::Array(Box::new(self.node(member(object, "items")?, namespace)?))),
            Some("map") => return Ok(Node::Map(Box::new(self.node(member(object, "values")?, namespace)?))),
            Some("int") => return Ok(Node::Int(Time::of_int(logical_type(object)))),
            Some("long") => return Ok(Node::Long(Time::of_long(logical_type(object)))),
            Some("bytes") => return Ok(Node::Bytes(meaning(object, None))),
            Some("enum") => Node::Enum(Arc::new(symbols(object, namespace)?)),
            Some("fixed") => {
                let size = number(object, "size").ok_or("a fixed has no size")?;
                Node::Fixed(Arc::new(Fixed {
                    name: name(object, namespace)?,
                    size,
                    meaning: meaning(object, Some(size)),
                }))
            }
            _ => return self.node(kind, namespace),
        };
        self.names.insert(node.name(&self.records).to_owned(), node.clone());
        Ok(node)
    }

    fn record(&mut self, object: &Object, namespace: &str) -> Result<Node, String> {
        let (name, index) = (name(object, namespace)?, self.records.len());
        let full = name.full.clone();
        self.records.push(Record { name, ..Record::default() });
        self.names.insert(full.clone(), Node::Record(index));
        for field in
            member(object, "fields")?.as_array().ok_or_else(|| format!("the fields of {full} are not a list"))?
        {
            let field = field.as_object().ok_or_else(|| format!("a field of {full} is not an object"))?;
            let field = Field {
                name: text(field, "name").ok_or_else(|| format!("a field of {full} has no name"))?.to_owned(),
                node: self.node(member(field, "type")?, namespace_of(&full))?,
                source: Source::Written,
                aliases: texts(field, "aliases").map(str::to_owned).collect(),
                default: field.get("default").cloned(),
            };
            self.records[index].fields.push(field);
        }
        Ok(Node::Record(index))
    }
}

fn member<'a>(object: &'a Object, key: &str) -> Result<&'a Json, String> {
    object.get(key).ok_or_else(|| format!("{} has no \"{key}\"", text(object, "name").unwrap_or("a type")))
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn texts<'a>(object: &'a Object, key: &str) -> impl Iterator<Item = &'a str> {
    object.get(key).and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_str)
}

fn number<N: TryFrom<u64>>(object: &Object, key: &str) -> Option<N> {
    object.get(key)?.as_u64()?.try_into().ok()
}

fn namespace_of(full: &str) -> &str {
    full.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn name(object: &Object, enclosing: &str) -> Result<Name, String> {
    let own = text(object, "name").ok_or("a record, enum or fixed has no name")?;
    let full = qualify(own, text(object, "namespace").unwrap_or(enclosing));
    Ok(Name { aliases: texts(object, "aliases").map(|alias| qualify(alias, namespace_of(&full))).collect(), full })
}

fn symbols(object: &Object, namespace: &str) -> Result<Enum, String> {
    let symbols: Vec<_> = texts(object, "symbols").map(|symbol| Ok(symbol.to_owned())).collect();
    if member(object, "symbols")?.as_array().is_none_or(|listed| listed.len() != symbols.len()) {
        return Err("the symbols of an enum are not a list of strings".to_owned());
    }
    Ok(Enum { name: name(object, namespace)?, symbols, default: text(object, "default").map(str::to_owned) })
}
