//! Reads what a running pipeline says of its holds, in its commits.

use anyhow::Result;
use klamm_client::cluster::Cluster;
use klamm_client::group::committed_offsets;
use klamm_client::partition::TopicPartition;
use klamm_dlq::{HoldNote, Topics, is_transactional};

use super::report::Report;
use crate::term::span;

/// As in the alert on holds: a pause or a retry that lasts this long needs a person.
const LONG_MS: i64 = 600_000;

/// How the group stands on the topics that it reads.
#[derive(Default)]
pub struct Group {
    pub has_commits: bool,
    /// Whether a transaction stored one of them.
    pub is_exactly_once: bool,
    pub holds: Vec<(TopicPartition, HoldNote)>,
}

impl Group {
    pub async fn read(cluster: &Cluster, topics: &Topics) -> klamm_client::error::Result<Self> {
        let mut partitions = Vec::new();
        for name in [topics.source()].into_iter().chain(topics.read_back()) {
            let count = cluster.topic(name).await.map_or(0, |topic| topic.partitions.len() as i32);
            partitions.extend((0..count).map(|number| TopicPartition::new(name, number)));
        }
        let commits = committed_offsets(cluster, topics.group(), &partitions).await?;
        let now = cluster.env().now_ms();
        let has_commits = commits.iter().any(Option::is_some);
        let is_exactly_once = commits.iter().flatten().any(|commit| is_transactional(&commit.metadata));
        let notes = commits.into_iter().map(|commit| HoldNote::current(&commit?.metadata, now));
        let holds = partitions.into_iter().zip(notes).filter_map(|(partition, note)| Some((partition, note?)));
        Ok(Self { has_commits, is_exactly_once, holds: holds.collect() })
    }

    /// One line for each reason.
    pub fn report(mut self, now_ms: i64, report: &mut Report<'_>) -> Result<()> {
        if self.holds.is_empty() {
            return report.ok("holds", "no running pipeline reports a held partition");
        }
        self.holds.sort_by_key(|(_, note)| (note.reason.clone(), note.since_ms));
        for holds in self.holds.chunk_by(|(_, one), (_, next)| one.reason == next.reason) {
            let (partition, HoldNote { reason, since_ms, .. }) = &holds[0];
            let lasted = now_ms.saturating_sub(*since_ms);
            let asked = holds
                .iter()
                .filter_map(|(_, note)| note.until_ms)
                .max()
                .map_or(0, |until| until.saturating_sub(now_ms));
            let mut detail = format!("{partition} has been held for {}: {reason}", span(lasted));
            if holds.len() > 1 {
                detail += &format!("; so are {} more", holds.len() - 1);
            }
            let mut fix = "the pipeline's log and /status have the cause, and the runbook the remedy";
            if asked > 0 {
                detail += &format!("; the downstream asked to wait, for {} more", span(asked));
                fix = "`klamm dlq skip` or `Handle::resume` ends the wait";
            }
            let passes = matches!(&**reason, "overload" | "retrying" | "operator" | "restore")
                && lasted.saturating_add(asked.max(0)) < LONG_MS;
            if passes { report.warn("holds", &detail, fix) } else { report.fault("holds", &detail, fix) }?;
        }
        Ok(())
    }
}
