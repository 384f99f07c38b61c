//! What one runner's attempts have done to one store, and have yet to settle.
//!
//! In a batch each member sees the changes of those before it, and they settle in order.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;
use klamm_client::batch::{Headers, RecordRef};
use klamm_dlq::stores::Kind;
use parking_lot::{Mutex, MutexGuard};

use super::entries::{Entry, Key, NEVER, spread};
use super::rules::Rules;
use super::shard::{Head, Inner, Shard};
use super::watermark::{CLOCK_SKEW_MS, Watermark};
use crate::setback::Setback;

/// Up to this many changes are searched one by one.
const UNINDEXED: usize = 8;

pub(crate) struct Changes<V> {
    shard: Arc<Shard<V>>,
    /// The index of its feed's source topic.
    source: usize,
    pending: Mutex<Pending<V>>,
}

struct Pending<V> {
    changes: VecDeque<Change<V>>,
    /// The first `indexed` changes, by their hashes.
    index: HashTable<usize>,
    indexed: usize,
    /// The offset and the time of each record that went into a window.
    observed: VecDeque<(i64, i64)>,
    /// What the watermark will be after the first so many of those.
    ahead: Option<(Watermark, usize)>,
    /// In a batch: how many changes and observations each member has.
    members: VecDeque<(usize, usize)>,
    /// Their sums.
    marked: (usize, usize),
    claims: Vec<u32>,
    /// The wall clock, as last read. It spares most records a reading.
    now_ms: i64,
}

struct Change<V> {
    hash: u32,
    key: Key,
    entry: Entry<V>,
}

/// What came of applying a record's changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settled {
    /// It went into a window, and so was handled even if nothing came out.
    pub is_counted: bool,
    /// So much has changed that the next checkpoint should not wait.
    pub is_large: bool,
}

/// A runner's changes, with their type hidden.
pub(crate) trait AnyChanges: Any + Send + Sync {
    /// The steps of a batch's next member have run.
    fn mark(&self);

    /// Drops all but those of the first so many members.
    fn keep(&self, members: usize);

    /// Applies the first member's. Every record of its source before `passed` has settled.
    fn apply(&self, passed: i64) -> Settled;
}

impl<V> Changes<V> {
    pub(super) fn new(shard: Arc<Shard<V>>, source: usize) -> Self {
        let pending = Pending {
            changes: VecDeque::new(),
            index: HashTable::new(),
            indexed: 0,
            observed: VecDeque::new(),
            ahead: None,
            members: VecDeque::new(),
            marked: (0, 0),
            claims: Vec::new(),
            now_ms: i64::MIN,
        };
        Self { shard, source, pending: Mutex::new(pending) }
    }

    pub fn rules(&self) -> &Rules {
        &self.shard.head.rules
    }

    pub fn partition(&self) -> i32 {
        self.shard.head.setting.partition
    }

    /// For the record with this key.
    #[inline]
    pub fn open(&self, key: Option<&[u8]>) -> Open<'_, V> {
        let pending = self.pending.lock();
        let inner = self.shard.inner.lock();
        let frozen = key.filter(|_| !inner.frozen.is_empty()).and_then(|key| inner.frozen.get(key));
        Open {
            head: &self.shard.head,
            source: self.source,
            owner: self.owner(),
            pending,
            frozen: frozen.map(|frozen| frozen.closed),
            inner,
        }
    }

    fn owner(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn release(&self, pending: &mut Pending<V>, inner: &mut Inner<V>) {
        pending.claims.drain(..).for_each(|hash| _ = inner.claims.remove(&hash));
    }
}

