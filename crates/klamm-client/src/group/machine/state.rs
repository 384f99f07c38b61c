//! The state machine's fields, and the steps that both protocols share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::commits::Commits;
use super::output::Output;
use super::phase::Classic;
use super::refusal;
use super::refusal::is_fence;
use super::tenures::Tenures;
use crate::error::{Error, Result};
use crate::group::payload::NO_GENERATION;
use crate::group::rules::Rules;

/// One change often brings another, and only a heartbeat hears of it. So after a change the gap between heartbeats
/// starts here, and doubles up to the interval.
pub(super) const FIRST_GAP: Duration = Duration::from_millis(50);

/// A connection to the coordinator, with one call in flight at most.
///
/// A join can block its connection for minutes. Heartbeats go on beside it, so that a member which keeps working
/// through a rebalance still notices when it has been cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::group) enum ConnectionRole {
    Rebalance,
    Steady,
}

impl ConnectionRole {
    pub const BOTH: [Self; 2] = [Self::Rebalance, Self::Steady];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Starting,
    Running,
    Leaving { until: Instant },
    Ended,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) in_flight: Option<Sent>,
    pub(super) not_before: Option<Instant>,
    pub(super) failures: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) at: Instant,
    pub(super) is_commit: bool,
    /// Made before the member was let in, so it is no news that the coordinator does not know it.
    pub(super) is_knock: bool,
    /// Whether it still describes the member: no rebalance, release or leave has overtaken it.
    pub(super) is_current: bool,
}

pub(in crate::group) struct Machine {
    pub(super) rules: Arc<Rules>,
    pub(super) random: fastrand::Rng,
    pub(super) life: Life,
    pub(super) member: StrBytes,
    /// The classic generation, or KIP-848's member epoch.
    pub(super) generation: i32,
    /// `None` under KIP-848, which needs no more state than is here.
    pub(super) classic: Option<Classic>,
    pub(super) tenures: Tenures,
    pub(super) commits: Commits,
    pub(super) slots: [Slot; 2],
    /// When the last call that renewed the session was sent. The coordinator's clock started no earlier.
    pub(super) renewed: Instant,
    pub(super) beat_at: Instant,
    pub(super) gap: Duration,
    pub(super) interval: Duration,
    pub(super) trouble: Option<Error>,
    pub(super) outputs: VecDeque<Output>,
}

impl Machine {
    /// Whether the call last made in `role` still matters.
    pub fn awaits(&self, role: ConnectionRole) -> bool {
        self.slots[role as usize].in_flight.is_some()
    }

    pub(super) fn expiry(&self) -> Option<Instant> {
        (!self.tenures.is_empty()).then(|| self.renewed + self.rules.session_timeout)
    }

    pub(super) fn admit(&mut self) {
        if self.life == Life::Starting {
            self.life = Life::Running;
            self.outputs.push_back(Output::Admitted);
        }
    }

    pub(super) fn renew(&mut self, sent: Sent) {
        self.renewed = self.renewed.max(sent.at);
    }

    pub(super) fn outdate_heartbeat(&mut self) {
        if let Some(sent) = &mut self.slots[ConnectionRole::Steady as usize].in_flight {
            sent.is_current = false;
        }
    }

    pub(super) fn schedule_beat(&mut self, now: Instant) {
        self.gap = self.gap.min(self.interval).min(self.rules.session_timeout / 3);
        self.beat_at = now + self.gap;
        self.gap *= 2;
    }

    pub(super) fn reconcile(&mut self, announce: bool) {
        self.tenures.reconcile(announce, &mut self.outputs);
        self.commits.sweep(&self.tenures);
    }

    /// Gives up everything without a commit, and starts over.
    pub(super) fn lose(&mut self, now: Instant, why: &str) {
        let lost = self.tenures.clear();
        if !lost.is_empty() {
            tracing::warn!(group = %self.rules.group, partitions = lost.len(), "lost every partition: {why}");
            self.outputs.push_back(Output::Lost(lost));
        }
        self.generation = NO_GENERATION;
        self.beat_at = now;
        self.slots.iter_mut().for_each(|slot| slot.in_flight = None);
        self.commits.put_back();
        self.commits.sweep(&self.tenures);
        if let Some(classic) = &mut self.classic {
            classic.start_over();
        }
    }

    pub(super) fn fail(&mut self, now: Instant, error: Error) {
        if matches!(self.life, Life::Starting | Life::Running) {
            self.lose(now, &error.to_string());
            self.outputs.push_back(Output::Failed(error));
        }
        self.life = Life::Ended;
    }

    /// Acts on an error about the member or the coordinator. Returns it, for its connection to back off.
    pub(super) fn on_error(&mut self, now: Instant, code: ResponseError, detail: Option<&str>) -> Result<()> {
        if is_fence(code) && (code != ResponseError::GroupIdNotFound || self.generation > 0) {
            if code == ResponseError::UnknownMemberId && self.classic.is_some() {
                self.member = StrBytes::default();
            }
            self.lose(now, &format!("the coordinator answered {code}"));
            return Err(Error::broker(code, format_args!("stay in group {}", self.rules.group)));
        }
        let error = refusal::explain(code, detail, &self.rules);
        if refusal::is_fatal(code) || self.life == Life::Starting && code == ResponseError::TopicAuthorizationFailed {
            self.fail(now, error.clone());
        }
        Err(error)
    }
}
