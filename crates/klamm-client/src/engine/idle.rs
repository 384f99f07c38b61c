//! Connections between two uses.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// A broker answers each connection in order, so each call borrows one for itself. Callers bound how many there are.
pub(super) struct Idle<K, C>(Mutex<BTreeMap<K, Vec<C>>>);

impl<K: Ord, C> Idle<K, C> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Whether a connection has been put here under this key, even if all are in use now.
    pub(super) fn knows(&self, key: &K) -> bool {
        self.0.lock().contains_key(key)
    }

    pub(super) fn take(&self, key: &K) -> Option<C> {
        self.0.lock().get_mut(key)?.pop()
    }

    pub(super) fn put(&self, key: K, connection: C) {
        self.0.lock().entry(key).or_default().push(connection);
    }

    pub(super) fn retain(&self, keep: impl Fn(&K) -> bool) {
        self.0.lock().retain(|key, _| keep(key));
    }
}