impl<V: Send + 'static> AnyChanges for Changes<V> {
    fn mark(&self) {
        let pending = &mut *self.pending.lock();
        let all = (pending.changes.len(), pending.observed.len());
        let before = std::mem::replace(&mut pending.marked, all);
        pending.members.push_back((all.0 - before.0, all.1 - before.1));
    }

    fn keep(&self, members: usize) {
        let pending = &mut *self.pending.lock();
        // A single record leaves no marks.
        if members > pending.members.len() {
            return;
        }
        pending.members.truncate(members);
        pending.marked = pending.members.iter().fold((0, 0), |sums, one| (sums.0 + one.0, sums.1 + one.1));
        pending.changes.truncate(pending.marked.0);
        pending.observed.truncate(pending.marked.1);
        pending.forget_derived();
        if members == 0 && !pending.claims.is_empty() {
            self.release(pending, &mut self.shard.inner.lock());
        }
    }

    #[inline]
    fn apply(&self, passed: i64) -> Settled {
        let pending = &mut *self.pending.lock();
        let (changes, observed) =
            pending.members.pop_front().unwrap_or((pending.changes.len(), pending.observed.len()));
        if changes == 0 && pending.claims.is_empty() {
            return Settled::default();
        }
        pending.marked = (pending.marked.0.saturating_sub(changes), pending.marked.1.saturating_sub(observed));
        pending.forget_derived();
        let Head { setting, .. } = &self.shard.head;
        let inner = &mut *self.shard.inner.lock();
        let now = self.shard.now(inner);
        let mut is_due = false;
        for Change { hash, key, entry } in pending.changes.drain(..changes) {
            is_due |= entry.wake <= now;
            inner.entries.put(hash, &key, entry);
        }
        if observed > 0 {
            for (offset, time) in pending.observed.drain(..observed) {
                inner.watermark.observe(self.source, offset, time, passed);
            }
            let closed = inner.watermark.closed();
            is_due |= closed > now && inner.entries.due(closed).next().is_some();
        }
        if is_due {
            setting.due.notify_one();
        }
        if pending.members.is_empty() {
            self.release(pending, inner);
        }
        let is_counted = changes > 0 && self.rules().kind.has_windows();
        Settled { is_counted, is_large: inner.entries.dirty_bytes() > setting.dirty_limit }
    }
}

impl<V> Drop for Changes<V> {
    fn drop(&mut self) {
        self.release(&mut self.pending.lock(), &mut self.shard.inner.lock());
    }
}

impl<V> Pending<V> {
    #[inline]
    fn forget_derived(&mut self) {
        if self.indexed > 0 {
            self.index.clear();
            self.indexed = 0;
        }
        self.ahead = None;
    }

    /// Of each key with this hash, the latest change.
    #[inline]
    fn latest(&self, hash: u32) -> impl Iterator<Item = &Change<V>> {
        let unindexed = self.changes.range(self.indexed..).rev();
        let indexed = self.index.iter_hash(spread(hash)).map(|at| &self.changes[*at]);
        unindexed.chain(indexed).filter(move |change| change.hash == hash)
    }

    fn index_all(&mut self) {
        let Self { changes, index, .. } = self;
        for (at, Change { hash, key, .. }) in changes.iter().enumerate().skip(self.indexed) {
            let entry =
                index.entry(spread(*hash), |other| changes[*other].key == *key, |other| spread(changes[*other].hash));
            entry.insert(at);
        }
        self.indexed = changes.len();
    }
}

/// A store as one attempt sees it.
pub(crate) struct Open<'a, V> {
    head: &'a Head,
    source: usize,
    owner: usize,
    /// If the record's key is blocked, the time up to which its windows have closed.
    frozen: Option<i64>,
    pending: MutexGuard<'a, Pending<V>>,
    inner: MutexGuard<'a, Inner<V>>,
}

