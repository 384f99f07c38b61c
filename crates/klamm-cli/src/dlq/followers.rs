//! `klamm dlq followers`

use anyhow::{Result, bail};
use klamm_dlq::Target;
use klamm_dlq::stores::deferred_name;
use serde_json::json;

use super::change::Consent;
use super::context::Context;
use super::keys::Which;
use crate::exit::Exit;
use crate::file::{Detail, Line, origin};
use crate::payload::Side;
use crate::select::{followers, keys, next_page};
use crate::term::{Column, Table, age, confirm};

/// More of a binary payload than a line has room for.
const HEX_BYTES: usize = 64;

pub const EXAMPLES: &str = "\
For a customer who has left:
  klamm dlq followers list    -t payments -g notifier --key a-17
  klamm dlq followers export  -t payments -g notifier --key a-17 > a-17.jsonl
  klamm dlq followers discard -t payments -g notifier --key a-17 --note 'account closed'";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a line for each, each key's in order
    List {
        /// Print at most this many
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
        #[command(flatten)]
        which: Which,
    },
    /// Write them all as JSON Lines, as `klamm dlq export` does letters
    Export {
        /// Give payloads as JSON, in key_decoded and value_decoded, where they can be decoded
        #[arg(long)]
        decoded: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Have the pipeline drop those that wait now, for good; a key's letter stays
    Discard(Change),
    /// Have the pipeline run them without waiting any longer, as for a key whose letter is lost
    Release(Change),
}

#[derive(clap::Args)]
pub struct Change {
    /// Take every blocked key
    #[arg(long, conflicts_with_all = ["key", "tenant"])]
    all: bool,
    /// The retry topic, if it is not {topic}.{group}.retry
    #[arg(long, value_name = "NAME")]
    retry_topic: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    which: Which,
}

impl Command {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        match self {
            Self::List { limit, which } => print(&which, limit, true, context).await,
            Self::Export { decoded, which } => {
                context.out.json = true;
                print(&which, usize::MAX, decoded, context).await
            }
            Self::Discard(change) => change.run(true, context).await,
            Self::Release(change) => change.run(false, context).await,
        }
    }
}

async fn print(
    which: &Which,
    limit: usize,
    decoded: bool,
    Context { client, payloads, out }: &mut Context<'_>,
) -> Result<()> {
    let blocked = which.read(client).await?;
    let chosen = which.choose(&blocked);
    let deferred = client.open(Target::named(deferred_name(&blocked.topic, &blocked.group))).await?;
    let mut waiting = client.followers(&blocked, &chosen).await?;
    let mut table =
        Table::new([Column::Left("ORIGIN"), Column::Right("WAITED"), Column::Elastic("KEY"), Column::Elastic("VALUE")]);
    let mut printed = 0;
    while printed < limit
        && let page @ [_, ..] = &*next_page(async || waiting.next().await).await?
    {
        payloads.prefetch(page);
        let mut rows = Vec::new();
        for follower in page.iter().take(limit - printed) {
            printed += 1;
            if out.json {
                out.json(&Line::new(&deferred, follower, Detail { decoded, stored_headers: true }, payloads).await?)?;
                continue;
            }
            let key = payloads.brief(follower, Side::Key, HEX_BYTES).await;
            rows.push(vec![
                origin(follower),
                age(follower.timestamp()),
                key,
                payloads.brief(follower, Side::Value, HEX_BYTES).await,
            ]);
        }
        table.print(out, &rows)?;
    }
    let all = chosen.iter().map(|key| key.block.followers()).sum();
    out.remark(format_args!("That is {printed} of {} of {}.", followers(all), keys(chosen.len())))
}

impl Change {
    async fn run(self, discards: bool, Context { client, out, .. }: &mut Context<'_>) -> Result<()> {
        let Self { which, consent, .. } = &self;
        if !self.all && !which.is_narrowed() {
            bail!(Exit::Usage("choose keys with --key or --tenant, or take them all with --all".into()));
        }
        let signature = consent.signature()?;
        let blocked = which.read(client).await?;
        let chosen = which.choose(&blocked);
        let count = chosen.iter().map(|key| key.block.followers()).sum();
        let verb = if discards { "discard" } else { "release" };
        let what = format!("{} to {verb} {} of {}", which.group, followers(count), keys(chosen.len()));
        if !consent.dry_run && !chosen.is_empty() {
            confirm(&format!("Ask {what}?"), consent.yes)?;
            let retry = self.retry_topic.clone().unwrap_or_else(|| format!("{}.{}.retry", which.topic, which.group));
            client.unblock(&retry, &which.group, &chosen, discards, signature).await?;
        }
        match (out.json, consent.dry_run) {
            (true, dry_run) => out.json(&json!({"keys": chosen.len(), "followers": count, "dry_run": dry_run})),
            _ if chosen.is_empty() => out.line("No such key is blocked."),
            (_, dry_run) => out.line(format_args!("{} {what}.", if dry_run { "Would ask" } else { "Asked" })),
        }
    }
}
