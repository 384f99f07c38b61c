//! The types of a schema and its imports, with every name resolved.

use std::collections::{BTreeMap, BTreeSet};

use prost::encoding::{MAX_TAG, WireType};

use super::descriptor::{self, EnumValue, Features, Label, Type};
use super::files::Files;

#[derive(Default)]
pub(super) struct Pool {
    pub messages: Vec<Message>,
    pub enums: Vec<Enum>,
    names: BTreeMap<String, Kind>,
}

#[derive(Default)]
pub(super) struct Message {
    pub name: String,
    pub fields: BTreeMap<u32, Field>,
    pub is_map_entry: bool,
    /// A type that one of its fields has, and no file defines.
    undefined: Option<String>,
}

pub(super) struct Enum {
    pub name: String,
    pub values: Vec<EnumValue>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Scalar(Type),
    Enum(usize),
    Message(usize),
}

pub(super) struct Field {
    /// An extension has its full name, in brackets.
    pub name: String,
    pub json_name: String,
    pub kind: Kind,
    /// That of one value.
    pub wire: WireType,
    pub presence: Presence,
    pub oneof: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// Its default is not written.
    Implicit,
    Optional,
    Required,
    Repeated,
    Packed,
}

impl Field {
    pub fn is_list(&self) -> bool {
        matches!(self.presence, Presence::Repeated | Presence::Packed)
    }
}

pub(super) fn qualify(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") }
}

pub(super) fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().chars();
    let capitalized =
        words.flat_map(|word| word.char_indices().map(|(at, it)| if at == 0 { it.to_ascii_uppercase() } else { it }));
    first.chain(capitalized).collect()
}

/// A field or extension whose type is still a name.
struct Pending<'a> {
    field: &'a descriptor::Field,
    scope: String,
    features: Features,
}

impl Pool {
    pub fn of(files: &Files) -> Self {
        let mut pool = Self::default();
        let mut pending = Vec::new();
        for file in files.all.iter().map(|source| &source.file) {
            let features = file.options.features.within(Features::of_syntax(&file.syntax));
            pool.declare(&file.package, &file.messages, &file.enums, features, &mut pending);
            pending.extend(file.extensions.iter().map(|field| Pending {
                field,
                scope: file.package.clone(),
                features,
            }));
        }
        pending.iter().for_each(|field| pool.link(field));
        pool
    }

