//! Requests about offsets, which go to each partition's leader.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};

use super::{RETRY_FOR, broker_timeout_ms, only, retry};
use crate::cluster::{Cluster, Listed, Purpose, topic_name};
use crate::error::{Error, ErrorKind, Result};
use crate::partition::TopicPartition;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    /// The oldest record kept.
    Start,
    /// Past the newest record that `isolation.level` lets us read.
    End,
    /// Where the oldest open transaction begins, or the high watermark if there is none.
    Stable,
    /// Past the newest record, even if a transaction before it is open.
    HighWatermark,
    /// The first record stamped at or after this time, in milliseconds since 1970; the end if there is none.
    Time(i64),
}

/// The offset of one place in each partition, in the order given.
pub async fn list_offsets(cluster: &Cluster, partitions: &[TopicPartition], at: At) -> Result<Vec<i64>> {
    let is_committed = at == At::Stable || (at != At::HighWatermark && cluster.settings().read_committed);
    let list = |timestamp| with_leaders(cluster, move || ask_leaders(cluster, partitions, timestamp, is_committed));
    match at {
        At::Start => list(-2).await,
        At::End | At::Stable | At::HighWatermark => list(-1).await,
        At::Time(time) => {
            // The ends come first, so that a record written between the two requests is not skipped.
            let ends = list(-1).await?;
            let found = list(time.max(0)).await?;
            Ok(found.into_iter().zip(ends).map(|(found, end)| if found < 0 { end } else { found }).collect())
        }
    }
}

/// The offsets that each partition holds, from its start up to `end`.
pub async fn list_ranges(cluster: &Cluster, partitions: &[TopicPartition], end: At) -> Result<Vec<Range<i64>>> {
    let starts = list_offsets(cluster, partitions, At::Start).await?;
    let ends = list_offsets(cluster, partitions, end).await?;
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
}

/// Deletes a partition's records below the offset `before`.
pub async fn delete_records(cluster: &Cluster, partition: &TopicPartition, before: i64) -> Result<()> {
    let range = DeleteRecordsPartition::default().with_partition_index(partition.partition).with_offset(before);
    let topic = DeleteRecordsTopic::default().with_name(topic_name(&partition.topic)).with_partitions(vec![range]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(broker_timeout_ms(cluster));
    let doing = format!("delete records of {partition}");
    with_leaders(cluster, || async {
        let (leader, _) = leader(cluster, partition).await?;
        let answer = cluster.connection(leader, Purpose::Admin).await?.send(&request).await?;
        Error::check(only(&only(&answer.topics, &doing)?.partitions, &doing)?.error_code, &doing)
    })
    .await
}

/// Repeats `attempt`, and asks who the leaders are after each failure that passes.
pub(super) async fn with_leaders<T, F>(cluster: &Cluster, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    retry(cluster, RETRY_FOR, || async {
        let result = attempt().await;
        if result.as_ref().is_err_and(Error::is_retriable) {
            cluster.refresh().await?;
        }
        result
    })
    .await
}

/// The leader's id and epoch.
pub(super) async fn leader(cluster: &Cluster, partition: &TopicPartition) -> Result<(i32, i32)> {
    let topic = cluster.topic(&partition.topic).await?;
    let code = match usize::try_from(partition.partition).ok().and_then(|index| topic.partitions.get(index)) {
        Some(found) if found.leader >= 0 => return Ok((found.leader, found.leader_epoch)),
        Some(_) => ResponseError::LeaderNotAvailable,
        None => ResponseError::UnknownTopicOrPartition,
    };
    Err(Error::broker(code, format_args!("find the leader of {partition}")))
}

async fn ask_leaders(
    cluster: &Cluster,
    partitions: &[TopicPartition],
    timestamp: i64,
    is_committed: bool,
) -> Result<Vec<i64>> {
    let mut leaders = Vec::with_capacity(partitions.len());
    let mut plan: BTreeMap<i32, Vec<_>> = BTreeMap::new();
    for partition in partitions {
        let (leader, epoch) = leader(cluster, partition).await?;
        leaders.push(leader);
        plan.entry(leader).or_default().push((partition.clone(), epoch));
    }
    let calls = plan.into_iter().map(|(leader, wanted)| async move {
        let asker = cluster.clone();
        let request = move |key, wanted| ask_leader(asker.clone(), key, wanted);
        let listed = cluster.listings().ask(cluster.env(), (leader, timestamp, is_committed), wanted, request).await?;
        Ok::<_, Error>((leader, listed))
    });
    let answers = BTreeMap::from_iter(try_join_all(calls).await?);
    let offset = |(partition, leader): (&TopicPartition, i32)| {
        let left_out = || Error::new(ErrorKind::Protocol, format_args!("the leader listed no offset for {partition}"));
        let (code, offset) = *answers[&leader].get(partition).ok_or_else(left_out)?;
        Error::check(code, format_args!("list the offsets of {partition}")).map(|()| offset)
    };
    partitions.iter().zip(leaders).map(offset).collect()
}

async fn ask_leader(
    cluster: Cluster,
    (leader, timestamp, is_committed): (i32, i64, bool),
    wanted: Vec<Vec<(TopicPartition, i32)>>,
) -> Result<Listed> {
    // Topic and partition to epoch. Maps, since a broker refuses a request that names a partition twice.
    let mut topics: BTreeMap<Arc<str>, BTreeMap<i32, i32>> = BTreeMap::new();
    for (TopicPartition { topic, partition }, epoch) in wanted.into_iter().flatten() {
        topics.entry(topic).or_default().insert(partition, epoch);
    }
    let topics = topics.into_iter().map(|(name, epochs)| {
        let wanted = epochs.into_iter().map(|(index, epoch)| {
            let partition = ListOffsetsPartition::default().with_partition_index(index);
            partition.with_current_leader_epoch(epoch).with_timestamp(timestamp)
        });
        ListOffsetsTopic::default().with_name(topic_name(&name)).with_partitions(wanted.collect())
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(is_committed.into())
        .with_timeout_ms(broker_timeout_ms(&cluster))
        .with_topics(topics.collect());
    let answer = cluster.connection(leader, Purpose::Admin).await?.send(&request).await?;
    let listed = answer.topics.iter().flat_map(|topic| {
        let name = Arc::<str>::from(topic.name.as_str());
        let results = topic.partitions.iter();
        results.map(move |it| (TopicPartition::new(name.clone(), it.partition_index), (it.error_code, it.offset)))
    });
    Ok(Arc::new(listed.collect()))
}
