use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::*;

use super::Node;
use super::wire::code;

pub(super) fn answer(node: &Node, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let start = node.brokers.change(|topics| {
                topics.led(&topic.name, wanted.partition_index, node.id, -1)?.delete_records(wanted.offset)
            });
            DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code(&start))
                .with_low_watermark(start.unwrap_or(-1))
        });
        DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(responses.collect())
}
