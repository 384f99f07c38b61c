//! One record at a time.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::reader::Reader;
use super::ruling::Blame;
use super::trial::{Break, Trial};
use super::{Exit, Input, Lane};
use crate::exec::{Halfway, Reached, Runner};

pub(super) async fn run(lane: &Lane, reader: &mut Reader<'_>) -> Exit {
    let mut runner = lane.runner();
    loop {
        let stepped = match poll_fn(|cx| Poll::Ready(sprint(lane, reader, &mut runner, cx))).await {
            Some((input, reached)) => see_through(lane, reader, &mut runner, input, Some(reached)).await,
            None => Box::pin(step(lane, reader, &mut runner)).await,
        };
        if let Err(exit) = stepped {
            return exit;
        }
    }
}

/// Settles records for as long as nothing has to wait or fails, which is most of the time. It returns the record whose
/// attempt it could not finish, if that is what stopped it.
#[inline(never)]
fn sprint(
    lane: &Lane,
    reader: &mut Reader<'_>,
    runner: &mut Runner<'_>,
    cx: &mut Context<'_>,
) -> Option<(Input, Halfway)> {
    while Trial::is_needless(lane) {
        let (open, slot) = reader.try_next_slot()?;
        lane.progress.pass(slot.offset);
        match runner.attempt(open.meta(slot), cx) {
            Reached::Handled => {
                lane.reset_streak();
                lane.count(slot.offset, true);
            }
            Reached::Dropped => lane.count(slot.offset, false),
            Reached::Halfway(reached) => return Some((open.input(slot), reached)),
        }
        lane.progress.pass(slot.offset + 1);
    }
    None
}

/// Settles the next record, or passes over offsets that hold none.
pub(super) async fn step(lane: &Lane, reader: &mut Reader<'_>, runner: &mut Runner<'_>) -> Result<(), Exit> {
    match reader.next().await? {
        Some(input) => see_through(lane, reader, runner, input, None).await,
        None => {
            lane.progress.pass(reader.position());
            Ok(())
        }
    }
}

/// Settles the record that the reader gave last.
#[inline]
async fn see_through(
    lane: &Lane,
    reader: &mut Reader<'_>,
    runner: &mut Runner<'_>,
    mut input: Input,
    reached: Option<Halfway>,
) -> Result<(), Exit> {
    lane.progress.pass(input.offset);
    tokio::select! {
        biased;
        settled = settle(lane, runner, &mut input, reached) => settled?,
        never = reader.idle() => match never {},
    }
    lane.progress.pass(reader.position());
    Ok(())
}

/// Makes attempts at a record until it is handled, dropped or set aside. The first goes on from what it has `reached`.
#[inline]
pub(super) async fn settle(
    lane: &Lane,
    runner: &mut Runner<'_>,
    input: &mut Input,
    mut reached: Option<Halfway>,
) -> Result<(), Exit> {
    let mut trial = Trial::new(lane, input.offset);
    // The children of a `flat_map` that have finished.
    let mut done = 0;
    loop {
        let attempted = attempt(&mut trial, runner, input, reached.take(), &mut done).await;
        runner.end_span();
        if attempted.is_err() {
            runner.cancel(0);
        }
        // If the lane closes meanwhile, its last commit withdraws the intent.
        if lane.quarantine.is_careful() {
            let _ = Box::pin(lane.quarantine.survived(lane)).await;
        }
        let Err(cause) = attempted else {
            drop(trial);
            return lane.finish(input, done > 0).await;
        };
        let ruling = trial.rule(cause, Blame::Alone);
        if let Some(diversion) = trial.carry_out(ruling, input).await? {
            drop(trial);
            return lane.divert(input, diversion).await;
        }
    }
}

#[inline]
async fn attempt(
    trial: &mut Trial<'_>,
    runner: &mut Runner<'_>,
    input: &Input,
    reached: Option<Halfway>,
    done: &mut usize,
) -> Result<(), Break> {
    let lane = trial.lane;
    match reached {
        None => {
            if !trial.is_clear() {
                Box::pin(trial.begin()).await?;
                if lane.quarantine.is_careful() {
                    trial.wait(Box::pin(lane.quarantine.intend(lane, input.offset))).await?;
                }
            }
            trial.prepare(runner, input).await?;
            if *done > 0 {
                runner.discard(0, *done)?;
            }
        }
        Some(Halfway::Prepared(prepared)) => trial.finish_steps(runner, prepared).await?,
        Some(Halfway::Called(answer)) => *done += usize::from(trial.finish_call(runner, answer, None).await?),
    }
    if runner.len() == 0 {
        trial.succeed();
    }
    while runner.len() > 0 {
        trial.call(runner, 1).await?;
        *done += 1;
    }
    Ok(())
}