impl<V> Open<'_, V> {
    /// Gives the key's hash, unless another attempt is at that key.
    #[inline]
    pub fn claim(&mut self, key: &[u8]) -> Result<u32, Setback> {
        let hash = self.inner.entries.hash(key);
        let Head { setting, rules, .. } = self.head;
        if setting.is_concurrent || (setting.has_probes && rules.kind == Kind::Seen) {
            match self.inner.claims.get(&hash) {
                Some(owner) if *owner == self.owner => {}
                Some(_) => return Err(Setback::Busy),
                None => {
                    self.inner.claims.insert(hash, self.owner);
                    self.pending.claims.push(hash);
                }
            }
        }
        Ok(hash)
    }

    /// A record's time, unless it is so far ahead of the wall clock that it says nothing.
    #[inline]
    pub fn believe(&mut self, time: i64) -> Option<i64> {
        if time > self.pending.now_ms.saturating_add(CLOCK_SKEW_MS) {
            self.pending.now_ms = self.head.setting.env.now_ms();
        }
        Some(time).filter(|time| *time <= self.pending.now_ms + CLOCK_SKEW_MS)
    }

    /// The time by which a record makes and finds values old. Without one that can be believed, it is now.
    #[inline]
    pub fn time_of(&mut self, timestamp: i64) -> i64 {
        match self.head.rules.expiry {
            Some(_) => {
                self.believe(timestamp).filter(|time| *time >= 0).unwrap_or_else(|| self.head.setting.env.now_ms())
            }
            None => i64::MIN,
        }
    }

    /// The entry, unless it has expired by this [`time_of`](Self::time_of).
    #[inline]
    pub fn get(&self, hash: u32, key: &[u8], time: i64) -> Option<&Entry<V>> {
        let changed = self.pending.latest(hash).find(|change| *change.key == *key).map(|change| &change.entry);
        let entry = changed.or_else(|| self.inner.entries.get(hash, key))?;
        let clock = if self.frozen.is_some() { i64::MIN } else { self.head.setting.clock.load(Relaxed) };
        let has_expired = self.head.has_expired(entry, time, clock);
        (!entry.is_empty() && !has_expired).then_some(entry)
    }

    /// The keys with this hash, whether or not they have an entry, in order.
    pub fn siblings(&self, hash: u32) -> Vec<Key> {
        let changed = self.pending.latest(hash).map(|change| &change.key);
        let mut keys: Vec<Key> =
            changed.chain(self.inner.entries.siblings(hash).map(|(key, _)| key)).cloned().collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    #[inline]
    pub fn put(&mut self, hash: u32, key: &[u8], entry: Entry<V>) -> Result<(), Setback> {
        if self.head.setting.checks_values {
            self.inner.codec.encode(key, &entry, 0, Headers::default())?;
        }
        self.pending.changes.push_back(Change {
            hash,
            key: Key::from_slice(key),
            entry: Entry { written: NEVER, ..entry },
        });
        if self.pending.changes.len() > self.pending.indexed + UNINDEXED {
            self.pending.index_all();
        }
        Ok(())
    }

    /// Windows that end by this time have closed, or will have when the changes so far have settled.
    #[inline]
    pub fn closed(&mut self) -> i64 {
        let Pending { observed, ahead, .. } = &mut *self.pending;
        // Where attempts run side by side, an earlier record may have yet to come.
        if observed.is_empty() || self.frozen.is_some() || self.head.setting.is_concurrent {
            return self.frozen.unwrap_or(self.inner.watermark.closed());
        }
        let (watermark, counted) = ahead.get_or_insert_with(|| (self.inner.watermark.clone(), 0));
        observed.range(*counted..).for_each(|(offset, time)| watermark.observe(self.source, *offset, *time, NEVER));
        *counted = observed.len();
        watermark.closed().max(self.inner.watermark.closed())
    }

    /// The record at this offset has gone into a window.
    #[inline]
    pub fn observe(&mut self, offset: i64, time: i64) {
        if self.believe(time).is_some() {
            self.pending.observed.push_back((offset, time));
        }
    }

    /// The value of a window, from the record that stands for its closing.
    pub fn decode(&mut self, record: RecordRef<'_>) -> Result<Option<V>, Setback> {
        self.inner.codec.decode_value(record.value, record.headers)
    }
}
