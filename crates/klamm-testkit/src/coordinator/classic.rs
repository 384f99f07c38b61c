//! A classic group: the coordinator gathers joins, and relays what the leader assigns.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot::{self, Receiver, Sender};
use tokio::time::Instant;

use super::terms::{Instance, Outcome, millis};

/// Kafka's upper limit. Its lower one is 6 s, which is long for a test.
const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 100..=1_800_000;

#[derive(Default)]
pub(super) struct Classic {
    generation: i32,
    state: State,
    members: BTreeMap<StrBytes, Member>,
    /// Ids that were handed out and have not joined yet.
    offered: BTreeSet<StrBytes>,
    leader: StrBytes,
    protocol: StrBytes,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Stable,
    Gathering {
        until: Instant,
    },
    AwaitingLeader,
}

struct Member {
    /// Its last one.
    join: JoinGroupRequest,
    seen: Instant,
    assignment: Bytes,
    joining: Option<Sender<Outcome<JoinGroupResponse>>>,
    syncing: Option<Sender<Outcome<SyncGroupResponse>>>,
}

impl Member {
    /// A member does not expire while it waits for the coordinator.
    fn expiry(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.seen + millis(self.join.session_timeout_ms))
    }

    fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.join.protocols.iter().find(|offer| offer.name == *protocol).map(|offer| &offer.metadata)
    }

    fn dismiss(self, error: kafka_protocol::ResponseError) {
        self.joining.into_iter().for_each(|waiter| drop(waiter.send(Err(error))));
        self.syncing.into_iter().for_each(|waiter| drop(waiter.send(Err(error))));
    }
}

impl Classic {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn join(
        &mut self,
        now: Instant,
        join: JoinGroupRequest,
        version: i16,
        new_id: StrBytes,
    ) -> Outcome<Receiver<Outcome<JoinGroupResponse>>> {
        if !SESSION_TIMEOUTS_MS.contains(&join.session_timeout_ms) {
            return Err(InvalidSessionTimeout);
        }
        let is_same_kind = self.members.values().all(|member| member.join.protocol_type == join.protocol_type);
        if !is_same_kind || !join.protocols.iter().any(|offer| self.is_common(&offer.name)) {
            return Err(InconsistentGroupProtocol);
        }
        let (waiter, answer) = oneshot::channel();
        let is_new = join.member_id.is_empty();
        if is_new && join.group_instance_id.is_none() && version >= 4 {
            self.offered.insert(new_id.clone());
            let _ = waiter
                .send(Ok(JoinGroupResponse::default().with_error_code(MemberIdRequired.code()).with_member_id(new_id)));
            return Ok(answer);
        }
        if !is_new && !self.offered.remove(&join.member_id) {
            self.identify(&join.member_id, &join.group_instance_id)?;
        }

        let id = if is_new { new_id } else { join.member_id.clone() };
        let old_id = self.holder(&join.group_instance_id).unwrap_or(&id).clone();
        let old = self.members.remove(&old_id);
        let assignment = old.as_ref().map(|old| old.assignment.clone()).unwrap_or_default();
        let member = Member { join, seen: now, assignment, joining: None, syncing: None };
        let needs_no_rebalance = old.as_ref().is_some_and(|old| match self.state {
            State::Stable if is_new => member.metadata(&self.protocol).is_some(),
            State::Stable => old.join.protocols == member.join.protocols && id != self.leader,
            State::AwaitingLeader => old.join.protocols == member.join.protocols && !is_new,
            State::Gathering { .. } => false,
        });
        if let Some(old) = old {
            old.dismiss(if is_new { FencedInstanceId } else { RebalanceInProgress });
        }
        if self.leader == old_id {
            self.leader = id.clone();
        }

        if needs_no_rebalance {
            self.members.insert(id.clone(), member);
            let mut response = self.joined(&id);
            // A static leader that returns must not assign. Before there was a flag, it was not told that it leads.
            match is_new && self.leader == id {
                true if version >= 9 => response.skip_assignment = true,
                true => (response.leader, response.members) = (old_id, Vec::new()),
                false => {}
            }
            let _ = waiter.send(Ok(response));
        } else {
            self.members.insert(id, Member { joining: Some(waiter), ..member });
            self.rebalance(now);
        }
        Ok(answer)
    }

    pub fn sync(&mut self, now: Instant, request: &SyncGroupRequest) -> Outcome<Receiver<Outcome<SyncGroupResponse>>> {
        let (state, is_ours) = (self.state, request.protocol_name.as_ref().is_none_or(|name| *name == self.protocol));
        let member = self.check(now, &request.member_id, &request.group_instance_id, request.generation_id)?;
        if !is_ours {
            return Err(InconsistentGroupProtocol);
        }
        if let State::Gathering { .. } = state {
            return Err(RebalanceInProgress);
        }
        let (waiter, answer) = oneshot::channel();
        member.syncing = Some(waiter);
        if state == State::AwaitingLeader && request.member_id == self.leader {
            self.state = State::Stable;
            for (id, member) in &mut self.members {
                let share = request.assignments.iter().find(|share| share.member_id == *id);
                member.assignment = share.map(|share| share.assignment.clone()).unwrap_or_default();
            }
        }
        for member in self.members.values_mut().filter(|_| self.state == State::Stable) {
            if let Some(waiter) = member.syncing.take() {
                member.seen = now;
                let response = SyncGroupResponse::default()
                    .with_protocol_type(Some(member.join.protocol_type.clone()))
                    .with_protocol_name(Some(self.protocol.clone()));
                let _ = waiter.send(Ok(response.with_assignment(member.assignment.clone())));
            }
        }
        Ok(answer)
    }

