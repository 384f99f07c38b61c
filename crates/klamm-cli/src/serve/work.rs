//! Carries out one job: its preview, after a confirmation its writes, and then the count of what became of them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use klamm_dlq::{Dlq, Letter, Outcomes, Progress, Summary, Verb};
use tokio::time::{Instant, sleep, timeout};

use super::jobs::{Job, Preview, Stage};
use super::plan::Plan;
use super::query::Fields;
use super::state::Console;
use crate::select::{Review, cautions, time_doubts};
use crate::term::{letters, say};

/// A preview older than this says too little about the present.
const PREVIEW_LASTS: Duration = Duration::from_secs(1800);

/// How often a job counts its copies.
const COUNT_PAUSE: Duration = Duration::from_millis(500);

/// No count goes unremarked for longer.
const COUNT_PATIENCE: Duration = Duration::from_secs(5);

/// When no copy has settled for this long the job is no longer under way, and counts less often.
const WAIT_PATIENCE: Duration = Duration::from_secs(300);
const IDLE_PAUSE: Duration = Duration::from_secs(5);

/// How often a preview tells how far it is.
const LETTERS_PER_UPDATE: u64 = 200;

/// The error groups that a preview names.
const PREVIEW_GROUPS: usize = 5;

/// It names each letter of its preview, and so can take no other.
struct Work {
    dlq: Dlq,
    job: klamm_dlq::Job,
}

/// Starts the preview of `plan`.
pub fn start(console: &Arc<Console>, plan: Plan, typed: Fields) -> Result<Arc<Job>> {
    let job = console.jobs.add(plan, typed)?;
    let whole = run(console.clone(), job.clone());
    let own = job.clone();
    console.workers.spawn(async move {
        let fault = whole.await.err().map(|error| format!("{error:#}"));
        own.progress.send_modify(|progress| {
            progress.stage = Stage::Ended;
            progress.fault = progress.fault.take().or(fault);
        });
    });
    Ok(job)
}

async fn run(console: Arc<Console>, job: Arc<Job>) -> Result<()> {
    let previewed =
        apart(&console, &job, async |console, job| job.stop.run_until_cancelled(preview(console, job)).await);
    let Some(mut work) = previewed.await?.transpose()? else { return Ok(()) };
    let mut progress = job.progress.subscribe();
    let confirmed = async { drop(progress.wait_for(|progress| progress.stage != Stage::Ready).await) };
    let _ = job.stop.run_until_cancelled(timeout(PREVIEW_LASTS, confirmed)).await;
    // No confirmation may slip in between the last look and the end.
    job.progress.send_modify(|progress| {
        if progress.order.is_none() {
            progress.stage = Stage::Ended;
        }
    });
    let Some(order) = job.progress().order else { return Ok(()) };
    work.job.rate = order.rate;
    work.job.signature = order.signature;
    if let Some(outcomes) = apart(&console, &job, async move |_, job| write(job, work).await).await? {
        job.forgotten.run_until_cancelled(follow(&job, outcomes)).await;
    }
    Ok(())
}

/// On a thread of its own, so that a large job keeps no index from being read.
async fn apart<T: Send + 'static>(
    console: &Arc<Console>,
    job: &Arc<Job>,
    task: impl AsyncFnOnce(&Console, &Job) -> T + Send + 'static,
) -> Result<T> {
    let console = console.clone();
    let job = job.clone();
    let thread = tokio::task::spawn_blocking(move || console.workers.block_on(task(&console, &job)));
    thread.await.context("the job was cut short")
}

async fn preview(console: &Console, job: &Job) -> Result<Work> {
    let plan = &job.plan;
    let mut status = console.queues.get(&plan.dlq).context("the DLQ is gone")?.fresh().await;
    if plan.picked.is_none()
        && let Some(search) = console.queues.search(&plan.dlq, &plan.query, &status)
    {
        status = search.fresh().await;
    }
    let (Some(index), None) = (status.index, &status.fault) else {
        bail!("the DLQ cannot be read: {}", status.fault.unwrap_or_default());
    };
    let dlq_id = index.dlq.topic_id().to_string();
    let is_same = plan.dlq_id.as_ref().is_none_or(|id| *id == dlq_id);
    ensure!(is_same, "the DLQ was deleted and created anew, so these are other letters");
    let mut work = Work { dlq: index.dlq.clone(), job: plan.select(&index) };
    let (until, since) = plan.undated(&index);
    drop(index);

    let matching = work.job.filter.ids.len() as u64;
    let (review, summary) = dry_run(console, job, &work).await?;
    work.job.filter = review.preview.filter();
    let tally = &review.preview.tally;
    let until = until.min(tally.undated);
    let is_cut = plan.options.limit.is_some_and(|limit| tally.taken >= limit);
    let matching = if is_cut { matching } else { tally.matching() };
    let times = |(first, last): (i64, i64), group: &klamm_dlq::ErrorGroup| {
        (first.min(group.first_seen), last.max(group.last_seen))
    };
    let preview = Preview {
        decoding: review.decoding,
        failed: summary.groups().iter().fold((i64::MAX, i64::MIN), times),
        groups: summary.into_groups().into_iter().take(PREVIEW_GROUPS).collect(),
        matching,
        absent: plan.named().saturating_sub(matching),
        cautions: [time_doubts(until, since), cautions(&review, &work.job)].concat(),
        goes_by_record_time: until > 0,
        dlq_id,
        to: if let Verb::Redrive(redrive) = &work.job.verb { redrive.to.clone() } else { None },
        tally: review.preview.tally,
    };
    job.progress.send_modify(|progress| {
        progress.stage = if preview.tally.taken == 0 { Stage::Ended } else { Stage::Ready };
        progress.preview = Some(Arc::new(preview));
    });
    Ok(work)
}

