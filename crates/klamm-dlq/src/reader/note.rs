//! What has been learnt of one record ahead of its turn.

use std::ops::Deref;
use std::sync::Arc;

use klamm_client::batch::RecordRef;

/// What a reader wants to know of each record.
pub(crate) trait Study: Send + Sync + 'static {
    /// It is shown what was learnt of the record before, with which it may share memory.
    fn of(record: RecordRef<'_>, before: Option<&Self>) -> Self;
}

impl Study for () {
    fn of(_: RecordRef<'_>, _: Option<&Self>) {}
}

/// The notes of a batch lie together and are never moved, since they may be large.
pub(crate) struct Note<N> {
    pub(super) all: Arc<Vec<N>>,
    pub(super) index: usize,
}

impl<N> Note<N> {
    pub fn single(note: N) -> Self {
        Self { all: Arc::new(vec![note]), index: 0 }
    }

    /// Makes it a note of another record, in the same memory if nobody else has that.
    pub fn replace(&mut self, note: N) {
        match Arc::get_mut(&mut self.all) {
            Some(all) => all[self.index] = note,
            None => *self = Self::single(note),
        }
    }
}

impl<N> Clone for Note<N> {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), index: self.index }
    }
}

impl<N> Deref for Note<N> {
    type Target = N;

    fn deref(&self) -> &N {
        &self.all[self.index]
    }
}
