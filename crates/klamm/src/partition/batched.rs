//! Gathers records into batches.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::attempts::{Attempts, Until};
use super::feed::Feed;
use super::reader::Reader;
use crate::holds::Closed;

pub(super) async fn run(
    feed: &Feed<'_>,
    reader: &mut Reader<'_>,
    max: usize,
    linger: Duration,
) -> Result<Infallible, Closed> {
    let mut attempts = Attempts::new(feed, max);
    loop {
        let mut due = None;
        while attempts.runner.len() < max {
            let input = match (reader.try_next(), due) {
                (Some(input), _) => Some(input),
                (None, None) => reader.next().await?,
                (None, Some(_)) if reader.has_ended() => break,
                // Records that a filter drops can keep coming for longer than the linger.
                (None, Some(due)) if !linger.is_zero() && due <= Instant::now() => break,
                (None, Some(due)) => tokio::select! {
                    biased;
                    input = reader.next() => input?,
                    () = sleep_until(due) => break,
                    () = feed.context.budget.opened().wanted() => break,
                },
            };
            if let Some(input) = input {
                attempts.push(input);
            }
            advance(feed, reader, &mut attempts, if max > 1 { Until::Gathered } else { Until::Settled }).await?;
            due = attempts.first_unsettled().map(|_| due.unwrap_or_else(|| Instant::now() + linger));
        }
        advance(feed, reader, &mut attempts, Until::Settled).await?;
    }
}

#[inline]
async fn advance(
    feed: &Feed<'_>,
    reader: &mut Reader<'_>,
    attempts: &mut Attempts<'_>,
    until: Until,
) -> Result<(), Closed> {
    tokio::select! {
        biased;
        result = attempts.run(until, None) => result?,
        never = reader.idle() => match never {},
    }
    feed.settler.reach(attempts.first_unsettled().unwrap_or(reader.position()));
    Ok(())
}
