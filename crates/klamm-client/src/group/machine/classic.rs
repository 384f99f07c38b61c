//! The classic protocol: all members join, the leader assigns, and all sync.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::output::Output;
use super::phase::{Classic, Phase};
use super::state::{ConnectionRole, FIRST_GAP, Life, Machine, Sent};
use super::tenures::TopicKey;
use crate::config::Assignor;
use crate::error::{Error, ErrorKind, Result};
use crate::group::assign::{self, Counts};
use crate::group::call::{Answer, Call};
use crate::group::payload::{self, NO_GENERATION, Subscription};
use crate::group::wire::{millis, text};
use crate::partition::TopicPartition;

/// A static member's first join is not answered until the rebalance ends. After this long, a heartbeat finds out
/// whether the coordinator is there and ACLs let it in.
pub(super) const KNOCK_AFTER: Duration = Duration::from_secs(1);

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");

impl Machine {
    /// Whether the generation is in doubt, so that commits must wait.
    pub(super) fn is_rebalancing(&self) -> bool {
        self.classic.as_ref().is_some_and(|classic| !matches!(classic.phase, Phase::Stable | Phase::Preparing))
    }

    /// Under an eager assignor, rejoining begins with giving up everything.
    pub(super) fn rejoin(&mut self) {
        let Some(classic @ Classic { phase: Phase::Stable, .. }) = &mut self.classic else { return };
        (classic.phase, classic.has_flushed, classic.second_round_by) = (Phase::Preparing, false, None);
        if classic.assignor != Some(Assignor::CooperativeSticky) {
            self.tenures.target.clear();
            self.reconcile(false);
        }
    }

    /// A topic that is gone is no reason to rebalance: its partitions stay held, and say why.
    pub(super) fn watch_counts(&mut self, count: impl Fn(&str) -> Option<i32>) {
        let Some(classic) = &self.classic else { return };
        if classic.counts.iter().any(|(name, &assigned)| count(name).is_some_and(|count| count != assigned)) {
            self.rejoin();
        }
    }

    pub(super) fn classic_tick(&mut self, now: Instant) {
        let Some(classic) = &self.classic else { return };
        if classic.second_round_by.is_some_and(|due| now >= due) {
            self.rejoin();
        }
        if let Life::Leaving { .. } = self.life {
            // A first join is answered at once, with the id to leave under.
            let awaits_id = self.member.is_empty() && self.awaits(ConnectionRole::Rebalance);
            if self.rules.instance_id.is_some() || self.member.is_empty() && !awaits_id {
                self.life = Life::Ended;
            } else if !awaits_id {
                self.slots[ConnectionRole::Rebalance as usize].in_flight = None;
            }
        }
    }

    pub(super) fn classic_leave(&self) -> Option<Call> {
        (!self.member.is_empty()).then(|| Call::Leave { member: self.member.clone() })
    }

