//! What a shard is told: about its store, and about the partition that it is in.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use klamm_client::env::Env;
use klamm_client::produce::Destination;
use klamm_dlq::stores::{Kind, split_window_key};
use klamm_schema::Registry;
use tokio::sync::Notify;
use uuid::Uuid;

use super::memory::Memory;

/// All of a store's description that does not depend on its type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub name: Arc<str>,
    pub kind: Kind,
    pub expiry: Option<Duration>,
    /// Whether its step has a callback for timers.
    pub has_timers: bool,
    /// For windows, in milliseconds: the size or the gap, and the grace.
    pub length: i64,
    pub grace: i64,
    pub close_when_idle: Option<Duration>,
}

impl Rules {
    /// The key of the records that one of its keys belongs to.
    pub fn record_key<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        split_window_key(key).filter(|_| self.kind.has_windows()).map_or(key, |(key, ..)| key)
    }

    /// Whether anything happens to it as time passes.
    pub fn needs_clock(&self) -> bool {
        self.has_timers || self.expiry.is_some() || self.kind.has_windows()
    }
}

/// Where a store's changelog is.
#[derive(Clone)]
pub(crate) struct Site {
    pub destination: Destination,
    pub id: Uuid,
}

/// What the shards of one partition share.
pub(crate) struct Setting {
    pub partition: i32,
    /// How many source topics share it.
    pub sources: usize,
    pub env: Env,
    pub registry: Option<Registry>,
    pub memory: Arc<Memory>,
    /// Whether attempts can run side by side, and so must claim the keys that they read.
    pub is_concurrent: bool,
    /// Whether those of blocked keys can run beside the others, with which they share only `dedup`'s ids.
    pub has_probes: bool,
    /// Whether each attempt encodes what it sets, to find the record whose value cannot be stored.
    pub checks_values: bool,
    /// Changes of about this many bytes are written without waiting for the next commit.
    pub dirty_limit: usize,
    /// The wall clock, as far as the partition has read the records that were written by then.
    pub clock: AtomicI64,
    /// A timer is due.
    pub due: Notify,
}
