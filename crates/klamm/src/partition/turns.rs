//! Keeps a redriven or parked record from running beside a live one: of its partition, or under `ordered_by_key` of its key.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore, SemaphorePermit};

/// Turns are given in the order in which they were asked for.
pub(super) struct Turns {
    calls: Semaphore,
    is_keyed: bool,
    /// A lock for each key that has a turn or waits for one.
    keys: Mutex<HashMap<u64, Arc<tokio::sync::Mutex<()>>>>,
}

#[derive(Default)]
pub(super) struct Turn<'a> {
    _call: Option<SemaphorePermit<'a>>,
    _key: Option<KeyLock<'a>>,
}

struct KeyLock<'a> {
    turns: &'a Turns,
    key: u64,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub fn new(calls: usize) -> Self {
        Self { calls: Semaphore::new(calls), is_keyed: calls > 1, keys: Mutex::default() }
    }

    /// What the turn of a record with this key goes by. Keys that collide only wait for each other.
    pub fn key(key: Option<&[u8]>) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
    }

    /// Where there is one call at a time: whether nobody has the turn or waits for it.
    #[inline]
    pub fn is_free(&self) -> bool {
        self.calls.available_permits() > 0
    }

    /// For a call that began while the turn [was free](Self::is_free), since when the task has not yielded.
    pub fn take_free(&self) -> Turn<'_> {
        Turn { _call: self.calls.try_acquire().ok(), _key: None }
    }

    pub async fn take(&self, key: u64) -> Turn<'_> {
        let mut held = self.is_keyed.then(|| KeyLock { turns: self, key, guard: None });
        if let Some(held) = &mut held {
            let lock = self.keys.lock().entry(key).or_default().clone();
            held.guard = Some(lock.lock_owned().await);
        }
        Turn { _call: self.calls.acquire().await.ok(), _key: held }
    }
}

impl Drop for KeyLock<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let mut keys = self.turns.keys.lock();
        if keys.get(&self.key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            keys.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_key_has_one_turn_at_a_time_and_is_forgotten_after_it() {
        let turns = Turns::new(2);
        let first = turns.take(1).now_or_never().unwrap();
        assert!(turns.take(1).now_or_never().is_none());
        let second = turns.take(2).now_or_never().unwrap();
        let mut third = Box::pin(turns.take(3));
        assert!(third.as_mut().now_or_never().is_none());
        drop(first);
        assert!(third.now_or_never().is_some());
        drop(second);
        assert!(turns.keys.lock().is_empty());
    }
}
