use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_response::*;

use super::Node;
use super::wire::code;

/// Lists only the producers that have a transaction open.
pub(super) fn answer(node: &Node, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut topics = node.brokers.topics.lock();
    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let log = topics.led(&topic.name, index, node.id, -1);
            let open = log.iter().flat_map(|log| &log.open).map(|(&producer_id, &(first, last_ms))| {
                ProducerState::default()
                    .with_producer_id(producer_id.into())
                    .with_current_txn_start_offset(first)
                    .with_last_timestamp(last_ms)
            });
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(code(&log))
                .with_active_producers(open.collect())
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(responses.collect())
}
