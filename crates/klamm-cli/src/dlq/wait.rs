//! `klamm dlq redrive --wait`: what became of the copies, and the exit status that says so.

use std::time::Duration;

use anyhow::{Result, bail};
use klamm_dlq::{Outcome, Outcomes};
use tokio::signal::ctrl_c;
use tokio::time::{Instant, sleep};

use crate::exit::Exit;
use crate::term::{Out, count, progress};

/// How often it reads the ledger.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Waited {
    outcome: Outcome,
    was_interrupted: bool,
    /// Why the last reading of the ledger failed.
    fault: Option<klamm_dlq::Error>,
}

/// Until every copy has settled, none has for `patience`, or Ctrl-C is pressed.
pub async fn wait(mut outcomes: Outcomes, total: u64, patience: Duration) -> Waited {
    let bar = progress("Waiting for the pipeline", total);
    let mut waited = Waited::default();
    waited.outcome.queued = total;
    let watch = async {
        let mut changed = Instant::now();
        loop {
            let checked = outcomes.check().await;
            if let Ok(outcome) = checked
                && std::mem::replace(&mut waited.outcome, outcome) != outcome
            {
                changed = Instant::now();
            }
            waited.fault = checked.err();
            bar.set_position(total - waited.outcome.queued);
            if waited.outcome.queued == 0 || changed.elapsed() >= patience {
                return;
            }
            sleep(PAUSE).await;
        }
    };
    waited.was_interrupted = tokio::select! {
        biased;
        Ok(()) = ctrl_c() => true,
        () = watch => false,
    };
    waited
}

impl Waited {
    /// `json` is the report of the redrive.
    pub fn tell(&self, mut json: serde_json::Value, out: &mut Out) -> Result<()> {
        let Outcome { recovered, failed_again, queued, .. } = self.outcome;
        if out.json {
            json["recovered"] = recovered.into();
            json["failed_again"] = failed_again.into();
            json["queued"] = queued.into();
            out.json(&json)?;
        } else if self.outcome != Outcome::default() {
            let rest = if queued > 0 { format!(", {} still queued", count(queued)) } else { String::new() };
            out.line(format_args!("{} recovered, {} failed again{rest}.", count(recovered), count(failed_again)))?;
        }
        out.flush()
    }

    pub fn verdict(&self) -> Result<()> {
        bail!(match (&self.fault, self.outcome.queued, self.outcome.failed_again) {
            _ if self.was_interrupted => Exit::Interrupted("Stopped waiting. The queued copies stay queued.".into()),
            (Some(fault), 1.., _) =>
                Exit::Unsettled(format!("The copies are written, but their fate cannot be read: {fault}")),
            (_, 1.., _) =>
                Exit::Unsettled("The queued copies stay queued. Is the pipeline running, and not paused?".into()),
            (.., 1..) => Exit::Attention("Those that failed again are new pending letters; `summary` says why.".into()),
            _ => return Ok(()),
        })
    }
}
