//! Runs a job from its lock to its end, for a caller who shows its progress and may stop it.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::{Job, Outcome, Outcomes, Run, Tally, Verb};
use crate::client::Dlq;
use crate::error::{Error, Result};
use crate::format::LetterId;

/// No count holds up the writing for longer.
const COUNT_PATIENCE: Duration = Duration::from_secs(5);

/// Most of the time goes to writing, however long a count takes.
const WRITING_PER_COUNTING: u32 = 4;

/// News of a job under way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// It has the lock, and begins to write.
    Locked,
    /// It has no transactions, and sends letters to another topic. If it is killed, some can be sent twice.
    Unprotected,
    /// It has written this letter. The broker may not have it yet.
    Wrote(LetterId),
    /// The ledger is known to have this many letters.
    Acknowledged(u64),
    /// How the copies written so far stand.
    Counted(Outcome),
    /// It writes no more letters, and waits for the last ones to be acknowledged.
    Finishing,
}

/// How a job ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// Of the letters that the ledger is known to have, which are the first that were written.
    pub tally: Tally,
    /// Follows their copies.
    pub outcomes: Outcomes,
    /// Whether the caller stopped it.
    pub is_stopped: bool,
    /// The failure that ended it early.
    pub fault: Option<Error>,
}

impl Dlq {
    /// Takes the lock, writes until the job ends or fails or `stop` resolves, and gives up the lock. An `Err` means that
    /// nothing was written.
    ///
    /// With `count_every`, it tells that often what is acknowledged and how the first copies fare, while there is still
    /// time to stop the rest.
    pub async fn execute(
        &self,
        job: &Job,
        count_every: Option<Duration>,
        stop: impl Future<Output = ()>,
        mut tell: impl FnMut(Progress),
    ) -> Result<Report> {
        let mut run = self.start(job).await?;
        tell(Progress::Locked);
        if !run.is_transactional() && matches!(&job.verb, Verb::Redrive(redrive) if redrive.to.is_some()) {
            tell(Progress::Unprotected);
        }
        let written = tokio::select! {
            biased;
            () = stop => None,
            written = write(&mut run, job, count_every, &mut tell) => Some(written),
        };
        tell(Progress::Finishing);
        let (settled, tally, outcomes) = run.end().await;
        Ok(Report { tally, outcomes, is_stopped: written.is_none(), fault: written.transpose().and(settled).err() })
    }
}

async fn write(
    run: &mut Run<'_>,
    job: &Job,
    count_every: Option<Duration>,
    tell: &mut impl FnMut(Progress),
) -> Result<()> {
    let queues_copies = matches!(&job.verb, Verb::Redrive(redrive) if redrive.to.is_none());
    // After the last letter that a job names, it need not wait for its rate to allow another.
    let most = if job.filter.ids.is_empty() { u64::MAX } else { job.filter.ids.len() as u64 };
    let mut next_count = count_every.map(|pause| Instant::now() + pause);
    while run.written() < most {
        if let Some(at) = next_count.filter(|at| run.due().unwrap_or(*at).max(Instant::now()) > *at) {
            run.settle().await?;
            tell(Progress::Acknowledged(run.written()));
            sleep_until(at).await;
            let began = Instant::now();
            if queues_copies && let Ok(Ok(outcome)) = timeout(COUNT_PATIENCE, run.outcome()).await {
                tell(Progress::Counted(outcome));
            }
            next_count = count_every.map(|pause| Instant::now() + pause.max(began.elapsed() * WRITING_PER_COUNTING));
        } else if let Some(letter) = run.write_next().await? {
            tell(Progress::Wrote(letter));
        } else {
            break;
        }
    }
    Ok(())
}
