//! Reads a partition's two lanes of the deferred topic, and trims them.

use std::future::pending;
use std::time::Duration;

use klamm_client::batch::RawBatch;
use klamm_client::fetch::Event;
use klamm_client::partition::TopicPartition;
use klamm_dlq::{Envelope, Follower};
use tokio::time::{Instant, sleep, timeout};

use super::partition::{HeldAll, Partition};
use crate::HoldReason;
use crate::holds::NO_FETCH;
use crate::keys::{Keys, Reading};
use crate::partition::context::Log;
use crate::partition::entries;
use crate::partition::replay::{self, BACKOFF};

/// A lane that nobody needs gives its buffers back after this long. One that waits for memory looks again as often.
const REST: Duration = Duration::from_secs(1);

/// A follower that has not come this long after its lane was read to the end is not there.
const PATIENCE: Duration = Duration::from_secs(60);

const TRIM_INTERVAL: Duration = Duration::from_secs(60);

fn lane(partition: &Partition<'_>, keys: &Keys, lane: usize) -> TopicPartition {
    TopicPartition::new(keys.deferred.name(), Follower::partition(partition.stores.setting.partition, lane))
}

/// Finds where the lanes end, for as long as that takes, and goes on with the keys that were blocked.
pub(super) async fn restore(partition: &Partition<'_>, keys: &Keys) {
    let context = partition.context();
    let lanes = [0, 1].map(|index| lane(partition, keys, index));
    let mut held = HeldAll::default();
    for failures in 1.. {
        match context.logs.ends(&lanes).await {
            Ok(ends) => {
                lanes.iter().zip(ends).for_each(|(lane, end)| keys.deferred.set_committed_end(lane.partition, end));
                break;
            }
            Err(error) => held.keep(partition.sources(), HoldReason::Restore, NO_FETCH, &error.to_string()),
        }
        sleep(context.env.jitter(BACKOFF.after(failures))).await;
    }
    keys.restore(partition.sources().map(|feed| feed.holds.clone()).collect());
}

/// It never returns.
pub(super) async fn keep_reading(partition: &Partition<'_>, keys: &Keys, index: usize) {
    let logs = &partition.context().logs;
    let lane = lane(partition, keys, index);
    let mut changes = keys.changed.subscribe();
    let mut log: Option<Box<dyn Log>> = None;
    let mut position = 0;
    let mut last_read = Instant::now();
    let mut missing = None;
    let mut held = HeldAll::default();
    loop {
        let reading = keys.reading(index);
        if let Reading::StartAt(start) = reading {
            position = start;
            log =
                Some(logs.read(&lane, logs.topic(&lane.topic).map(|topic| topic.id).unwrap_or_default(), start, None));
        }
        let Some(open) = log.as_mut().filter(|_| reading != Reading::Rest) else {
            missing = None;
            held.end();
            if log.take_if(|_| last_read.elapsed() >= REST).is_some() {
                keys.reach(index, None);
            }
            drop(
                timeout(if keys.is_busy() || log.is_some() { REST } else { crate::LONGEST_WAIT }, changes.changed())
                    .await,
            );
            continue;
        };

        let event = tokio::select! {
            biased;
            event = open.next() => event,
            _ = timeout(REST, changes.changed()) => {
                let now = keys.missing(index, position);
                missing = now.map(|now| missing.filter(|(known, _)| *known == now).unwrap_or((now, Instant::now())));
                if missing.is_some_and(|(_, since)| since.elapsed() >= PATIENCE) && partition.checkpoints.is_stored() {
                    let detail = format!("{lane} has lost followers, so their key waits; `klamm dlq followers discard` ends that");
                    held.keep([partition.first()], HoldReason::Blocked, 0, &detail);
                }
                continue;
            }
        };
        last_read = Instant::now();
        match event {
            Event::Batch(raw) => match offer(partition, keys, &raw) {
                Ok(()) => position = position.max(raw.next_offset()),
                Err(why) => {
                    held.keep([partition.first()], HoldReason::Unreadable, 0, &format!("{lane}: {why}"));
                    open.rewind(klamm_client::partition::Position::at(position));
                    sleep(BACKOFF.after(u32::MAX)).await;
                }
            },
            Event::Advanced(to) => position = to.offset,
            Event::Lost { to, .. } => position = to,
            Event::Fault(error) => held.keep([partition.first()], HoldReason::Fetch, 0, &error.to_string()),
            Event::Healed => held.end(),
            Event::Truncated(_) | Event::Recreated => {
                tracing::error!(%lane, "the deferred topic was truncated or made anew");
                partition.first().reopen();
                return pending().await;
            }
        }
        keys.reach(index, Some(position));
        tokio::task::yield_now().await;
    }
}

fn offer(partition: &Partition<'_>, keys: &Keys, raw: &RawBatch) -> Result<(), String> {
    let (batch, _lease) = replay::open(partition.context(), raw)?;
    let mut unreadable = Ok(());
    for record in batch.records() {
        let record = record.map_err(|error| error.to_string())?;
        let Some(follower) = Follower::read(record.headers) else { continue };
        let bytes = [record.key, record.value, Some(record.headers.encoded())].into_iter().flatten().map(<[u8]>::len);
        keys.offer(follower, record.offset, bytes.sum(), || {
            let envelope = Envelope::read(record.headers).map_err(|error| unreadable = Err(error.to_string())).ok()?;
            Some(entries::copied(partition.first().view.assigned(), record, Some(envelope)))
        });
    }
    unreadable
}

/// It never returns.
pub(super) async fn keep_trimming(partition: &Partition<'_>, keys: &Keys) {
    let Partition { checkpoints, .. } = partition;
    let context = partition.context();
    let mut trimmed = [0; 2];
    let mut has_warned = false;
    loop {
        sleep(context.env.jitter(TRIM_INTERVAL)).await;
        let needs = keys.needs();
        if needs == trimmed {
            continue;
        }
        // A restore must not come to a block that needs more.
        checkpoints.touch();
        checkpoints.until_stored(checkpoints.open()).await;
        for index in [0, 1] {
            let lane = lane(partition, keys, index);
            match context.logs.trim(&lane, needs[index]).await {
                Ok(()) => trimmed[index] = needs[index],
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(error) => {
                    tracing::warn!(%lane, %error, "could not trim the records that have run, which takes the Delete right")
                }
            }
        }
    }
}
