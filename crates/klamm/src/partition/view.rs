//! What the rest of the process sees of one feed, and the commands that it can give.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use klamm_client::group::Committed;
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::watch;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::context::Context;
use crate::assignment::{Assigned, SourceTopic};
use crate::commit::{Checkpoints, Outbox};
use crate::holds::{Held, Holds, NO_CALL, NO_FETCH};
use crate::keys::Keys;
use crate::settle::Counters;
use crate::state::Stores;
use crate::steps::Pulse;
use crate::{Counts, HoldReason, PartitionStatus};

/// Where a feed starts.
pub(crate) struct Opened {
    pub assigned: Assigned,
    pub start: Position,
    pub committed: Option<Committed>,
    /// The end of the log, for a feed that may have to be careful, or to read its ledger first.
    pub end: i64,
    /// Whether `start` comes from a [`Restart`], so that stored positions are those of another log.
    pub is_restart: bool,
}

/// How a feed's next start departs from the group's commit.
#[derive(Clone, Copy)]
pub(crate) enum Restart {
    /// The log was cut back.
    At(Position),
    /// The topic was recreated, so a commit would be the old one's.
    Beginning,
}

/// What the feeds of a partition with state share.
pub(super) struct State {
    pub stores: Arc<Stores>,
    pub checkpoints: Arc<Checkpoints>,
    pub keys: Option<Arc<Keys>>,
}

pub(crate) struct View {
    pub source: Arc<SourceTopic>,
    pub outbox: Arc<Outbox>,
    pub holds: Arc<Holds>,
    pub counters: Counters,
    pub pulse: Pulse,
    /// The partition's, which its feeds share.
    pub stores: Option<Arc<Stores>>,
    pub keys: Option<Arc<Keys>>,
    /// Set by a feed that cannot go on in its log.
    pub(super) restart: OnceLock<Restart>,
    /// The first panic of user code, whatever became of its record.
    pub first_panic: OnceLock<String>,
    /// As [`Opened::end`].
    pub(super) end: i64,
    /// The offsets to skip, each with who asked and why.
    skips: watch::Sender<BTreeMap<i64, String>>,
    pub(super) resumed: Notify,
    paused: Mutex<Option<Held>>,
}

impl View {
    pub(super) fn new(context: &Context, source: &Arc<SourceTopic>, opened: &Opened, state: Option<&State>) -> Self {
        let Opened { assigned, start, committed, end, .. } = opened;
        let holds = Holds::new(assigned.partition.clone(), context.env.is_simulated());
        let outbox = Outbox::new(
            assigned.clone(),
            *start,
            committed.clone(),
            holds.clone(),
            &*context.committer.sink,
            state.map(|state| &state.checkpoints),
        );
        Self {
            source: source.clone(),
            outbox: Arc::new(outbox),
            holds,
            counters: Counters::default(),
            pulse: Pulse::default(),
            stores: state.map(|state| state.stores.clone()),
            keys: state.and_then(|state| state.keys.clone()),
            restart: OnceLock::new(),
            first_panic: OnceLock::new(),
            end: *end,
            skips: watch::Sender::default(),
            resumed: Notify::new(),
            paused: Mutex::default(),
        }
    }

    #[inline]
    pub fn assigned(&self) -> &Assigned {
        &self.outbox.assigned
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.assigned().partition
    }

    /// How it must start again, once it has closed, if it could not go on in its log.
    pub fn restart(&self) -> Option<Restart> {
        let settled = self.outbox.settled();
        self.restart.get().map(|restart| match *restart {
            // What was read but has not settled may lie before that.
            Restart::At(to) if settled < to.offset => Restart::At(self.outbox.position(settled)),
            restart => restart,
        })
    }

    pub fn pause(&self) {
        let detail = "paused by hand".to_owned();
        self.holds.keep(&mut self.paused.lock(), HoldReason::Operator, NO_FETCH | NO_CALL, detail, None);
    }

    /// Ends a pause made by hand, a wait that the downstream asked for, and any limit on dead letters.
    pub fn resume(&self) {
        *self.paused.lock() = None;
        self.resumed.notify_one();
    }

    /// Dead-letters the record at `offset` if it has to wait.
    pub fn skip(&self, offset: i64, why: String) {
        self.skips.send_modify(|skips| {
            *skips = skips.split_off(&self.outbox.settled());
            skips.insert(offset, why);
        });
    }

    /// Gives who asked, and why.
    pub(super) async fn until_skipped(&self, offset: i64) -> String {
        let mut skips = self.skips.subscribe();
        let asked = skips.wait_for(|skips| skips.contains_key(&offset)).await;
        asked.ok().and_then(|skips| skips.get(&offset).cloned()).unwrap_or_default()
    }

    pub fn counts(&self) -> Counts {
        let counters = &self.counters;
        Counts {
            handled: counters.handled.get().saturating_sub(counters.refused.get()),
            dropped: counters.dropped.get(),
            parked: counters.parked.get(),
            deferred: counters.deferred.get(),
            expired: counters.expired.get(),
            dead_letters: counters.dead_letters(),
            holds: self.holds.begun(),
        }
    }

    pub fn status(&self) -> PartitionStatus {
        let settled = self.outbox.settled();
        let fetching = self.holds.fetching();
        let distance = |from: i64, to: i64| u64::try_from(to.saturating_sub(from)).unwrap_or(0);
        PartitionStatus {
            topic: self.partition().topic.to_string(),
            partition: self.partition().partition,
            source: self.source.name.to_string(),
            settled,
            committed: self.outbox.committed(),
            lag: fetching.as_ref().and_then(|it| it.end()).map(|end| distance(settled, end)),
            retention_margin: fetching.and_then(|it| it.log_start()).map(|start| distance(start, settled)),
            holds: self.holds.snapshot(),
        }
    }
}