    pub(super) fn classic_heartbeat(&self) -> Option<Call> {
        let is_in = self.generation != NO_GENERATION;
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.rules.group).into())
            .with_member_id(self.member.clone())
            .with_group_instance_id(self.rules.instance_id.as_deref().filter(|_| is_in).map(text))
            .with_generation_id(self.generation);
        (is_in || self.life == Life::Starting).then_some(Call::Heartbeat(request))
    }

    pub(super) fn rebalance_call(&mut self) -> Option<Call> {
        let is_committing = self.slots[ConnectionRole::Steady as usize].in_flight.is_some_and(|sent| sent.is_commit);
        let classic = self.classic.as_mut()?;
        match &mut classic.phase {
            Phase::Stable => classic.must_audit.then_some(Call::Describe),
            Phase::Preparing if self.tenures.is_revoking() || is_committing => None,
            Phase::Preparing if !classic.has_flushed && self.commits.is_waiting() => None,
            Phase::Preparing | Phase::Joining => {
                classic.phase = Phase::Joining;
                classic.has_new_topics = false;
                Some(self.join_call())
            }
            Phase::Counting { subscriptions, .. } => {
                let topics = subscriptions.iter().flat_map(|subscription| &subscription.topics).cloned().collect();
                // Alone at its start, a member has just read the metadata.
                Some(Call::Count { topics, fresh: classic.has_synced || subscriptions.len() > 1 })
            }
            Phase::Syncing(assignments) => {
                let request = SyncGroupRequest::default()
                    .with_group_id(text(&self.rules.group).into())
                    .with_member_id(self.member.clone())
                    .with_group_instance_id(self.rules.instance_id.as_deref().map(text))
                    .with_generation_id(self.generation)
                    .with_protocol_type(Some(PROTOCOL_TYPE))
                    .with_protocol_name(classic.assignor.map(|assignor| assign::name(assignor).into()))
                    .with_assignments(std::mem::take(assignments));
                // If no answer comes, only a join can tell what became of the generation.
                classic.phase = Phase::Joining;
                Some(Call::Sync(request))
            }
        }
    }

    fn join_call(&mut self) -> Call {
        self.outdate_heartbeat();
        let owned: BTreeSet<_> = self.tenures.held().map(|tenure| tenure.partition.clone()).collect();
        // What is not claimed here may go to another member, so it must not begin later.
        self.tenures.target =
            owned.iter().map(|owned| (TopicKey::Name(owned.topic.clone()), owned.partition)).collect();
        self.tenures.is_unresolved = false;
        let subscription =
            Subscription { topics: self.rules.topics.iter().cloned().collect(), owned, generation: self.generation };
        let protocol = |&assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(assign::name(assignor).into())
                .with_metadata(subscription.encode(assignor == Assignor::CooperativeSticky))
        };
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.rules.group).into())
            .with_member_id(self.member.clone())
            .with_group_instance_id(self.rules.instance_id.as_deref().map(text))
            .with_session_timeout_ms(millis(self.rules.session_timeout))
            .with_rebalance_timeout_ms(millis(self.rules.rebalance_timeout))
            .with_protocol_type(PROTOCOL_TYPE)
            .with_protocols(self.rules.assignors.iter().map(protocol).collect());
        Call::Join(request)
    }

    pub(super) fn on_classic_answer(&mut self, now: Instant, sent: Sent, answer: Answer) -> Result<()> {
        match (answer.error(), answer) {
            (code, Answer::Heartbeat(_)) => return self.on_heartbeat(now, sent, code),
            (Some(MemberIdRequired), Answer::Join(response))
                if self.member.is_empty() && !response.member_id.is_empty() =>
            {
                self.member = response.member_id;
                self.admit();
            }
            (code, Answer::Describe(group)) if !code.is_some_and(|code| code.is_retriable()) => {
                self.on_description(&group)
            }
            (Some(code), _) => return self.on_error(now, code, None),
            (None, Answer::Join(response)) => return self.on_join(now, response),
            (None, Answer::Count(counts)) => self.on_counts(now, counts),
            (None, Answer::Sync(response)) => return self.on_sync(now, sent, &response.assignment),
            (None, Answer::Describe(_) | Answer::Leave(_) | Answer::Reconcile(_) | Answer::Commit(_)) => {}
        }
        Ok(())
    }

    fn on_heartbeat(&mut self, now: Instant, sent: Sent, code: Option<ResponseError>) -> Result<()> {
        match code {
            None => self.renew(sent),
            Some(RebalanceInProgress) => {
                self.renew(sent);
                if sent.is_current {
                    self.rejoin();
                }
            }
            Some(UnknownMemberId) if sent.is_knock => {}
            // The rebalance has replaced that generation, with this member in the next.
            Some(IllegalGeneration) if !sent.is_current => {}
            Some(code) => return self.on_error(now, code, None),
        }
        self.admit();
        self.schedule_beat(now);
        Ok(())
    }

    fn on_join(&mut self, now: Instant, mut response: JoinGroupResponse) -> Result<()> {
        let chosen = response.protocol_name.unwrap_or_default();
        let Some(&assignor) = self.rules.assignors.iter().find(|&&assignor| assign::name(assignor) == &*chosen) else {
            return self.on_error(now, ResponseError::InconsistentGroupProtocol, None);
        };
        self.admit();
        (self.member, self.generation) = (response.member_id, response.generation_id);
        self.beat_at = self.beat_at.max(now + FIRST_GAP);
        if assignor != Assignor::CooperativeSticky && !self.tenures.is_empty() {
            // An eager leader takes every partition for free, and hands them out in a moment.
            tracing::warn!(group = %self.rules.group, "lost every partition: the group has changed to the {chosen} assignor");
            self.outputs.push_back(Output::Lost(self.tenures.clear()));
        }

        let Some(classic) = &mut self.classic else { return Ok(()) };
        (classic.assignor, classic.second_round_by) = (Some(assignor), None);
        classic.counts.clear();
        if response.leader != self.member {
            classic.phase = Phase::Syncing(Vec::new());
            return Ok(());
        }
        // Java's order. Static members come first and by instance id, so that a restart leaves them their partitions.
        response.members.sort_by_cached_key(|it| {
            (it.group_instance_id.is_none(), it.group_instance_id.clone(), it.member_id.clone())
        });
        let read = |metadata: &[u8], member: &StrBytes| {
            Subscription::decode(metadata).unwrap_or_else(|| {
                tracing::warn!(group = %self.rules.group, "member {member} gets no partitions: its subscription is unreadable");
                Subscription::default()
            })
        };
        let (members, subscriptions) =
            response.members.iter().map(|it| (it.member_id.clone(), read(&it.metadata, &it.member_id))).unzip();
        classic.phase = Phase::Counting { members, subscriptions, skip: response.skip_assignment };
        Ok(())
    }

    fn on_counts(&mut self, now: Instant, counts: Counts) {
        let Some(classic) = &mut self.classic else { return };
        let mut assignments = Vec::new();
        if let (Phase::Counting { members, subscriptions, skip: false }, Some(assignor)) =
            (&classic.phase, classic.assignor)
        {
            let shares = assign::assign(assignor, subscriptions, &counts);
            if shares.iter().map(BTreeSet::len).sum::<usize>() < counts.values().map(|&count| count as usize).sum() {
                classic.second_round_by = Some(now + self.rules.session_timeout);
            }
            assignments.extend(members.iter().zip(&shares).map(|(member, share)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(member.clone())
                    .with_assignment(payload::encode_assignment(share))
            }));
        }
        (classic.phase, classic.counts) = (Phase::Syncing(assignments), counts);
    }

    fn on_sync(&mut self, now: Instant, sent: Sent, assignment: &[u8]) -> Result<()> {
        let Some(assigned) = payload::decode_assignment(assignment) else {
            let message =
                format!("the leader of group {} sent an assignment that is not a consumer's", self.rules.group);
            let error = Error::new(ErrorKind::Protocol, format!("{message}; check what else uses this group id"));
            self.fail(now, error.clone());
            return Err(error);
        };
        let Some(classic) = &mut self.classic else { return Ok(()) };
        let is_outdated = classic.has_new_topics;
        let is_first = !std::mem::replace(&mut classic.has_synced, true);
        (classic.phase, classic.must_audit) = (Phase::Stable, is_first && self.rules.instance_id.is_some());
        self.renew(sent);
        self.gap = FIRST_GAP;
        self.schedule_beat(now);

        let ours = assigned.into_iter().filter(|it| self.rules.topics.contains(&it.topic));
        self.tenures.target = ours.map(|it| (TopicKey::Name(it.topic), it.partition)).collect();
        self.reconcile(true);
        if self.tenures.is_revoking() || is_outdated {
            self.rejoin();
        }
        Ok(())
    }

    /// A static member that returns is given its old assignment, whatever has changed while it was away: its topics,
    /// their partitions, or a handover that it had begun. If that leaves a partition with no reader, it rebalances.
    fn on_description(&mut self, group: &DescribedGroup) {
        let Some(classic) = &mut self.classic else { return };
        classic.must_audit = false;
        let (mut read, mut has_dropped) = (BTreeSet::new(), false);
        for member in &group.members {
            let share = payload::decode_assignment(&member.member_assignment).unwrap_or_default();
            has_dropped |=
                member.member_id == self.member && share.iter().any(|it| !self.rules.topics.contains(&it.topic));
            read.extend(share);
        }
        let ours = self.tenures.topics.iter().map(|(name, (_, count))| (name, count));
        let mut all = ours
            .chain(&classic.counts)
            .flat_map(|(name, &count)| (0..count).map(|index| TopicPartition::new(name.clone(), index)));
        let is_short = all.any(|partition| !read.contains(&partition));
        if &*group.group_state == "Stable" && (is_short || has_dropped) {
            self.rejoin();
        }
    }
}
