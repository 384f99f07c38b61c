//! What has been learnt of one record ahead of its turn.

use std::ops::Deref;
use std::sync::Arc;

/// The notes of a batch lie together and are never moved, since they may be large.
pub(crate) struct Note<N> {
    pub(super) all: Arc<Vec<N>>,
    pub(super) index: usize,
}

impl<N> Note<N> {
    pub fn single(note: N) -> Self {
        Self { all: Arc::new(vec![note]), index: 0 }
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
