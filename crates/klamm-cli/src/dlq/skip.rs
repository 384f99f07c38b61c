//! `klamm dlq skip`

use std::time::Duration;

use anyhow::{Result, bail};
use klamm_dlq::{Mode, Overrides, Topics};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Context;
use super::change::Consent;
use super::show::print_record;
use crate::args::duration;
use crate::exit::Exit;
use crate::payload::Parts;
use crate::term::{confirm, spinner};

/// How often `--wait` reads the group's offset.
const WAIT_PAUSE: Duration = Duration::from_millis(250);

/// Have a running pipeline dead-letter the record that it is held on
#[derive(clap::Args)]
#[command(after_help = "\
The pipeline's log and status name the partition and offset. The record becomes a letter with the reason \
`operator`, so it can still be redriven.

Examples:
  klamm dlq skip -t payments -g notifier --partition 3 --dry-run
  klamm dlq skip -t payments -g notifier --partition 3 --offset 1042 --note 'hangs the bank' --wait")]
pub struct Skip {
    /// The source topic
    #[arg(short, long)]
    topic: String,
    /// The consumer group
    #[arg(short, long)]
    group: String,
    /// The partition that is held
    #[arg(short, long, value_name = "N")]
    partition: i32,
    /// The record's offset [default: the first that the group has not committed]
    #[arg(short, long, value_name = "N")]
    offset: Option<i64>,
    /// The retry topic, if it is not {topic}.{group}.retry
    #[arg(long, value_name = "NAME")]
    retry_topic: Option<String>,
    /// Wait until the group has moved past the record
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "2m", requires = "wait")]
    wait_timeout: Duration,
    #[command(flatten)]
    consent: Consent,
}

impl Skip {
    pub async fn run(self, Context { client, payloads, out }: &mut Context<'_>) -> Result<()> {
        let Self { topic, group, partition, consent, .. } = &self;
        // The DLQ is not used here, but its name must be one that Kafka takes.
        let dlq = self.retry_topic.as_ref().map(|_| "unused".to_owned());
        let overrides = Overrides { dlq, retry: self.retry_topic.clone(), parked: None };
        let topics = Topics::derive(topic, group, &overrides, Mode::Replayable, &[])?;
        let held = client.held(&topics, *partition, self.offset).await?;
        let (offset, record) = (held.id().offset, held.record());
        let name = format!("{topic}[{partition}]@{offset}");
        if !out.json {
            print_record(&Parts::on(topic, record), record, payloads, out).await?;
            out.flush()?;
        }
        if !consent.dry_run {
            confirm(&format!("Have {group} dead-letter {name}?"), consent.yes)?;
            client.skip(&topics, &held, consent.signature()).await?;
        }
        let (start, waiting) = (Instant::now(), self.wait && !consent.dry_run);
        let bar = waiting.then(|| spinner("Waiting for the pipeline"));
        while waiting && client.committed(&topics, *partition).await?.is_none_or(|next| next <= offset) {
            if start.elapsed() > self.wait_timeout {
                bail!(Exit::Attention(format!(
                    "The skip is written, but {group} has not passed {name}. Is it running?"
                )));
            }
            sleep(WAIT_PAUSE).await;
        }
        drop(bar);
        match (out.json, consent.dry_run, waiting) {
            (true, dry_run, _) => out.json(
                &json!({"topic": topic, "group": group, "partition": partition, "offset": offset, "dry_run": dry_run}),
            ),
            (_, true, _) => out.line(format_args!("Would ask {group} to dead-letter {name}.")),
            (_, _, false) => out.line(format_args!("Asked {group} to dead-letter {name}.")),
            (_, _, true) => out.line(format_args!("{group} has moved past {name}.")),
        }
    }
}
