//! `quarantine_crashes`: whether a feed's records must run alone in the process, and the intent that each commits first.
//!
//! Memory does not outlive an abort, so the count of deaths is kept in the commit's metadata. Deaths at one offset say only
//! that some record after it, in some partition, may be at fault. They start a careful mode, in which one record at a time
//! runs in the whole process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, sleep, timeout};

use super::context::Context;
use super::view::{Opened, View};
use crate::HoldReason;
use crate::commit::{Committer, Outbox, Starts};
use crate::holds::Holds;

/// A commit keeps the whole process waiting this long at most. Then the others get as long.
const COMMIT_PATIENCE: Duration = Duration::from_secs(2);
/// A longer wait for the right to run shows as a hold.
const SHOWN_WAIT: Duration = Duration::from_secs(3);

/// A careful attempt writes this lock and all others read it. It spans pipelines, as a crash does.
static USER_CODE: RwLock<()> = RwLock::const_new(());
static CAREFUL_FEEDS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Quarantine {
    is_on: bool,
    is_careful: AtomicBool,
    outbox: Arc<Outbox>,
    /// With state, those of the partition's other feeds must be stored with it.
    together: Vec<Arc<Outbox>>,
    /// How long records have run alone.
    worked: Mutex<Duration>,
}

/// The right to run user code.
pub(super) enum Right {
    Shared { _lock: RwLockReadGuard<'static, ()> },
    Alone { _lock: RwLockWriteGuard<'static, ()>, since: Instant },
}

impl Quarantine {
    pub fn new(context: &Context, view: &View, Opened { start, committed, end, .. }: &Opened) -> Self {
        let is_on = context.spec.quarantine_crashes;
        let found = committed.as_ref().filter(|it| it.position.offset == start.offset);
        let starts = Starts::parse(found.map_or("", |it| &it.metadata)).restarted();
        if is_on {
            view.outbox.keep_starts(starts);
        }
        let is_careful = is_on && starts.calls_for_care() && start.offset < *end;
        CAREFUL_FEEDS.fetch_add(is_careful.into(), Relaxed);
        Self {
            is_on,
            is_careful: is_careful.into(),
            outbox: view.outbox.clone(),
            together: vec![view.outbox.clone()],
            worked: Mutex::default(),
        }
    }

    pub fn store_with(&mut self, outboxes: &[Arc<Outbox>]) {
        self.together = outboxes.to_vec();
    }

    /// Whether an attempt needs a [`Right`].
    #[inline]
    pub fn applies(&self) -> bool {
        self.is_on || CAREFUL_FEEDS.load(Relaxed) > 0
    }

    pub fn is_careful(&self) -> bool {
        self.is_careful.load(Relaxed)
    }

    pub fn worked(&self) -> Duration {
        *self.worked.lock()
    }

    /// Waits for the right to run the record at `offset`.
    pub async fn enter(&self, offset: i64, committer: &Committer, holds: &Arc<Holds>) -> Right {
        let show = async {
            sleep(SHOWN_WAIT).await;
            let detail = match self.is_careful() {
                true => "it runs alone after crashes, and waits for its writes, its commit or other calls",
                false => "it waits while another partition runs one record at a time after crashes",
            };
            let _held = holds.hold(HoldReason::Quarantine, 0, detail.to_owned(), None);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            lock = USER_CODE.read(), if !self.is_careful() => Right::Shared { _lock: lock },
            right = self.intend(offset, committer), if self.is_careful() => right,
            right = show => right,
        }
    }

    /// Whatever may wait for long does so without the lock, so that only this feed waits.
    async fn intend(&self, offset: i64, committer: &Committer) -> Right {
        self.outbox.flush().await;
        loop {
            let lock = USER_CODE.write().await;
            self.outbox.change_starts(|starts, at| {
                if std::mem::replace(at, offset) != offset {
                    *starts = Starts::default().restarted();
                }
                starts.intent = true;
            });
            if timeout(COMMIT_PATIENCE, self.store(committer)).await.is_ok() {
                return Right::Alone { _lock: lock, since: Instant::now() };
            }
            self.outbox.change_starts(|starts, _| starts.intent = false);
            drop(lock);
            sleep(COMMIT_PATIENCE).await;
            self.store(committer).await;
        }
    }

    /// Withdraws the intent while the record is still alone, or another feed's killer could be blamed on it.
    pub async fn leave(&self, right: Right, committer: &Committer) {
        if let Right::Alone { since, .. } = &right {
            *self.worked.lock() += since.elapsed();
            self.outbox.change_starts(|starts, _| starts.intent = false);
            let _ = timeout(COMMIT_PATIENCE, self.store(committer)).await;
        }
    }

    pub async fn store(&self, committer: &Committer) {
        committer.insist(&self.together).await;
    }

    pub fn relax(&self) {
        CAREFUL_FEEDS.fetch_sub(self.is_careful.swap(false, Relaxed).into(), Relaxed);
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        self.relax();
    }
}
