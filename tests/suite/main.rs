//! The suite that the embedded broker and Apache Kafka both pass.

mod broker;
mod connections;
mod engines;
mod exactly_once;
mod fetching;
mod formats;
mod groups;
mod keys;
mod ledgers;
mod observing;
mod patterns;
mod pipelines;
mod producing;
mod publishing;
mod replay;
mod state;
