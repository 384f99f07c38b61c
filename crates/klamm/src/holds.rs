//! The reasons for which a feed is not flowing. Whether it may fetch or dispatch is always computed from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::fetch::Control;
use klamm_client::partition::TopicPartition;
use klamm_client::watch;
use klamm_dlq::HoldNote;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Hold, HoldReason, last_resort};

/// No Fetch request names the partition.
pub const NO_FETCH: u8 = 1;
/// No record gets its first attempt. Those that have had one go on.
pub const NO_NEW: u8 = 2;
/// No record gets any attempt.
pub const NO_CALL: u8 = 4;
/// The feed is closing.
pub const CLOSING: u8 = 8;
/// Some hold waits on a record, which an operator may skip.
pub const ON_RECORD: u8 = 16;

/// No new record of the feed's own topic gets its first attempt. Timers and deferred records go on.
pub const NO_LIVE: u8 = 32;

/// The reasons for which a feed's fetching is paused: a hold, a wait that shows as none, or the end of its run.
const HELD: u32 = 1;
pub const RESTING: u32 = 2;
pub const ENDED: u32 = 4;

/// Each reason is logged this often at most, since a busy throttle pauses partitions all the time.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// A busy throttle pauses partitions all the time, so a pause is told to other processes only after this long.
const NOTED_PAUSE: Duration = Duration::from_secs(2);

/// The feed is closing, and leaves what has not settled to its next reader.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closed;

pub(crate) struct Holds {
    partition: TopicPartition,
    /// A simulation writes nothing to standard error.
    is_simulated: bool,
    /// Mirrors `watched`, for the check before each record.
    effects: AtomicU8,
    watched: watch::Sender<u8>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: BTreeMap<u64, Entry>,
    next_id: u64,
    closing: bool,
    fetching: Option<Control>,
    begun: BTreeMap<HoldReason, u64>,
    logged: BTreeMap<HoldReason, Instant>,
    /// One moment on both clocks. Notes count from it, so that their text does not change with each reading.
    epoch: Option<(Instant, i64)>,
}

struct Entry {
    reason: HoldReason,
    effects: u8,
    detail: String,
    offset: Option<i64>,
    since: Instant,
    asked_until: Option<Instant>,
    was_logged: bool,
}

/// One hold. It lasts until this is dropped.
pub(crate) struct Held {
    holds: Arc<Holds>,
    id: u64,
    reason: HoldReason,
}

impl Holds {
    pub fn new(partition: TopicPartition, is_simulated: bool) -> Arc<Self> {
        Arc::new(Self {
            partition,
            is_simulated,
            effects: 0.into(),
            watched: watch::Sender::new(0),
            state: Mutex::default(),
        })
    }

    /// Lets holds pause its fetching.
    pub fn attach(&self, fetching: Option<Control>) {
        self.change(|state| state.fetching = fetching);
    }

    pub fn fetching(&self) -> Option<Control> {
        self.state.lock().fetching.clone()
    }

    pub fn hold(self: &Arc<Self>, reason: HoldReason, effects: u8, detail: String, offset: Option<i64>) -> Held {
        let since = Instant::now();
        let id = self.change(|state| {
            let is_new = state.active.values().all(|entry| entry.reason != reason);
            *state.begun.entry(reason).or_default() += u64::from(is_new);
            let was_logged = state.logged.get(&reason).is_none_or(|logged| since - *logged >= LOG_INTERVAL);
            if was_logged {
                state.logged.insert(reason, since);
                let TopicPartition { topic, partition } = &self.partition;
                if matches!(reason, HoldReason::Operator | HoldReason::NotDue | HoldReason::Restore) {
                    tracing::info!(%topic, partition, offset, %reason, ?detail, "partition paused");
                } else {
                    tracing::error!(%topic, partition, offset, %reason, ?detail, "partition held");
                    if !self.is_simulated {
                        last_resort::report(format_args!("{} is held: {reason}: {detail:?}", self.partition));
                    }
                }
            }
            state.next_id += 1;
            let effects = effects | offset.map_or(0, |_| ON_RECORD);
            state
                .active
                .insert(state.next_id, Entry { reason, effects, detail, offset, since, asked_until: None, was_logged });
            state.next_id
        });
        Held { holds: self.clone(), id, reason }
    }

