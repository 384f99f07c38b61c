//! One record at a time.

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::attempts::{Attempts, Until};
use super::feed::Feed;
use super::gate::Gate;
use super::reader::Reader;
use super::warmer::Warmer;
use crate::fault::Fault;
use crate::holds::Closed;
use crate::input::Input;
use crate::policy::{Blame, Decision, Failures};
use crate::setback::Setback;
use crate::settle::Clock;
use crate::steps::{Halfway, Reached, Runner};

pub(super) async fn run(feed: &Feed<'_>, reader: &mut Reader<'_>) -> Result<Infallible, Closed> {
    let mut attempts = Attempts::new(feed, 1);
    let mut warmer = Warmer::default();
    loop {
        match poll_fn(|cx| Poll::Ready(sprint(feed, reader, &mut attempts.runner, &mut warmer, cx))).await {
            Some((input, halfway)) => settle(feed, reader, &mut attempts, input, Some(halfway)).await?,
            None => Box::pin(step(feed, reader, &mut attempts)).await?,
        }
    }
}

/// Settles records for as long as nothing has to wait and no user code fails, which is most of the time. It returns the
/// record whose attempt it could not finish, if that is what stopped it.
#[inline(never)]
fn sprint(
    feed: &Feed<'_>,
    reader: &mut Reader<'_>,
    runner: &mut Runner<'_>,
    warmer: &mut Warmer,
    cx: &mut Context<'_>,
) -> Option<(Input, Halfway)> {
    let mut clock = Clock::default();
    while Gate::is_open(feed) {
        feed.settler.stores.inspect(|stores| warmer.keep_ahead(stores, reader));
        let (open, slot) = reader.try_next_slot()?;
        feed.settler.reach(slot.offset);
        if feed.settler.keys.is_some_and(|keys| keys.is_blocked(open.key(&slot))) {
            feed.settler.defer_at_once(&open.input(slot));
            continue;
        }
        match runner.attempt(open.meta(slot), cx) {
            Reached::Handled => {
                feed.settler.keys.inspect(|keys| keys.succeeded(slot.offset, open.key(&slot)));
                feed.recent.succeeded(u64::MAX);
                feed.settler.settle_at_once(slot.offset, &mut runner.effects, true, &mut clock);
            }
            Reached::Dropped => {
                feed.note_dropped();
                feed.settler.settle_at_once(slot.offset, &mut runner.effects, false, &mut clock);
            }
            Reached::Halfway(halfway) => {
                let mut input = open.input(slot);
                if !reject(feed, runner, &mut input, &halfway) {
                    return Some((input, halfway));
                }
                runner.end_span();
            }
        }
    }
    None
}

/// Dead-letters a record that the decoder found invalid, if that takes no waiting. Such records come in floods.
#[inline(never)]
fn reject(feed: &Feed<'_>, runner: &Runner<'_>, input: &mut Input, halfway: &Halfway) -> bool {
    let Halfway::Prepared(Err(Setback::Fault(fault @ Fault::Invalid(_)))) = halfway else { return false };
    let policy = &feed.context.spec.policy;
    if feed.settler.can_fail_at_once()
        && let Decision::Settle(fate) =
            feed.recent.decide(fault, Blame::Known, &mut Failures::default(), policy, Instant::now())
    {
        runner.trace_fault(fault, Some(&mut input.meta));
        feed.settler.fail_at_once(input, fate, fault);
        return true;
    }
    false
}

/// Settles the next record, or passes over offsets that hold none.
pub(super) async fn step(feed: &Feed<'_>, reader: &mut Reader<'_>, attempts: &mut Attempts<'_>) -> Result<(), Closed> {
    match reader.next().await? {
        Some(input) => settle(feed, reader, attempts, input, None).await,
        None => {
            feed.settler.reach(reader.position());
            Ok(())
        }
    }
}

/// Settles the record that the reader gave last.
#[inline]
pub(super) async fn settle(
    feed: &Feed<'_>,
    reader: &mut Reader<'_>,
    attempts: &mut Attempts<'_>,
    input: Input,
    halfway: Option<Halfway>,
) -> Result<(), Closed> {
    feed.settler.reach(input.offset);
    attempts.push(input);
    tokio::select! {
        biased;
        settled = attempts.run(Until::Settled, halfway) => settled,
        never = reader.idle() => match never {},
    }
}
