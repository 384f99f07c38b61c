//! KIP-848: the coordinator assigns, and one heartbeat carries everything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::state::{FIRST_GAP, Machine, Sent};
use super::tenures::TopicKey;
use crate::error::Result;
use crate::group::call::Call;
use crate::group::wire::{millis, text};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member that leaves with this keeps its partitions for a session.
const STEP_OUT_EPOCH: i32 = -2;

/// A member names itself, with a UUID as Kafka prints them.
pub(super) fn member_id(random: &mut fastrand::Rng) -> StrBytes {
    BASE64_URL_SAFE_NO_PAD.encode(random.u128(..).to_be_bytes()).into()
}

impl Machine {
    /// Every heartbeat has every field, so none depends on whether the one before arrived.
    pub(super) fn consumer_heartbeat(&self) -> Call {
        // The target counts as owned, since any of it may begin before the answer comes.
        let mut owned = BTreeMap::<_, BTreeSet<_>>::new();
        for tenure in self.tenures.held() {
            owned.entry(tenure.topic_id).or_default().insert(tenure.partition.partition);
        }
        for (key, index) in &self.tenures.target {
            if let TopicKey::Id(id) = key {
                owned.entry(*id).or_default().insert(*index);
            }
        }
        let topic =
            |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(Vec::from_iter(indexes));
        let request = self
            .request(self.generation.max(JOIN_EPOCH))
            .with_rebalance_timeout_ms(millis(self.rules.rebalance_timeout))
            .with_subscribed_topic_names(Some(self.rules.topics.iter().map(|name| text(name).into()).collect()))
            .with_server_assignor(self.rules.remote_assignor.as_deref().map(text))
            .with_topic_partitions(Some(owned.into_iter().map(topic).collect()));
        Call::Reconcile(request)
    }

    pub(super) fn consumer_leave(&self) -> Call {
        Call::Reconcile(self.request(if self.rules.instance_id.is_some() { STEP_OUT_EPOCH } else { LEAVE_EPOCH }))
    }

    fn request(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.rules.group).into())
            .with_member_id(self.member.clone())
            .with_member_epoch(epoch)
            .with_instance_id(self.rules.instance_id.as_deref().map(text))
    }

    pub(super) fn on_reconcile(
        &mut self,
        now: Instant,
        sent: Sent,
        response: ConsumerGroupHeartbeatResponse,
    ) -> Result<()> {
        if let Some(code) = ResponseError::try_from_code(response.error_code) {
            return self.on_error(now, code, response.error_message.as_deref());
        }
        self.admit();
        self.renew(sent);
        self.interval = FIRST_GAP.max(Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64));
        if let Some(member) = response.member_id.filter(|member| !member.is_empty()) {
            self.member = member;
        }

        // No assignment means the same one as before. An empty one means nothing.
        let target = response.assignment.map(|assignment| {
            let topics = assignment.topic_partitions.into_iter();
            topics
                .flat_map(|topic| topic.partitions.into_iter().map(move |index| (TopicKey::Id(topic.topic_id), index)))
                .collect()
        });
        let target = target.filter(|target| *target != self.tenures.target);
        if target.is_some() || response.member_epoch != self.generation {
            self.generation = response.member_epoch;
            self.gap = FIRST_GAP;
            if let Some(target) = target {
                self.tenures.target = target;
            }
            self.reconcile(true);
        }
        self.schedule_beat(now);
        // A release that came while this call was in flight has yet to be reported.
        if !sent.is_current {
            self.beat_at = now;
        }
        Ok(())
    }
}
