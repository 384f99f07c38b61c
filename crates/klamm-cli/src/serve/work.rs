//! Carries out one job: its preview, and after a confirmation its writes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use klamm_dlq::{Dlq, Filter, Outcomes, Redrive, Signature, State, Summary, Verb};
use tokio::time::{Instant, sleep, timeout};

use super::Console;
use super::index::{Index, Row};
use super::jobs::{Job, Plan, Preview, Stage};
use crate::dlq::{OPEN_STATES, next_selected};
use crate::payload::Decoding;
use crate::term::{letters, say};

/// A preview older than this says too little about the present.
const PREVIEW_LASTS: Duration = Duration::from_secs(1800);

/// The wait for the pipeline ends when no copy has settled for this long.
const WAIT_PATIENCE: Duration = Duration::from_secs(300);
const WAIT_PAUSE: Duration = Duration::from_millis(500);

/// The error groups that a preview names.
const PREVIEW_GROUPS: usize = 5;

pub async fn run(console: &Console, job: &Job) {
    let whole = async {
        let Some(confirmed) = job.stop.run_until_cancelled(until_confirmed(console, job)).await else { return Ok(()) };
        let Some((dlq, work)) = confirmed? else { return Ok(()) };
        let outcomes = write(console, job, &dlq, &work).await?;
        if matches!(&work.verb, Verb::Redrive(redrive) if redrive.to.is_none()) {
            job.progress.send_modify(|progress| progress.stage = Stage::Waiting);
            job.stop.run_until_cancelled(wait(job, outcomes)).await.transpose()?;
        }
        anyhow::Ok(())
    };
    let fault = whole.await.err().map(|error| format!("{error:#}"));
    job.progress.send_modify(|progress| (progress.stage, progress.fault) = (Stage::Ended, fault));
}

/// The work that was confirmed, which names each letter of the preview and so can take no other.
async fn until_confirmed(console: &Console, job: &Job) -> Result<Option<(Dlq, klamm_dlq::Job)>> {
    let plan = &job.plan;
    let indexer = console.queues.get(&plan.dlq, plan.query.error.as_deref()).context("the DLQ is gone")?;
    let status = indexer.fresh().await;
    let (dlq, mut work) = match (status.index, status.fault) {
        (Some(index), None) => (index.dlq.clone(), select(plan, &index)),
        (_, fault) => bail!("the DLQ cannot be read: {}", fault.unwrap_or_default()),
    };
    drop(indexer);
    let preview = Arc::new(dry_run(console, job, &dlq, &mut work).await?);
    let stage = if preview.tally.taken == 0 { Stage::Ended } else { Stage::Ready };
    job.progress.send_modify(|progress| (progress.stage, progress.preview) = (stage, Some(preview)));

    let _ = timeout(PREVIEW_LASTS, job.progress.subscribe().wait_for(|progress| progress.stage != Stage::Ready)).await;
    let Some(order) = job.progress().order else { return Ok(None) };
    (work.rate, work.signature) = (order.rate, order.signature);
    Ok(Some((dlq, work)))
}

fn select(plan: &Plan, index: &Index) -> klamm_dlq::Job {
    let mut filter = Filter::default();
    filter.states = match plan.query.state {
        Some(state) => vec![state],
        None if plan.discards => vec![State::Pending],
        None => OPEN_STATES.to_vec(),
    };
    let rows = || plan.query.rows(index).filter(|row| filter.states.contains(&row.state));
    let source = |row: &Row| &index.sources[usize::from(row.source)];
    // Letters with no retry topic can only go back to where they came from, if that is one place.
    let origin = rows().next().map(|row| &source(row).topic).filter(|topic| !topic.is_empty());
    let origin = origin.filter(|topic| rows().map(source).all(|from| !from.has_retry_topic && from.topic == **topic));
    filter.ids = rows().map(|row| (row.partition, row.offset)).collect();
    // With no ids the filter would take every letter.
    filter.limit = if filter.ids.is_empty() { Some(0) } else { plan.limit };

    let mut redrive = Redrive::default();
    redrive.to = plan.to.as_ref().or(origin).cloned();
    redrive.max_redrives = if plan.lifts_cap { u32::MAX } else { redrive.max_redrives };
    redrive.repairs.extend(plan.query.ids.first().copied().zip(plan.edit.as_ref().map(|edit| edit.repair.clone())));
    let verb = if plan.discards { Verb::Discard } else { Verb::Redrive(redrive) };
    klamm_dlq::Job::new(verb, filter, Signature::default())
}

