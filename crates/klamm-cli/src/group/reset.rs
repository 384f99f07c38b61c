//! `klamm group reset`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use klamm_client::admin::{At, list_offsets, list_ranges};
use klamm_client::cluster::Cluster;
use klamm_client::group::{Committed, all_offsets, members, set_offsets};
use klamm_client::partition::{Position, TopicPartition};
use klamm_dlq::stores::{BLOCKED, reset_command, state_words};
use klamm_dlq::{COMMIT_PREFIX, Client, is_side_name};
use serde_json::json;

use super::cells::or_dash;
use crate::args::time;
use crate::select::followers;
use crate::term::Column::{Left, Right};
use crate::term::{Out, Table, confirm, count};

/// Move the offsets of a group that is stopped
#[derive(clap::Args)]
#[command(after_help = "\
Records that are replayed are handled again, and their output is written again, under exactly_once too.

Examples:
  klamm group reset -g notifier -t payments --to-time 1h --dry-run
  klamm group reset -g notifier -t payments --to-time 2026-01-31T03:00:00Z
  klamm group reset -g notifier -t payments --partition 2 --to-offset 1500")]
pub struct Reset {
    /// The consumer group
    #[arg(short, long)]
    group: String,
    /// The source topic
    #[arg(short, long)]
    topic: String,
    /// Only these partitions, as in 0,3
    #[arg(short, long, value_name = "NUMBERS", value_delimiter = ',')]
    partition: Vec<i32>,
    #[command(flatten)]
    to: To,
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct To {
    /// To the first record from this time on: an age such as 1h, or a time such as 2026-01-31T03:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    to_time: Option<i64>,
    /// To this offset, which is the next to be handled
    #[arg(long, value_name = "OFFSET")]
    to_offset: Option<i64>,
    /// To the oldest record that is kept
    #[arg(long)]
    to_start: bool,
    /// Past the newest record
    #[arg(long)]
    to_end: bool,
}

type Commits = BTreeMap<TopicPartition, Committed>;

struct Move {
    partition: TopicPartition,
    from: Option<i64>,
    to: i64,
    /// How many offsets that are still kept lie between the two: above zero forwards, and below it backwards.
    distance: i64,
}

impl Reset {
    pub async fn run(self, client: &Client, out: &mut Out) -> Result<()> {
        let Self { group, topic, .. } = &self;
        let cluster = client.cluster();
        let commits = all_offsets(cluster, group).await?;
        let moves = self.plan(cluster, &commits).await?;
        self.check_state(client, &commits).await?;
        if let running @ 1.. = members(cluster, group).await?.len() {
            let refusal = format!(
                "the group {group} has members ({running}); stop them first. \
                 One that was killed, or is static, counts until its session has ended"
            );
            ensure!(self.dry_run, refusal);
            out.remark(format_args!("A reset would be refused: {refusal}."))?;
        }
        let own = || commits.iter().filter(|(partition, _)| *partition.topic == **topic).map(|(_, it)| &it.metadata);
        if own().next().is_none() {
            out.remark(format_args!("{group} has no commits on {topic}, so this sets where it starts."))?;
        } else if own().any(|words| words.starts_with(COMMIT_PREFIX) && words.contains(" handled=")) {
            out.remark(
                "The group uses offsets_from. Where its database has an offset, it starts there, so move that too.",
            )?;
        }

        let sum = |sign: i64| moves.iter().map(|it| (sign * it.distance).max(0) as u64).sum();
        let what = format!("{} offsets again, and skip {}", count(sum(-1)), count(sum(1)));
        if !out.json {
            let rows = Vec::from_iter(moves.iter().map(Move::row));
            Table::new([Right("PARTITION"), Right("FROM"), Right("TO"), Left("EFFECT")]).print(out, &rows)?;
            out.flush()?;
        }
        if !self.dry_run {
            confirm(&format!("Make {group} handle {what}?"), self.yes)?;
            ensure!(all_offsets(cluster, group).await? == commits, "the group has committed meanwhile; look again");
            let commit = |it: &Move| Committed { position: Position::at(it.to), metadata: String::new() };
            let moved = moves.iter().filter(|it| it.from != Some(it.to));
            let moved = Vec::from_iter(moved.map(|it| (it.partition.clone(), commit(it))));
            if !moved.is_empty() {
                set_offsets(cluster, group, &moved).await?;
            }
        }
        if !out.json {
            return out.line(format_args!("{group} {} handle {what}.", if self.dry_run { "would" } else { "will" }));
        }
        moves.iter().try_for_each(|Move { partition, from, to, .. }| {
            out.json(&json!({"partition": partition.partition, "from": from, "to": to, "dry_run": self.dry_run}))
        })
    }

