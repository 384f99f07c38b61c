//! A Kafka stream-processor runtime that a program embeds.
//!
//! A bad record goes to the dead letter queue and its partition moves on. An overloaded downstream pauses the partition and
//! dead-letters nothing. No record is lost. Order within a partition holds.
//!
//! Start at [`Pipeline::group`], or at [`Producer`] to write records.
//! [`Failure`] tells what happens to a record that fails, and [`testing`] runs a pipeline with
//! no broker.
//!
//! Items that these pages do not show serve klamm's other crates, and may change in any release. So may the crates
//! `klamm-client` and `klamm-schema`, except for what this one exports from them.

mod assignment;
mod commit;
mod effects;
mod error;
mod failure;
mod fault;
mod holds;
mod input;
mod keys;
mod last_resort;
mod matcher;
mod observe;
mod panics;
mod partition;
mod pipeline;
mod policy;
mod producer;
mod record;
mod registry;
mod runtime;
mod setback;
mod settle;
mod spec;
mod state;
mod status;
mod steps;
pub mod testing;
mod throttle;
mod trace;

pub use klamm_client::config::Config;
pub use klamm_client::error::Error as ConfigError;
pub use klamm_schema::{
    Decimal, Decoder, Encoder, Invalid, InvalidKind, Output, Payload, SchemaId, SubjectName, Unavailable, Value,
    Verdict, Wait, avro, by_header, by_record_name, bytes, json, keyed, text,
};

#[cfg(feature = "json-schema")]
pub use klamm_schema::json_schema;
#[cfg(feature = "protobuf")]
pub use klamm_schema::protobuf;

pub use self::error::{Error, ErrorKind};
pub use self::failure::{Failure, FailureKind};
pub use self::pipeline::{Batches, Flow, Group, Pattern, Pipeline, Topics, pattern};
pub use self::policy::{DeadLetters, Retries};
pub use self::producer::{Delivery, Producer, Sent, TopicProducer, Transaction};
pub use self::record::{Batch, Record, RecordId};
pub use self::runtime::Handle;
pub use self::state::{Merge, Merges, Moment, State, Store, StoreReader, Table, Window, Windows};
pub use self::status::{
    BlockedKey, BlockedKeys, Counts, DeadLetterQueue, Hold, HoldReason, PartitionStatus, ProducerStatus, StateStatus,
    Status, StoreStatus, Summary, Transactions,
};
pub use self::steps::{Route, Service};

/// The types that the decoder and encoder functions return. Their methods are the formats' options.
pub mod codec {
    #[cfg(feature = "json-schema")]
    pub use klamm_schema::JsonSchema;
    #[cfg(feature = "protobuf")]
    pub use klamm_schema::Protobuf;
    pub use klamm_schema::{Avro, ByType, Json, Keyed, Nullable, Raw, Text};
}

/// What most pipelines need.
pub mod prelude {
    #[cfg(feature = "json-schema")]
    pub use crate::json_schema;
    #[cfg(feature = "protobuf")]
    pub use crate::protobuf;
    pub use crate::{
        Batch, Config, DeadLetters, Decoder, Failure, Pipeline, Record, avro, by_header, by_record_name, bytes, json,
        keyed, text,
    };
}

/// Longer waits are cut to this year, so that adding one to the clock cannot overflow.
const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);
