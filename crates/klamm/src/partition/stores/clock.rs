//! Moves a partition's clock, closes its windows when it is idle, and removes what has expired.
//!
//! The clock is the wall clock as far as the partition has read what was written by then. So neither a backlog nor a
//! hold makes anything expire or fire before the records that could have changed it.

use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::partition::Partition;
use crate::holds::{NO_CALL, NO_FETCH, NO_NEW};
use crate::partition::feed::Feed;
use crate::state::AnyShard;

pub(crate) const TICK: Duration = Duration::from_millis(250);
/// A store is searched for what has expired eight times within its expiry, and at least this often.
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(60);

/// It never returns.
pub(super) async fn keep_time(partition: &Partition<'_>) {
    let Partition { stores, checkpoints, .. } = partition;
    if !stores.needs_clock() {
        return pending().await;
    }
    let mut read_up_to = vec![i64::MIN; stores.setting.sources];
    let mut next_sweeps = vec![i64::MIN; stores.shards.len()];
    loop {
        sleep(TICK).await;
        let now_ms = partition.context().env.now_ms();
        let passed: Vec<i64> = partition.sources().map(|feed| feed.view.outbox.passed()).collect();
        let mut caught_up: Vec<_> = partition.sources().map(|feed| caught_up(feed, now_ms)).collect();
        for ((feed, time), caught_up) in partition.sources().zip(&mut read_up_to).zip(&caught_up) {
            *time = [settled_time(feed, now_ms), *caught_up].into_iter().flatten().fold(*time, i64::max);
        }
        let clock = read_up_to.iter().copied().min().unwrap_or(i64::MIN);
        stores.setting.clock.fetch_max(clock, Relaxed);

        for (index, shard) in stores.shards.iter().enumerate() {
            if shard.tick(&passed, &caught_up, now_ms) {
                checkpoints.touch();
            }
            if !shard.due(index, 1).is_empty() {
                stores.setting.due.notify_one();
                // Its results are records for the steps after it, which are not idle then.
                caught_up.fill(None);
            }
        }
        for (shard, next) in stores.shards.iter().zip(&mut next_sweeps).filter(|(_, next)| **next < clock) {
            if let Some(expiry) = shard.head().rules.expiry {
                *next = clock + (expiry / 8).min(LONGEST_SWEEP_GAP).as_millis() as i64;
                sweep(partition, &**shard).await;
            }
        }
    }
}

/// A time by which every record that had been written has settled, unless the feed is behind or held.
fn caught_up(feed: &Feed<'_>, now_ms: i64) -> Option<i64> {
    let ended = feed.context.logs.ended_before(feed.view.partition(), feed.holds.fetching(), feed.view.outbox.passed());
    let ended = ended.filter(|_| !feed.holds.any(NO_FETCH | NO_NEW | NO_CALL))?;
    Some(now_ms - ended.elapsed().as_millis() as i64)
}

/// The latest time of the batches that have settled since the last look. One from the future says nothing.
fn settled_time(feed: &Feed<'_>, now_ms: i64) -> Option<i64> {
    let mut batches = feed.siblings.batch_times[feed.settler.source].lock();
    let settled = std::iter::from_fn(|| batches.pop_front_if(|(end, _)| *end <= feed.view.outbox.passed()));
    settled.map(|(_, time)| time).filter(|time| *time <= now_ms).max()
}

async fn sweep(partition: &Partition<'_>, shard: &dyn AnyShard) {
    let mut next = Some(0);
    while let Some(first) = next {
        let removed;
        (removed, next) = shard.sweep(first);
        if removed > 0 {
            partition.checkpoints.touch();
        }
        if next.is_some() {
            // Tombstones count against the budget only once they are sealed.
            if removed > 0 {
                partition.checkpoints.ask();
            }
            tokio::task::yield_now().await;
            partition.checkpoints.room().await;
        }
    }
}
