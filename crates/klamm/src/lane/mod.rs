//! A lane is one partition for one tenure, and the task that takes its records from fetched to settled.
//!
//! `reader` yields records. `in_order`, `by_key` or `batched` drives them. A `trial` makes the attempts at each, `ruling`
//! decides what follows a failed one, and `divert` writes the dead letters.

mod batched;
mod by_key;
mod divert;
mod entries;
mod halves;
mod holds;
mod in_order;
mod key_window;
mod last_resort;
mod mark;
mod outlet;
mod pause;
mod progress;
mod quarantine;
mod reader;
mod ruling;
mod skips;
mod supply;
mod trial;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::budget::Lease;
use klamm_client::partition::{Position, TopicPartition};
use klamm_dlq::{COMMIT_PREFIX, Envelope, RecordBuilder};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use self::entries::Entries;
use self::holds::{Held, Holds, NO_CALL, NO_FETCH};
pub(crate) use self::mark::is_mark;
pub(crate) use self::outlet::{Outlet, Placement};
use self::pause::Pause;
use self::progress::Progress;
pub(crate) use self::quarantine::Quarantine;
use self::reader::Reader;
use self::skips::Skips;
pub(crate) use self::supply::{Scripted, Supply};
use crate::exec::{Pulse, Runner, Wiring};
use crate::observe::Latency;
use crate::policy::{Allowance, Streak};
use crate::record::Meta;
use crate::runtime::{Receipt, Runtime, SourceTopic};
use crate::{Counts, HoldReason, PartitionStatus};

/// Which of a source's topics a lane reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Retry,
    /// A parked topic, with the index of the parking lot's delay that follows it.
    Parked(usize),
}

impl Role {
    fn next_parking(self) -> usize {
        if let Self::Parked(next) = self { next } else { 0 }
    }
}

/// What a lane reads, and by what right.
#[derive(Clone)]
pub(crate) struct Charter {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub role: Role,
    pub source: Arc<SourceTopic>,
    pub tenure: u64,
}

/// Why a lane's task ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    Closed,
    /// The log was cut back, and reading must start again here.
    Truncated(Position),
    /// The topic is no longer the one that the lane began on.
    Recreated,
}

/// A record on its way to being settled.
struct Input {
    /// As user code sees it: a redriven record has its original place.
    meta: Meta,
    /// Its offset in the lane.
    offset: i64,
    /// What it came with, on a retry or parked topic.
    envelope: Option<Box<Envelope>>,
    lease: Option<Arc<Lease>>,
}

impl Input {
    /// Lets go of the batch, before a wait that may be long.
    fn detach(&mut self) {
        if self.lease.take().is_some() {
            self.meta = self.meta.rebuilt(self.meta.raw());
        }
    }
}

pub(crate) struct Lane {
    pub runtime: Arc<Runtime>,
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub role: Role,
    pub source: Arc<SourceTopic>,
    pub tenure: u64,
    /// The offset that it began at.
    pub start: i64,
    /// The end of the log then, if the lane has use for it.
    pub end: i64,
    pub progress: Progress,
    pub holds: Arc<Holds>,
    pub pulse: Pulse,
    pub quarantine: Quarantine,
    pub skips: Skips,
    /// What the group has stored for this partition.
    pub receipt: Mutex<Option<Receipt>>,
    /// Its offsets no longer mean anything: the tenure was lost, or the log is another.
    is_void: AtomicBool,
    letters: Outlet,
    output: Arc<Outlet>,
    scribe: Mutex<RecordBuilder>,
    operator: Mutex<Option<Held>>,
    pause: Mutex<Option<Pause>>,
    probe_turn: tokio::sync::Mutex<()>,
    streak: Mutex<Streak>,
    has_streak: AtomicBool,
    allowance: Option<Mutex<Allowance>>,
    /// An operator has renewed the allowance, or ended a wait.
    released: Notify,
    /// A record waits for a lookup, so those behind it should start theirs.
    look_ahead: Notify,
}

impl Lane {
    pub fn new(runtime: Arc<Runtime>, charter: Charter, start: Position, end: i64, quarantine: Quarantine) -> Self {
        let Charter { partition, topic_id, role, source, tenure } = charter;
        Self {
            start: start.offset,
            end,
            progress: Progress::new(start),
            holds: Holds::new(partition.clone(), runtime.env.is_simulated()),
            pulse: Pulse::default(),
            skips: Skips::default(),
            receipt: Mutex::default(),
            is_void: false.into(),
            letters: runtime.outlet(&source.destinations),
            output: Arc::new(runtime.outlet(&[])),
            scribe: Mutex::new(RecordBuilder::new(&runtime.spec.source.group, source.topics.retry())),
            operator: Mutex::default(),
            pause: Mutex::default(),
            probe_turn: tokio::sync::Mutex::default(),
            streak: Mutex::default(),
            has_streak: false.into(),
            allowance: runtime.spec.max_dead_letters.map(|(count, window)| Mutex::new(Allowance::new(count, window))),
            released: Notify::new(),
            look_ahead: Notify::new(),
            runtime,
            partition,
            topic_id,
            role,
            source,
            tenure,
            quarantine,
        }
    }

    /// The lane's task.
    pub async fn run(self: Arc<Self>, supply: Supply) -> Exit {
        tokio::select! {
            biased;
            exit = self.work(supply) => exit,
            _ = Box::pin(self.watch()) => Exit::Closed,
        }
    }