    async fn plan(&self, cluster: &Cluster, commits: &Commits) -> Result<Vec<Move>> {
        let topic = &self.topic;
        if is_side_name(topic) && topic.contains(&format!(".{}.", self.group)) {
            bail!("{topic} is one of the group's own topics; letters are moved with `klamm dlq redrive` and `discard`");
        }
        let all = 0..cluster.topic(topic).await?.partitions.len() as i32;
        if let Some(number) = self.partition.iter().find(|number| !all.contains(number)) {
            bail!("{topic} has {} partitions, and so no partition {number}", all.len());
        }
        let numbers = all.filter(|number| self.partition.is_empty() || self.partition.contains(number));
        let partitions = Vec::from_iter(numbers.map(|number| TopicPartition::new(topic.as_str(), number)));
        let extents = list_ranges(cluster, &partitions, At::End).await?;
        let targets = match self.to {
            To { to_offset: Some(offset), .. } => vec![offset; partitions.len()],
            To { to_time: Some(time), .. } => list_offsets(cluster, &partitions, At::Time(time)).await?,
            To { to_start, .. } => extents.iter().map(|kept| if to_start { kept.start } else { kept.end }).collect(),
        };
        let mut moves = Vec::new();
        for ((partition, to), kept) in partitions.into_iter().zip(targets).zip(extents) {
            if self.to.to_offset.is_some() && !(kept.start..=kept.end).contains(&to) {
                bail!("{partition} can start from offset {} to {}, and not at {to}", kept.start, kept.end);
            }
            let from = commits.get(&partition).map(|commit| commit.position.offset);
            let distance = to - from.map_or(kept.start, |from| from.max(kept.start).min(kept.end));
            moves.push(Move { partition, from, to, distance });
        }
        Ok(moves)
    }

    /// Stores that several sources share are named for one of them.
    async fn check_state(&self, client: &Client, commits: &Commits) -> Result<()> {
        let Self { group, topic, .. } = self;
        let with_state = commits.iter().filter(|(_, commit)| state_words(&commit.metadata).next().is_some());
        let mut sharing: BTreeSet<&str> = with_state.map(|(partition, _)| &*partition.topic).collect();
        if sharing.insert(topic) {
            sharing = [topic.as_str()].into();
        }
        for source in sharing {
            let mut stores = client.stores(source, group).await?;
            let has_keys = stores.remove(BLOCKED).is_some();
            if !stores.is_empty() {
                let names = Vec::from_iter(stores.into_keys()).join(", ");
                let reset = reset_command(source, group, None);
                bail!(
                    "the stores of {group} ({names}) would count records twice, or miss them; empty them first with {reset}"
                );
            }
            let blocked = if has_keys { client.blocked_keys(source, group).await? } else { None };
            if let Some(waiting @ 1..) = blocked.map(|blocked| blocked.followers()) {
                let advice = "let them run, or drop them with `klamm dlq followers discard`, first";
                bail!("{} of {source} would run twice, or out of order; {advice}", followers(waiting));
            }
        }
        Ok(())
    }
}

impl Move {
    fn row(&self) -> Vec<String> {
        let effect = match self.distance {
            0 => "none".to_owned(),
            ..0 => format!("replays {}", count(self.distance.unsigned_abs())),
            _ => format!("skips {}", count(self.distance.unsigned_abs())),
        };
        vec![self.partition.partition.to_string(), or_dash(self.from), self.to.to_string(), effect]
    }
}
