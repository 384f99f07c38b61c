//! What the feeds of one partition share.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::shared::Lessons;
use super::turns::Turns;
use crate::commit::{Author, Outbox};

pub(super) struct Siblings {
    pub turns: Turns,
    pub outboxes: Vec<Arc<Outbox>>,
    pub lessons: Lessons,
    /// Until when its refusals count. It is set when the partition begins to run.
    pub lessons_end: OnceLock<Option<Instant>>,
    /// With state, for each source: the end and the time of each batch that is being read.
    pub batch_times: Vec<Mutex<VecDeque<(i64, i64)>>>,
}

impl Siblings {
    /// Whether some record's output is known to be refused.
    #[inline]
    pub fn has_refusals(&self) -> bool {
        self.lessons_end.get().copied().flatten().is_some_and(|end| Instant::now() < end)
    }

    pub fn refusal(&self, author: Author) -> Option<String> {
        self.has_refusals().then(|| self.lessons.refusal(author)).flatten()
    }
}
