//! Brings the state of the next records' keys into the processor's cache.
//!
//! In a large store each lookup waits for memory several times. Those of many keys in a row wait together.

use smallvec::SmallVec;

use super::reader::Reader;
use crate::state::{Stores, WARMED_KEYS};

#[derive(Default)]
pub(super) struct Warmer {
    /// The offset after the last record that it has looked at.
    until: i64,
}

impl Warmer {
    #[inline]
    pub fn keep_ahead(&mut self, stores: &Stores, reader: &Reader<'_>) {
        if reader.position() >= self.until {
            self.warm(stores, reader);
        }
    }

    #[inline(never)]
    fn warm(&mut self, stores: &Stores, reader: &Reader<'_>) {
        let mut large = stores.shards.iter().filter(|shard| shard.head().gains_by_warming()).peekable();
        if large.peek().is_none() {
            self.until = reader.position().saturating_add(WARMED_KEYS as i64);
            return;
        }
        let Some((batch, mut cursor)) = reader.ahead() else { return };
        let mut keys = SmallVec::<[&[u8]; WARMED_KEYS]>::new();
        for _ in 0..WARMED_KEYS {
            let Some(slot) = batch.next_whole(&mut cursor) else { break };
            self.until = slot.offset.saturating_add(1);
            batch.record(&slot).key.inspect(|key| keys.push(key));
        }
        large.for_each(|shard| shard.warm(&keys));
    }
}
