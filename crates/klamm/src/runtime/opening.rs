//! Finds where the feeds of newly owned partitions start.

use std::time::Duration;

use klamm_client::admin::{At, list_offsets};
use klamm_client::config::OffsetReset;
use klamm_client::error::{Error, ErrorKind};
use klamm_client::group::Committed;
use klamm_client::partition::{Position, TopicPartition};
use tokio::time::{Instant, sleep};

use super::claims;
use super::kafka::Kafka;
use crate::assignment::{Assigned, Role};
use crate::commit::is_klamms;
use crate::partition::{Context, Opened, Restart};

const BACKOFF: Duration = Duration::from_secs(1);

/// A feed to open.
pub(super) struct Wanted {
    pub assigned: Assigned,
    pub restart: Option<Restart>,
    /// Whether the partition may hold records from before the group's time.
    pub is_original: bool,
}

/// `None`, after a while, if it is to be asked again. Only a refusal that no waiting cures is an error.
///
/// Until `patience` ends, it waits for another member that may still read one of them.
pub(super) async fn open(
    context: &Context,
    kafka: &Kafka,
    feeds: &[Wanted],
    patience: Instant,
) -> Result<Option<Vec<Opened>>, Error> {
    match try_open(context, kafka, feeds, patience).await {
        Ok(None) => {}
        Err(error) if error.kind() != ErrorKind::Authorization => {
            tracing::warn!(group = context.spec.source.group, %error, "could not find where partitions start");
        }
        opened => return opened,
    }
    sleep(context.env.jitter(BACKOFF)).await;
    Ok(None)
}

async fn try_open(
    context: &Context,
    kafka: &Kafka,
    feeds: &[Wanted],
    patience: Instant,
) -> Result<Option<Vec<Opened>>, Error> {
    let partitions: Vec<TopicPartition> = feeds.iter().map(|feed| feed.assigned.partition.clone()).collect();
    kafka.fetcher.connect_ahead(&partitions);
    context.committer.sink.quiet().await;
    let commits = kafka.member.committed(&partitions).await?;
    let is_contested =
        |(feed, committed): (&Wanted, &Option<Committed>)| claims::is_contested(&feed.assigned, committed.as_ref());
    if Instant::now() < patience && feeds.iter().zip(&commits).any(is_contested) {
        return kafka.cluster.refresh().await.map(|()| None);
    }
    let starts_late = kafka.cluster.settings().offset_reset == OffsetReset::Latest;
    let start_at = context.spec.start_at.map(At::Time);
    let mut opened = Vec::new();
    let [mut at_start, mut later, mut need_end] = [const { Vec::new() }; 3];
    for (index, (Wanted { assigned, restart, is_original }, committed)) in feeds.iter().zip(commits).enumerate() {
        let mut start = Position::at(0);
        match (restart, &committed) {
            (Some(Restart::At(position)), _) => start = *position,
            (None, Some(committed)) => start = committed.position,
            (None, None) if start_at.is_some() && assigned.role == Role::Source => later.push(index),
            (None, None) if starts_late && *is_original => later.push(index),
            (Some(Restart::Beginning), _) | (None, None) => at_start.push(index),
        }
        let may_be_careful = |it: &Committed| context.spec.quarantine_crashes && is_klamms(&it.metadata);
        if assigned.role != Role::Source || committed.as_ref().is_some_and(may_be_careful) {
            need_end.push(index);
        }
        opened.push(Opened { assigned: assigned.clone(), start, committed, end: 0, is_restart: restart.is_some() });
    }

    let offsets = async |indexes: &[usize], at| {
        // A deleted topic has no offsets. Its feed shows that as a hold, and the other partitions need not wait.
        let exists = |index: &usize| kafka.cluster.cached(&partitions[*index].topic).is_some();
        let indexes: Vec<usize> = indexes.iter().copied().filter(exists).collect();
        let asked: Vec<_> = indexes.iter().map(|index| partitions[*index].clone()).collect();
        let offsets = if asked.is_empty() { Vec::new() } else { list_offsets(&kafka.cluster, &asked, at).await? };
        Ok::<_, Error>(indexes.into_iter().zip(offsets))
    };
    let (starts, later_starts, ends) = tokio::try_join!(
        biased;
        offsets(&at_start, At::Start),
        offsets(&later, start_at.unwrap_or(At::End)),
        offsets(&need_end, At::End)
    )?;
    for (index, offset) in starts.chain(later_starts) {
        let Opened { assigned, start, .. } = &mut opened[index];
        *start = Position::at(offset);
        if assigned.role == Role::Source {
            tracing::info!(partition = %assigned.partition, offset, "the group has no commit here; starting afresh");
        }
    }
    for (index, end) in ends {
        opened[index].end = end;
    }
    claims::store(kafka, &*context.committer.sink, &opened).await?;
    Ok(Some(opened))
}
