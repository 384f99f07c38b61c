//! What one feed has fetched and its reader has not yet taken.

use std::collections::VecDeque;

use bytes::Bytes;

use super::event::Event;
use crate::budget::{Lease, Pool};
use crate::partition::Position;

pub(super) enum Item {
    /// Whole batches, in memory of their own.
    Run(Bytes),
    Event(Event),
}

pub(super) struct Entry {
    /// Where a fetch would find this entry again.
    pub from: Position,
    pub item: Item,
}

impl Entry {
    /// Events count too, so that a reader who takes nothing cannot collect markers without end.
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Item::Run(run) = &self.item { run.len() } else { 0 }
    }
}

pub(super) struct Queue {
    entries: VecDeque<Entry>,
    lease: Lease,
}

impl Queue {
    pub(super) fn new(pool: &Pool) -> Self {
        Self { entries: VecDeque::new(), lease: pool.charge(0) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.lease.bytes()
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.lease.grow(entry.bytes());
        self.entries.push_back(entry);
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        let entry = self.entries.pop_front()?;
        self.lease.shrink(entry.bytes());
        Some(entry.item)
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.lease.shrink(usize::MAX);
    }

    /// Drops the newest entries until `bytes` or `entries` are left, and returns where to fetch them again.
    pub(super) fn trim(&mut self, bytes: usize, entries: usize) -> Option<Position> {
        let refetchable = |entry: &mut Entry| matches!(entry.item, Item::Run(_) | Item::Event(Event::Advanced(_)));
        let mut from = None;
        while self.bytes() > bytes
            && self.entries.len() > entries
            && let Some(entry) = self.entries.pop_back_if(refetchable)
        {
            self.lease.shrink(entry.bytes());
            from = Some(entry.from);
        }
        from
    }
}
