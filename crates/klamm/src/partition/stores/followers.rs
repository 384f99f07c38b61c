//! Runs the followers of keys that are released, and probes those whose downstream is overloaded.

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep_until;

use super::partition::Partition;
use super::timers::{self, TURN};
use crate::holds::{CLOSING, Closed};
use crate::input::{Input, Release};
use crate::keys::{Keys, Standing, Work};
use crate::partition::attempts::{Attempts, Until};
use crate::partition::gate::Origin;
use crate::partition::turns::Turns;

/// It returns when the partition closes, and the calls in flight have ended.
pub(super) async fn run(partition: &Partition<'_>, keys: &Keys) {
    let holds = partition.first().holds;
    let spec = &partition.context().spec;
    let batch = spec.batch.map_or(1, |(max, _)| max);
    // A timer may have to fire between any two followers.
    let most = if partition.stores.shards.iter().any(|shard| shard.head().rules.has_timers) { 1 } else { batch };
    let sources: Vec<_> = partition.sources().collect();
    let mut spare: Vec<Vec<_>> = sources.iter().map(|_| Vec::new()).collect();
    let mut running = FuturesUnordered::new();
    let mut changes = keys.changed.subscribe();
    let mut calls = 0;
    let mut since_yield = 0;
    while !holds.any(CLOSING) {
        let due = keys.tick();
        while let Some(work) =
            keys.take(true, 1).or_else(|| (calls < spec.calls_per_partition).then(|| keys.take(false, most))?)
        {
            calls += usize::from(!work.is_probe);
            since_yield += work.inputs.len();
            let attempts =
                spare[work.source].pop().unwrap_or_else(|| Box::new(Attempts::new(sources[work.source], batch)));
            running.push(settle(partition, keys, attempts, work));
        }
        tokio::select! {
            biased;
            Some(settled) = running.next() => {
                let Ok((attempts, work)) = settled else { break };
                keys.done(&work.blocks);
                calls -= usize::from(!work.is_probe);
                spare[work.source].push(attempts);
            }
            () = holds.until_any(CLOSING) => {}
            Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
            _ = changes.changed() => {}
        }
        if since_yield >= TURN {
            since_yield = 0;
            tokio::task::yield_now().await;
        }
    }
    running.count().await;
}

async fn settle<'a>(
    partition: &Partition<'a>,
    keys: &Keys,
    mut attempts: Box<Attempts<'a>>,
    mut work: Work,
) -> Result<(Box<Attempts<'a>>, Work), Closed> {
    attempts.set_origin(if work.is_probe { Origin::Probe } else { Origin::Store });
    attempts.key = Turns::key(work.inputs[0].meta.raw().key);
    if !work.is_probe {
        fire_timers(partition, keys, &mut attempts, &work.inputs[0]).await?;
    }
    work.inputs.drain(..).for_each(|input| attempts.push(input));
    attempts.run(Until::Settled, None).await?;
    Ok((attempts, work))
}

/// Fires the timers of a follower's key that would have fired before it came, had nothing failed.
async fn fire_timers(
    partition: &Partition<'_>,
    keys: &Keys,
    attempts: &mut Attempts<'_>,
    follower: &Input,
) -> Result<(), Closed> {
    let record = follower.meta.raw();
    let Some((key, release)) = record.key.zip(follower.release.as_deref()) else { return Ok(()) };
    let came = record.timestamp.min(partition.context().env.now_ms());
    while let Some(timer) = partition.stores.due_for(key, came).filter(|_| keys.standing(follower) == Standing::Leads) {
        let timer = partition.first().holds.unless_closing(timers::input(partition, timer, attempts.key)).await?;
        let Some(timer) = timer else { break };
        attempts.push(Input { release: Some(Box::new(Release { follower: None, ..*release })), ..timer });
        attempts.run(Until::Settled, None).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}
