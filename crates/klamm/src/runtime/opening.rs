//! Finds where newly owned partitions start.

use std::time::Duration;

use klamm_client::admin::{At, list_offsets};
use klamm_client::config::OffsetReset;
use klamm_client::error::{Error, ErrorKind};
use klamm_client::group::Committed;
use klamm_client::partition::{Position, TopicPartition};
use tokio::time::sleep;

use super::{Kafka, Runtime};
use crate::lane::{Charter, Role, is_mark};

const BACKOFF: Duration = Duration::from_secs(1);

/// How a lane's start departs from the group's commit.
#[derive(Clone, Copy)]
pub(super) enum Restart {
    At(Position),
    /// The topic was recreated, so a commit would be the old one's.
    Beginning,
}

pub(super) struct Opened {
    pub charter: Charter,
    pub start: Position,
    pub committed: Option<Committed>,
    /// The end of the log, for a lane that may have to be careful, or to read its ledger first.
    pub end: i64,
}

/// Tries until it knows. Only a refusal that no waiting cures is an error.
pub(super) async fn open(
    runtime: &Runtime,
    kafka: &Kafka,
    lanes: Vec<(Charter, Option<Restart>)>,
) -> Result<Vec<Opened>, Error> {
    loop {
        match try_open(runtime, kafka, &lanes).await {
            Err(error) if error.kind() != ErrorKind::Authorization => {
                tracing::warn!(group = runtime.spec.source.group, %error, "could not find where partitions start");
                sleep(runtime.env.jitter(BACKOFF)).await;
            }
            opened => return opened,
        }
    }
}

async fn try_open(
    runtime: &Runtime,
    kafka: &Kafka,
    lanes: &[(Charter, Option<Restart>)],
) -> Result<Vec<Opened>, Error> {
    let partitions: Vec<TopicPartition> = lanes.iter().map(|(charter, _)| charter.partition.clone()).collect();
    let commits = kafka.member.committed(&partitions).await?;
    let starts_late = kafka.cluster.settings().offset_reset == OffsetReset::Latest;
    let (mut opened, mut at_start, mut at_end, mut need_end) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (index, ((charter, restart), committed)) in lanes.iter().zip(commits).enumerate() {
        let mut start = Position::at(0);
        match (restart, &committed) {
            (Some(Restart::At(position)), _) => start = *position,
            (None, Some(committed)) => start = committed.position,
            (None, None) if starts_late && is_original(charter) => at_end.push(index),
            (Some(Restart::Beginning), _) | (None, None) => at_start.push(index),
        }
        let is_marked = |it: &Committed| runtime.spec.quarantine_crashes && is_mark(&it.metadata);
        if charter.role != Role::Source || committed.as_ref().is_some_and(is_marked) {
            need_end.push(index);
        }
        opened.push(Opened { charter: charter.clone(), start, committed, end: 0 });
    }

    let offsets = async |indexes: &[usize], at| {
        // A deleted topic has no offsets. Its feed shows that as a hold, and the other partitions need not wait.
        let exists = |index: &usize| kafka.cluster.cached(&partitions[*index].topic).is_some();
        let indexes: Vec<usize> = indexes.iter().copied().filter(exists).collect();
        let asked: Vec<_> = indexes.iter().map(|index| partitions[*index].clone()).collect();
        let offsets = if asked.is_empty() { Vec::new() } else { list_offsets(&kafka.cluster, &asked, at).await? };
        Ok::<_, Error>(indexes.into_iter().zip(offsets))
    };
    for (index, offset) in offsets(&at_start, At::Start).await?.chain(offsets(&at_end, At::End).await?) {
        let Opened { charter, start, .. } = &mut opened[index];
        *start = Position::at(offset);
        if charter.role == Role::Source {
            tracing::info!(partition = %charter.partition, offset, "the group has no commit here; starting afresh");
        }
    }
    for (index, end) in offsets(&need_end, At::End).await? {
        opened[index].end = end;
    }
    Ok(opened)
}

/// Whether the partition may hold records from before the group's time.
fn is_original(charter: &Charter) -> bool {
    charter.role == Role::Source && charter.partition.partition < charter.source.first_added
}
