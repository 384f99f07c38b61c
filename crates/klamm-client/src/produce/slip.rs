//! The outcomes of up to 64 neighbouring records, as their senders and the producer's task share them.
//!
//! Each record has one bit of a mask. A channel for each would cost more than encoding it does.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::error::Error;

/// A record that a broker has acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// Its partition.
    pub partition: i32,
    /// Its offset, or -1 if the broker did not say.
    pub offset: i64,
}

/// A record that was given up.
#[derive(Clone, Debug)]
pub struct Undelivered {
    /// What kept it from being written.
    pub error: Error,
    /// What is known of it.
    pub fate: Fate,
}

/// What has become of a record that was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The broker will never take it.
    Refused,
    /// It is not written, and will not be.
    Unsent,
    /// It may be written, now or later.
    InDoubt,
}

/// How many records have failed with nobody listening, and the last of them.
pub(super) type Unheard = Arc<Mutex<Option<(u64, Undelivered)>>>;

#[derive(Default)]
pub(super) struct Slip {
    state: Mutex<State>,
    /// Whichever of these two is set second for a record counts it as unheard.
    failed: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Records that lie at consecutive offsets, and the first of them.
    written: Vec<(u64, Written)>,
    lost: Vec<(u64, Undelivered, Unheard)>,
    wakers: Vec<(u64, Waker)>,
}

/// Resolves to one record's outcome. A failure that it never gives out counts as unheard.
pub struct Receipt {
    slip: Arc<Slip>,
    bit: u64,
}

impl Slip {
    #[inline]
    pub fn receipt(self: &Arc<Self>, bit: u64) -> Receipt {
        Receipt { slip: self.clone(), bit }
    }

    /// Those of them that have failed stay failed.
    pub fn acknowledge(&self, mask: u64, first: Written) {
        let state = &mut *self.state.lock();
        state.written.push((mask, first));
        state.wake(mask);
    }

    pub fn fail(&self, bit: u64, undelivered: Undelivered, unheard: &Unheard) {
        let state = &mut *self.state.lock();
        state.lost.push((bit, undelivered, unheard.clone()));
        self.failed.fetch_or(bit, SeqCst);
        if self.dropped.load(SeqCst) & bit != 0 {
            state.count_unheard(bit);
        }
        state.wake(bit);
    }
}

impl State {
    fn wake(&mut self, mask: u64) {
        self.wakers.extract_if(.., |(bit, _)| *bit & mask != 0).for_each(|(_, waker)| waker.wake());
    }

    fn take_loss(&mut self, bit: u64) -> Option<(Undelivered, Unheard)> {
        self.lost.extract_if(.., |lost| lost.0 == bit).next().map(|(_, undelivered, unheard)| (undelivered, unheard))
    }

    fn count_unheard(&mut self, bit: u64) {
        if let Some((undelivered, unheard)) = self.take_loss(bit) {
            let unheard = &mut *unheard.lock();
            *unheard = Some((unheard.take().map_or(0, |(count, _)| count) + 1, undelivered));
        }
    }
}

impl Future for Receipt {
    type Output = Result<Written, Undelivered>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let state = &mut *self.slip.state.lock();
        if let Some((undelivered, _)) = state.take_loss(self.bit) {
            return Poll::Ready(Err(undelivered));
        }
        if let Some((mask, first)) = state.written.iter().find(|(mask, _)| mask & self.bit != 0) {
            return Poll::Ready(Ok(first.after(mask & (self.bit - 1))));
        }
        state.wakers.retain(|(bit, _)| *bit != self.bit);
        state.wakers.push((self.bit, cx.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        self.slip.dropped.fetch_or(self.bit, SeqCst);
        if self.slip.failed.load(SeqCst) & self.bit != 0 {
            self.slip.state.lock().count_unheard(self.bit);
        }
    }
}

impl Written {
    /// Where the record after these lies, if they lie from here on.
    pub(super) fn after(self, mask: u64) -> Self {
        let offset = if self.offset < 0 { -1 } else { self.offset.saturating_add(mask.count_ones().into()) };
        Self { offset, ..self }
    }
}
