//! What the commands that write have in common.

use std::cell::Cell;

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use klamm_dlq::{Dlq, Job, Outcomes, Progress, Signature, Tally, Verb};
use serde_json::{Value, json};
use tokio::signal::ctrl_c;
use tokio::sync::Notify;

use super::listing::remark_on;
use crate::exit::Exit;
use crate::payload::Payloads;
use crate::select::{Review, UNPROTECTED, cautions, uncertain};
use crate::term::{Out, advance, confirm, letters, login_name, progress, say, spinner};

#[derive(clap::Args)]
pub struct Consent {
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    note: Option<String>,
    /// Say what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Who is acting, for the ledger [default: the login name]
    #[arg(long, value_name = "NAME")]
    operator: Option<String>,
}

impl Consent {
    pub fn signature(&self) -> Result<Signature> {
        let named = self.operator.clone().filter(|name| !name.trim().is_empty());
        let signature =
            Signature::new(named.or_else(login_name), self.note.clone().filter(|note| !note.trim().is_empty()));
        if signature.operator.is_none() && !self.dry_run {
            bail!(Exit::Usage("the ledger records who acts, and this user has no name; add --operator NAME".into()));
        }
        signature.check().map_err(|error| Exit::Usage(error.to_string()))?;
        Ok(signature)
    }
}

/// The consent to a job on letters.
#[derive(clap::Args)]
pub struct JobConsent {
    #[command(flatten)]
    pub consent: Consent,
    /// With --yes, let --until go by the source record's time where a letter does not say when it failed
    #[arg(long, requires = "until")]
    by_record_time: bool,
}

impl JobConsent {
    /// Says what the job would leave out and, unless it is a dry run, asks.
    pub fn ask(&self, question: &str, review: &Review, job: &Job, out: &mut Out) -> Result<()> {
        let Consent { yes, dry_run, .. } = self.consent;
        remark_on_plan(&review.preview.tally, job, out)?;
        // A script has decided already, and is told only what it cannot have known.
        if dry_run || !yes || review.unframed + review.late + review.followers > 0 {
            cautions(review, job).iter().try_for_each(|caution| out.remark(caution))?;
        }
        if dry_run || review.preview.tally.taken == 0 {
            return Ok(());
        }
        if yes && job.filter.until.is_some() && review.preview.tally.undated > 0 && !self.by_record_time {
            let advice = "add --by-record-time to take them all the same, or choose by --id or --error";
            bail!(Exit::Usage(format!(
                "--until cannot tell when these letters failed, so nothing was written; {advice}"
            )));
        }
        confirm(question, yes)
    }

    /// Carries out a job that [`JobConsent::ask`] has allowed. A person's answer holds only for the letters that it was
    /// about.
    pub async fn carry_out(
        &self,
        dlq: &Dlq,
        mut job: Job,
        review: Review,
        doing: &'static str,
    ) -> Result<(Tally, Outcomes)> {
        let is_pinned = !self.consent.yes;
        if is_pinned {
            job.filter = review.preview.filter();
        }
        let mut planned = review.preview.tally;
        let (done, outcomes) = carry_out(dlq, &job, doing, planned.taken).await?;
        if done.taken < planned.taken {
            let left = letters(planned.taken - done.taken);
            say(format_args!("Left alone: {left} that somebody acted on, or that retention took, meanwhile."));
        }
        planned.taken = done.taken;
        planned.edited = done.edited;
        Ok((if is_pinned { planned } else { done }, outcomes))
    }
}

/// As [`Review::read`], with a progress bar.
pub async fn plan(dlq: &Dlq, job: &Job, payloads: Option<&mut Payloads>) -> Result<Review> {
    let bar = progress("Reading", dlq.offsets());
    Review::read(dlq, job, payloads, |_, position| advance(&bar, position)).await
}

fn remark_on_plan(tally: &Tally, job: &Job, out: &mut Out) -> Result<()> {
    remark_on(tally.passed, if job.filter.until.is_some() { tally.undated } else { 0 }, out)?;
    if let (Verb::Redrive(redrive), 1..) = (&job.verb, tally.at_cap) {
        let (left, cap) = (letters(tally.at_cap), redrive.max_redrives);
        out.remark(format_args!("Left out: {left} at the cap of {cap} redrives; --max-redrives N lifts it."))?;
    }
    if tally.uncertain > 0 {
        let advice = "They are left out; --without-ledger redrives them, even those that have run before.";
        out.remark(format_args!("{} {advice}", uncertain(tally.uncertain)))?;
    }
    if tally.unreadable > 0 {
        out.remark(format_args!("Left out: {} that a later release wrote; upgrade klamm.", letters(tally.unreadable)))?;
    }
    let absent = (job.filter.ids.len() as u64).saturating_sub(tally.matching());
    if absent > 0 && job.filter.limit.is_none() {
        let why = "closed already, gone or filtered out; `klamm dlq list --id` tells which";
        out.remark(format_args!("Left out: {} named by id but {why}.", letters(absent)))?;
    }
    Ok(())
}

/// Writes until the job ends or Ctrl-C is pressed. Either way what was written is in the ledger.
async fn carry_out(dlq: &Dlq, job: &Job, doing: &'static str, planned: u64) -> Result<(Tally, Outcomes)> {
    let mut bar = spinner("Taking the lock");
    let written = Cell::new(0);
    let finishing = Notify::new();
    let show = |news| match news {
        Progress::Locked => {
            bar.finish_and_clear();
            bar = progress(doing, planned);
        }
        Progress::Unprotected => bar.suspend(|| say(UNPROTECTED)),
        Progress::Wrote(_) => {
            written.set(written.get() + 1);
            bar.inc(1);
        }
        Progress::Finishing => finishing.notify_one(),
        _ => {}
    };
    // Once the writing is over, Ctrl-C ends the wait for acknowledgements.
    let abandoned = async {
        finishing.notified().await;
        interrupted().await;
    };
    let report = tokio::select! {
        biased;
        () = abandoned => bail!(Exit::Interrupted(format!("Interrupted after at most {}.", letters(written.get())))),
        report = dlq.execute(job, None, interrupted(), show) => report?,
    };
    let written = letters(written.get());
    if let Some(fault) = report.fault {
        return Err(fault).context(format!("stopped after writing at most {written}"));
    }
    if report.is_stopped {
        bail!(Exit::Interrupted(format!("Interrupted after {written}. The same command takes the rest.")));
    }
    Ok((report.tally, report.outcomes))
}

/// Never ends where Ctrl-C cannot be caught.
async fn interrupted() {
    if ctrl_c().await.is_err() {
        std::future::pending().await
    }
}

pub fn report(dlq: &Dlq, verb: &str, tally: &Tally, dry_run: bool) -> Value {
    json!({
        "dlq": dlq.name(),
        "dry_run": dry_run,
        verb: tally.taken,
        "topics": tally.topics,
        "edited": tally.edited,
        "at_cap": tally.at_cap,
        "older_than_ledger": tally.uncertain,
        "unreadable": tally.unreadable,
        "duplicates": tally.passed.duplicates,
        "other_topic_or_group": tally.passed.others,
        "expired": tally.passed.expired,
        "undated": tally.undated,
    })
}