    /// Puts a hold in `slot`. One that is already there for this reason goes on, with the new detail and any new effects.
    pub fn keep(
        self: &Arc<Self>,
        slot: &mut Option<Held>,
        reason: HoldReason,
        effects: u8,
        detail: String,
        offset: Option<i64>,
    ) {
        match slot {
            Some(held) if held.reason == reason => self.change(|state| {
                if let Some(entry) = state.active.get_mut(&held.id) {
                    (entry.detail, entry.offset, entry.effects) = (detail, offset, entry.effects | effects);
                }
            }),
            _ => *slot = Some(self.hold(reason, effects, detail, offset)),
        }
    }

    pub fn close(&self) {
        self.change(|state| state.closing = true);
    }

    /// Whether any of these effects is in force.
    #[inline]
    pub fn any(&self, effects: u8) -> bool {
        self.effects.load(Relaxed) & effects != 0
    }

    /// Waits until one of these effects is in force.
    pub async fn until_any(&self, effects: u8) {
        drop(self.watched.subscribe().wait_for(|now| now & effects != 0).await);
    }

    /// Waits until none of these effects is in force.
    pub async fn until_none(&self, effects: u8) {
        drop(self.watched.subscribe().wait_for(|now| now & effects == 0).await);
    }

    /// Waits until one of these effects has been in force for `time` without a break.
    pub async fn until_lasting(&self, effects: u8, time: Duration) {
        loop {
            self.until_any(effects).await;
            if tokio::time::timeout(time, self.until_none(effects)).await.is_err() {
                return;
            }
        }
    }

    /// Waits for `future`, unless the feed closes first.
    pub async fn unless_closing<T>(&self, future: impl Future<Output = T>) -> Result<T, Closed> {
        tokio::select! {
            biased;
            output = future => Ok(output),
            () = self.until_any(CLOSING) => Err(Closed),
        }
    }

    pub fn has(&self, reason: HoldReason) -> bool {
        self.state.lock().active.values().any(|entry| entry.reason == reason)
    }

    pub fn waits_on(&self, offset: i64) -> bool {
        self.state.lock().active.values().any(|entry| entry.offset == Some(offset))
    }

    pub fn snapshot(&self) -> Vec<Hold> {
        let (state, now) = (self.state.lock(), Instant::now());
        let show = |Entry { reason, detail, offset, since, asked_until, .. }: &Entry| Hold {
            reason: *reason,
            detail: detail.clone(),
            offset: *offset,
            duration: now - *since,
            retry_after: asked_until.filter(|until| *until > now).map(|until| until - now),
        };
        state.active.values().map(show).collect()
    }

    /// What other processes should know of the oldest hold that is no routine.
    pub fn note(&self, now_ms: i64) -> Option<HoldNote> {
        let state = &mut *self.state.lock();
        let is_noted = |entry: &&Entry| match entry.reason {
            HoldReason::NotDue => false,
            HoldReason::Overload | HoldReason::Retrying | HoldReason::Restore => entry.since.elapsed() >= NOTED_PAUSE,
            _ => true,
        };
        let Some(entry) = state.active.values().find(is_noted).filter(|_| !state.closing) else {
            state.epoch = None;
            return None;
        };
        let (epoch, epoch_ms) = *state.epoch.get_or_insert((Instant::now(), now_ms));
        let millis = |later: Instant, earlier| later.saturating_duration_since(earlier).as_millis() as i64;
        let wall = |time: Instant| epoch_ms + millis(time, epoch) - millis(epoch, time);
        Some(HoldNote::new(entry.reason.label(), wall(entry.since), entry.asked_until.map(wall), now_ms))
    }

    /// How often each reason began to hold the feed.
    pub fn begun(&self) -> BTreeMap<HoldReason, u64> {
        self.state.lock().begun.clone()
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);
        let closing = if state.closing { CLOSING | NO_FETCH } else { 0 };
        let effects = state.active.values().fold(closing, |effects, entry| effects | entry.effects);
        if let Some(fetching) = &state.fetching {
            fetching.set_reason(HELD, effects & NO_FETCH != 0);
        }
        if self.effects.swap(effects, Relaxed) != effects {
            self.watched.send_replace(effects);
        }
        result
    }
}

impl Held {
    /// Shows when a wait ends that the downstream asked for.
    pub fn set_asked_until(&self, until: Option<Instant>) {
        if let Some(entry) = self.holds.state.lock().active.get_mut(&self.id) {
            entry.asked_until = until;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let entry = self.holds.change(|state| state.active.remove(&self.id));
        if let Some(entry) = entry.filter(|entry| entry.was_logged || entry.since.elapsed() >= LOG_INTERVAL) {
            let TopicPartition { topic, partition } = &self.holds.partition;
            tracing::info!(%topic, partition, reason = %entry.reason, after = ?entry.since.elapsed(), "hold ended");
        }
    }
}
