use std::cmp::Reverse;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_response::*;
use klamm_client::batch::RawBatch;

use super::Node;
use super::wire::code;
use crate::Message;
use crate::broker::Log;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

pub(super) fn answer(node: &Node, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let mut topics = node.brokers.topics.lock();
    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let log = topics.led(&topic.name, wanted.partition_index, node.id, wanted.current_leader_epoch);
            let mut response = ListOffsetsPartitionResponse::default().with_error_code(code(&log));
            if let Ok(log) = log
                && let Some((offset, timestamp)) = find(log, wanted.timestamp, request.isolation_level == 1)
            {
                let epoch = if version >= 4 { log.epoch_at(offset) } else { -1 };
                response = response.with_offset(offset).with_timestamp(timestamp).with_leader_epoch(epoch);
            }
            response.with_partition_index(wanted.partition_index)
        });
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(responses.collect())
}

/// An offset and its record's timestamp.
fn find(log: &Log, time: i64, is_committed: bool) -> Option<(i64, i64)> {
    let batches = log.batches_from(log.start).filter(|batch| batch.max_timestamp() >= time);
    let unpack = |batch: &RawBatch| Message::unpack(0, batch).unwrap_or_default();
    let mut records = batches.flat_map(unpack).map(|m| (m.offset, m.timestamp)).filter(|found| found.0 >= log.start);
    match time {
        LATEST => Some((if is_committed { log.stable() } else { log.end }, -1)),
        EARLIEST => Some((log.start, -1)),
        MAX_TIMESTAMP => records.min_by_key(|found| Reverse(found.1)),
        _ => records.find(|found| found.1 >= time),
    }
}
