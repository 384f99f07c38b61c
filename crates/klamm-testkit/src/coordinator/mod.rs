//! The embedded broker's group coordinator: classic groups, KIP-848 groups and committed offsets.
//!
//! It has no task. Time-outs are applied when a group is next used, and by the joins and syncs that wait on it.

mod classic;
mod consumer;
mod offsets;
mod terms;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, SyncGroupRequest, SyncGroupResponse,
};
use klamm_client::env::Env;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use self::classic::Classic;
use self::consumer::Consumers;
use self::offsets::Offsets;
use self::terms::{Outcome, Topics, code};

/// The requests that are served, with their lowest and highest version.
pub(crate) const APIS: [(ApiKey, i16, i16); 9] = [
    (ApiKey::JoinGroup, 0, 9),
    (ApiKey::SyncGroup, 0, 5),
    (ApiKey::Heartbeat, 0, 4),
    (ApiKey::LeaveGroup, 0, 5),
    (ApiKey::DescribeGroups, 0, 5),
    (ApiKey::OffsetCommit, 2, 9),
    (ApiKey::OffsetFetch, 1, 9),
    (ApiKey::ConsumerGroupHeartbeat, 0, 1),
    (ApiKey::ConsumerGroupDescribe, 0, 0),
];

pub(crate) struct Coordinator {
    env: Env,
    topics: Topics,
    groups: Mutex<BTreeMap<String, Group>>,
}

/// Members of one protocol at a time.
#[derive(Default)]
struct Group {
    classic: Classic,
    consumers: Consumers,
    offsets: Offsets,
}

impl Coordinator {
    pub fn new(env: Env, topics: Topics) -> Self {
        Self { env, topics, groups: Mutex::default() }
    }

    pub async fn join_group(&self, request: JoinGroupRequest, version: i16, client_id: &str) -> JoinGroupResponse {
        let (name, member) = (request.group_id.clone(), request.member_id.clone());
        let new_id = format!("{client_id}-{}", self.uuid()).into();
        let joined = self.with(&name, |group, now| match () {
            () if name.is_empty() => Err(ResponseError::InvalidGroupId),
            () if !group.consumers.is_empty() => Err(ResponseError::InconsistentGroupProtocol),
            () => group.classic.join(now, request, version, new_id),
        });
        let response = self.wait(&name, joined).await;
        response
            .unwrap_or_else(|error| JoinGroupResponse::default().with_error_code(error.code()).with_member_id(member))
    }

