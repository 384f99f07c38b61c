//! Reading a group's stored positions, and setting those of a group that is stopped.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::call::{BACKOFF, is_loud};
use super::rules::START_LIMIT;
use super::tenure::Committed;
use super::wire::{by_topic, text};
use crate::cluster::Cluster;
use crate::coordinator::{Link, has_moved};
use crate::error::{Error, ErrorKind, Result};
use crate::partition::{Position, TopicPartition};

/// The stored positions of a group that the caller has not joined, in the order asked.
pub async fn committed_offsets(
    cluster: &Cluster,
    group: &str,
    partitions: &[TopicPartition],
) -> Result<Vec<Option<Committed>>> {
    let deadline = Instant::now() + START_LIMIT;
    read(&Link::to_group(cluster, &group.into()), partitions, || Instant::now() < deadline).await
}

/// Every position that a group has stored.
pub async fn all_offsets(cluster: &Cluster, group: &str) -> Result<BTreeMap<TopicPartition, Committed>> {
    let deadline = Instant::now() + START_LIMIT;
    let rows = insist(&Link::to_group(cluster, &group.into()), None, || Instant::now() < deadline).await?;
    Ok(rows.into_iter().filter_map(|(partition, committed)| Some((partition, committed?))).collect())
}

/// Stores positions for a group that has no members. The coordinator refuses that while it has any.
pub async fn set_offsets(cluster: &Cluster, group: &str, commits: &[(TopicPartition, Committed)]) -> Result<()> {
    let topics = commits.chunk_by(|(one, _), (next, _)| one.topic == next.topic).map(|rows| {
        let partitions = rows.iter().map(|(partition, Committed { position, metadata })| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(position.offset)
                .with_committed_leader_epoch(position.epoch)
                .with_committed_metadata(Some(text(metadata)))
        });
        OffsetCommitRequestTopic::default()
            .with_name(text(&rows[0].0.topic).into())
            .with_partitions(partitions.collect())
    });
    let request = OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(topics.collect());
    let link = Link::to_group(cluster, &group.into());
    let commit = || async {
        let answer = async { link.connection().await?.send(&request).await }.await;
        let stored = answer.and_then(|answer| {
            let mut rows = answer.topics.iter().flat_map(|topic| &topic.partitions);
            rows.try_for_each(|row| Error::check(row.error_code, format_args!("set the offsets of group {group}")))
        });
        if stored.as_ref().is_err_and(|error| error.code().is_none_or(has_moved)) {
            link.reset().await;
        }
        stored
    };
    crate::admin::retry(cluster, START_LIMIT, commit).await.map_err(|error| match error.code() {
        Some(
            ResponseError::UnknownMemberId | ResponseError::IllegalGeneration | ResponseError::RebalanceInProgress,
        ) => {
            let advice = "stop them first; one that was killed, or is static, counts until its session has ended";
            Error::new(ErrorKind::Config, format_args!("the group {group} has members; {advice}"))
        }
        _ => error,
    })
}

/// Reads positions, and retries errors that pass while `is_patient`.
pub(super) async fn read(
    link: &Link,
    partitions: &[TopicPartition],
    is_patient: impl Fn() -> bool,
) -> Result<Vec<Option<Committed>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let rows = insist(link, Some(partitions), is_patient).await?;
    let answer = |partition: &TopicPartition| {
        let left_out = || format!("the coordinator of group {} left {partition} out of its answer", link.key);
        rows.get(partition).cloned().ok_or_else(|| Error::new(ErrorKind::Protocol, left_out()))
    };
    partitions.iter().map(answer).collect()
}

type Rows = BTreeMap<TopicPartition, Option<Committed>>;

/// With no partitions named, it asks for all.
async fn insist(link: &Link, partitions: Option<&[TopicPartition]>, is_patient: impl Fn() -> bool) -> Result<Rows> {
    let mut failures = 0;
    loop {
        let error = match read_once(link, partitions).await {
            Err(error) if passes(&error) && is_patient() => error,
            result => return result,
        };
        if error.code().is_none_or(has_moved) {
            link.reset().await;
        }
        failures += 1;
        if is_loud(failures) {
            tracing::warn!(group = %link.key, "{error}; trying again");
        }
        tokio::time::sleep(link.cluster.env().jitter(BACKOFF.after(failures))).await;
    }
}

fn passes(error: &Error) -> bool {
    error.is_retriable() || error.code() == Some(ResponseError::StaleMemberEpoch)
}

/// The request names no member, so no change of epoch can make it stale.
async fn read_once(link: &Link, partitions: Option<&[TopicPartition]>) -> Result<Rows> {
    let connection = link.connection().await?;
    let version = connection.version::<OffsetFetchRequest>()?;
    let topics = partitions.map(|all| by_topic(all).into_iter().map(|(name, indexes)| (text(name).into(), indexes)));
    let mut request = OffsetFetchRequest::default().with_require_stable(version >= 7);
    if version >= 8 {
        let topic =
            |(name, indexes)| OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes);
        let group = OffsetFetchRequestGroup::default().with_group_id(text(&link.key).into());
        request.groups = vec![group.with_topics(topics.map(|topics| topics.map(topic).collect()))];
    } else {
        let topic =
            |(name, indexes)| OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes);
        request.group_id = text(&link.key).into();
        request.topics = topics.map(|topics| topics.map(topic).collect());
    }
    let response = connection.send(&request).await?;

    let group = &link.key;
    let code = response.groups.first().map_or(response.error_code, |group| group.error_code);
    Error::check(code, format_args!("read the offsets of group {group}"))?;
    // The two layouts have the same fields in different types.
    macro_rules! rows {
        ($topics:expr) => {
            $topics.flat_map(|topic| {
                topic.partitions.iter().map(|row| {
                    let position = Position { offset: row.committed_offset, epoch: row.committed_leader_epoch };
                    (
                        TopicPartition::new(topic.name.as_str(), row.partition_index),
                        row.error_code,
                        position,
                        &row.metadata,
                    )
                })
            })
        };
    }
    let grouped = response.groups.iter().flat_map(|group| &group.topics);
    let read = |(partition, code, position, metadata): (_, _, Position, &Option<StrBytes>)| {
        Error::check(code, format_args!("read the offset of group {group} on {partition}"))?;
        let metadata = metadata.as_deref().unwrap_or_default().to_owned();
        Ok((partition, (position.offset >= 0).then_some(Committed { position, metadata })))
    };
    rows!(response.topics.iter()).chain(rows!(grouped)).map(read).collect()
}
