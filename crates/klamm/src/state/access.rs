//! One key's state, as a step sees it.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use super::entries::{Entry, NEVER};

/// The state of a record's key: see [`Flow::stateful`](crate::Flow::stateful).
///
/// Changes take effect when the record settles. If any later step or the ending fails, they never do.
pub struct State<'a, V> {
    stored: Option<&'a Entry<V>>,
    changed: Option<Entry<V>>,
}

/// A point in time: a `SystemTime`, or milliseconds since 1970 as an `i64`.
pub trait Moment {
    /// Milliseconds since 1970.
    fn millis(self) -> i64;
}

impl Moment for i64 {
    fn millis(self) -> i64 {
        self
    }
}

impl Moment for SystemTime {
    fn millis(self) -> i64 {
        self.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl<'a, V> State<'a, V> {
    #[inline]
    pub(crate) fn new(stored: Option<&'a Entry<V>>) -> Self {
        Self { stored, changed: None }
    }

    #[inline]
    pub(crate) fn into_change(self) -> Option<Entry<V>> {
        self.changed
    }

    #[inline]
    fn entry(&self) -> Option<&Entry<V>> {
        self.changed.as_ref().or(self.stored)
    }

    /// The key's value.
    #[inline]
    pub fn get(&self) -> Option<&V> {
        self.entry()?.value.as_ref()
    }

    /// Replaces the value. A timer stays set.
    #[inline]
    pub fn set(&mut self, value: V) {
        let wake = self.entry().map_or(NEVER, |entry| entry.wake);
        self.changed = Some(Entry { value: Some(value), wake, ..Entry::EMPTY });
    }

    /// Removes the value and the timer.
    pub fn clear(&mut self) {
        self.changed = Some(Entry::EMPTY);
    }
}

impl<V: Clone> State<'_, V> {
    /// The value, to change in place. The first call in an attempt copies it, so that a failure can leave it as it was.
    pub fn get_mut(&mut self) -> Option<&mut V> {
        self.get()?;
        self.own().value.as_mut()
    }

    /// Sets the key's one timer, for the callback of [`stateful_with_timer`](crate::Flow::stateful_with_timer).
    ///
    /// It fires once the wall clock has reached `time` and the partition has read the records that were written by then.
    pub fn wake_at(&mut self, time: impl Moment) {
        self.own().wake = time.millis().clamp(0, NEVER - 1);
    }

    /// Removes the timer, and keeps the value.
    pub fn cancel_wake(&mut self) {
        if self.entry().is_some_and(|entry| entry.wake != NEVER) {
            self.own().wake = NEVER;
        }
    }

    fn own(&mut self) -> &mut Entry<V> {
        self.changed.get_or_insert_with(|| self.stored.cloned().unwrap_or(Entry::EMPTY))
    }
}

impl<V: fmt::Debug> fmt::Debug for State<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&self.get()).finish()
    }
}
