//! What time does to a shard: timers come due, windows close, and values expire.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::batch::HeaderBuf;
use klamm_dlq::stores::Kind;

use super::entries::{Entry, Key, NEVER};
use super::rules::Rules;
use super::shard::{Frozen, Inner, Shard};
use super::timer::Timer;
use crate::record::{Meta, Place};
use crate::setback::Setback;

/// A walk over the entries lets records run after this many.
const STRIDE: usize = 4096;

pub(crate) trait Timing {
    /// Takes each source's position, and a time at which it had been read to its end. It says whether windows closed.
    fn tick(&self, passed: &[i64], caught_up: &[Option<i64>], now_ms: i64) -> bool;

    /// Up to `most` timers that are due, the earliest first.
    fn due(&self, store: usize, most: usize) -> Vec<Timer>;

    fn is_set(&self, timer: &Timer) -> bool;

    /// The record that stands for it, unless it is no longer set.
    fn record(&self, timer: &Timer, place: &Place) -> Result<Option<Meta>, Setback>;

    /// That record has settled, in whatever way.
    fn fired(&self, timer: &Timer);

    /// Removes what has expired in some slots, from `first` on. It says how many, and where to go on.
    fn sweep(&self, first: u32) -> (usize, Option<u32>);

    /// Stops time for a record key. Of windows, it gives the time up to which that key's have closed: `closed`, or now.
    fn freeze(&self, key: &[u8], closed: Option<i64>) -> Option<i64>;

    fn thaw(&self, key: &[u8]);

    /// A record key's timer, if it has a callback and is set for this time or earlier.
    fn due_for(&self, store: usize, key: &[u8], time: i64) -> Option<Timer>;
}

impl<V: 'static> Timing for Shard<V> {
    fn tick(&self, passed: &[i64], caught_up: &[Option<i64>], now_ms: i64) -> bool {
        let Rules { kind, grace, close_when_idle, .. } = self.head.rules;
        if !kind.has_windows() {
            return false;
        }
        let Inner { entries, watermark, .. } = &mut *self.inner.lock();
        let before = watermark.times();
        passed.iter().enumerate().for_each(|(source, passed)| watermark.pass(source, *passed));
        // Time moves only as far as it must, since older records may yet come for the windows after these.
        if let Some(idle) = close_when_idle
            && let Some(at) = watermark.look_for_idle(caught_up, idle.as_millis().try_into().unwrap_or(NEVER), now_ms)
            && let Some((_, last)) = entries.due(at.saturating_sub(grace)).next_back()
        {
            watermark.close(last.wake);
        }
        watermark.times() != before
    }

    fn due(&self, store: usize, most: usize) -> Vec<Timer> {
        let inner = &mut *self.inner.lock();
        let now = self.now(inner);
        let Inner { entries, frozen, .. } = inner;
        if !frozen.is_empty() {
            entries.suspend(now, most, |key, slot| {
                frozen.get_mut(self.head.rules.record_key(key)).map(|frozen| frozen.suspended.push(slot)).is_some()
            });
        }
        let due = entries.due(now).take(most);
        due.map(|(key, entry)| Timer { store, key: key.clone(), due: entry.wake }).collect()
    }

    fn is_set(&self, Timer { key, due, .. }: &Timer) -> bool {
        let entries = &self.inner.lock().entries;
        entries.get(entries.hash(key), key).is_some_and(|entry| entry.wake == *due)
    }

    fn record(&self, timer: &Timer, place: &Place) -> Result<Option<Meta>, Setback> {
        let Inner { entries, codec, .. } = &mut *self.inner.lock();
        let rules = &self.head.rules;
        let entry = entries.get(entries.hash(&timer.key), &timer.key).filter(|entry| entry.wake == timer.due);
        let Some(entry) = entry else { return Ok(None) };
        let mut headers = HeaderBuf::default();
        let mut value = None;
        if let Some(window) = entry.value.as_ref().filter(|_| rules.kind.has_windows()) {
            let encoded = codec.encode_value(window)?;
            encoded.headers().for_each(|(name, value)| headers.push(name, value));
            value = encoded.value();
        }
        Ok(Some(timer.record(rules, value, headers, place)))
    }

    fn fired(&self, timer: &Timer) {
        self.inner.lock().entries.disarm(&timer.key, timer.due, self.head.rules.kind.has_windows());
    }

    fn sweep(&self, first: u32) -> (usize, Option<u32>) {
        let Inner { entries, frozen, .. } = &mut *self.inner.lock();
        let is_frozen = |key: &Key, entry: &Entry<V>| {
            let seen = entry.value.as_ref().filter(|_| self.head.rules.kind == Kind::Seen);
            frozen.contains_key(seen.and_then(|value| (value as &dyn Any).downcast_ref::<Key>()).unwrap_or(key))
        };
        let clock = self.head.setting.clock.load(Relaxed);
        let mut walk = entries.from(first);
        let expired = walk
            .by_ref()
            .take(STRIDE)
            .filter(|(_, key, entry)| self.head.has_expired(entry, i64::MIN, clock) && !is_frozen(key, entry));
        let expired: Vec<Key> = expired.map(|(_, key, _)| key.clone()).collect();
        let next = walk.next().map(|(slot, ..)| slot);
        drop(walk);
        expired.iter().for_each(|key| entries.put(entries.hash(key), key, Entry::EMPTY));
        (expired.len(), next)
    }

    fn freeze(&self, key: &[u8], closed: Option<i64>) -> Option<i64> {
        let inner = &mut *self.head.rules.needs_clock().then(|| self.inner.lock())?;
        let closed = closed.unwrap_or(inner.watermark.closed());
        inner.frozen.insert(Key::from_slice(key), Frozen { closed, suspended: Vec::new() });
        self.head.rules.kind.has_windows().then_some(closed)
    }

    fn thaw(&self, key: &[u8]) {
        let inner = &mut *self.inner.lock();
        for slot in inner.frozen.remove(key).into_iter().flat_map(|frozen| frozen.suspended) {
            inner.entries.resume(slot);
            self.head.setting.due.notify_one();
        }
    }

    fn due_for(&self, store: usize, key: &[u8], time: i64) -> Option<Timer> {
        let entries = &self.head.rules.has_timers.then(|| self.inner.lock())?.entries;
        let due = entries.get(entries.hash(key), key).map(|entry| entry.wake).filter(|wake| *wake <= time)?;
        Some(Timer { store, key: Key::from_slice(key), due })
    }
}
