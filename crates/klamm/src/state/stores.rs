//! All stores of one partition, with their types hidden.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use super::changes::{AnyChanges, Changes};
use super::rules::Setting;
use super::shard::{Head, Restoring, Saving, Shard};
use super::timer::Timer;
use super::timing::Timing;

pub(crate) trait AnyShard: Restoring + Saving + Timing + Any + Send + Sync {
    fn head(&self) -> &Head;

    /// Room for the changes of one runner, whose feed belongs to the source topic with this index.
    fn changes(self: Arc<Self>, source: usize) -> Arc<dyn AnyChanges>;

    /// These keys will be asked for next.
    fn warm(&self, keys: &[&[u8]]);
}

impl<V: Send + 'static> AnyShard for Shard<V> {
    fn head(&self) -> &Head {
        &self.head
    }

    fn changes(self: Arc<Self>, source: usize) -> Arc<dyn AnyChanges> {
        Arc::new(Changes::new(self, source))
    }

    fn warm(&self, keys: &[&[u8]]) {
        self.inner.lock().entries.warm(keys);
    }
}

pub(crate) struct Stores {
    pub setting: Arc<Setting>,
    /// In the order of their steps.
    pub shards: Vec<Arc<dyn AnyShard>>,
    pub is_restored: AtomicBool,
}

impl Stores {
    pub fn changes(&self, source: usize) -> Vec<Arc<dyn AnyChanges>> {
        self.shards.iter().map(|shard| shard.clone().changes(source)).collect()
    }

    /// Up to `most` timers that are due, all of one store.
    pub fn due(&self, most: usize) -> Vec<Timer> {
        let mut due = self.shards.iter().enumerate().map(|(store, shard)| shard.due(store, most));
        due.find(|timers| !timers.is_empty()).unwrap_or_default()
    }

    /// A timer of this record key that is set for this time or earlier.
    pub fn due_for(&self, key: &[u8], time: i64) -> Option<Timer> {
        let due = self.shards.iter().enumerate().filter_map(|(store, shard)| shard.due_for(store, key, time));
        due.min_by_key(|timer| timer.due)
    }

    pub fn needs_clock(&self) -> bool {
        self.shards.iter().any(|shard| shard.head().rules.needs_clock())
    }

    pub fn is_restored(&self) -> bool {
        self.is_restored.load(Acquire)
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| shard.head().bytes()).sum()
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").field("partition", &self.setting.partition).finish_non_exhaustive()
    }
}
