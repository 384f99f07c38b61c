//! Records that wait for a transaction, and how far the next one may take them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::budget::{Lease, Pool};
use crate::error::Error;
use crate::produce::backlog::Backlog;
use crate::produce::queue::Backlogs;
use crate::produce::{Destination, Outgoing, Refusal};

/// The pauses between tries of a write that keeps failing.
const PROBES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
/// Each try holds up every other writer, so the pause is also this many times as long as the try was.
const PAUSE_PER_TRY: u32 = 4;

/// Makes the stagings of one [`Transactor`](super::Transactor).
#[derive(Clone)]
pub struct Stagings(Arc<Common>);

struct Common {
    pool: Pool,
    wanted: Notify,
    /// The failed tries in a row, and the time of the next. All faults share it, so that they cost one abort together.
    probes: Mutex<(u32, Instant)>,
}

/// One writer's records, each with a tag, until the transaction that holds them has committed.
#[derive(Clone)]
pub struct Staging(Arc<Shared>);

struct Shared {
    common: Arc<Common>,
    takes_refusals: bool,
    /// Mirrors the lease, for the check before each record.
    bytes: AtomicUsize,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    backlogs: Backlogs,
    /// The lowest tag in `backlogs`, and the lowest that a transaction has borrowed.
    lowest: Option<i64>,
    lowest_lent: Option<i64>,
    lease: Lease,
    refusal: Option<Refusal>,
    fault: Option<Fault>,
    /// How many tags one transaction may span. It shrinks when the brokers are too slow for all that there is.
    span: i64,
    has_asked: bool,
}

/// The record with this tag could not be written.
struct Fault {
    tag: i64,
    error: Error,
    probe_at: Instant,
}

/// What a staging did to make its transaction fail.
#[derive(Clone)]
pub(super) enum Blame {
    Refused(Refusal),
    Fault(i64, Error),
    Slow(i64, Error),
}

impl Stagings {
    pub(super) fn new(pool: &Pool) -> Self {
        Self(Arc::new(Common { pool: pool.clone(), wanted: Notify::new(), probes: Mutex::new((0, Instant::now())) }))
    }

    /// With `takes_refusals`, it is told of the records which the broker [refuses](Staging::refused). Otherwise those are faults.
    pub fn staging(&self, takes_refusals: bool) -> Staging {
        let state = Mutex::new(State {
            backlogs: Backlogs::new(),
            lowest: None,
            lowest_lent: None,
            lease: self.0.pool.charge(0),
            refusal: None,
            fault: None,
            span: i64::MAX,
            has_asked: false,
        });
        Staging(Arc::new(Shared {
            common: self.0.clone(),
            takes_refusals,
            bytes: 0.into(),
            state,
            changed: Notify::new(),
        }))
    }

    /// Resolves when the next transaction should not wait for its time: memory is short, or somebody waits for it.
    pub async fn wanted(&self) {
        self.0.wanted.notified().await;
    }

    /// When the writes that have just failed, in a try that took `time`, are tried again.
    pub(super) fn next_probe(&self, time: Duration) -> Instant {
        let now = Instant::now();
        let (failures, at) = &mut *self.0.probes.lock();
        if *at <= now {
            *failures = failures.saturating_add(1);
            *at = now + PROBES.after(*failures).max(time * PAUSE_PER_TRY);
        }
        *at
    }

    pub(super) fn healed(&self) {
        self.0.probes.lock().0 = 0;
    }
}

impl Staging {
    /// Copies a record in and charges it to the outbound pool. It never waits.
    ///
    /// `partition` is taken modulo the topic's count. `destination` must come from the transactor's producer.
    #[inline]
    pub fn send(&self, destination: &Destination, partition: i32, record: Outgoing<'_>, tag: i64) {
        let Common { pool, wanted, .. } = &*self.0.common;
        let state = &mut *self.0.state.lock();
        let place = destination.place(partition);
        state.lease.grow_often(state.backlogs.entry(place).or_default().push(&record, tag));
        state.lowest = Some(state.lowest.map_or(tag, |lowest| lowest.min(tag)));
        self.0.bytes.store(state.lease.bytes(), Relaxed);
        // The rest of the pool then takes what comes during the transaction.
        if !state.has_asked && pool.used() > pool.capacity() / 3 {
            state.has_asked = true;
            wanted.notify_one();
        }
    }

    /// What its records take of the pool.
    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    /// Whether the broker has [refused](Self::refused) a record.
    pub fn has_refusal(&self) -> bool {
        self.0.state.lock().refusal.is_some()
    }

    /// The least tag that is not committed.
    pub fn lowest_pending(&self) -> Option<i64> {
        self.0.state.lock().lowest_pending()
    }

    /// The next transaction must take no record from this tag on. One that could not be written is let in now and then.
    ///
    /// Tags go in steps of `unit`, and a transaction takes each step whole.
    pub fn limit(&self, unit: i64) -> Option<i64> {
        let state = self.0.state.lock();
        let step = |tag: i64| tag - tag.rem_euclid(unit);
        let refused = state.refusal.as_ref().map(|refusal| step(refusal.tag));
        let probe = |fault: &Fault| step(fault.tag) + if fault.probe_at <= Instant::now() { unit } else { 0 };
        let spanned = |lowest: i64| Some(step(lowest.checked_add(state.span)?).max(step(lowest) + unit));
        let span = state.lowest.filter(|_| state.span < i64::MAX).and_then(spanned);
        [refused, state.fault.as_ref().map(probe), span].into_iter().flatten().min()
    }

