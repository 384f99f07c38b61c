//! Says how large and how old the DLQ is.

use anyhow::Result;
use klamm_client::config::Config;
use klamm_dlq::{Client, Error, Target, Topics};

use super::report::Report;
use crate::term::{age, count, letters, span};

pub async fn check(config: &Config, topics: &Topics, report: &mut Report<'_>) -> Result<()> {
    let Some(name) = topics.dlq() else { return Ok(()) };
    let mut target = Target::of(topics.source(), topics.group());
    target.dlq = name.to_owned();
    let measure = async {
        let dlq = Client::connect(config).await?.open(target).await?;
        Ok((dlq.pending().await?, dlq.offsets(), dlq.retention().await?))
    };
    let (pending, stored, retention) = match measure.await {
        Ok(measured) => measured,
        Err(Error::NoTopic(_)) => return Ok(()),
        Err(error) => return report.warn("letters", &format!("they cannot be counted: {error}"), "see the ACLs above"),
    };
    if pending.uncertain > 0 {
        let detail = format!(
            "the retry topic was deleted after {} had been written, so they show as pending even if they were closed",
            letters(pending.uncertain)
        );
        report.fault(
            "letters",
            &detail,
            "discard those that were closed, and redrive the others with --without-ledger",
        )?;
    }
    let detail = format!("{} pending, of {} stored", count(pending.count), count(stored));
    let Some(oldest) = pending.oldest_ms else { return report.ok("letters", &detail) };
    let detail = format!("{detail}; the oldest is {} old", age(oldest));
    let Some(kept) = retention.map(|time| time.as_millis() as i64) else { return report.ok("letters", &detail) };
    let left = oldest.saturating_add(kept).saturating_sub(config.env().now_ms());
    let detail = format!("{detail}, and may expire in {}", span(left));
    // As in the alert on expiry.
    if left < kept / 4 {
        return report.fault("letters", &detail, "redrive or discard it, or raise the retention");
    }
    report.ok("letters", &detail)
}