    /// Of two definitions with one name, the first stands.
    fn declare<'a>(
        &mut self,
        scope: &str,
        messages: &'a [descriptor::Message],
        enums: &[descriptor::Enum],
        outer: Features,
        pending: &mut Vec<Pending<'a>>,
    ) {
        for enumeration in enums {
            let name = qualify(scope, &enumeration.name);
            self.names.entry(name.clone()).or_insert(Kind::Enum(self.enums.len()));
            self.enums.push(Enum { name, values: enumeration.values.clone() });
        }
        for message in messages {
            let name = qualify(scope, &message.name);
            if self.message(&name).is_some() {
                continue;
            }
            let features = message.options.features.within(outer);
            self.names.insert(name.clone(), Kind::Message(self.messages.len()));
            self.messages.push(Message {
                name: name.clone(),
                is_map_entry: message.options.is_map_entry,
                ..Message::default()
            });
            let fields = message.fields.iter().chain(&message.extensions);
            pending.extend(fields.map(|field| Pending { field, scope: name.clone(), features }));
            self.declare(&name, &message.messages, &message.enums, features, pending);
        }
    }

    pub fn message(&self, name: &str) -> Option<usize> {
        if let Kind::Message(index) = self.names.get(name)? { Some(*index) } else { None }
    }

    /// From the innermost scope outwards, unless the name begins with a dot.
    fn resolve(&self, name: &str, scope: &str) -> Option<Kind> {
        if let Some(full) = name.strip_prefix('.') {
            return self.names.get(full).copied();
        }
        let outer = scope.rmatch_indices('.').map(|(end, _)| &scope[..end]);
        [scope].into_iter().chain(outer).chain([""]).find_map(|scope| self.names.get(&qualify(scope, name)).copied())
    }

    fn link(&mut self, Pending { field, scope, features }: &Pending<'_>) {
        let is_extension = !field.extendee.is_empty();
        let owner = if is_extension { self.resolve(&field.extendee, scope) } else { self.names.get(scope).copied() };
        let Some(Kind::Message(owner)) = owner.filter(|_| (1..=MAX_TAG).contains(&field.number)) else { return };
        let declared = Type::try_from(field.kind).ok();
        let scalar = declared.filter(|kind| !matches!(kind, Type::Message | Type::Group | Type::Enum));
        let Some(kind) = scalar.map(Kind::Scalar).or_else(|| self.resolve(&field.type_name, scope)) else {
            if !is_extension {
                self.messages[owner].undefined = Some(field.type_name.clone());
            }
            return;
        };
        let features = field.options.features.within(*features);
        let in_map = |inner: usize| self.messages[owner].is_map_entry || self.messages[inner].is_map_entry;
        let wire = match kind {
            Kind::Message(inner) if declared == Some(Type::Group) || (features.is_delimited() && !in_map(inner)) => {
                WireType::StartGroup
            }
            Kind::Message(_) | Kind::Scalar(Type::String | Type::Bytes) => WireType::LengthDelimited,
            Kind::Scalar(Type::Float | Type::Fixed32 | Type::Sfixed32) => WireType::ThirtyTwoBit,
            Kind::Scalar(Type::Double | Type::Fixed64 | Type::Sfixed64) => WireType::SixtyFourBit,
            Kind::Scalar(_) | Kind::Enum(_) => WireType::Varint,
        };
        let can_pack = !matches!(wire, WireType::StartGroup | WireType::LengthDelimited);
        let is_tracked = is_extension || field.is_optional || field.oneof.is_some() || matches!(kind, Kind::Message(_));
        let presence = match Label::try_from(field.label) {
            Ok(Label::Repeated) if can_pack && field.options.is_packed.unwrap_or(features.is_packed()) => {
                Presence::Packed
            }
            Ok(Label::Repeated) => Presence::Repeated,
            _ if self.messages[owner].is_map_entry => Presence::Optional,
            Ok(Label::Required) => Presence::Required,
            _ if features.is_required() => Presence::Required,
            _ if features.is_implicit() && !is_tracked => Presence::Implicit,
            _ => Presence::Optional,
        };
        let name = if is_extension { format!("[{}]", qualify(scope, &field.name)) } else { field.name.clone() };
        let json_name = if field.json_name.is_empty() { camel_case(&name) } else { field.json_name.clone() };
        let linked = Field { name, json_name, kind, wire, presence, oneof: field.oneof };
        self.messages[owner].fields.entry(field.number).or_insert(linked);
    }

    /// The messages that a payload of one of `roots` may hold, or else a type among them that is not defined.
    pub fn reach(&self, mut roots: Vec<usize>) -> Result<BTreeSet<usize>, &str> {
        let mut reached = BTreeSet::new();
        while let Some(index) = roots.pop() {
            let message = &self.messages[index];
            if let Some(name) = &message.undefined {
                return Err(name);
            }
            if reached.insert(index) {
                let kinds = message.fields.values().map(|field| field.kind);
                roots.extend(kinds.filter_map(|kind| if let Kind::Message(inner) = kind { Some(inner) } else { None }));
            }
        }
        Ok(reached)
    }

    /// The entry type of a map field.
    pub fn entry(&self, field: &Field) -> Option<usize> {
        let Kind::Message(index) = field.kind else { return None };
        let message = &self.messages[index];
        (field.is_list() && message.is_map_entry && message.fields.keys().eq(&[1, 2])).then_some(index)
    }

    pub fn type_name(&self, kind: Kind) -> String {
        match kind {
            Kind::Scalar(scalar) => scalar.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
            Kind::Enum(index) => self.enums[index].name.clone(),
            Kind::Message(index) => self.messages[index].name.clone(),
        }
    }
}
