//! `klamm dlq discard`

use anyhow::{Result, bail};
use klamm_dlq::{Job, Signature, State, Verb};

use super::change::{Consent, JobConsent, plan, report};
use super::context::Context;
use crate::args::{Filters, Target};
use crate::exit::Exit;
use crate::term::{ask, letters, say};

/// Close letters without processing them
#[derive(clap::Args)]
#[command(after_help = "\
The ledger records who discarded them and why; without --note or --yes it asks why. While the letters are in the \
DLQ, `redrive --state discarded` can still take them.

Examples:
  klamm dlq discard -t payments -g notifier --until 7d --note 'too old to send'
  klamm dlq discard -t payments -g notifier --id 0:42 --note 'refunded by hand' --yes")]
pub struct Discard {
    #[command(flatten)]
    consent: JobConsent,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Discard {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let Consent { yes, dry_run, .. } = self.consent.consent;
        let filter = context.writing(&self.filters, &[State::Pending]);
        let mut job = Job::new(Verb::Discard, filter, self.consent.consent.signature()?);
        let dlq = self.target.open(&context.client).await?;
        let out = &mut *context.out;
        let review = plan(&dlq, &job, None).await?;
        let mut tally = review.preview.tally.clone();
        self.consent.ask(&format!("Discard {} of {}?", letters(tally.taken), dlq.name()), &review, &job, out)?;
        if tally.taken > 0 && !dry_run {
            match job.signature.note {
                Some(_) => {}
                None if yes => {
                    out.remark("note: the ledger will say who discarded these letters, but not why; add --note")?
                }
                None => ask_why(&mut job.signature)?,
            }
            tally = self.consent.carry_out(&dlq, job, review, "Discarding").await?.0;
        }
        match (out.json, tally.taken, dry_run) {
            (true, _, dry_run) => out.json(&report(&dlq, "discarded", &tally, dry_run)),
            (_, 0, _) => out.line("Nothing to discard."),
            (_, taken, true) => out.line(format_args!("Would discard {} of {}.", letters(taken), dlq.name())),
            (_, taken, false) => out.line(format_args!("Discarded {} of {}.", letters(taken), dlq.name())),
        }
    }
}

fn ask_why(signature: &mut Signature) -> Result<()> {
    loop {
        let why = ask("Why? This goes into each letter's history:")?;
        if why.is_empty() {
            bail!(Exit::Usage("a discard needs a reason, so nothing was written".into()));
        }
        signature.note = Some(why);
        match signature.check() {
            Ok(()) => return Ok(()),
            Err(error) => say(error),
        }
    }
}
