//! `klamm dlq keys`, and which blocked keys a command means.

use anyhow::{Context as _, Result};
use klamm_dlq::Client;
use klamm_dlq::keys::{BlockedKey, BlockedKeys};
use serde_json::json;

use super::context::Context;
use crate::payload::is_key;
use crate::select::{block_detail, blocked_in_all, shown_key};
use crate::term::{Column, Table, age, count, time};

/// About a screenful. `--json` has them all.
const SHOWN: usize = 50;

/// List the keys that are blocked: since when, why, and how many records wait
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  klamm dlq keys -t payments -g notifier
  klamm dlq keys -t payments -g notifier --tenant acme --json")]
pub struct Keys {
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which keys")]
pub struct Which {
    /// The source topic
    #[arg(short, long)]
    pub topic: String,
    /// The consumer group
    #[arg(short, long)]
    pub group: String,
    /// Only this key, as text or in hex as `keys` prints it; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// Only the keys that failed with this tenant's name; may be repeated
    #[arg(long, value_name = "NAME")]
    tenant: Vec<String>,
}

impl Which {
    pub fn is_narrowed(&self) -> bool {
        !self.key.is_empty() || !self.tenant.is_empty()
    }

    pub async fn read(&self, client: &Client) -> Result<BlockedKeys> {
        let Self { topic, group, .. } = self;
        client
            .blocked_keys(topic, group)
            .await?
            .with_context(|| format!("{group} does not keep the order of keys in {topic}"))
    }

    pub fn choose<'a>(&self, blocked: &'a BlockedKeys) -> Vec<&'a BlockedKey> {
        let is_named = |key: &&BlockedKey| {
            self.key.iter().any(|typed| is_key(&key.key, typed))
                || key.block.tenant.as_ref().is_some_and(|tenant| self.tenant.iter().any(|typed| **typed == **tenant))
        };
        blocked.keys.iter().filter(|key| !self.is_narrowed() || is_named(key)).collect()
    }
}

impl Keys {
    pub async fn run(self, Context { client, out, .. }: &mut Context<'_>) -> Result<()> {
        let blocked = self.which.read(client).await?;
        let keys = self.which.choose(&blocked);
        if out.json {
            return keys.iter().try_for_each(|key| out.json(&as_json(key)));
        }
        out.line(blocked_in_all(&blocked).unwrap_or("No key is blocked.".into()))?;
        let row = |key: &&BlockedKey| {
            let block = &key.block;
            vec![
                shown_key(key),
                age(block.since()),
                count(block.followers()),
                block.cause.as_str().into(),
                block_detail(key),
            ]
        };
        let rows: Vec<_> = keys.iter().take(SHOWN).map(row).collect();
        let columns = [
            Column::Left("KEY"),
            Column::Right("FOR"),
            Column::Right("FOLLOWERS"),
            Column::Left("CAUSE"),
            Column::Elastic("DETAIL"),
        ];
        Table::new(columns).print(out, &rows)?;
        if keys.len() > SHOWN {
            out.remark(format_args!("These are the oldest {SHOWN}; --json has them all."))
        } else {
            Ok(())
        }
    }
}

fn as_json(key @ BlockedKey { partition, block, .. }: &BlockedKey) -> serde_json::Value {
    json!({
        "key": shown_key(key), "partition": partition, "since": time(block.since()), "cause": block.cause.as_str(),
        "detail": block.detail, "offset": block.blocker.as_ref().map(|blocker| blocker.offset), "tenant": block.tenant,
        "followers": block.followers(),
    })
}