async fn dry_run(console: &Console, job: &Job, work: &Work) -> Result<(Review, Summary)> {
    let filter = &work.job.filter;
    let total = filter.limit.unwrap_or(u64::MAX).min(filter.ids.len() as u64);
    let mut payloads = console.payloads();
    let mut summary = Summary::default();
    let mut checked = 0;
    let inspect = |letter: &Letter, _| {
        _ = summary.add(letter);
        checked += 1;
        if checked % LETTERS_PER_UPDATE == 0 {
            job.progress.send_modify(|progress| progress.checked = (checked, total));
        }
    };
    let review = Review::read(&work.dlq, &work.job, (!job.plan.discards).then_some(&mut payloads), inspect).await?;
    Ok((review, summary))
}

/// Gives the copies that are still to be followed, after a failure too.
async fn write(job: &Job, work: Work) -> Option<Outcomes> {
    let mut places = Vec::new();
    let show = |news| match news {
        Progress::Locked => job.progress.send_modify(|progress| progress.stage = Stage::Writing),
        Progress::Unprotected => job.progress.send_modify(|progress| progress.is_unprotected = true),
        Progress::Wrote(letter) => places.push((letter.partition, letter.offset)),
        Progress::Acknowledged(written) => job.progress.send_modify(|progress| progress.written = written),
        Progress::Counted(outcome) => job.progress.send_modify(|progress| progress.outcome = outcome),
        _ => {}
    };
    let (fault, written, outcomes) =
        match work.dlq.execute(&work.job, Some(COUNT_PAUSE), job.stop.cancelled(), show).await {
            Ok(report) => (report.fault, report.tally.taken, Some(report.outcomes)),
            Err(error) => (Some(error), 0, None),
        };
    let mut rest = work.job.filter.ids;
    places.iter().take(written as usize).for_each(|place| _ = rest.remove(place));
    let verb = if job.plan.discards { "discarded" } else { "redrove" };
    let who = work.job.signature.operator.as_deref().unwrap_or("somebody");
    say(format_args!("{who} {verb} {} of {}", letters(written), work.dlq.name()));

    let outcomes = outcomes.filter(|_| written > 0 && job.progress().has_outcomes(&job.plan));
    job.progress.send_modify(|progress| {
        progress.stage = if outcomes.is_some() { Stage::Waiting } else { Stage::Ended };
        progress.written = written;
        progress.unsure = (places.len() as u64).saturating_sub(written);
        progress.rest = Some(Arc::new(rest));
        progress.fault = fault.map(|fault| fault.to_string());
    });
    outcomes
}

/// Until every copy has settled.
async fn follow(job: &Job, mut outcomes: Outcomes) {
    let mut changed = Instant::now();
    loop {
        let mut check = std::pin::pin!(outcomes.check());
        let checked = match timeout(COUNT_PATIENCE, &mut check).await {
            Ok(checked) => checked,
            Err(_) => {
                job.progress
                    .send_modify(|progress| progress.outcome_fault = Some("The console is waiting for Kafka.".into()));
                check.await
            }
        };
        job.progress.send_modify(|progress| {
            progress.outcome_fault = checked.as_ref().err().map(ToString::to_string);
            if let Ok(outcome) = checked
                && std::mem::replace(&mut progress.outcome, outcome) != outcome
            {
                changed = Instant::now();
            }
            progress.stage = if changed.elapsed() < WAIT_PATIENCE { Stage::Waiting } else { Stage::Ended };
        });
        if checked.is_ok_and(|outcome| outcome.queued == 0) {
            return;
        }
        sleep(if changed.elapsed() < WAIT_PATIENCE { COUNT_PAUSE } else { IDLE_PAUSE }).await;
    }
}
