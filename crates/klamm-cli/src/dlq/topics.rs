//! `klamm dlq topics`

use anyhow::{Result, ensure};
use jiff::Timestamp;
use klamm_dlq::{Client, Pending, Target};
use serde_json::json;

use super::context::Context;
use crate::select::uncertain;
use crate::term::{Column, Table, age, count, progress, span, time};

/// List every DLQ, with its pending letters, their age and its size
#[derive(clap::Args)]
#[command(after_help = "\
It finds the topics that end in .dlq, -dlq, .dlt or -dlt, those of Spring Cloud Stream and SmallRye, and any \
with dlq, dlt, dead or error in its name that starts with a dead letter.

Examples:
  klamm dlq topics -b kafka:9092
  klamm dlq topics --json | jq 'select(.pending > 0)'")]
pub struct Topics {
    /// Only the DLQs whose name contains this
    name: Option<String>,
}

impl Topics {
    pub async fn run(self, Context { client, out, .. }: &mut Context<'_>) -> Result<()> {
        let mut names = client.dlqs().await?;
        names.retain(|name| self.name.as_ref().is_none_or(|part| name.contains(part)));
        let (bar, mut measured) = (progress("Reading", names.len() as u64), Vec::new());
        for name in bar.wrap_iter(names.iter()) {
            match measure(client, name).await {
                Err(klamm_dlq::Error::NoTopic(_)) => {}
                result => measured.push((name, result)),
            }
        }
        drop(bar);
        let (now, mut rows, mut failures) = (Timestamp::now().as_millisecond(), Vec::new(), Vec::new());
        for (name, result) in measured {
            let Ok((Pending { count: pending, oldest_ms, uncertain: doubted, .. }, stored, retention)) = result else {
                failures.extend(result.err().map(|error| format!("{name}: {error}")));
                continue;
            };
            let left =
                oldest_ms.zip(retention).map(|(oldest, kept)| oldest.saturating_add(kept).saturating_sub(now).max(0));
            if doubted > 0 {
                out.remark(format_args!("{name}: {}", uncertain(doubted)))?;
            }
            if out.json {
                out.json(&json!({
                    "dlq": name,
                    "pending": pending,
                    "stored": stored,
                    "oldest": oldest_ms.and_then(time),
                    "oldest_age_seconds": oldest_ms.map(|oldest| now.saturating_sub(oldest).max(0) / 1000),
                    "expires_in_seconds": left.map(|ms| ms / 1000),
                }))?;
                continue;
            }
            let left = left.map_or("-".into(), |ms| if ms == 0 { "any moment".into() } else { span(ms) });
            rows.push(vec![name.clone(), count(pending), count(stored), oldest_ms.map_or("-".into(), age), left]);
        }
        let columns = [
            Column::Elastic("DLQ"),
            Column::Right("PENDING"),
            Column::Right("STORED"),
            Column::Right("OLDEST"),
            Column::Right("EXPIRES IN"),
        ];
        Table::new(columns).print(out, &rows)?;
        if names.is_empty() {
            out.remark("No DLQ was found. One with an unusual name is named with --dlq.")?;
        }
        out.flush()?;
        ensure!(failures.is_empty(), "some DLQs could not be read:\n{}", failures.join("\n"));
        Ok(())
    }
}

/// The pending letters, how many records there are in all, and the retention in milliseconds.
async fn measure(client: &Client, name: &str) -> klamm_dlq::Result<(Pending, u64, Option<i64>)> {
    let dlq = client.open(Target::named(name)).await?;
    let pending = dlq.pending().await?;
    let retention = if pending.count > 0 { dlq.retention().await? } else { None };
    Ok((pending, dlq.offsets(), retention.map(|retention| retention.as_millis() as i64)))
}
