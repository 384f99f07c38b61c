//! Membership and commits as one state machine, with no I/O.
//!
//! It is told the time, the coordinator's answers and the runtime's wishes. It is asked for its next call in each
//! [`ConnectionRole`], for its outputs and for its next deadline.

mod classic;
mod commits;
mod consumer;
mod output;
mod phase;
mod refusal;
mod state;
mod tenures;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use tokio::time::Instant;
use uuid::Uuid;

use self::commits::Commits;
pub(super) use self::output::Output;
use self::phase::Classic;
pub(super) use self::state::{ConnectionRole, Machine};
use self::state::{FIRST_GAP, Life, Sent};
use self::tenures::Tenures;
use super::call::{Answer, BACKOFF, Call, is_loud};
use super::payload::NO_GENERATION;
use super::rules::Rules;
use super::tenure::{Commit, Standing};
use super::wire::text;
use crate::config::GroupProtocol;
use crate::error::{Error, Result};

/// A leave is a courtesy that saves the others a session time-out. It must not hold up a shutdown for long.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

impl Machine {
    pub fn new(rules: Arc<Rules>, seed: u64, now: Instant) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_classic = rules.protocol == GroupProtocol::Classic;
        Self {
            life: Life::Starting,
            member: if is_classic { StrBytes::default() } else { consumer::member_id(&mut random) },
            generation: NO_GENERATION,
            classic: is_classic.then(Classic::default),
            tenures: Tenures::default(),
            commits: Commits::default(),
            slots: Default::default(),
            renewed: now,
            beat_at: if is_classic { now + classic::KNOCK_AFTER } else { now },
            gap: FIRST_GAP,
            interval: rules.heartbeat_interval,
            trouble: None,
            outputs: VecDeque::new(),
            random,
            rules,
        }
    }

    /// Lets time pass. To be called before [`Self::next_call`], and after every input.
    pub fn tick(&mut self, now: Instant) {
        match self.life {
            Life::Leaving { until } if now >= until => self.life = Life::Ended,
            Life::Running if self.expiry().is_some_and(|expiry| now >= expiry) => {
                self.lose(now, &format!("no heartbeat was answered for {:?}", self.rules.session_timeout));
            }
            _ => {}
        }
        self.classic_tick(now);
    }

    pub fn next_call(&mut self, now: Instant, role: ConnectionRole) -> Option<Call> {
        let slot = &self.slots[role as usize];
        if slot.in_flight.is_some() || slot.not_before.is_some_and(|not_before| now < not_before) {
            return None;
        }
        let is_classic = self.classic.is_some();
        let call = match (self.life, role) {
            (Life::Ended, _) | (Life::Leaving { .. }, ConnectionRole::Rebalance) => None,
            (Life::Leaving { .. }, ConnectionRole::Steady) if is_classic => self.classic_leave(),
            (Life::Leaving { .. }, ConnectionRole::Steady) => Some(self.consumer_leave()),
            (_, ConnectionRole::Rebalance) => self.rebalance_call(),
            (_, ConnectionRole::Steady) if now < self.beat_at => self.commit_call(),
            (_, ConnectionRole::Steady) if is_classic => self.classic_heartbeat(),
            (_, ConnectionRole::Steady) => Some(self.consumer_heartbeat()),
        }?;
        let sent = Sent {
            at: now,
            is_commit: matches!(call, Call::Commit(_)),
            is_knock: self.life == Life::Starting,
            is_current: !self.is_rebalancing(),
        };
        self.slots[role as usize].in_flight = Some(sent);
        Some(call)
    }

    pub fn answered(&mut self, now: Instant, role: ConnectionRole, answer: Result<Answer>) {
        let Some(sent) = self.slots[role as usize].in_flight.take() else { return };
        let outcome = match answer {
            Ok(Answer::Commit(response)) => self.on_commit(now, &response),
            Ok(answer) if matches!(self.life, Life::Leaving { .. }) => self.on_answer_while_leaving(sent, answer),
            Ok(Answer::Reconcile(response)) => self.on_reconcile(now, sent, response),
            Ok(answer) => self.on_classic_answer(now, sent, answer),
            Err(error) => {
                // A refused password or certificate fails a start. Later it is waited out, like any outage.
                if self.life == Life::Starting && !error.is_retriable() {
                    self.fail(now, error.clone());
                }
                Err(error)
            }
        };
        if sent.is_commit {
            self.commits.put_back();
        }
        self.commits.sweep(&self.tenures);

        let slot = &mut self.slots[role as usize];
        let Err(error) = outcome else {
            (slot.failures, self.trouble) = (0, None);
            return;
        };
        slot.failures += 1;
        slot.not_before = Some(now + BACKOFF.after(slot.failures).mul_f64(0.8 + 0.4 * self.random.f64()));
        if is_loud(slot.failures) {
            tracing::warn!(group = %self.rules.group, "{error}; trying again");
        } else {
            tracing::debug!(group = %self.rules.group, "{error}");
        }
        self.trouble = Some(error);
    }

    /// The runtime has let go of what was last revoked.
    pub fn released(&mut self, now: Instant) {
        if self.tenures.is_revoking() {
            self.tenures.release();
            self.reconcile(false);
            if self.classic.is_none() {
                self.beat_at = now;
                self.outdate_heartbeat();
            }
        }
    }

    pub fn commit(&mut self, commits: Vec<Commit>, reply: oneshot::Sender<Vec<Result<()>>>) {
        self.commits.push(commits, reply, &self.tenures);
    }

    /// The rules have other topics.
    pub fn resubscribe(&mut self, rules: Arc<Rules>, now: Instant) {
        self.rules = rules;
        match &mut self.classic {
            Some(classic) => {
                classic.has_new_topics = true;
                self.rejoin();
            }
            None => {
                self.beat_at = now;
                self.gap = FIRST_GAP;
                self.outdate_heartbeat();
            }
        }
    }

    pub fn leave(&mut self, now: Instant) {
        if matches!(self.life, Life::Starting | Life::Running) {
            self.life = Life::Leaving { until: now + LEAVE_LIMIT };
            self.tenures.clear();
            self.commits.sweep(&self.tenures);
            self.outdate_heartbeat();
        }
    }

    /// Takes in the id and partition count that `look_up` gives for each topic of interest.
    pub fn metadata(&mut self, look_up: impl Fn(&str) -> Option<(Uuid, i32)>) {
        let known = self.rules.topics.iter().filter_map(|name| Some((name.clone(), look_up(name)?)));
        self.tenures.topics.extend(known);
        self.reconcile(false);
        self.watch_counts(|name| look_up(name).map(|(_, count)| count));
    }

    /// Whether something that was assigned cannot begin until metadata shows it.
    pub fn wants_metadata(&self) -> bool {
        self.tenures.is_unresolved
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When there will be something to do without further input.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let leave = if let Life::Leaving { until } = self.life { Some(until) } else { None };
        let second_round = self.classic.as_ref().and_then(|classic| classic.second_round_by);
        let [rebalance, steady] = self.slots.each_ref().map(|slot| slot.not_before);
        let deadlines = [Some(self.beat_at), self.expiry(), leave, second_round, rebalance, steady];
        deadlines.into_iter().flatten().filter(|&deadline| deadline > now).min()
    }

    /// Brings `standing` up to date. A new generation counts only once its assignment is known.
    pub fn show_standing(&self, standing: &mut Standing) {
        if !self.is_rebalancing() {
            standing.member = self.member.clone();
            standing.generation = self.generation;
        }
        if standing.tenures != *self.tenures.live() {
            standing.tenures = self.tenures.live().clone();
        }
    }

    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    fn commit_call(&mut self) -> Option<Call> {
        if self.is_rebalancing() || !self.commits.is_waiting() {
            return None;
        }
        if let Some(classic) = &mut self.classic {
            classic.has_flushed = true;
        }
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&self.rules.group).into())
            .with_member_id(self.member.clone())
            .with_group_instance_id(self.rules.instance_id.as_deref().map(text))
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(self.commits.take(&self.rules.group));
        Some(Call::Commit(request))
    }

    fn on_commit(&mut self, now: Instant, response: &OffsetCommitResponse) -> Result<()> {
        let Some(code) = self.commits.answered(response, &self.rules.group) else { return Ok(()) };
        match code {
            ResponseError::RebalanceInProgress => self.rejoin(),
            ResponseError::StaleMemberEpoch => self.beat_at = now,
            _ => {}
        }
        self.on_error(now, code, None)
    }

    fn on_answer_while_leaving(&mut self, sent: Sent, answer: Answer) -> Result<()> {
        match (answer.error(), answer) {
            (_, Answer::Join(response)) if !response.member_id.is_empty() => self.member = response.member_id,
            (Some(code), _) if code.is_retriable() => {
                return Err(Error::broker(code, format_args!("leave group {}", self.rules.group)));
            }
            (_, Answer::Leave(_)) => self.life = Life::Ended,
            (_, Answer::Reconcile(_)) if sent.is_current => self.life = Life::Ended,
            _ => {}
        }
        Ok(())
    }
}
