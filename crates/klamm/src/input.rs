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
}

impl Input {
    #[inline]
    pub fn new(meta: Meta, offset: i64) -> Self {
        Self { meta, offset, envelope: None, lease: None, timer: None }
    }

    /// Lets go of its batch, before a wait that may be long.
    pub fn detach(&mut self) {
        if self.lease.take().is_some() {
            self.meta = self.meta.rebuilt(self.meta.raw());
        }
    }
}
