//! One group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition as Row;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse};
use kafka_protocol::protocol::StrBytes;

use super::terms::{Outcome, Topics, code};

/// Kafka's default `offset.metadata.max.bytes`.
const METADATA_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Offsets {
    stored: Rows,
    /// Those of each producer's open transaction.
    pending: BTreeMap<i64, Rows>,
}

type Rows = BTreeMap<String, BTreeMap<i32, Row>>;

/// The answer's topics, in either of two layouts that have the same fields. No topics asked for means all.
macro_rules! fetched {
    ($offsets:expr, $asked:expr, $stable:expr, $Topic:ty, $Partition:ty) => {{
        let asked: Vec<(&str, Vec<i32>)> = match $asked {
            Some(topics) => topics.iter().map(|topic| (topic.name.as_str(), topic.partition_indexes.clone())).collect(),
            None => {
                $offsets.stored.iter().map(|(name, rows)| (name.as_str(), rows.keys().copied().collect())).collect()
            }
        };
        let topics = asked.into_iter().map(|(name, indexes)| {
            let partitions = indexes.into_iter().map(|index| {
                let is_unstable = $stable && $offsets.is_pending(name, index);
                let row = $offsets.row(name, index).filter(|_| !is_unstable);
                let row = row.cloned().unwrap_or_else(|| Row::default().with_committed_offset(-1));
                <$Partition>::default()
                    .with_error_code(if is_unstable { ResponseError::UnstableOffsetCommit.code() } else { 0 })
                    .with_partition_index(index)
                    .with_committed_offset(row.committed_offset)
                    .with_committed_leader_epoch(row.committed_leader_epoch)
                    .with_metadata(row.committed_metadata)
            });
            <$Topic>::default().with_name(StrBytes::from(name.to_owned()).into()).with_partitions(partitions.collect())
        });
        topics.collect()
    }};
}

impl Offsets {
    /// With a producer id, the rows are its transaction's.
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        producer_id: Option<i64>,
        allowed: Outcome,
        topics: &Topics,
    ) -> OffsetCommitResponse {
        let mut response = OffsetCommitResponse::default();
        for topic in &request.topics {
            let count = topics(&topic.name).map_or(0, |(_, count)| count);
            let partitions = topic.partitions.iter().map(|row| {
                let outcome = if !(0..count).contains(&row.partition_index) {
                    Err(ResponseError::UnknownTopicOrPartition)
                } else if row.committed_metadata.as_ref().is_some_and(|metadata| metadata.len() > METADATA_BYTES) {
                    Err(ResponseError::OffsetMetadataTooLarge)
                } else {
                    allowed
                };
                if outcome.is_ok() {
                    let rows = producer_id.map_or(&mut self.stored, |id| self.pending.entry(id).or_default());
                    rows.entry(topic.name.to_string()).or_default().insert(row.partition_index, row.clone());
                }
                OffsetCommitResponsePartition::default()
                    .with_partition_index(row.partition_index)
                    .with_error_code(code(outcome))
            });
            response.topics.push(
                OffsetCommitResponseTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect()),
            );
        }
        response
    }

    pub fn fetch(&self, request: &OffsetFetchRequest) -> OffsetFetchResponse {
        let topics = fetched!(
            self,
            &request.topics,
            request.require_stable,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        OffsetFetchResponse::default().with_topics(topics)
    }

    pub fn fetch_group(&self, request: &OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
        let topics =
            fetched!(self, &request.topics, require_stable, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        OffsetFetchResponseGroup::default().with_group_id(request.group_id.clone()).with_topics(topics)
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<i64> {
        self.row(topic, partition).map(|row| row.committed_offset)
    }

    pub fn forget(&mut self, topic: &str) {
        self.pending.values_mut().chain([&mut self.stored]).for_each(|rows| drop(rows.remove(topic)));
    }

    pub fn conclude(&mut self, producer_id: i64, is_commit: bool) {
        for (topic, rows) in self.pending.remove(&producer_id).filter(|_| is_commit).into_iter().flatten() {
            self.stored.entry(topic).or_default().extend(rows);
        }
    }

    fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.values().any(|rows| rows.get(topic).is_some_and(|rows| rows.contains_key(&partition)))
    }

    fn row(&self, topic: &str, partition: i32) -> Option<&Row> {
        self.stored.get(topic)?.get(&partition)
    }
}
