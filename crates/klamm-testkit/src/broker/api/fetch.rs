use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::*;
use tokio::time::{Instant, timeout_at};

use super::Node;
use crate::broker::Log;

/// Never opens a fetch session, which the protocol allows, so every request is a full one.
pub(super) async fn answer(node: &Node<'_>, request: FetchRequest) -> FetchResponse {
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    loop {
        let changed = node.brokers.changed.notified();
        let response = read(node, &request);
        let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
        let urgent = partitions().any(|data| data.error_code != 0 || data.diverging_epoch.epoch >= 0);
        let enough = partitions().map(size).sum::<usize>() >= request.min_bytes.max(0) as usize;
        if urgent || enough || partitions().next().is_none() || timeout_at(deadline, changed).await.is_err() {
            return response;
        }
    }
}

fn size(data: &PartitionData) -> usize {
    data.records.as_ref().map_or(0, Bytes::len)
}

fn read(node: &Node, request: &FetchRequest) -> FetchResponse {
    let (mut topics, mut taken) = (node.brokers.topics.lock(), 0);
    let responses = request.topics.iter().map(|wanted| {
        let partitions = wanted.partitions.iter().map(|partition| {
            let limit = (request.max_bytes.max(0) as usize).saturating_sub(taken);
            let log = topics.find(&wanted.topic, wanted.topic_id).and_then(|topic| topic.log(partition.partition));
            let data = log
                .and_then(|log| {
                    read_partition(node.id, log, partition, request.isolation_level == 1, limit, taken == 0)
                })
                .unwrap_or_else(|error| PartitionData::default().with_error_code(error.code()).with_high_watermark(-1));
            taken += size(&data);
            data.with_partition_index(partition.partition)
        });
        FetchableTopicResponse::default()
            .with_topic(wanted.topic.clone())
            .with_topic_id(wanted.topic_id)
            .with_partitions(partitions.collect())
    });
    FetchResponse::default().with_responses(responses.collect())
}

fn read_partition(
    broker: i32,
    log: &Log,
    wanted: &FetchPartition,
    is_committed: bool,
    limit: usize,
    is_first: bool,
) -> Result<PartitionData, ResponseError> {
    log.check_leader(broker, wanted.current_leader_epoch)?;
    let (offset, epoch) = (wanted.fetch_offset, wanted.last_fetched_epoch);
    let data = PartitionData::default()
        .with_high_watermark(log.end)
        .with_last_stable_offset(log.stable())
        .with_log_start_offset(log.start);
    match log.end_of_epoch(epoch) {
        Some(end) if end < offset && offset >= log.start => {
            Ok(data.with_diverging_epoch(EpochEndOffset::default().with_epoch(epoch).with_end_offset(end)))
        }
        None if epoch >= 0 => Err(ResponseError::OffsetOutOfRange),
        _ if !(log.start..=log.end).contains(&offset) => Err(ResponseError::OffsetOutOfRange),
        _ => {
            let limit = limit.min(wanted.partition_max_bytes.max(0) as usize);
            let records = log.read(offset..if is_committed { log.stable() } else { log.end }, limit, is_first);
            let aborted = log.aborted_from(offset).map(|(producer_id, first)| {
                AbortedTransaction::default().with_producer_id(producer_id.into()).with_first_offset(first)
            });
            let aborted = (is_committed && !records.is_empty()).then(|| aborted.collect());
            Ok(data.with_records(Some(records)).with_aborted_transactions(aborted))
        }
    }
}
