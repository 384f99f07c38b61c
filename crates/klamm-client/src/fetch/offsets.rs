//! Questions about a log's shape: its bounds, and where a leader epoch ends.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};

use crate::admin::{At, list_offsets};
use crate::cluster::{Cluster, Purpose, topic_name};
use crate::engine::{Read, by_topic};
use crate::error::{Error, ErrorKind, Result};
use crate::partition::Position;

/// Earlier versions of OffsetForLeaderEpoch need an ACL that only brokers have.
const OPEN_TO_CONSUMERS: i16 = 3;

/// A leader's answer to where an epoch ends in its log.
#[derive(Clone, Copy, Debug)]
pub(super) enum EpochEnd {
    At(Position),
    /// Its log has no such epoch, so it is not the log that was read.
    Unknown,
    /// It does not answer such questions.
    Unasked,
}

/// The start and end of each partition. Each topic is asked apart, so that one that is gone fails no other.
pub(super) async fn bounds(cluster: &Cluster, reads: &[Read]) -> Vec<Result<(i64, i64)>> {
    let topics = by_topic(reads, |read| &read.target).into_iter().map(|(_, reads)| async move {
        let partitions: Vec<_> = reads.iter().map(|read| read.target.partition.clone()).collect();
        let list = |at| list_offsets(cluster, &partitions, at);
        let listed = tokio::try_join!(biased; list(At::Start), list(At::End));
        let bounds = move |index: usize| {
            listed.as_ref().map(|(starts, ends)| (starts[index], ends[index])).map_err(Error::clone)
        };
        reads.into_iter().enumerate().map(move |(index, read)| (&read.target.partition, bounds(index)))
    });
    let found: BTreeMap<_, _> = join_all(topics.collect::<Vec<_>>()).await.into_iter().flatten().collect();
    reads.iter().map(|read| found[&read.target.partition].clone()).collect()
}

/// Where the epoch beside each read ends in the leader's log.
pub(super) async fn epoch_ends(
    cluster: &Cluster,
    broker: i32,
    asked: &[(&Read, i32)],
) -> Result<Vec<Result<EpochEnd>>> {
    let connection = cluster.connection(broker, Purpose::Admin).await?;
    if !connection.version::<OffsetForLeaderEpochRequest>().is_ok_and(|version| version >= OPEN_TO_CONSUMERS) {
        return Ok(vec![Ok(EpochEnd::Unasked); asked.len()]);
    }
    let partition = |(read, epoch): &(&Read, i32)| {
        OffsetForLeaderPartition::default()
            .with_partition(read.target.partition.partition)
            .with_current_leader_epoch(read.leader_epoch)
            .with_leader_epoch(*epoch)
    };
    let topics = by_topic(asked, |(read, _)| &read.target).into_iter().map(|(target, asked)| {
        OffsetForLeaderTopic::default()
            .with_topic(topic_name(&target.partition.topic))
            .with_partitions(asked.into_iter().map(partition).collect())
    });
    let request = OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(topics.collect());
    let answer = connection.send(&request).await?;
    let found: BTreeMap<_, _> = (answer.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|end| ((topic.topic.as_str(), end.partition), end)))
        .collect();
    let end = |(read, _): &(&Read, i32)| {
        let partition = &read.target.partition;
        let silent = || Error::new(ErrorKind::Protocol, format_args!("broker {broker} said nothing of {partition}"));
        let end = found.get(&(&*partition.topic, partition.partition)).ok_or_else(silent)?;
        Error::check(end.error_code, format_args!("check {partition} for truncation"))?;
        let position = Position { offset: end.end_offset, epoch: end.leader_epoch };
        Ok(if position.offset >= 0 && position.epoch >= 0 { EpochEnd::At(position) } else { EpochEnd::Unknown })
    };
    Ok(asked.iter().map(end).collect())
}
