//! What a partition with state does around its records: restore, checkpoints, time, timers, followers and snapshots.

mod clock;
mod deferred;
mod followers;
mod partition;
mod restore;
mod sealing;
mod snapshot;
mod timers;

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use klamm_client::group::Committed;
use klamm_client::partition::TopicPartition;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

pub(crate) use self::clock::TICK;
use self::partition::Partition;
use self::snapshot::Snapshots;
use super::context::Context;
use super::feed::Feed;
use super::shared::{Layout, Lessons};
use super::view::State;
use crate::commit::Checkpoints;
use crate::keys::Keys;
use crate::state::{Setting, Stores};

/// How long the last checkpoint may wait for the registry.
const LAST_SEAL: Duration = Duration::from_secs(3);

/// The empty stores of the partition whose first source is this one, if the pipeline has any.
pub(super) fn open(context: &Context, first: &TopicPartition, lessons: &Lessons) -> Option<State> {
    let Context { spec, state, .. } = context;
    let layout = state.changelogs.of(&first.topic)?;
    let Layout { sources, sites, deferred, .. } = &*layout;
    let setting = Arc::new(Setting {
        partition: first.partition,
        sources: sources.len(),
        env: context.env.clone(),
        registry: context.registry.clone(),
        memory: state.memory.clone(),
        is_concurrent: spec.calls_per_partition > 1,
        has_probes: spec.keeps_key_order,
        // A test is to see a value that cannot be stored at once.
        checks_values: lessons.checks_values || state.changelogs.guard.is_none(),
        dirty_limit: context.budget.outbound().capacity() / 16,
        clock: i64::MIN.into(),
        due: Notify::new(),
    });
    let shards = spec.source.stores.iter().zip(sites).map(|(store, site)| store.open(site, &setting));
    let stores = Arc::new(Stores { shards: shards.collect(), setting, is_restored: false.into() });
    let checkpoints = Arc::new(Checkpoints::new(&*context.committer.sink));
    let most = spec.keeps_key_order.then_some(spec.max_blocked_keys);
    let keys = deferred
        .as_ref()
        .and_then(|topic| Keys::new(&stores, &checkpoints, sources, topic, state.followers.share(), most));
    Some(State { stores, checkpoints, keys: keys.map(Arc::new) })
}

/// Restores the stores, and keeps them while `records` runs. `found` has each feed's commit, and whether it restarts.
pub(super) async fn run(
    feeds: &[Feed<'_>],
    state: &State,
    found: &[(Option<Committed>, bool)],
    records: impl Future<Output = ()>,
) {
    let State { stores, checkpoints, keys } = state;
    let partition = &Partition { feeds, stores, checkpoints };
    let Feed { context, holds, siblings, .. } = partition.first();
    let Ok(saved) = holds.unless_closing(Box::pin(restore::run(partition, found))).await else { return };
    if let Some(keys) = keys
        && holds.unless_closing(Box::pin(deferred::restore(partition, keys))).await.is_err()
    {
        return;
    }
    stores.is_restored.store(true, Release);
    siblings.lessons_end.get_or_init(|| siblings.lessons.end(Instant::now()));
    checkpoints.touch();

    let snapshots = Snapshots::new(partition, saved);
    let mut chores = FuturesUnordered::<BoxFuture<'_, ()>>::new();
    chores.push(Box::pin(sealing::keep_sealing(partition)));
    chores.push(Box::pin(sealing::undo_refusals(partition)));
    chores.push(Box::pin(sealing::hold_on_trouble(partition)));
    chores.push(Box::pin(clock::keep_time(partition)));
    chores.push(Box::pin(snapshots.keep_saving()));
    if let Some(keys) = keys {
        chores.extend([0, 1].map(|lane| Box::pin(deferred::keep_reading(partition, keys, lane)) as BoxFuture<'_, ()>));
        chores.push(Box::pin(deferred::keep_trimming(partition, keys)));
    }
    let followers = OptionFuture::from(keys.as_ref().map(|keys| Box::pin(followers::run(partition, keys))));
    tokio::select! {
        biased;
        _ = chores.count() => {}
        _ = async { tokio::join!(biased; records, Box::pin(timers::run(partition)), followers) } => {}
    }

    if timeout(LAST_SEAL, sealing::seal(partition)).await == Ok(true) && context.state.dir.is_some() {
        context.committer.insist(&siblings.outboxes).await;
        if checkpoints.is_stored() {
            snapshots.save_last().await;
        }
    }
}
