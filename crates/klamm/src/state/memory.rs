//! `klamm.state.bytes`: what a pipeline's stores and tables take together.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Memory {
    pub limit: usize,
    used: AtomicUsize,
}

/// One store's or table's part of it, until this is dropped.
pub(crate) struct Share {
    memory: Arc<Memory>,
    bytes: AtomicUsize,
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into() })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.used() > self.limit
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { memory: self.clone(), bytes: 0.into() }
    }

    /// What to do when it is full.
    pub fn advice(&self) -> String {
        format!("state needs more than klamm.state.bytes={}; raise that, or add members to the group", self.limit)
    }
}

impl Share {
    pub fn get(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// What all shares take together.
    pub fn all(&self) -> usize {
        self.memory.used()
    }

    pub fn limit(&self) -> usize {
        self.memory.limit
    }

    pub fn set(&self, bytes: usize) {
        self.memory.used.fetch_add(bytes.wrapping_sub(self.bytes.swap(bytes, Relaxed)), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
