use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};

use super::wire::{code, text};
use crate::broker::brokers::{Brokers, HOST};
use crate::broker::{Log, Topics};

/// Never creates a topic, as with `auto.create.topics.enable=false`.
pub(super) fn answer(brokers: &Brokers, request: MetadataRequest, version: i16) -> MetadataResponse {
    let mut topics = brokers.topics.lock();
    let wanted = request.topics.filter(|wanted| version > 0 || !wanted.is_empty()).unwrap_or_else(|| {
        topics.names().map(|name| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))))).collect()
    });
    let live = brokers.live().map(|(id, port)| {
        MetadataResponseBroker::default().with_node_id(id.into()).with_host(HOST.into()).with_port(port)
    });
    MetadataResponse::default()
        .with_brokers(live.collect())
        .with_cluster_id(Some(text(&brokers.cluster_id)))
        .with_controller_id(brokers.live().next().map_or(-1, |(id, _)| id).into())
        .with_topics(wanted.into_iter().map(|wanted| describe(brokers, &mut topics, wanted)).collect())
}

fn describe(brokers: &Brokers, topics: &mut Topics, wanted: MetadataRequestTopic) -> MetadataResponseTopic {
    let name = topics.name_of(wanted.topic_id).map(|name| TopicName(text(name))).ok().or(wanted.name);
    let found = topics.find(name.as_ref().map_or("", |name| name), wanted.topic_id);
    let response = MetadataResponseTopic::default().with_name(name).with_error_code(code(&found));
    let Ok(topic) = found else { return response.with_topic_id(wanted.topic_id) };
    let partitions = (0..).zip(&topic.partitions).map(|(index, log)| partition(brokers, index, log, topic.replication));
    response.with_topic_id(topic.id).with_partitions(partitions.collect())
}

fn partition(brokers: &Brokers, index: i32, log: &Log, replication: i16) -> MetadataResponsePartition {
    let replica = |n| BrokerId((log.leader - 1 + n) % brokers.count() + 1);
    let replicas: Vec<_> = (0..replication.into()).map(replica).collect();
    let is_up = |id: &BrokerId| brokers.interceptor.is_reachable(id.0);
    let leader = Some(BrokerId(log.leader)).filter(is_up).ok_or(ResponseError::LeaderNotAvailable);
    MetadataResponsePartition::default()
        .with_partition_index(index)
        .with_error_code(code(&leader))
        .with_leader_id(leader.unwrap_or(BrokerId(-1)))
        .with_leader_epoch(log.epoch())
        .with_isr_nodes(replicas.iter().copied().filter(is_up).collect())
        .with_replica_nodes(replicas)
}
