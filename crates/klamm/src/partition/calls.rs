//! Sees one visit to user code to its end: the steps of a record, or a call of the ending.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::feed::Feed;
use super::gate::{Gate, Stop};
use crate::fault::Fault;
use crate::holds::NO_FETCH;
use crate::setback::Setback;
use crate::steps::Runner;
use crate::{Failure, HoldReason};

/// A service that is not ready for this long shows as overload.
const NOT_READY_PATIENCE: Duration = Duration::from_secs(1);

impl From<Setback> for Stop {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Fault(fault) => Self::Fault(fault),
            Setback::Wait(wait) => Self::Lookup(wait),
            Setback::Busy => Self::Busy,
            Setback::Unresolved(topic) => Self::Fault(Fault::NoTopic(topic)),
        }
    }
}

/// Calls the ending with the runner's first `count` items, unless that call has given its first `answer` already.
/// The first `lent` of them are to come back if it fails.
#[inline]
pub(super) async fn call(
    feed: &Feed<'_>,
    gate: &mut Gate<'_>,
    runner: &mut Runner<'_>,
    count: usize,
    lent: usize,
    mut answer: Option<Poll<Result<(), Setback>>>,
) -> Result<(), Stop> {
    loop {
        gate.admit().await?;
        let mut began: Option<Instant> = None;
        let first = match answer.take() {
            Some(answer) => answer,
            None => {
                match poll_fn(|cx| Poll::Ready(runner.poll_ready(cx))).await {
                    Poll::Ready(ready) => ready?,
                    Poll::Pending => Box::pin(until_ready(feed, gate, runner)).await?,
                }
                if lent > 0 {
                    runner.lend(lent);
                }
                began = runner.latency.start();
                poll_fn(|cx| Poll::Ready(runner.call(count, cx))).await
            }
        };
        let latest_witness = feed.context.outage.latest_witness();
        let last = match first {
            Poll::Ready(answer) => answer,
            Poll::Pending => {
                gate.admit().await?.in_flight();
                runner.finish().await
            }
        };
        if let Some(began) = began {
            runner.latency.stop(began);
        }
        match last {
            Ok(()) => {
                feed.recent.succeeded(latest_witness);
                return Ok(());
            }
            // An ending that writes to Kafka keeps its item meanwhile, so no step runs again.
            Err(Setback::Wait(wait)) => Box::pin(gate.wait(wait)).await?,
            Err(Setback::Unresolved(topic)) => Box::pin(look_up(feed, gate, runner, &topic)).await?,
            Err(setback) => return Err(setback.into()),
        }
    }
}

async fn until_ready(feed: &Feed<'_>, gate: &Gate<'_>, runner: &mut Runner<'_>) -> Result<(), Stop> {
    let show = async {
        sleep(NOT_READY_PATIENCE).await;
        let detail = "the service is not ready".to_owned();
        let _held = feed.holds.hold(HoldReason::Overload, NO_FETCH, detail, Some(gate.offset));
        std::future::pending().await
    };
    let ready = async {
        tokio::select! {
            biased;
            ready = poll_fn(|cx| runner.poll_ready(cx)) => ready,
            ready = show => ready,
        }
    };
    Ok(gate.wait(ready).await??)
}

async fn look_up(feed: &Feed<'_>, gate: &Gate<'_>, runner: &mut Runner<'_>, topic: &str) -> Result<(), Stop> {
    let context = feed.context;
    let refusal = context.spec.refuse_output(context.consumed.borrow().sources.values().map(|it| &it.topics), topic);
    if let Some(refusal) = refusal {
        return Err(Stop::Fault(Fault::Failure(Failure::validation(refusal))));
    }
    let found = gate.wait(context.committer.sink.look_up(topic)).await?;
    runner.effects.add_topic(found.map_err(|error| Stop::Fault(Fault::NoTopic(error.to_string())))?);
    Ok(())
}
