//! A store as the service around its pipeline reads it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_dlq::stores::split_window_key;

use super::entries::{Entry, Key};
use super::shard::Shard;
use super::store::Store;
use super::stores::Stores;
use super::windows::Window;
use crate::{Error, ErrorKind};

/// One store, in the partitions that a process has at the moment: see [`Handle::store`](crate::Handle::store).
///
/// It shows what has settled, which can be one commit ahead of the changelog. Make a new one for each question, since it
/// does not follow a rebalance. It waits for a step that is at the store, so no step may use it.
pub struct StoreReader<V> {
    shards: Vec<Arc<Shard<V>>>,
    is_whole: bool,
}

impl<V: Clone + Send + 'static> StoreReader<V> {
    /// `count` is how many partitions the store has in all.
    pub(crate) fn new<'a>(store: &Store<V>, partitions: impl Iterator<Item = &'a Arc<Stores>>, count: usize) -> Self {
        let shards = partitions.filter(|stores| stores.is_restored()).flat_map(|stores| &stores.shards);
        let named = shards.filter(|shard| shard.head().rules.name == store.rules.name);
        let mut shards: Vec<Arc<Shard<V>>> =
            named.filter_map(|shard| (shard.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()).collect();
        shards.sort_by_key(|shard| shard.head.setting.partition);
        shards.dedup_by_key(|shard| shard.head.setting.partition);
        Self { is_whole: shards.len() == count && count > 0, shards }
    }

    /// The partitions that it has. One that is being restored is not among them.
    pub fn partitions(&self) -> Vec<i32> {
        self.shards.iter().map(|shard| shard.head.setting.partition).collect()
    }

    /// Narrows it to one partition, for a caller who knows where a key belongs.
    #[must_use]
    pub fn partition(mut self, partition: i32) -> Self {
        self.shards.retain(|shard| shard.head.setting.partition == partition);
        Self { is_whole: !self.shards.is_empty(), ..self }
    }

    /// A key's value. If it is not here and could be in a partition that is not, the error is [`ErrorKind::NotHere`].
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<V>, Error> {
        let key = key.as_ref();
        let found = self.shards.iter().find_map(|shard| {
            let entries = &shard.inner.lock().entries;
            live(shard, entries.get(entries.hash(key), key)?).cloned()
        });
        self.unless_elsewhere(found.is_some()).map(|()| found)
    }

    /// A key's open windows, in order. It reads the whole store, and fails as [`get`](Self::get) does.
    pub fn windows(&self, key: impl AsRef<[u8]>) -> Result<Vec<Window<V>>, Error> {
        let windows = self.select(|stored, value| {
            let (_, start, end) = split_window_key(stored).filter(|(found, ..)| *found == key.as_ref())?;
            Some(Window { start, end, value: value.clone(), is_final: false })
        });
        self.unless_elsewhere(!windows.is_empty()).map(|()| windows)
    }

    /// A copy of each key and value in its partitions, in the order of the keys.
    pub fn entries(&self) -> Vec<(Vec<u8>, V)> {
        self.select(|key, value| Some((key.to_vec(), value.clone())))
    }

    fn select<R>(&self, choose: impl Fn(&[u8], &V) -> Option<R>) -> Vec<R> {
        let mut chosen = Vec::new();
        for shard in &self.shards {
            let entries = &shard.inner.lock().entries;
            let select = |(_, key, entry): (_, &Key, _)| Some((choose(key, live(shard, entry)?)?, key.clone()));
            chosen.extend(entries.from(0).filter_map(select));
        }
        chosen.sort_by(|(_, one), (_, next)| one.cmp(next));
        chosen.into_iter().map(|(chosen, _)| chosen).collect()
    }

    fn unless_elsewhere(&self, is_found: bool) -> Result<(), Error> {
        let message = "the key may be in a partition that another member has, or that is being restored";
        if is_found || self.is_whole { Ok(()) } else { Err(Error::new(ErrorKind::NotHere, message)) }
    }
}

fn live<'a, V>(shard: &Shard<V>, entry: &'a Entry<V>) -> Option<&'a V> {
    let has_expired = shard.head.has_expired(entry, i64::MIN, shard.head.setting.clock.load(Relaxed));
    entry.value.as_ref().filter(|_| !has_expired)
}

impl<V> fmt::Debug for StoreReader<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreReader").field("partitions", &self.shards.len()).finish_non_exhaustive()
    }
}
