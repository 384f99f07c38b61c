//! What a running pipeline shows of itself: metrics, spans, pending dead letters, and the HTTP endpoints.

mod latency;
pub(crate) mod pending;
mod publish;
mod series;
#[cfg(feature = "serve-metrics")]
mod server;
pub(crate) mod span;

pub(crate) use self::latency::Latency;
pub(crate) use self::publish::{Publisher, keep_publishing};
#[cfg(feature = "serve-metrics")]
pub(crate) use self::server::Server;
