//! The deserialization stage of klamm: wire framing, the schema registry, Avro, JSON and Protobuf.
//!
//! A [`Decoder`] gives each payload a [`Verdict`]: decoded, invalid (a dead letter) or unavailable (a hold).
//! Programs use this crate through `klamm`, which re-exports what they need.

mod any;
mod asker;
mod avro;
mod combine;
mod decoder;
mod dispatch;
mod encoder;
mod framing;
mod json;
mod limits;
mod notices;
mod nullable;
mod plain;
#[cfg(feature = "protobuf")]
mod protobuf;
mod registry;
mod schema_id;
mod syntax;
mod target;
mod value;
mod verdict;
mod writers;

#[doc(hidden)]
pub use any::{AnyFormat, any_format};
pub use avro::{Avro, avro};
pub use combine::{Keyed, keyed};
pub use decoder::{Decoder, HeaderSource, Message, Payload};
pub use dispatch::{ByType, by_header, by_record_name};
pub use encoder::{Encoded, Encoder, Output};
pub use json::{Json, json, patch_json};
pub use nullable::Nullable;
pub use plain::{Raw, Text, bytes, text};
pub use schema_id::SchemaId;
pub use target::SubjectName;
pub use value::{Decimal, Value};
pub use verdict::{Invalid, InvalidKind, Unavailable, Verdict, Wait};

#[cfg(feature = "json-schema")]
pub use json::schema::{JsonSchema, json_schema};
#[cfg(feature = "protobuf")]
pub use protobuf::{Protobuf, protobuf};
#[doc(hidden)]
pub use registry::{Conventions, Http, Lookups, Registry, RegistryOptions};
