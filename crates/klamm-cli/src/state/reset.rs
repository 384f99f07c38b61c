//! `klamm state reset`

use anyhow::{Result, ensure};
use klamm_dlq::Client;
use klamm_dlq::stores::BLOCKED;
use serde_json::json;

use super::store::Which;
use crate::payload::is_key;
use crate::select::followers;
use crate::term::{Out, confirm, count};

/// Empty the stores of a group that is stopped, or remove one key
#[derive(clap::Args)]
#[command(after_help = "\
It cannot be undone, so keep a copy with `klamm state export`. The group's offsets stay where they are.

Examples:
  klamm state reset -t payments -g ledger --dry-run
  klamm state reset -t payments -g ledger --store totals --key a-17")]
pub struct Reset {
    /// Remove only this key, given as text or in hex as `list` prints it
    #[arg(long)]
    key: Option<String>,
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    which: Which,
}

impl Reset {
    pub async fn run(self, client: &Client, out: &mut Out) -> Result<()> {
        let Which { topic, group, .. } = &self.which;
        if self.which.store.as_deref() == Some(BLOCKED) {
            let waiting = client.blocked_keys(topic, group).await?.map_or(0, |blocked| blocked.followers());
            let advice = "let them run, or drop them with `klamm dlq followers discard`, first";
            ensure!(waiting == 0, "{} would never run; {advice}", followers(waiting));
        }
        let (stores, keys, what) = match &self.key {
            Some(key) => {
                let (store, changelog) = self.which.open(client).await?;
                ensure!(store != BLOCKED, "a blocked key is freed by `klamm dlq followers release`");
                let values = changelog.read_all(0..changelog.partitions(), |it| is_key(it, key), usize::MAX).await?;
                let what = format!("the values of {key} in {store}: {}", count(values.len() as u64));
                if !values.is_empty() && self.is_agreed(&what)? {
                    changelog.remove(topic, group, &store, &values).await?;
                }
                (vec![store], values.len() as u64, what)
            }
            None => {
                let mut stores = self.which.names(client).await?;
                stores.retain(|store| store != BLOCKED || self.which.store.is_some());
                ensure!(
                    !stores.is_empty(),
                    "{group} has only the store of its blocked keys; --store {BLOCKED} names that"
                );
                let counts = client.stores(topic, group).await?;
                let keys = stores.iter().filter_map(|store| *counts.get(store)?).sum();
                let what = format!("all of {}, whose commits count {} keys", stores.join(", "), count(keys));
                if self.is_agreed(&what)? {
                    client.reset_stores(topic, group, &stores).await?;
                }
                (stores, keys, what)
            }
        };
        match out.json {
            true => out.json(&json!({"stores": stores, "removed": keys, "dry_run": self.dry_run})),
            false => out.line(format_args!("{} {what}.", if self.dry_run { "Would remove" } else { "Removed" })),
        }
    }

    fn is_agreed(&self, what: &str) -> Result<bool> {
        if self.dry_run { Ok(false) } else { confirm(&format!("Remove {what}?"), self.yes).map(|()| true) }
    }
}
