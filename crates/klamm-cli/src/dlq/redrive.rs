//! `klamm dlq redrive`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use klamm_dlq::{Dlq, Job, Outcome, Outcomes, Tally, Verb};
use tokio::signal::ctrl_c;
use tokio::time::{Instant, sleep};

use super::change::{Consent, carry_out, plan, remark_on_plan, report};
use super::{Context, OPEN_STATES, next_selected};
use crate::args::{Filters, Target, duration};
use crate::exit::Exit;
use crate::file::read_repairs;
use crate::payload::{Decoding, Payloads};
use crate::term::{Out, confirm, count, letters, progress, span};

/// How often `--wait` reads the ledger.
const WAIT_PAUSE: Duration = Duration::from_millis(250);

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
    /// Write the original records to this topic, where every group that reads it sees them
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Redrive the letters in this export, with the keys, values and headers that it has now; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "id")]
    from_file: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Redrive {
    pub async fn run(self, Context { client, payloads, out }: &mut Context<'_>) -> Result<()> {
        let dlq = self.target.open(client).await?;
        let mut filter = self.filters.writing(&OPEN_STATES);
        let mut redrive = klamm_dlq::Redrive::default();
        (redrive.to, redrive.max_redrives) = (self.to.clone(), self.max_redrives);
        if let Some(path) = &self.from_file {
            redrive.repairs = read_repairs(path, &dlq, payloads).await?;
            filter.ids = redrive.repairs.keys().copied().collect();
            if filter.ids.is_empty() {
                out.remark(format_args!("note: {} is empty", path.display()))?;
                // With no ids the filter would take every letter.
                filter.limit = Some(0);
            }
        }
        let mut job = Job::new(Verb::Redrive(redrive), filter, self.consent.signature());
        job.rate = self.rate;
        if self.consent.dry_run {
            return self.dry_run(&dlq, &job, payloads, out).await;
        }
        let mut tally = plan(&dlq, &job).await?;
        remark_on_plan(&tally, &job, out)?;
        let mut outcomes = None;
        if tally.taken > 0 {
            let others = if self.to.is_some() { " Every group that reads it will see them." } else { "" };
            confirm(&format!("Redrive {}{}?{others}", what(&tally), self.pace(&tally)), self.consent.yes)?;
            let done = carry_out(&dlq, &job, "Redriving", tally.taken).await?;
            (tally, outcomes) = (done.0, Some(done.1).filter(|_| self.wait));
        }
        if !out.json {
            out.line(if tally.taken == 0 {
                "Nothing to redrive.".into()
            } else {
                format!("Redrove {}.", what(&tally))
            })?;
            out.flush()?;
        }
        let mut json = report(&dlq, "redriven", &tally, false);
        let (outcome, interrupted) = match outcomes {
            Some(outcomes) => wait(outcomes, tally.taken, self.wait_timeout).await?,
            None => (Outcome::default(), false),
        };
        let Outcome { recovered, failed_again, queued, .. } = outcome;
        if self.wait {
            (json["recovered"], json["failed_again"], json["queued"]) =
                (recovered.into(), failed_again.into(), queued.into());
        }
        if out.json {
            out.json(&json)?;
        } else if self.wait && tally.taken > 0 {
            let rest = if queued > 0 { format!(", {} still queued", count(queued)) } else { String::new() };
            out.line(format_args!("{} recovered, {} failed again{rest}.", count(recovered), count(failed_again)))?;
        }
        out.flush()?;
        bail!(match (interrupted, queued, failed_again) {
            (true, ..) => Exit::Interrupted("Stopped waiting. The queued copies stay queued.".into()),
            (_, 1.., _) =>
                Exit::Attention("The queued copies stay queued. Is the pipeline running, and not paused?".into()),
            (.., 1..) => Exit::Attention("Those that failed again are new pending letters; `summary` says why.".into()),
            _ => return Ok(()),
        })
    }

    fn pace(&self, tally: &Tally) -> String {
        let pace = |rate| format!(", at {rate} a second (about {})", span((tally.taken as f64 / rate * 1000.0) as i64));
        self.rate.map(pace).unwrap_or_default()
    }

    async fn dry_run(&self, dlq: &Dlq, job: &Job, payloads: &mut Payloads, out: &mut Out) -> Result<()> {
        let (mut selection, mut decoding) = (dlq.select(job)?, Decoding::default());
        let bar = progress("Reading", dlq.offsets());
        while let page @ [_, ..] = &*next_selected(&mut selection).await? {
            decoding.add(page, &selection, payloads).await;
            bar.set_position(selection.position());
        }
        drop(bar);
        let (tally, Decoding { valid, invalid, unframed, unknown }) = (selection.tally(), decoding);
        remark_on_plan(&tally, job, out)?;
        if out.json {
            let mut json = report(dlq, "redriven", &tally, true);
            (json["would_decode"], json["would_not_decode"]) = (valid.into(), invalid.into());
            (json["no_schema"], json["unchecked"]) = (unframed.into(), unknown.into());
            return out.json(&json);
        }
        if tally.taken == 0 {
            return out.line("Nothing to redrive.");
        }
        out.line(format_args!("Would redrive {}{}.", what(&tally), self.pace(&tally)))?;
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

/// Until every copy has settled, none has for `patience`, or Ctrl-C is pressed, which the flag says.
async fn wait(mut outcomes: Outcomes, total: u64, patience: Duration) -> Result<(Outcome, bool)> {
    let (bar, mut last) = (progress("Waiting for the pipeline", total), Outcome::default());
    last.queued = total;
    let watch = async {
        let mut changed = Instant::now();
        loop {
            let outcome = outcomes.check().await?;
            if std::mem::replace(&mut last, outcome) != outcome {
                changed = Instant::now();
            }
            bar.set_position(total - outcome.queued);
            if outcome.queued == 0 || changed.elapsed() >= patience {
                return Ok::<_, klamm_dlq::Error>(false);
            }
            sleep(WAIT_PAUSE).await;
        }
    };
    let interrupted = tokio::select! {
        biased;
        Ok(()) = ctrl_c() => true,
        interrupted = watch => interrupted?,
    };
    Ok((last, interrupted))
}
