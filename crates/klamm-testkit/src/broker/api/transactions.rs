//! The requests that add to a transaction and end it.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_response::*;
use kafka_protocol::messages::txn_offset_commit_response::*;
use kafka_protocol::messages::*;

use super::wire::code;
use crate::broker::Brokers;
use crate::broker::transactions::Member;

/// From these versions on, a commit of offsets adds its group, and the end of a transaction raises the epoch.
const ADDS_GROUP: i16 = 5;
const RAISES_EPOCH: i16 = 5;

/// It adds all of the partitions, or none.
pub(super) fn add_partitions(brokers: &Brokers, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let topics = &request.v3_and_below_topics;
    let exists = |name: &str, index| brokers.topics.lock().get(name).and_then(|topic| topic.log(index)).is_ok();
    let mut named = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.name.as_str(), index)));
    let producer = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
    let add = |(name, index): (&str, i32)| {
        let member = Member::Partition(name.to_owned(), index);
        brokers.transactions.within(brokers, &request.v3_and_below_transactional_id, producer, member, true, || ())
    };
    let all_exist = named.clone().all(|(name, index)| exists(name, index));
    let outcome = if all_exist { named.try_for_each(add).map_err(fenced) } else { Err(OperationNotAttempted) };
    let results = topics.iter().map(|topic| {
        let rows = topic.partitions.iter().map(|&index| {
            let outcome = if exists(&topic.name, index) { outcome } else { Err(UnknownTopicOrPartition) };
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone()).with_results_by_partition(rows.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub(super) fn add_offsets(brokers: &Brokers, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = (request.producer_id.0, request.producer_epoch);
    let member = Member::Group(request.group_id.to_string());
    let outcome = brokers.transactions.within(brokers, &request.transactional_id, producer, member, true, || ());
    AddOffsetsToTxnResponse::default().with_error_code(code(&outcome.map_err(fenced)))
}

pub(super) fn commit_offsets(
    brokers: &Brokers,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    let topics = request.topics.iter().map(|topic| {
        let rows = topic.partitions.iter().map(|row| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(row.partition_index)
                .with_committed_offset(row.committed_offset)
                .with_committed_leader_epoch(row.committed_leader_epoch)
                .with_committed_metadata(row.committed_metadata.clone())
        });
        OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(rows.collect())
    });
    let plain = OffsetCommitRequest::default()
        .with_group_id(request.group_id.clone())
        .with_member_id(request.member_id.clone())
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_group_instance_id(request.group_instance_id.clone())
        .with_topics(topics.collect());
    let producer = (request.producer_id.0, request.producer_epoch);
    let member = Member::Group(request.group_id.to_string());
    let commit = |allowed| brokers.coordinator.offset_commit_in(producer.0, &plain, allowed);
    let adds = version >= ADDS_GROUP;
    let answer =
        brokers.transactions.within(brokers, &request.transactional_id, producer, member, adds, || commit(Ok(())));
    let topics = answer.unwrap_or_else(|error| commit(Err(error))).topics.into_iter().map(|topic| {
        let rows = topic.partitions.iter().map(|row| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(row.partition_index)
                .with_error_code(row.error_code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(rows.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) fn end(brokers: &Brokers, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let producer = (request.producer_id.0, request.producer_epoch);
    let raises_epoch = version >= RAISES_EPOCH;
    match brokers.transactions.end(brokers, &request.transactional_id, producer, request.committed, raises_epoch) {
        Ok((id, epoch)) if raises_epoch => {
            EndTxnResponse::default().with_producer_id(id.into()).with_producer_epoch(epoch)
        }
        outcome => EndTxnResponse::default().with_error_code(code(&outcome.map_err(fenced))),
    }
}

/// A coordinator has another word for an old epoch than a partition has.
fn fenced(error: ResponseError) -> ResponseError {
    if error == InvalidProducerEpoch { ProducerFenced } else { error }
}
