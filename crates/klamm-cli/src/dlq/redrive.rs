//! `klamm dlq redrive`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use klamm_dlq::{Dlq, Job, Tally, Verb};

use super::change::{JobConsent, plan, report};
use super::context::Context;
use super::wait::{Waited, wait};
use crate::args::{Filters, Target, duration};
use crate::file::read_repairs;
use crate::payload::{Decoding, Payloads};
use crate::select::OPEN_STATES;
use crate::term::{Out, count, letters, span};

/// Send letters back to the group that failed on them
#[derive(clap::Args)]
#[command(after_help = "\
Copies go to the group's own retry topic, in order, so no other group sees them. With no filter it takes \
every pending letter that was there when it started. A run that is killed can simply be repeated.

Examples:
  klamm dlq redrive -t payments -g notifier --dry-run
  klamm dlq redrive -t payments -g notifier --limit 10 --wait
  klamm dlq redrive -t payments -g notifier --error 'no account' --rate 200 --wait
  klamm dlq redrive -t payments -g notifier --from-file repairs.jsonl
  klamm dlq redrive --dlq orders-dlt --to orders")]
pub struct Redrive {
    /// At most this many records a second
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// Wait for the pipeline, and report how many recovered and how many failed again
    #[arg(long, conflicts_with = "to")]
    wait: bool,
    /// Stop waiting when no copy has settled for this long
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m", requires = "wait")]
    wait_timeout: Duration,
    /// Leave the letters whose record has been redriven this often
    #[arg(long, value_name = "N", default_value_t = klamm_dlq::Redrive::default().max_redrives)]
    max_redrives: u32,
    /// Also take the letters whose retry topic was deleted, although they may have been recovered or discarded
    #[arg(long)]
    without_ledger: bool,
    /// Write the original records to this topic, where every group that reads it sees them
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Redrive the letters in this export, with the keys, values and headers that it has now; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "id")]
    from_file: Option<PathBuf>,
    #[command(flatten)]
    consent: JobConsent,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Redrive {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let mut filter = context.writing(&self.filters, &OPEN_STATES);
        let signature = self.consent.consent.signature()?;
        let Context { client, payloads, out } = context;
        let dlq = self.target.open(client).await?;
        let mut redrive = klamm_dlq::Redrive::default();
        redrive.to = self.to.clone();
        redrive.max_redrives = self.max_redrives;
        redrive.without_ledger = self.without_ledger;
        if let Some(path) = &self.from_file {
            redrive.repairs = read_repairs(path, &dlq, payloads).await?;
            filter.ids = redrive.repairs.keys().copied().collect();
            if filter.ids.is_empty() {
                out.remark(format_args!("note: {} is empty", path.display()))?;
                // With no ids the filter would take every letter.
                filter.limit = Some(0);
            }
        }
        let mut job = Job::new(Verb::Redrive(redrive), filter, signature);
        job.rate = self.rate;
        if self.consent.consent.dry_run {
            return self.dry_run(&dlq, &job, payloads, out).await;
        }
        let review = plan(&dlq, &job, None).await?;
        let mut tally = review.preview.tally.clone();
        let others = if self.to.is_some() { " Every group that reads it will see them." } else { "" };
        self.consent.ask(&format!("Redrive {}{}?{others}", what(&tally), self.pace(&tally)), &review, &job, out)?;
        let mut outcomes = None;
        if tally.taken > 0 {
            let done = self.consent.carry_out(&dlq, job, review, "Redriving").await?;
            tally = done.0;
            outcomes = Some(done.1);
        }
        let json = report(&dlq, "redriven", &tally, false);
        let line = if tally.taken == 0 { "Nothing to redrive.".into() } else { format!("Redrove {}.", what(&tally)) };
        if !self.wait {
            return if out.json { out.json(&json) } else { out.line(line) };
        }
        // The exit status tells what became of the copies, even where nobody reads the output.
        let said = if out.json { Ok(()) } else { out.line(line).and_then(|()| out.flush()) };
        let waited = match outcomes {
            Some(outcomes) => wait(outcomes, tally.taken, self.wait_timeout).await,
            None => Waited::default(),
        };
        let told = waited.tell(json, out);
        waited.verdict().and(said).and(told)
    }

    fn pace(&self, tally: &Tally) -> String {
        let pace = |rate| format!(", at {rate} a second (about {})", span((tally.taken as f64 / rate * 1000.0) as i64));
        self.rate.map(pace).unwrap_or_default()
    }

    async fn dry_run(&self, dlq: &Dlq, job: &Job, payloads: &mut Payloads, out: &mut Out) -> Result<()> {
        let review = plan(dlq, job, Some(payloads)).await?;
        let tally = &review.preview.tally;
        let Decoding { valid, invalid, unframed, unknown } = review.decoding;
        self.consent.ask("", &review, job, out)?;
        if out.json {
            let mut json = report(dlq, "redriven", tally, true);
            json["followers"] = review.followers.into();
            (json["would_decode"], json["would_not_decode"]) = (valid.into(), invalid.into());
            (json["no_schema"], json["unchecked"]) = (unframed.into(), unknown.into());
            return out.json(&json);
        }
        if tally.taken == 0 {
            return out.line("Nothing to redrive.");
        }
        out.line(format_args!("Would redrive {}{}.", what(tally), self.pace(tally)))?;
        let rest =
            [(invalid, "would not"), (unframed, "name no schema and are not JSON"), (unknown, "could not be checked")];
        let rest =
            rest.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {} {what}", count(*number)));
        out.line(format_args!("{} would decode now{}.", count(valid), rest.collect::<String>()))
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("use a number of records a second above 0, such as 200 or 0.5")
}

fn what(tally: &Tally) -> String {
    let edited = if tally.edited > 0 { format!(" ({} edited)", count(tally.edited)) } else { String::new() };
    format!("{}{edited} to {}", letters(tally.taken), tally.topics.join(", "))
}
