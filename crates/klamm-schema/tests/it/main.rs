//! klamm-schema from outside, against a registry in memory and under paused time.

mod avro_evolution;
mod avro_oracle;
mod avro_types;
mod avro_units;
mod avro_verdicts;
mod avro_wild;
mod dispatch;
mod encoders;
mod encryption;
mod exact;
mod framing;
mod generate;
mod json;
#[cfg(feature = "json-schema")]
mod json_schema;
#[cfg(feature = "json-schema")]
mod json_schema_wild;
mod mock;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(feature = "protobuf")]
mod protobuf_values;
#[cfg(feature = "protobuf")]
mod protobuf_wild;
mod registry;
#[cfg(all(feature = "json-schema", feature = "protobuf"))]
mod repairs;
mod warnings;