    /// Whether a fault or a refusal keeps some of its records out of transactions.
    pub fn is_stopped(&self) -> bool {
        let state = self.0.state.lock();
        state.fault.is_some() || state.refusal.is_some()
    }

    /// Whether it may take more. It gets no more than it leaves, so that records which cannot commit yet starve nobody.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.0.bytes.load(Relaxed) <= self.0.common.pool.free()
    }

    /// Waits for room, or until nothing before this tag is left that could make some.
    pub async fn room(&self, before: i64) {
        self.hurry(|state| self.has_room() || state.is_clear(before)).await;
    }

    /// Waits until every record before this tag is committed.
    pub async fn flush(&self, before: i64) {
        self.hurry(|state| state.is_clear(before)).await;
    }

    /// Why a record cannot be written at present. It is still being tried.
    pub fn fault(&self) -> Option<Error> {
        self.0.state.lock().fault.as_ref().map(|fault| fault.error.clone())
    }

    /// Waits for a fault.
    pub async fn faulted(&self) -> Error {
        self.until(|state| state.fault.as_ref().map(|fault| fault.error.clone())).await
    }

    /// Waits until there is no fault.
    pub async fn healed(&self) {
        self.until(|state| state.fault.is_none().then_some(())).await;
    }

    /// Waits for a record that is refused. No transaction takes its tag, or a later one, before [`Staging::resolve`].
    pub async fn refused(&self) -> Refusal {
        self.until(|state| state.refusal.clone()).await
    }

    /// Drops every record with the refused one's tag, or else lets them be tried again.
    pub fn resolve(&self, refusal: Refusal, drops: bool) {
        if drops {
            self.discard(refusal.tag);
        }
        self.update(|state| state.refusal.take_if(|known| known.tag == refusal.tag));
        self.0.common.wanted.notify_one();
    }

    /// Drops the records with this tag, which no transaction may have at present.
    pub fn discard(&self, tag: i64) {
        self.update(|state| {
            let dropped = state.extract(|other| other == tag);
            state.lease.shrink(dropped.values().map(Backlog::cost).sum());
        });
    }

    pub(super) fn takes_refusals(&self) -> bool {
        self.0.takes_refusals
    }

    /// Gives a transaction the records before this tag, and says whether one of them has failed before.
    pub(super) fn lend(&self, before: i64) -> (Backlogs, bool) {
        let state = &mut *self.0.state.lock();
        state.has_asked = false;
        state.lowest_lent = state.lowest.filter(|lowest| *lowest < before);
        let lent = if state.lowest_lent.is_some() { state.extract(|tag| tag < before) } else { Backlogs::new() };
        (lent, state.fault.as_ref().is_some_and(|fault| fault.tag < before))
    }

    /// All before this tag is committed.
    pub(super) fn confirm(&self, lent: &Backlogs, before: i64, was_quick: bool) {
        self.update(|state| {
            state.lease.shrink(lent.values().map(Backlog::cost).sum());
            state.lowest_lent = None;
            state.fault.take_if(|fault| fault.tag < before);
            if was_quick {
                state.span = state.span.saturating_mul(2);
            }
        });
    }

    /// The transaction that had the records before this tag has aborted.
    pub(super) fn take_back(&self, lent: Backlogs, before: i64, blame: Option<(Blame, Instant)>) {
        self.update(|state| {
            for (place, earlier) in lent {
                let backlog = state.backlogs.entry(place).or_default();
                let later = std::mem::replace(backlog, earlier);
                backlog.append(later);
            }
            state.lowest = state.lowest_pending();
            state.lowest_lent = None;
            let Some((blame, probe_at)) = blame else { return };
            if let (Blame::Slow(..), Some(lowest)) = (&blame, state.lowest) {
                state.span = (before.saturating_sub(lowest) / 2).max(1);
            }
            match blame {
                Blame::Refused(refusal) => state.refusal = Some(refusal),
                Blame::Fault(tag, error) | Blame::Slow(tag, error) => {
                    state.fault = Some(Fault { tag, error, probe_at })
                }
            }
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = change(&mut state);
        self.0.bytes.store(state.lease.bytes(), Relaxed);
        drop(state);
        self.0.changed.notify_waiters();
        result
    }

    async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = found(&self.0.state.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Asks for a transaction at once if it has to wait.
    async fn hurry(&self, is_done: impl Fn(&State) -> bool) {
        if !is_done(&self.0.state.lock()) {
            self.0.common.wanted.notify_one();
            self.until(|state| is_done(state).then_some(())).await;
        }
    }
}

impl State {
    fn lowest_pending(&self) -> Option<i64> {
        self.lowest.into_iter().chain(self.lowest_lent).min()
    }

    fn is_clear(&self, before: i64) -> bool {
        self.lowest_pending().is_none_or(|lowest| lowest >= before)
    }

    fn extract(&mut self, wanted: impl Fn(i64) -> bool) -> Backlogs {
        let taken = self.backlogs.iter_mut().map(|(place, backlog)| (*place, backlog.extract(&wanted)));
        let taken = taken.filter(|(_, backlog)| !backlog.is_empty()).collect();
        self.backlogs.retain(|_, backlog| !backlog.is_empty());
        self.lowest = self.backlogs.values().filter_map(Backlog::lowest_tag).min();
        taken
    }
}
