//! State: what users say of it, and how one partition keeps it in memory. No I/O.
//!
//! A [`Store`] is a description. Each partition has a `shard` of it, whose `entries` change only when a record settles.
//! Until then an attempt's `changes` lie apart, and a failure drops them.

mod access;
mod changes;
mod codec;
mod entries;
mod memory;
mod own;
mod reading;
mod rules;
mod shard;
mod store;
mod stores;
mod table;
mod timer;
mod timing;
mod watermark;
mod windows;

pub use self::access::{Moment, State};
pub(crate) use self::changes::{AnyChanges, Changes, Open, Settled};
pub(crate) use self::entries::{Entry, Key, NEVER, WARMED_KEYS};
pub(crate) use self::memory::{Memory, Share};
pub(crate) use self::own::Own;
pub use self::reading::StoreReader;
pub(crate) use self::rules::{Rules, Setting, Site};
pub use self::store::Store;
pub(crate) use self::store::StoreSpec;
pub(crate) use self::stores::{AnyShard, Stores};
pub use self::table::Table;
pub(crate) use self::table::{AnyTable, Rows};
pub(crate) use self::timer::{Timer, TimerHeader};
pub(crate) use self::windows::Span;
pub use self::windows::{Merge, Merges, Window, Windows};
