//! Reads a changelog or a table into memory, a batch at a time and within the byte budget.

use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_client::batch::{Batch, RawBatch};
use klamm_client::budget::Lease;
use tokio::time::sleep;

use super::context::Context;
use crate::fault::Fault;
use crate::panics;
use crate::setback::Setback;

/// klamm's own batches are larger than a small budget, and a table's writer knows nothing of it.
const LEAST_BATCH_LIMIT: usize = 64 << 20;
pub(super) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));

/// It never waits for room, since those who fill the pool may be waiting for what it reads.
pub(super) fn open(context: &Context, raw: &RawBatch) -> Result<(Batch, Lease), String> {
    let batch = raw.open(context.budget.batch_limit().max(LEAST_BATCH_LIMIT)).map_err(|error| error.to_string())?;
    let lease = context.budget.opened().charge(batch.size());
    Ok((batch, lease))
}

/// Runs a decoder or an encoder until it needs no more answers. `show` is told why it waits, while that lasts.
pub(super) async fn insist<T>(
    context: &Context,
    mut work: impl FnMut() -> Result<T, Setback>,
    mut show: impl FnMut(String),
) -> Result<T, Fault> {
    let mut failures = 0;
    loop {
        match panics::contain(context.spec.redact_errors, &mut work).map_err(Fault::Panic)? {
            Ok(value) => return Ok(value),
            Err(Setback::Wait(wait)) => wait.await,
            Err(Setback::Fault(Fault::Unavailable(cause))) => {
                show(cause.to_string());
                failures += 1;
                sleep(context.env.jitter(BACKOFF.after(failures))).await;
            }
            Err(Setback::Fault(fault)) => return Err(fault),
            Err(Setback::Unresolved(_) | Setback::Busy) => unreachable!("only steps and endings meet these"),
        }
    }
}