    pub async fn sync_group(&self, request: SyncGroupRequest) -> SyncGroupResponse {
        let synced = self.with(&request.group_id, |group, now| group.classic.sync(now, &request));
        let response = self.wait(&request.group_id, synced).await;
        response.unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code()))
    }

    pub fn heartbeat(&self, request: HeartbeatRequest) -> HeartbeatResponse {
        let outcome = self.with(&request.group_id, |group, now| group.classic.heartbeat(now, &request));
        HeartbeatResponse::default().with_error_code(code(outcome))
    }

    pub fn leave_group(&self, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
        self.with(&request.group_id, |group, now| {
            if version < 3 {
                return LeaveGroupResponse::default()
                    .with_error_code(code(group.classic.leave(now, &request.member_id)));
            }
            let members = request.members.iter().map(|member| {
                let outcome = group.classic.leave(now, &member.member_id);
                MemberResponse::default().with_member_id(member.member_id.clone()).with_error_code(code(outcome))
            });
            LeaveGroupResponse::default().with_members(members.collect())
        })
    }

    /// Covers classic groups, as in Kafka.
    pub fn describe_groups(&self, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
        let describe = |name: GroupId| self.with(&name, |group, _| group.classic.describe()).with_group_id(name);
        DescribeGroupsResponse::default().with_groups(request.groups.into_iter().map(describe).collect())
    }

    pub fn consumer_group_describe(&self, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
        let describe =
            |name: GroupId| self.with(&name, |group, _| group.consumers.describe(&self.topics)).with_group_id(name);
        ConsumerGroupDescribeResponse::default().with_groups(request.group_ids.into_iter().map(describe).collect())
    }

    pub fn consumer_group_heartbeat(
        &self,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        if request.member_id.is_empty() {
            request.member_id = self.uuid().to_string().into();
        }
        let response = self.with(&request.group_id, |group, now| match group.classic.is_empty() {
            true => group.consumers.heartbeat(now, &request, &self.topics),
            false => Err(ResponseError::GroupIdNotFound),
        });
        response.unwrap_or_else(|error| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()))
    }

    pub fn offset_commit(&self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        self.with(&request.group_id, |group, now| {
            let (member, generation) = (&request.member_id, request.generation_id_or_member_epoch);
            let allowed = match (group.classic.is_empty(), group.consumers.is_empty()) {
                (true, true) if generation < 0 => Ok(()),
                (true, _) => group.consumers.may_commit(member, generation),
                (false, _) => group.classic.may_commit(now, member, &request.group_instance_id, generation),
            };
            group.offsets.commit(&request, None, allowed, &self.topics)
        })
    }

    /// Keeps offsets until this producer's transaction ends. As in Kafka, a request that names no member is not checked.
    pub fn offset_commit_in(
        &self,
        producer_id: i64,
        request: &OffsetCommitRequest,
        allowed: Outcome,
    ) -> OffsetCommitResponse {
        self.with(&request.group_id, |group, _| {
            let member = &request.member_id;
            let generation = request.generation_id_or_member_epoch;
            let allowed = allowed.and_then(|()| match group.classic.is_empty() {
                _ if generation < 0 && member.is_empty() => Ok(()),
                true => group.consumers.may_commit(member, generation).map_err(|error| match error {
                    ResponseError::StaleMemberEpoch => ResponseError::IllegalGeneration,
                    error => error,
                }),
                false => group.classic.may_commit_in_transaction(member, &request.group_instance_id, generation),
            });
            group.offsets.commit(request, Some(producer_id), allowed, &self.topics)
        })
    }

    /// This producer's transaction has ended.
    pub fn conclude(&self, group: &str, producer_id: i64, is_commit: bool) {
        self.with(group, |group, _| group.offsets.conclude(producer_id, is_commit));
    }

    pub fn offset_fetch(&self, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
        if version < 8 {
            return self.with(&request.group_id, |group, _| group.offsets.fetch(&request));
        }
        let groups = request.groups.iter().map(|asked| {
            self.with(&asked.group_id, |group, _| group.offsets.fetch_group(asked, request.require_stable))
        });
        OffsetFetchResponse::default().with_groups(groups.collect())
    }

    /// Kafka forgets the offsets of a topic that is deleted.
    pub fn topic_deleted(&self, name: &str) {
        self.groups.lock().values_mut().for_each(|group| group.offsets.forget(name));
    }

    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.groups.lock().get(group)?.offsets.get(topic, partition)
    }

    fn with<T>(&self, name: &str, act: impl FnOnce(&mut Group, Instant) -> T) -> T {
        let (now, mut groups) = (Instant::now(), self.groups.lock());
        let group = groups.entry(name.to_owned()).or_default();
        group.classic.tick(now);
        group.consumers.tick(now);
        act(group, now)
    }

    /// Waits for an answer that other members, or their time-outs, bring about.
    async fn wait<T>(&self, name: &str, answer: Outcome<oneshot::Receiver<Outcome<T>>>) -> Outcome<T> {
        let mut answer = answer?;
        loop {
            let deadline = self.with(name, |group, _| group.classic.deadline());
            tokio::select! {
                biased;
                answer = &mut answer => return answer.unwrap_or(Err(ResponseError::RebalanceInProgress)),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    fn uuid(&self) -> Uuid {
        Uuid::from_u64_pair(self.env.random(), self.env.random())
    }
}
