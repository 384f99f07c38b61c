//! An embedded Kafka broker and schema registry for testing klamm pipelines.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
//! use klamm_testkit::{Cluster, Message};
//!
//! let cluster = Cluster::start().await?;
//! let config = cluster.config(); // for `Pipeline::run` or `Pipeline::spawn`
//!
//! cluster.create_topic("orders", 3);
//! cluster.send("orders", [Message::new("hello").with_key("a")]);
//! assert_eq!(cluster.records("orders")[0].text(), Some("hello"));
//! # Ok(()) }
//! ```
//!
//! [`Cluster::audit`] checks a pipeline against klamm's guarantees.
//!
//! The broker speaks Kafka's wire protocol, so other clients can use it too. It keeps records in memory, and has no
//! compaction, retention, TLS or SASL.

mod broker;
mod check;
mod cluster;
mod coordinator;
mod frame;
mod intercept;
mod listen;
mod message;
mod registry;
mod rule;

pub use broker::Restriction;
pub use check::{Audit, Guarantee, History, Report, Violation};
pub use cluster::{Builder, Cluster};
pub use intercept::{Action, Api, Observer, Request};
pub use message::Message;
pub use registry::{Answer, Outage, Registered, Registry, Schema};
pub use rule::Rule;

/// What the project's own tests need to put a real broker behind the same interception. Not a stable interface.
#[doc(hidden)]
pub mod proxy {
    pub use tokio_util::sync::{CancellationToken, DropGuard};

    pub use crate::frame::{edit_response, read, write};
    pub use crate::intercept::{Backend, Interceptor};
    pub use crate::listen::Port;
}