    async fn work(&self, supply: Supply) -> Exit {
        let entries = match self.role {
            Role::Source => None,
            Role::Retry | Role::Parked(_) => match Entries::new(self).await {
                Ok(entries) => Some(entries),
                Err(exit) => return exit,
            },
        };
        let mut reader = Reader::new(self, supply, entries);
        if let Err(exit) = Box::pin(self.quarantine.run(self, &mut reader)).await {
            return exit;
        }
        match (self.runtime.spec.batch, self.runtime.spec.calls_per_partition) {
            (Some((max, linger)), _) => Box::pin(batched::run(self, &mut reader, max, linger)).await,
            (None, 1) => in_order::run(self, &mut reader).await,
            (None, calls) => Box::pin(by_key::run(self, &mut reader, calls)).await,
        }
    }

    /// What goes on beside the work, for as long as that does.
    async fn watch(&self) {
        // Only those that were woken are polled, where `join!` would poll all three at each wake of the work.
        let watchers: [futures_util::future::BoxFuture<'_, ()>; 3] = [
            Box::pin(self.letters.hold_on_faults(&self.holds, HoldReason::Dlq)),
            Box::pin(self.output.hold_on_faults(&self.holds, HoldReason::Output)),
            Box::pin(self.skips.watch_ledger(self)),
        ];
        futures_util::StreamExt::count(futures_util::stream::FuturesUnordered::from_iter(watchers)).await;
    }

    /// Every record before this offset is settled.
    pub fn settled(&self) -> i64 {
        // In this order: a write is queued before its record is passed.
        let passed = self.progress.passed();
        [self.letters.unacknowledged(), self.output.unacknowledged()].into_iter().flatten().fold(passed, i64::min)
    }

    /// Waits until every write is acknowledged.
    pub async fn flush(&self) {
        self.letters.flush().await;
        self.output.flush().await;
    }

    /// From now on it commits nothing and writes no dead letter.
    pub fn void(&self) {
        self.is_void.store(true, Relaxed);
    }

    pub fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }

    pub fn set_paused(&self, paused: bool) {
        let mut held = self.operator.lock();
        if paused {
            self.holds.keep(&mut held, HoldReason::Operator, NO_FETCH | NO_CALL, "paused by hand".to_owned(), None);
        } else {
            *held = None;
        }
    }

    /// Ends a hold on `max_dead_letters`, and any wait that the downstream asked for.
    pub fn release(&self) {
        if let Some(allowance) = &self.allowance {
            allowance.lock().renew();
        }
        self.end_wait();
    }

    fn end_wait(&self) {
        if let Some(pause) = &mut *self.pause.lock() {
            pause.due = Instant::now();
        }
        self.runtime.throttle.end_wait();
        self.released.notify_waiters();
    }

    /// What to commit beside `offset`.
    pub fn metadata(&self, offset: i64) -> String {
        let mark = self.quarantine.metadata(offset);
        match self.holds.note(self.runtime.env.now_ms()) {
            Some(note) => format!("{} {note}", if mark.is_empty() { COMMIT_PREFIX } else { &mark }),
            None => mark,
        }
    }

    /// Tells its letters from those that were written beside an earlier retry topic of the same name.
    pub fn set_retry_topic_id(&self, id: Uuid) {
        self.scribe.lock().set_retry_topic_id(id);
    }

    pub fn counts(&self) -> Counts {
        let Progress { handled, dropped, parked, expired, .. } = &self.progress;
        let [handled, dropped, parked, expired] = [handled, dropped, parked, expired].map(|count| count.get());
        Counts {
            handled,
            dropped,
            parked,
            expired,
            dead_letters: self.progress.dead_letters(),
            holds: self.holds.begun(),
        }
    }

    pub fn status(&self) -> PartitionStatus {
        let (settled, feed) = (self.settled(), self.holds.feed());
        let distance = |from: i64, to: i64| u64::try_from(to.saturating_sub(from)).unwrap_or(0);
        PartitionStatus {
            topic: self.partition.topic.to_string(),
            partition: self.partition.partition,
            source: self.source.name.to_string(),
            settled,
            committed: self.receipt.lock().as_ref().map(Receipt::offset),
            lag: feed.as_ref().and_then(|feed| feed.end()).map(|end| distance(settled, end)),
            retention_margin: feed.and_then(|feed| feed.log_start()).map(|start| distance(start, settled)),
            holds: self.holds.snapshot(),
        }
    }

    fn runner(&self) -> Runner<'_> {
        let Runtime { spec, registry, .. } = &*self.runtime;
        let (registry, raw_filters) = (registry.clone(), spec.source.raw_filters.clone());
        let executor = (spec.executor)(&Wiring { registry, raw_filters, output: self.output.clone() });
        let latency = Latency::new(&spec.source.group, &self.source.name);
        Runner::new(executor, &self.pulse, spec.timeout, spec.redact_errors, latency)
    }

    /// A redriven record has failed before, so its failures say nothing about an outage.
    fn streak(&self) -> Streak {
        if self.role == Role::Retry { Streak::default() } else { *self.streak.lock() }
    }

    fn extend_streak(&self, now: Instant) {
        self.streak.lock().extend(now);
        self.has_streak.store(true, Relaxed);
    }

    #[inline]
    fn reset_streak(&self) {
        if self.has_streak.load(Relaxed) {
            self.has_streak.store(false, Relaxed);
            *self.streak.lock() = Streak::default();
        }
    }
}
