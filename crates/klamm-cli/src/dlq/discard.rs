//! `klamm dlq discard`

use anyhow::Result;
use klamm_dlq::{Job, State, Verb};

use super::Context;
use super::change::{Consent, carry_out, plan, remark_on_plan, report};
use crate::args::{Filters, Target};
use crate::term::{confirm, letters};

/// Close letters without processing them
#[derive(clap::Args)]
#[command(after_help = "\
The letters stay in the DLQ until they expire, so `redrive --state discarded` can still take them.

Examples:
  klamm dlq discard -t payments -g notifier --until 7d --note 'too old to send'
  klamm dlq discard -t payments -g notifier --id 0:42 --note 'refunded by hand' --yes")]
pub struct Discard {
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Discard {
    pub async fn run(self, Context { client, out, .. }: &mut Context<'_>) -> Result<()> {
        let dlq = self.target.open(client).await?;
        let job = Job::new(Verb::Discard, self.filters.writing(&[State::Pending]), self.consent.signature());
        let mut tally = plan(&dlq, &job).await?;
        remark_on_plan(&tally, &job, out)?;
        if tally.taken > 0 && !self.consent.dry_run {
            confirm(&format!("Discard {} of {}?", letters(tally.taken), dlq.name()), self.consent.yes)?;
            tally = carry_out(&dlq, &job, "Discarding", tally.taken).await?.0;
        }
        match (out.json, tally.taken, self.consent.dry_run) {
            (true, _, dry_run) => out.json(&report(&dlq, "discarded", &tally, dry_run)),
            (_, 0, _) => out.line("Nothing to discard."),
            (_, taken, true) => out.line(format_args!("Would discard {} of {}.", letters(taken), dlq.name())),
            (_, taken, false) => out.line(format_args!("Discarded {} of {}.", letters(taken), dlq.name())),
        }
    }
}
