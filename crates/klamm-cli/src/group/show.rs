//! `klamm group show`

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use klamm_client::admin::{At, list_ranges};
use klamm_client::cluster::Cluster;
use klamm_client::group::{all_offsets, members};
use klamm_client::partition::TopicPartition;
use klamm_dlq::HoldNote;
use serde_json::json;

use super::cells::or_dash;
use crate::term::Column::{Elastic, Left, Right};
use crate::term::{Out, Table, age, count};

/// Show each partition's commit, lag, hold and member
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  klamm group show -g notifier
  klamm group show -g notifier -t payments --json")]
pub struct Show {
    /// The consumer group
    #[arg(short, long)]
    group: String,
    /// Only this topic
    #[arg(short, long)]
    topic: Option<String>,
}

impl Show {
    pub async fn run(self, cluster: &Cluster, out: &mut Out) -> Result<()> {
        let group = &self.group;
        let members = members(cluster, group).await?;
        let commits = all_offsets(cluster, group).await?;
        ensure!(!members.is_empty() || !commits.is_empty(), "the group {group} has no members and no commits");
        let known = commits.keys().chain(members.iter().flat_map(|member| &member.partitions));
        let topics: BTreeSet<&str> = match &self.topic {
            Some(topic) => [topic.as_str()].into(),
            None => known.map(|partition| &*partition.topic).collect(),
        };
        let mut partitions = Vec::new();
        for name in topics {
            match cluster.topic(name).await {
                Ok(topic) => {
                    partitions.extend((0..topic.partitions.len() as i32).map(|it| TopicPartition::new(name, it)))
                }
                Err(error) if self.topic.is_none() => out.remark(format_args!("{name} is left out: {error}"))?,
                Err(error) => return Err(error.into()),
            }
        }

        let mut rows = Vec::new();
        let mut total = 0;
        for (place, extent) in partitions.iter().zip(list_ranges(cluster, &partitions, At::End).await?) {
            let commit = commits.get(place);
            let offset = commit.map(|commit| commit.position.offset);
            let lag = offset.map(|offset| extent.end.saturating_sub(offset.max(extent.start)).max(0) as u64);
            let hold = commit.and_then(|commit| HoldNote::current(&commit.metadata, cluster.env().now_ms()));
            let member = members.iter().find(|member| member.partitions.contains(place));
            total += lag.unwrap_or(0);
            if out.json {
                out.json(&json!({
                    "topic": &*place.topic, "partition": place.partition, "committed": offset, "start": extent.start,
                    "end": extent.end, "lag": lag, "held": hold.map(|hold| hold.reason),
                    "client": member.map(|it| &it.client), "host": member.map(|it| &it.host),
                }))?;
            } else if offset.is_some() || member.is_some() || !extent.is_empty() {
                rows.push(vec![
                    place.topic.to_string(),
                    place.partition.to_string(),
                    or_dash(offset),
                    extent.end.to_string(),
                    or_dash(lag.map(count)),
                    or_dash(hold.map(|hold| format!("{} for {}", hold.reason, age(hold.since_ms)))),
                    or_dash(member.map(|member| format!("{} {}", member.client, member.host))),
                ]);
            }
        }
        if out.json {
            return Ok(());
        }
        let columns = [
            Left("TOPIC"),
            Right("PARTITION"),
            Right("COMMITTED"),
            Right("END"),
            Right("LAG"),
            Left("HELD"),
            Elastic("MEMBER"),
        ];
        Table::new(columns).print(out, &rows)?;
        out.line(format_args!("Members: {}. Lag: {}.", members.len(), count(total)))
    }
}
