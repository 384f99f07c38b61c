//! The part of `descriptor.proto` that says how a message is laid out. prost's own copy has no editions.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message as _;
pub(super) use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};

#[derive(Clone, prost::Message)]
pub(super) struct File {
    #[prost(string, tag = 2)]
    pub package: String,
    #[prost(string, repeated, tag = 3)]
    pub imports: Vec<String>,
    #[prost(int32, repeated, tag = 10)]
    pub public_imports: Vec<i32>,
    #[prost(message, repeated, tag = 4)]
    pub messages: Vec<Message>,
    #[prost(message, repeated, tag = 5)]
    pub enums: Vec<Enum>,
    #[prost(message, repeated, tag = 7)]
    pub extensions: Vec<Field>,
    #[prost(message, required, tag = 8)]
    pub options: FileOptions,
    #[prost(string, tag = 12)]
    pub syntax: String,
}

impl File {
    /// A registry may hold a schema as a descriptor in base64, which is how Python registers one.
    pub fn from_base64(text: &str) -> Option<Self> {
        Self::decode(&*BASE64_STANDARD.decode(text.trim()).ok()?).ok()
    }
}

#[derive(Clone, prost::Message)]
pub(super) struct Message {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub fields: Vec<Field>,
    #[prost(message, repeated, tag = 3)]
    pub messages: Vec<Message>,
    #[prost(message, repeated, tag = 4)]
    pub enums: Vec<Enum>,
    #[prost(message, repeated, tag = 6)]
    pub extensions: Vec<Field>,
    #[prost(message, required, tag = 7)]
    pub options: MessageOptions,
}

#[derive(Clone, prost::Message)]
pub(super) struct Field {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub extendee: String,
    #[prost(uint32, tag = 3)]
    pub number: u32,
    #[prost(int32, tag = 4)]
    pub label: i32,
    #[prost(int32, tag = 5)]
    pub kind: i32,
    #[prost(string, tag = 6)]
    pub type_name: String,
    #[prost(message, required, tag = 8)]
    pub options: FieldOptions,
    #[prost(int32, optional, tag = 9)]
    pub oneof: Option<i32>,
    #[prost(string, tag = 10)]
    pub json_name: String,
    #[prost(bool, tag = 17)]
    pub is_optional: bool,
}

#[derive(Clone, prost::Message)]
pub(super) struct Enum {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub values: Vec<EnumValue>,
}

#[derive(Clone, prost::Message)]
pub(super) struct EnumValue {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int32, tag = 2)]
    pub number: i32,
}

#[derive(Clone, prost::Message)]
pub(super) struct FileOptions {
    #[prost(message, required, tag = 50)]
    pub features: Features,
}

#[derive(Clone, prost::Message)]
pub(super) struct MessageOptions {
    #[prost(bool, tag = 7)]
    pub is_map_entry: bool,
    #[prost(message, required, tag = 12)]
    pub features: Features,
}

#[derive(Clone, prost::Message)]
pub(super) struct FieldOptions {
    #[prost(bool, optional, tag = 2)]
    pub is_packed: Option<bool>,
    #[prost(message, required, tag = 21)]
    pub features: Features,
}

/// Each is the number of a value of its enum in `FeatureSet`, or else is inherited.
#[derive(Clone, Copy, prost::Message)]
pub(super) struct Features {
    #[prost(int32, optional, tag = 1)]
    presence: Option<i32>,
    #[prost(int32, optional, tag = 3)]
    repeated_encoding: Option<i32>,
    #[prost(int32, optional, tag = 5)]
    message_encoding: Option<i32>,
}

impl Features {
    /// What a file has before its own options. Every edition so far has the same of these.
    pub fn of_syntax(syntax: &str) -> Self {
        let mut features = Self::default();
        match syntax {
            "proto3" => features.set("IMPLICIT"),
            "editions" => {}
            _ => features.set("EXPANDED"),
        }
        features
    }

    /// No two of these features have a value of the same name.
    pub fn set(&mut self, value: &str) {
        match value {
            "EXPLICIT" => self.presence = Some(1),
            "IMPLICIT" => self.presence = Some(2),
            "LEGACY_REQUIRED" => self.presence = Some(3),
            "PACKED" => self.repeated_encoding = Some(1),
            "EXPANDED" => self.repeated_encoding = Some(2),
            "LENGTH_PREFIXED" => self.message_encoding = Some(1),
            "DELIMITED" => self.message_encoding = Some(2),
            _ => {}
        }
    }

    pub fn within(self, outer: Self) -> Self {
        Self {
            presence: self.presence.or(outer.presence),
            repeated_encoding: self.repeated_encoding.or(outer.repeated_encoding),
            message_encoding: self.message_encoding.or(outer.message_encoding),
        }
    }

    pub fn is_implicit(self) -> bool {
        self.presence == Some(2)
    }

    pub fn is_required(self) -> bool {
        self.presence == Some(3)
    }

    pub fn is_packed(self) -> bool {
        self.repeated_encoding != Some(2)
    }

    pub fn is_delimited(self) -> bool {
        self.message_encoding == Some(2)
    }
}
