//! A KIP-848 group: the coordinator assigns, and hands a partition on once its owner has reported it released.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, consumer_group_describe_response as described,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::terms::{Instance, Outcome, Topics, millis};

/// Kafka's default `group.consumer.session.timeout.ms`.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);

/// A tenth of Kafka's default, since each step of a rebalance waits for a heartbeat.
const HEARTBEAT_INTERVAL_MS: i32 = 500;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member's leave, which keeps its partitions for its successor.
const STEP_OUT: i32 = -2;

type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Default)]
pub(super) struct Consumers {
    epoch: i32,
    members: BTreeMap<StrBytes, Member>,
    /// What the targets rest on: each subscribed topic's id and partition count, for each member.
    basis: Vec<Vec<(Uuid, i32)>>,
    has_changed: bool,
    /// Whether the last member to name an assignor named `range`.
    is_by_range: bool,
}

#[derive(Default)]
struct Member {
    instance: Instance,
    topics: Vec<String>,
    rebalance_timeout: Duration,
    epoch: i32,
    previous_epoch: i32,
    expiry: Option<Instant>,
    target: Partitions,
    assigned: Partitions,
    revoking: Partitions,
    revoke_by: Option<Instant>,
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn tick(&mut self, now: Instant) {
        let before = self.members.len();
        self.members.retain(|_, member| member.expiry.iter().chain(&member.revoke_by).all(|&deadline| now < deadline));
        self.has_changed |= self.members.len() < before;
    }

