//! One partition's blocks: their store, and what is needed to find and count them. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use klamm_dlq::stores::{Block, BlockCause, IDS_PER_MS};

use crate::state::{Key, Own, Stores};

pub(super) struct Table {
    store: Own<Block>,
    stores: Arc<Stores>,
    pub sources: Vec<Arc<str>>,
    /// By id, and so the oldest first.
    keys: BTreeMap<u64, Key>,
    last_id: u64,
    /// By the index of the blocker's topic, and its offset.
    blockers: HashMap<(usize, i64), u64>,
    /// For each of [`BlockCause::ALL`].
    pub counts: [u64; 4],
    pub followers: u64,
}

/// What the table knows of a block beside its store.
#[derive(Clone, Copy)]
struct Facts {
    id: u64,
    cause: BlockCause,
    followers: u64,
    blocker: Option<(usize, i64)>,
}

impl Table {
    pub fn new(stores: &Arc<Stores>, sources: &[Arc<str>]) -> Option<Self> {
        Some(Self {
            store: Own::of(stores.shards.last()?)?,
            stores: stores.clone(),
            sources: sources.to_vec(),
            keys: BTreeMap::new(),
            last_id: 0,
            blockers: HashMap::new(),
            counts: [0; 4],
            followers: 0,
        })
    }

    /// Takes in what the store was restored to.
    pub fn restore(&mut self) {
        let mut found = Vec::new();
        self.store.for_each(|key, block| found.push((key.clone(), self.facts(block), block.closed.clone())));
        for (key, facts, closed) in found {
            self.freeze(&key, &closed);
            self.last_id = self.last_id.max(facts.id);
            self.keys.insert(facts.id, key);
            self.count(None, Some(facts));
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn all(&self) -> impl Iterator<Item = (u64, &Key)> {
        self.keys.iter().map(|(id, key)| (*id, key))
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u64> {
        self.store.read(key, |block| block.id)
    }

    /// The block that waits for the record at this place.
    pub fn blocked_by(&self, topic: &str, offset: i64) -> Option<u64> {
        self.blockers.get(&(self.source(topic), offset)).copied()
    }

    pub fn read<R>(&self, id: u64, read: impl FnOnce(&Block) -> R) -> Option<R> {
        self.store.read(self.keys.get(&id)?, read)
    }

    pub fn edit<R>(&mut self, id: u64, edit: impl FnOnce(&mut Block) -> R) -> Option<R> {
        let edit = |block: &mut Block| (self.facts(block), edit(block), self.facts(block));
        let (before, result, after) = self.store.edit(self.keys.get(&id)?, edit)?;
        self.count(Some(before), Some(after));
        Some(result)
    }

    /// Gives the id of a new block, which is released and has no followers.
    pub fn begin(&mut self, key: &[u8], now_ms: i64) -> u64 {
        self.last_id = (self.last_id + 1).max(now_ms.unsigned_abs() * IDS_PER_MS);
        let block = Block { id: self.last_id, closed: self.freeze(key, &[]), ..Block::default() };
        self.keys.insert(block.id, Key::from_slice(key));
        self.count(None, Some(self.facts(&block)));
        self.store.set(key, Some(block));
        self.last_id
    }

    pub fn end(&mut self, id: u64) {
        self.count(self.read(id, |block| self.facts(block)), None);
        if let Some(key) = self.keys.remove(&id) {
            self.store.set(&key, None);
            self.stores.shards.iter().for_each(|shard| shard.thaw(&key));
        }
    }

    /// In each lane, the first offset that a follower may still be read from.
    pub fn needs(&self, mut ends: [i64; 2]) -> [i64; 2] {
        self.store.for_each(|_, block| {
            ends.iter_mut().zip(block.needs()).for_each(|(end, from)| *end = from.unwrap_or(*end).min(*end));
        });
        ends
    }

    pub fn source(&self, topic: &str) -> usize {
        self.sources.iter().position(|source| **source == *topic).unwrap_or(0)
    }

    fn freeze(&self, key: &[u8], known: &[(Box<str>, i64)]) -> Box<[(Box<str>, i64)]> {
        let mut all = Vec::new();
        for shard in &self.stores.shards {
            let name = &*shard.head().rules.name;
            let closed = known.iter().find(|(store, _)| **store == *name).map(|(_, closed)| *closed);
            all.extend(shard.freeze(key, closed).map(|closed| (name.into(), closed)));
        }
        all.into()
    }

    fn facts(&self, block: &Block) -> Facts {
        let blocker = block.blocker.as_ref().map(|blocker| (self.source(&blocker.topic), blocker.offset));
        Facts { id: block.id, cause: block.cause, followers: block.followers(), blocker }
    }

    fn count(&mut self, before: Option<Facts>, after: Option<Facts>) {
        if let Some(Facts { cause, followers, .. }) = before {
            self.counts[cause as usize] -= 1;
            self.followers -= followers;
        }
        if let Some(Facts { cause, followers, .. }) = after {
            self.counts[cause as usize] += 1;
            self.followers += followers;
        }
        let [old, new] = [before, after].map(|facts| facts.and_then(|facts| Some((facts.blocker?, facts.id))));
        if old != new {
            old.inspect(|(blocker, _)| _ = self.blockers.remove(blocker));
            self.blockers.extend(new);
        }
    }
}