    pub fn heartbeat(&mut self, now: Instant, request: &HeartbeatRequest) -> Outcome {
        self.check(now, &request.member_id, &request.group_instance_id, request.generation_id)?;
        if let State::Gathering { .. } = self.state { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// As in Kafka, nothing checks who owns the partitions.
    pub fn may_commit(&mut self, now: Instant, id: &StrBytes, instance: &Instance, generation: i32) -> Outcome {
        self.check(now, id, instance, generation)?;
        if self.state == State::AwaitingLeader { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// Unlike a plain commit, one in a transaction renews no session, and need not wait for the leader.
    pub fn may_commit_in_transaction(&mut self, id: &StrBytes, instance: &Instance, generation: i32) -> Outcome {
        self.identify(id, instance)?;
        if generation == self.generation { Ok(()) } else { Err(IllegalGeneration) }
    }

    pub fn leave(&mut self, now: Instant, id: &StrBytes) -> Outcome {
        if !self.offered.remove(id) {
            self.members.remove(id).ok_or(UnknownMemberId)?.dismiss(UnknownMemberId);
            self.rebalance(now);
        }
        Ok(())
    }

    pub fn describe(&self) -> DescribedGroup {
        let state = match self.state {
            _ if self.is_empty() => "Empty",
            State::Stable => "Stable",
            State::Gathering { .. } => "PreparingRebalance",
            State::AwaitingLeader => "CompletingRebalance",
        };
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.join.group_instance_id.clone())
                .with_member_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        let kind = self.members.values().next().map(|member| member.join.protocol_type.clone());
        DescribedGroup::default()
            .with_group_state(state.into())
            .with_protocol_type(kind.unwrap_or_default())
            .with_protocol_data(self.protocol.clone())
            .with_members(members.collect())
    }

    pub fn tick(&mut self, now: Instant) {
        let is_late = matches!(self.state, State::Gathering { until } if now >= until);
        let before = self.members.len();
        self.members.retain(|_, member| member.expiry().is_none_or(|expiry| now < expiry && !is_late));
        if self.members.len() < before {
            self.rebalance(now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let gathering = if let State::Gathering { until } = self.state { Some(until) } else { None };
        self.members.values().filter_map(Member::expiry).chain(gathering).min()
    }

    /// Starts a rebalance unless one is on, and answers the joins once every member has sent one.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.state, State::Gathering { .. }) {
            let timeouts = self.members.values().map(|member| match member.join.rebalance_timeout_ms {
                ..0 => member.join.session_timeout_ms,
                timeout => timeout,
            });
            self.state = State::Gathering { until: now + millis(timeouts.max().unwrap_or(0)) };
            for member in self.members.values_mut() {
                if let Some(waiter) = member.syncing.take() {
                    member.seen = now;
                    let _ = waiter.send(Err(RebalanceInProgress));
                }
            }
        }
        if self.members.values().any(|member| member.joining.is_none()) {
            return;
        }

        self.generation += 1;
        self.state = if self.is_empty() { State::Stable } else { State::AwaitingLeader };
        if !self.members.contains_key(&self.leader) {
            self.leader = self.members.keys().next().cloned().unwrap_or_default();
        }
        // Each member votes for the first of its protocols that all have.
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.members.values() {
            let choice = member.join.protocols.iter().find(|offer| self.is_common(&offer.name));
            *votes.entry(choice.map(|offer| offer.name.clone()).unwrap_or_default()).or_default() += 1;
        }
        self.protocol = votes.into_iter().max_by_key(|&(_, votes)| votes).unwrap_or_default().0;
        let responses: Vec<_> = self.members.keys().map(|id| self.joined(id)).collect();
        for (member, response) in self.members.values_mut().zip(responses) {
            member.seen = now;
            if let Some(waiter) = member.joining.take() {
                let _ = waiter.send(Ok(response));
            }
        }
    }

    fn joined(&self, id: &StrBytes) -> JoinGroupResponse {
        let members = self.members.iter().filter(|_| *id == self.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.join.group_instance_id.clone())
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.members[id].join.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.leader.clone())
            .with_member_id(id.clone())
            .with_members(members.collect())
    }

    fn is_common(&self, protocol: &StrBytes) -> bool {
        self.members.values().all(|member| member.metadata(protocol).is_some())
    }

    fn holder(&self, instance: &Instance) -> Option<&StrBytes> {
        let holds = |member: &Member| instance.is_some() && member.join.group_instance_id == *instance;
        self.members.iter().find(|(_, member)| holds(member)).map(|(id, _)| id)
    }

    fn identify(&mut self, id: &StrBytes, instance: &Instance) -> Outcome<&mut Member> {
        if self.holder(instance).is_some_and(|holder| holder != id) {
            return Err(FencedInstanceId);
        }
        self.members.get_mut(id).ok_or(UnknownMemberId)
    }

    /// Renews the session of a member of the current generation.
    fn check(&mut self, now: Instant, id: &StrBytes, instance: &Instance, generation: i32) -> Outcome<&mut Member> {
        let current = self.generation;
        let member = self.identify(id, instance)?;
        if generation != current {
            return Err(IllegalGeneration);
        }
        member.seen = now;
        Ok(member)
    }
}
