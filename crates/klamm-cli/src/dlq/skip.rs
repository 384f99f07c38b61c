//! `klamm dlq skip`

use std::time::Duration;

use anyhow::{Result, bail};
use klamm_dlq::{Mode, Overrides, Topics};
use serde_json::json;
use tokio::signal::ctrl_c;
use tokio::time::{Instant, sleep};

use super::change::Consent;
use super::context::Context;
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
        let signature = consent.signature()?;
        let held = client.held(&topics, *partition, self.offset).await?;
        let (offset, record) = (held.id().offset, held.record());
        let name = format!("{topic}[{partition}]@{offset}");
        if !out.json {
            print_record(&Parts::on(topic, record), record, payloads, out).await?;
            out.flush()?;
        }
        if !consent.dry_run {
            confirm(&format!("Have {group} dead-letter {name}?"), consent.yes)?;
            client.skip(&topics, &held, signature).await?;
        }
        let mut json = json!({
            "topic": topic,
            "group": group,
            "partition": partition,
            "offset": offset,
            "dry_run": consent.dry_run,
        });
        if consent.dry_run || !self.wait {
            let asked = if consent.dry_run { "Would ask" } else { "Asked" };
            return if out.json {
                out.json(&json)
            } else {
                out.line(format_args!("{asked} {group} to dead-letter {name}."))
            };
        }
        let (start, bar) = (Instant::now(), spinner("Waiting for the pipeline"));
        let watch = async {
            while client.committed(&topics, *partition).await?.is_none_or(|next| next <= offset) {
                if start.elapsed() > self.wait_timeout {
                    return Ok(false);
                }
                sleep(WAIT_PAUSE).await;
            }
            Ok::<_, klamm_dlq::Error>(true)
        };
        let moved_on = tokio::select! {
            biased;
            Ok(()) = ctrl_c() => None,
            moved_on = watch => Some(moved_on),
        };
        drop(bar);
        // The skip is written, so a script gets its report however the wait ended.
        if out.json {
            json["moved_on"] = matches!(moved_on, Some(Ok(true))).into();
            out.json(&json)?;
            out.flush()?;
        }
        match moved_on {
            Some(Ok(true)) if out.json => Ok(()),
            Some(Ok(true)) => out.line(format_args!("{group} has moved past {name}.")),
            Some(Ok(false)) => {
                bail!(Exit::Attention(format!(
                    "The skip is written, but {group} has not passed {name}. Is it running?"
                )))
            }
            Some(Err(error)) => Err(anyhow::Error::from(error).context("the skip is written, but the wait failed")),
            None => bail!(Exit::Interrupted("Stopped waiting. The skip is written.".into())),
        }
    }
}