/// Goes through the work without writing, and narrows it to the letters that it would take.
async fn dry_run(console: &Console, job: &Job, dlq: &Dlq, work: &mut klamm_dlq::Job) -> Result<Preview> {
    let matching = work.filter.ids.len() as u64;
    let total = work.filter.limit.map_or(matching, |limit| limit.min(matching));
    let (mut payloads, mut decoding, mut summary) = (console.payloads(), Decoding::default(), Summary::default());
    let (mut selection, mut taken, mut reopened) = (dlq.select(work)?, Vec::new(), 0);
    while let page @ [_, ..] = &*next_selected(&mut selection).await? {
        if !job.plan.discards {
            decoding.add(page, &selection, &mut payloads).await;
        }
        for letter in page {
            summary.add(letter);
            taken.push((letter.id().partition, letter.id().offset));
            reopened += u64::from(letter.state() != State::Pending);
        }
        job.progress.send_modify(|progress| progress.checked = (taken.len() as u64, total));
        // Letters may come without a wait, and only a wait lets the job be stopped.
        tokio::task::yield_now().await;
    }
    let tally = selection.tally();
    drop(selection);
    (work.filter.limit, work.filter.ids) = (Some(tally.taken), taken.into_iter().collect());
    let to = if let Verb::Redrive(redrive) = &work.verb { redrive.to.clone() } else { None };
    let failed = summary
        .groups()
        .iter()
        .fold((i64::MAX, i64::MIN), |(first, last), group| (first.min(group.first_seen), last.max(group.last_seen)));
    let groups = summary.into_groups().into_iter().take(PREVIEW_GROUPS).collect();
    Ok(Preview { tally, decoding, groups, failed, matching, reopened, to })
}

async fn write(console: &Console, job: &Job, dlq: &Dlq, work: &klamm_dlq::Job) -> Result<Outcomes> {
    let mut run = dlq.start(work).await?;
    job.progress.send_modify(|progress| progress.stage = Stage::Writing);
    let steps = async {
        while run.step().await? {
            job.progress.send_modify(|progress| progress.written = run.written());
        }
        Ok::<_, klamm_dlq::Error>(())
    };
    let stepped = tokio::select! {
        biased;
        () = job.stop.cancelled() => Ok(()),
        () = count_outcomes(console, job, &work.filter) => Ok(()),
        stepped = steps => stepped,
    };
    let finished = run.finish().await;
    let (tally, outcomes) = stepped.and(finished)?;
    let (verb, who) = (if job.plan.discards { "discarded" } else { "redrove" }, work.signature.operator.as_deref());
    say(format_args!("{} {verb} {} of {}", who.unwrap_or("somebody"), letters(tally.taken), dlq.name()));
    Ok(outcomes)
}

/// Shows how the first copies fare while there is still time to stop the rest. It never ends.
async fn count_outcomes(console: &Console, job: &Job, filter: &Filter) {
    while let Some(indexer) = console.queues.get(&job.plan.dlq, None).filter(|_| !job.plan.discards) {
        sleep(2 * WAIT_PAUSE).await;
        let Some(index) = indexer.fresh().await.index else { continue };
        let is_ours = |row: &Row| filter.ids.contains(&(row.partition, row.offset));
        let count = |state| index.rows.iter().filter(|row| row.state == state && is_ours(row)).count() as u64;
        let counts = (count(State::Recovered), count(State::FailedAgain));
        job.progress.send_modify(|progress| (progress.recovered, progress.failed_again) = counts);
    }
    std::future::pending().await
}

async fn wait(job: &Job, mut outcomes: Outcomes) -> Result<()> {
    let (mut queued, mut changed) = (u64::MAX, Instant::now());
    loop {
        let outcome = outcomes.check().await.context("the letters were redriven, but their outcome is not known")?;
        let counts = (outcome.recovered, outcome.failed_again);
        job.progress.send_modify(|progress| (progress.recovered, progress.failed_again) = counts);
        if std::mem::replace(&mut queued, outcome.queued) != queued {
            changed = Instant::now();
        }
        if queued == 0 || changed.elapsed() > WAIT_PATIENCE {
            return Ok(());
        }
        sleep(WAIT_PAUSE).await;
    }
}
