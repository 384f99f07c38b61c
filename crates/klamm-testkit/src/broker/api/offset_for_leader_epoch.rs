use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_response::*;

use super::Node;
use super::wire::code;
use crate::broker::Restriction;

pub(super) fn answer(node: &Node, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let has_history = !node.brokers.restrictions.has(Restriction::NoEpochHistory);
    let mut topics = node.brokers.topics.lock();
    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let log = topics.led(&topic.topic, wanted.partition, node.id, wanted.current_leader_epoch);
            let response = EpochEndOffset::default().with_partition(wanted.partition).with_error_code(code(&log));
            match log.ok().filter(|_| has_history).and_then(|log| log.end_of_epoch(wanted.leader_epoch)) {
                Some(end) => response.with_leader_epoch(wanted.leader_epoch).with_end_offset(end),
                None => response,
            }
        });
        OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(responses.collect())
}