    pub fn describe(&self, topics: &Topics) -> described::DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let assigned = member.topics.iter().filter_map(|name| {
                let (id, _) = topics(name)?;
                let indexes = member.assigned.iter().filter(|(topic, _)| *topic == id).map(|(_, index)| *index);
                let topic = described::TopicPartitions::default().with_topic_name(StrBytes::from(name.clone()).into());
                Some(topic.with_topic_id(id).with_partitions(indexes.collect()))
            });
            let assignment = described::Assignment::default().with_topic_partitions(assigned.collect());
            described::Member::default()
                .with_member_id(id.clone())
                .with_member_epoch(member.epoch)
                .with_assignment(assignment)
        });
        let code = if self.is_empty() { GroupIdNotFound.code() } else { 0 };
        described::DescribedGroup::default()
            .with_error_code(code)
            .with_group_epoch(self.epoch)
            .with_members(members.collect())
    }

    pub fn may_commit(&self, id: &StrBytes, epoch: i32) -> Outcome {
        if self.members.get(id).ok_or(UnknownMemberId)?.epoch == epoch { Ok(()) } else { Err(StaleMemberEpoch) }
    }

    pub fn heartbeat(
        &mut self,
        now: Instant,
        request: &ConsumerGroupHeartbeatRequest,
        topics: &Topics,
    ) -> Outcome<ConsumerGroupHeartbeatResponse> {
        if request.server_assignor.as_deref().is_some_and(|name| !["uniform", "range"].contains(&name)) {
            return Err(UnsupportedAssignor);
        }
        if let Some(name) = &request.server_assignor {
            self.has_changed |= std::mem::replace(&mut self.is_by_range, &**name == "range") != self.is_by_range;
        }
        let id = &request.member_id;
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
        });
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        if request.member_epoch == JOIN {
            self.admit(request)?;
        }
        let member = self.members.get_mut(id).ok_or(UnknownMemberId)?;
        match request.member_epoch {
            LEAVE => {
                self.members.remove(id);
                self.has_changed = true;
                return Ok(response.with_member_epoch(LEAVE));
            }
            STEP_OUT => {
                (member.epoch, member.revoking, member.revoke_by) = (STEP_OUT, Partitions::new(), None);
                return Ok(response.with_member_epoch(STEP_OUT));
            }
            epoch if epoch == JOIN || epoch == member.epoch => {}
            // The answer that raised its epoch may have been lost.
            epoch
                if epoch == member.previous_epoch
                    && owned.as_ref().is_some_and(|owned| owned.is_subset(&member.assigned)) => {}
            _ => return Err(FencedMemberEpoch),
        }

        member.expiry = Some(now + SESSION_TIMEOUT);
        if request.rebalance_timeout_ms >= 0 {
            member.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }
        if let Some(names) = &request.subscribed_topic_names {
            member.topics = names.iter().map(|name| name.to_string()).collect();
        }
        if owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.revoking)) {
            (member.revoking, member.revoke_by) = (Partitions::new(), None);
        }
        self.retarget(topics);

        let taken: Partitions =
            self.members.values().flat_map(|member| member.assigned.union(&member.revoking)).copied().collect();
        let member = self.members.get_mut(id).ok_or(UnknownMemberId)?;
        let before = member.assigned.clone();
        if member.revoking.is_empty() {
            member.revoking = &member.assigned - &member.target;
            member.assigned = &member.assigned & &member.target;
            // As in Kafka, there is nothing to wait for if it owns none of them, such as a static member that returns.
            if owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.revoking)) {
                member.revoking.clear();
            }
            if member.revoking.is_empty() {
                member.assigned.extend(member.target.difference(&taken));
                if member.epoch != self.epoch {
                    member.previous_epoch = std::mem::replace(&mut member.epoch, self.epoch);
                }
            } else {
                member.revoke_by = Some(now + member.rebalance_timeout);
            }
        }

        let is_full = request.rebalance_timeout_ms >= 0 && request.subscribed_topic_names.is_some() && owned.is_some();
        let assignment = (is_full || member.assigned != before).then(|| {
            let mut topics = BTreeMap::<_, Vec<_>>::new();
            member.assigned.iter().for_each(|&(id, index)| topics.entry(id).or_default().push(index));
            let topic = |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
            Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
        });
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(HEARTBEAT_INTERVAL_MS)
            .with_assignment(assignment))
    }

    fn admit(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Outcome {
        let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        if !owns_nothing || request.rebalance_timeout_ms < 0 || request.subscribed_topic_names.is_none() {
            return Err(InvalidRequest);
        }
        let instance = &request.instance_id;
        let predecessor =
            match self.members.iter().find(|(_, member)| instance.is_some() && member.instance == *instance) {
                Some((_, member)) if member.epoch != STEP_OUT => return Err(UnreleasedInstanceId),
                Some((id, _)) => id.clone(),
                None => request.member_id.clone(),
            };
        let member = self.members.remove(&predecessor);
        self.has_changed |= member.is_none();
        let member = member.unwrap_or_default();
        let epoch = member.epoch.max(JOIN);
        self.members.insert(request.member_id.clone(), Member { instance: instance.clone(), epoch, ..member });
        Ok(())
    }

    /// Evens out the targets with few moves, if members, subscriptions or topics have changed.
    fn retarget(&mut self, topics: &Topics) {
        let subscribed = |member: &Member| member.topics.iter().filter_map(|name| topics(name)).collect::<Vec<_>>();
        let basis: Vec<_> = self.members.values().map(subscribed).collect();
        let mut sorted = basis.clone();
        sorted.sort();
        if !std::mem::take(&mut self.has_changed) && sorted == self.basis {
            return;
        }
        (self.basis, self.epoch) = (sorted, self.epoch + 1);

        let mut targets: Vec<_> = self.members.values_mut().map(|member| &mut member.target).collect();
        for (target, topics) in targets.iter_mut().zip(&basis) {
            target.retain(|(id, _)| topics.iter().any(|(subscribed, _)| subscribed == id));
        }
        let all: Partitions =
            basis.iter().flatten().flat_map(|&(id, count)| (0..count).map(move |index| (id, index))).collect();
        if self.is_by_range {
            targets.iter_mut().for_each(|target| target.clear());
            for &(id, index) in &all {
                let reads = |member: usize| {
                    basis[member].iter().find(|(known, _)| *known == id).map(|(_, count)| (member, *count))
                };
                let subscribers: Vec<_> = (0..targets.len()).filter_map(reads).collect();
                let (member, _) = subscribers[index as usize * subscribers.len() / subscribers[0].1 as usize];
                targets[member].insert((id, index));
            }
            return;
        }
        let mut is_even = false;
        while !std::mem::replace(&mut is_even, true) {
            for partition in &all {
                let subscribers =
                    (0..targets.len()).filter(|&member| basis[member].iter().any(|&(id, _)| id == partition.0));
                let Some(idlest) = subscribers.min_by_key(|&member| targets[member].len()) else { continue };
                match targets.iter().position(|target| target.contains(partition)) {
                    Some(owner) if targets[owner].len() <= targets[idlest].len() + 1 => continue,
                    Some(owner) => _ = targets[owner].remove(partition),
                    None => {}
                }
                targets[idlest].insert(*partition);
                is_even = false;
            }
        }
    }
}
