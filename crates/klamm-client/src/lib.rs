//! The Kafka client inside klamm.
//!
//! Programs use it through the `klamm` crate. Only what that crate re-exports is a stable interface.

pub mod admin;
pub mod backoff;
pub mod batch;
pub mod budget;
pub mod cluster;
pub mod config;
pub mod connection;
mod coordinator;
pub mod engine;
pub mod env;
pub mod error;
pub mod fetch;
pub mod group;
pub mod partition;
pub mod produce;
pub mod watch;
