use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A schema's text, with its type and its references to other schemas.
#[derive(Clone, Debug)]
pub struct Schema(pub(super) Definition);

/// A schema as the REST API carries it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Definition {
    #[serde(rename = "schema")]
    text: String,
    #[serde(rename = "schemaType", default, skip_serializing_if = "Kind::is_avro")]
    kind: Option<Kind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Avro,
    Json,
    Protobuf,
}

impl Kind {
    fn is_avro(kind: &Option<Self>) -> bool {
        matches!(kind, None | Some(Self::Avro))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Reference {
    name: String,
    pub(super) subject: String,
    pub(super) version: i32,
}

impl Schema {
    /// An Avro schema.
    pub fn avro(text: impl Into<String>) -> Self {
        Self::new(Kind::Avro, text.into())
    }

    /// A JSON Schema.
    pub fn json(text: impl Into<String>) -> Self {
        Self::new(Kind::Json, text.into())
    }

    /// A `.proto` file.
    pub fn protobuf(text: impl Into<String>) -> Self {
        Self::new(Kind::Protobuf, text.into())
    }

    /// Says that what this schema calls `name` (a type, a `$ref` or an import) is `version` of `subject`.
    pub fn reference(mut self, name: impl Into<String>, subject: impl Into<String>, version: i32) -> Self {
        let reference = Reference { name: name.into(), subject: subject.into(), version };
        self.0.references.get_or_insert_default().push(reference);
        self
    }

    fn new(kind: Kind, text: String) -> Self {
        Self(Definition { text, kind: Some(kind), references: None })
    }
}

impl Definition {
    pub(super) fn references(&self) -> &[Reference] {
        self.references.as_deref().unwrap_or_default()
    }

    /// Only the JSON syntax is checked.
    pub(super) fn is_well_formed(&self) -> bool {
        self.kind == Some(Kind::Protobuf) || serde_json::from_str::<Value>(&self.text).is_ok()
    }

    /// Equal for schemas that differ only in the layout of their JSON.
    pub(super) fn identity(&self) -> String {
        let text =
            serde_json::from_str::<Value>(&self.text).map_or_else(|_| self.text.clone(), |json| json.to_string());
        format!("{:?} {:?} {text}", self.kind.unwrap_or(Kind::Avro), self.references())
    }
}

/// Where the registry put a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registered {
    /// The schema's id.
    pub id: i32,
    /// The schema's GUID.
    pub guid: [u8; 16],
    /// Its version under the subject.
    pub version: i32,
}

impl Registered {
    /// `payload` after Confluent's prefix: a zero and the id. A Protobuf payload must begin with its message indexes.
    pub fn frame(&self, payload: impl AsRef<[u8]>) -> Vec<u8> {
        [&[0][..], &self.id.to_be_bytes(), payload.as_ref()].concat()
    }
}
