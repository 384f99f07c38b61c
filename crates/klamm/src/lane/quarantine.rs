//! `quarantine_crashes`: finds the record that keeps killing the process.
//!
//! Memory does not outlive an abort, so the count of deaths is kept in the commit's metadata. Deaths at one offset say only
//! that some record after it, in some partition, may be at fault. They start a careful mode, in which one record at a time
//! runs in the whole process, and its offset is committed as an intent first.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use klamm_dlq::Reason;
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, sleep};

use super::divert::{Diversion, Fault};
use super::holds::CLOSING;
use super::mark::Mark;
use super::reader::Reader;
use super::{Exit, Lane, in_order};

/// The killer ran within one commit interval of the last commit, so this many intervals of careful work pass it.
const CAREFUL_INTERVALS: u32 = 3;
const COMMIT_BACKOFF: Duration = Duration::from_millis(250);

/// A careful attempt writes this lock and all others read it. It spans pipelines, as a crash does.
static FLOOR: RwLock<()> = RwLock::const_new(());
static CAREFUL_LANES: AtomicUsize = AtomicUsize::new(0);
/// Killers found in this process. One explains the unclean starts of every other lane.
static KILLERS: AtomicU64 = AtomicU64::new(0);

/// The right to run user code: among others, or alone.
pub(super) struct Company {
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Company {
    #[inline]
    pub fn is_needed(lane: &Lane) -> bool {
        lane.runtime.spec.quarantine_crashes || CAREFUL_LANES.load(Relaxed) > 0
    }

    pub async fn join(lane: &Lane) -> Self {
        if lane.quarantine.is_careful() {
            Self { _shared: None, _alone: Some(FLOOR.write().await) }
        } else {
            Self { _shared: Some(FLOOR.read().await), _alone: None }
        }
    }
}

#[derive(Default)]
pub(crate) struct Quarantine {
    is_careful: AtomicBool,
    state: Mutex<Option<State>>,
}

struct State {
    mark: Mark,
    /// The offset that the mark's counts belong to.
    offset: i64,
    killers_before: u64,
    intended_at: Instant,
    worked: Duration,
}

impl Quarantine {
    /// For a lane that starts at `offset`, where an earlier tenure left `metadata`.
    pub fn new(metadata: &str, offset: i64, end: i64) -> Self {
        let mark = Mark::parse(metadata).restarted();
        let is_careful = mark.calls_for_care() && offset < end;
        CAREFUL_LANES.fetch_add(is_careful.into(), Relaxed);
        let (killers_before, intended_at) = (KILLERS.load(Relaxed), Instant::now());
        let state = State { mark, offset, killers_before, intended_at, worked: Duration::ZERO };
        Self { is_careful: is_careful.into(), state: Mutex::new(Some(state)) }
    }

    #[inline]
    pub fn is_careful(&self) -> bool {
        self.is_careful.load(Relaxed)
    }

    /// What to commit beside `offset`.
    pub fn metadata(&self, offset: i64) -> String {
        let mark = |state: &State| if state.offset == offset { state.mark } else { Mark::default().restarted() };
        self.state.lock().as_ref().map(|state| mark(state).to_string()).unwrap_or_default()
    }

    /// The tenure is ending in good order.
    pub fn end(&self) {
        self.relax();
        *self.state.lock() = None;
    }

    /// Commits the intent to run the record at `offset`.
    pub(super) async fn intend(&self, lane: &Lane, offset: i64) {
        lane.progress.pass(offset);
        lane.flush().await;
        self.change(|state| {
            if std::mem::replace(&mut state.offset, offset) != offset {
                state.mark = Mark::default().restarted();
            }
            state.mark.intent = true;
        });
        store(lane).await;
        self.change(|state| state.intended_at = Instant::now());
    }

    /// Withdraws the intent. The lane must still be alone, or another lane's killer could be blamed on this record.
    pub(super) async fn survived(&self, lane: &Lane) -> Result<(), Exit> {
        let had_intent = self.change(|state| {
            state.worked += if state.mark.intent { state.intended_at.elapsed() } else { Duration::ZERO };
            std::mem::take(&mut state.mark.intent)
        });
        if had_intent == Some(true) { unless_closing(lane, store(lane)).await } else { Ok(()) }
    }

    /// Marks the start, and runs the lane's careful mode if it has one.
    pub(super) async fn run(&self, lane: &Lane, reader: &mut Reader<'_>) -> Result<(), Exit> {
        let Some((mark, start)) = self.change(|state| (state.mark, state.offset)) else { return Ok(()) };
        unless_closing(lane, store(lane)).await?;
        if !self.is_careful() {
            return Ok(());
        }
        tracing::warn!(partition = %lane.partition, offset = start, "repeated unclean starts; running one record at a time");
        let mut runner = lane.runner();
        while mark.convicts() && reader.position() <= start {
            match reader.next().await? {
                Some(input) if input.offset == start => {
                    lane.divert(&input, Diversion::dead_letter(Reason::Crash, Fault::Crash)).await?;
                    KILLERS.fetch_add(1, Relaxed);
                }
                // Retention or compaction has taken the record.
                Some(mut input) => in_order::settle(lane, &mut runner, &mut input, None).await?,
                None => {}
            }
            lane.progress.pass(reader.position());
        }
        let enough = lane.runtime.commit_interval.saturating_mul(CAREFUL_INTERVALS);
        let goes_on = |state: &mut State| {
            let is_suspect = state.mark.deaths > 0 && lane.progress.passed() <= start;
            let is_unexplained = state.killers_before == KILLERS.load(Relaxed) && state.worked < enough;
            // No earlier run got past where the log ended at this one's start.
            is_suspect || (is_unexplained && lane.progress.passed() < lane.end)
        };
        while self.change(goes_on) == Some(true) {
            in_order::step(lane, reader, &mut runner).await?;
        }
        unless_closing(lane, lane.flush()).await?;
        unless_closing(lane, store(lane)).await?;
        self.relax();
        tracing::info!(partition = %lane.partition, "no longer running one record at a time");
        Ok(())
    }

    fn relax(&self) {
        CAREFUL_LANES.fetch_sub(self.is_careful.swap(false, Relaxed).into(), Relaxed);
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        self.state.lock().as_mut().map(change)
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        self.relax();
    }
}

async fn store(lane: &Lane) {
    let Some(kafka) = lane.runtime.kafka() else { return };
    while !kafka.committer.commit([lane]).await {
        sleep(lane.runtime.env.jitter(COMMIT_BACKOFF)).await;
    }
}

async fn unless_closing(lane: &Lane, future: impl Future<Output = ()>) -> Result<(), Exit> {
    tokio::select! {
        biased;
        () = future => Ok(()),
        () = lane.holds.until_any(CLOSING) => Err(Exit::Closed),
    }
}
