//! `klamm state list`, `get` and `export`

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use klamm_dlq::Client;
use klamm_dlq::stores::{Changelog, StoredValue, changelog_name};
use serde_json::json;

use super::store::Which;
use crate::exit::Exit;
use crate::file::{StoredRow, stored_line, stored_row};
use crate::payload::{Payloads, is_key};
use crate::term::{Column, Out, Table, count};

/// Print a group's stores, or with --store the keys and values of one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  klamm state list -t payments -g ledger
  klamm state list -t payments -g ledger --store totals --partition 3 --limit 200")]
pub struct List {
    /// Print at most this many values
    #[arg(long, value_name = "N", default_value_t = 50, requires = "store")]
    limit: usize,
    /// Read only this partition
    #[arg(short, long, value_name = "N", requires = "store")]
    partition: Option<i32>,
    #[command(flatten)]
    which: Which,
}

/// Print one key's value, or its open windows
#[derive(clap::Args)]
#[command(after_help = "\
It exits with 4 if the store has no such key.

Example:
  klamm state get -t payments -g ledger --store totals a-17")]
pub struct Get {
    /// The key as text, or in hex as `list` prints it
    key: String,
    /// Read only this partition, which is quicker
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    #[command(flatten)]
    which: Which,
}

/// Write all of a store as JSON Lines
#[derive(clap::Args)]
#[command(after_help = "\
Each key and value is there exactly: as text, or as base64 in a field that ends in _base64.

Example:
  klamm state export -t payments -g ledger --store totals > totals.jsonl")]
pub struct Export {
    #[command(flatten)]
    which: Which,
}

impl List {
    pub async fn run(self, client: &Client, payloads: &mut Payloads, out: &mut Out) -> Result<()> {
        if self.which.store.is_none() {
            return list_stores(client, &self.which, out).await;
        }
        let (_, changelog) = self.which.open(client).await?;
        let partitions = partitions(&changelog, self.partition)?;
        let values = changelog.read_all(partitions, |_| true, self.limit.saturating_add(1)).await?;
        print(&changelog, &values[..values.len().min(self.limit)], payloads, out).await?;
        match values.len() {
            0 => out.remark("It is empty."),
            found if found > self.limit => out.remark("There are more; raise --limit, or use `klamm state export`."),
            _ => Ok(()),
        }
    }
}

impl Get {
    pub async fn run(self, client: &Client, payloads: &mut Payloads, out: &mut Out) -> Result<()> {
        let (store, changelog) = self.which.open(client).await?;
        let partitions = partitions(&changelog, self.partition)?;
        let values = changelog.read_all(partitions, |key| is_key(key, &self.key), usize::MAX).await?;
        if values.is_empty() {
            bail!(Exit::Attention(format!("{store} has no key {}.", self.key)));
        }
        print(&changelog, &values, payloads, out).await
    }
}

impl Export {
    pub async fn run(self, client: &Client, payloads: &mut Payloads, out: &mut Out) -> Result<()> {
        let (_, changelog) = self.which.open(client).await?;
        out.json = true;
        let mut total = 0;
        for partition in 0..changelog.partitions() {
            let values = changelog.read(partition, |_| true, usize::MAX).await?;
            print(&changelog, &values, payloads, out).await?;
            total += values.len() as u64;
        }
        out.remark(format_args!("Values exported: {}.", count(total)))
    }
}

fn partitions(changelog: &Changelog, only: Option<i32>) -> Result<Range<i32>> {
    let all = 0..changelog.partitions();
    let Some(only) = only else { return Ok(all) };
    ensure!(all.contains(&only), "the last partition of {} is {}", changelog.name(), all.end - 1);
    Ok(only..only + 1)
}

async fn list_stores(client: &Client, Which { topic, group, .. }: &Which, out: &mut Out) -> Result<()> {
    let stores = client.stores(topic, group).await?;
    let mut rows = Vec::new();
    for (store, keys) in &stores {
        let changelog = changelog_name(topic, group, store);
        match out.json {
            true => out.json(&json!({"store": store, "keys": keys, "changelog": changelog}))?,
            false => rows.push(vec![store.clone(), keys.map_or("-".into(), count), changelog]),
        }
    }
    Table::new([Column::Left("STORE"), Column::Right("KEYS"), Column::Left("CHANGELOG")]).print(out, &rows)?;
    if stores.is_empty() { out.remark(format_args!("{group} has no store beside {topic}.")) } else { Ok(()) }
}

async fn print(changelog: &Changelog, values: &[StoredValue], payloads: &mut Payloads, out: &mut Out) -> Result<()> {
    let mut rows = Vec::new();
    for value in values {
        if out.json {
            out.json(&stored_line(changelog.name(), value, payloads).await?)?;
        } else {
            let StoredRow { partition, key, time, value } = stored_row(changelog.name(), value, payloads).await;
            rows.push(vec![partition.to_string(), key, time, value]);
        }
    }
    let has_times = rows.iter().any(|row| !row[2].is_empty());
    let time = Column::Left(if has_times { "TIME" } else { "" });
    Table::new([Column::Right("PARTITION"), Column::Left("KEY"), time, Column::Elastic("VALUE")]).print(out, &rows)
}
