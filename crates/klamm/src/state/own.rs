//! A store of klamm's own, which changes as records settle and not in their attempts.

use std::any::Any;
use std::sync::Arc;

use super::entries::{Entry, Key};
use super::shard::Shard;
use super::stores::AnyShard;

pub(crate) struct Own<V>(Arc<Shard<V>>);

impl<V: Send + 'static> Own<V> {
    /// `None` for a shard of another type.
    pub fn of(shard: &Arc<dyn AnyShard>) -> Option<Self> {
        (shard.clone() as Arc<dyn Any + Send + Sync>).downcast().ok().map(Self)
    }

    #[inline]
    pub fn read<R>(&self, key: &[u8], read: impl FnOnce(&V) -> R) -> Option<R> {
        let entries = &self.0.inner.lock().entries;
        entries.get(entries.hash(key), key)?.value.as_ref().map(read)
    }

    pub fn edit<R>(&self, key: &[u8], edit: impl FnOnce(&mut V) -> R) -> Option<R> {
        self.0.inner.lock().entries.edit(key).map(edit)
    }

    /// `None` removes the key.
    pub fn set(&self, key: &[u8], value: Option<V>) {
        let entries = &mut self.0.inner.lock().entries;
        entries.put(entries.hash(key), key, Entry { value, ..Entry::EMPTY });
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Key, &V)) {
        let entries = &self.0.inner.lock().entries;
        entries.from(0).for_each(|(_, key, entry)| entry.value.iter().for_each(|value| visit(key, value)));
    }
}
