//! What the attempt loop is given.

use std::sync::Arc;

use klamm_client::budget::Lease;
use klamm_dlq::Envelope;

use crate::record::Meta;
use crate::state::Timer;

/// A record on its way to being settled.
pub(crate) struct Input {
    /// As user code sees it: a redriven record has its original place.
    pub meta: Meta,
    /// Its offset in its feed. That of a timer is negative.
    pub offset: i64,
    /// What it came with, on a retry or parked topic.
    pub envelope: Option<Box<Envelope>>,
    pub lease: Option<Arc<Lease>>,
    /// The timer that it stands for, which is still set. A copy of a timer's record has none.
    pub timer: Option<Box<Timer>>,
    /// For what runs while its key is being released. Its offset is then the one that it had on the source topic.
    pub release: Option<Box<Release>>,
}

/// The right of a follower, or of a timer that was due before it, to run although its key is blocked.
#[derive(Clone, Copy)]
pub(crate) struct Release {
    pub block: u64,
    /// It ends when the block's queue has another.
    pub token: u64,
    /// For a follower: its number, and an offset of its lane that no later follower lies before.
    pub follower: Option<(i64, i64)>,
}

impl Input {
    #[inline]
    pub fn new(meta: Meta, offset: i64) -> Self {
        Self { meta, offset, envelope: None, lease: None, timer: None, release: None }
    }

    /// Lets go of its batch, before a wait that may be long.
    pub fn detach(&mut self) {
        if self.lease.take().is_some() {
            self.meta = self.meta.rebuilt(self.meta.raw());
        }
    }
}
