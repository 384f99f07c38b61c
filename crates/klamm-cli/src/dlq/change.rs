//! What the commands that write have in common.

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use klamm_dlq::{Dlq, Job, Outcomes, Signature, Tally, Verb};
use serde_json::{Value, json};
use tokio::signal::ctrl_c;

use super::remark_on;
use crate::exit::Exit;
use crate::term::{Out, letters, progress, spinner};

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
    /// Who is acting, for the ledger [default: $USER]
    #[arg(long, value_name = "NAME")]
    operator: Option<String>,
}

impl Consent {
    pub fn signature(&self) -> Signature {
        let user = || ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        Signature::new(self.operator.clone().or_else(user), self.note.clone())
    }
}

/// Goes through the whole job without writing, so that a refusal comes before the first write.
pub async fn plan(dlq: &Dlq, job: &Job) -> Result<Tally> {
    let (mut selection, bar) = (dlq.select(job)?, progress("Reading", dlq.offsets()));
    while selection.next().await?.is_some() {
        bar.set_position(selection.position());
    }
    Ok(selection.tally())
}

pub fn remark_on_plan(tally: &Tally, job: &Job, out: &mut Out) -> Result<()> {
    remark_on(tally.passed, out)?;
    if let (Verb::Redrive(redrive), 1..) = (&job.verb, tally.at_cap) {
        let (left, cap) = (letters(tally.at_cap), redrive.max_redrives);
        out.remark(format_args!("Left out: {left} at the cap of {cap} redrives; --max-redrives N lifts it."))?;
    }
    if tally.unreadable > 0 {
        out.remark(format_args!("Left out: {} that a later release wrote; upgrade klamm.", letters(tally.unreadable)))?;
    }
    let absent = (job.filter.ids.len() as u64).saturating_sub(tally.taken + tally.at_cap + tally.unreadable);
    if absent > 0 && job.filter.limit.is_none() {
        let why = "closed already, gone or filtered out; `klamm dlq list --id` tells which";
        out.remark(format_args!("Left out: {} named by id but {why}.", letters(absent)))?;
    }
    Ok(())
}

/// Writes until the job ends or Ctrl-C is pressed. Either way what was written is in the ledger.
pub async fn carry_out(dlq: &Dlq, job: &Job, doing: &'static str, planned: u64) -> Result<(Tally, Outcomes)> {
    let waiting = spinner("Taking the lock");
    let mut run = dlq.start(job).await?;
    drop(waiting);
    let bar = progress(doing, planned);
    let write = async {
        while run.step().await? {
            bar.inc(1);
        }
        Ok::<_, klamm_dlq::Error>(true)
    };
    let whole = tokio::select! {
        biased;
        Ok(()) = ctrl_c() => Ok(false),
        whole = write => whole,
    };
    let written = letters(run.written());
    let finished = tokio::select! {
        biased;
        Ok(()) = ctrl_c() => bail!(Exit::Interrupted(format!("Interrupted after at most {written}."))),
        finished = run.finish() => finished,
    };
    let stopped = || format!("stopped after writing at most {written}");
    match whole.and_then(|whole| Ok((whole, finished?))).with_context(stopped)? {
        (true, finished) => Ok(finished),
        (false, _) => {
            bail!(Exit::Interrupted(format!("Interrupted after {written}. The same command takes the rest.")))
        }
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
        "unreadable": tally.unreadable,
        "duplicates": tally.passed.duplicates,
        "other_topic_or_group": tally.passed.others,
        "expired": tally.passed.expired,
    })
}
