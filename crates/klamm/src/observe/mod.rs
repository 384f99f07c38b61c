//! What a running pipeline shows of itself: status, metrics, pending dead letters, and the HTTP endpoints.
//!
//! It reads views. Nothing on a record's way imports it.

mod monitor;
pub(crate) mod pending;
mod producer;
mod publish;
mod series;
#[cfg(feature = "serve-metrics")]
mod server;

pub(crate) use self::monitor::{Life, Monitor};
pub(crate) use self::producer::ProducerMetrics;
#[cfg(feature = "serve-metrics")]
pub(crate) use self::server::Server;
