//! What a partition with state does around its records: restore, checkpoints, time, timers and snapshots.

mod clock;
mod partition;
mod restore;
mod sealing;
mod snapshot;
mod timers;

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use klamm_client::group::Committed;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

pub(crate) use self::clock::TICK;
use self::partition::Partition;
use self::snapshot::Snapshots;
use super::context::Context;
use super::feed::Feed;
use super::shared::Lessons;
use crate::commit::Checkpoints;
use crate::state::{Setting, Stores};

/// How long the last checkpoint may wait for the registry.
const LAST_SEAL: Duration = Duration::from_secs(3);

/// The empty stores of the partition with this number, if the pipeline has any.
pub(super) fn open(context: &Context, partition: i32, lessons: &Lessons) -> Option<Arc<Stores>> {
    let Context { spec, state, .. } = context;
    let setting = spec.has_state().then(|| Setting {
        partition,
        sources: state.changelogs.sources.len(),
        env: context.env.clone(),
        registry: context.registry.clone(),
        memory: state.memory.clone(),
        is_concurrent: spec.calls_per_partition > 1,
        // A test is to see a value that cannot be stored at once.
        checks_values: lessons.checks_values || state.changelogs.guard.is_none(),
        dirty_limit: context.budget.outbound().capacity() / 16,
        clock: i64::MIN.into(),
        due: Notify::new(),
    });
    let setting = Arc::new(setting?);
    let shards = spec.source.stores.iter().zip(&state.changelogs.sites).map(|(store, site)| store.open(site, &setting));
    Some(Arc::new(Stores { shards: shards.collect(), setting, is_restored: false.into() }))
}

/// Restores the stores, and keeps them while `records` runs. `found` has each feed's commit, and whether it restarts.
pub(super) async fn run(
    feeds: &[Feed<'_>],
    stores: &Stores,
    checkpoints: &Checkpoints,
    found: &[(Option<Committed>, bool)],
    records: impl Future<Output = ()>,
) {
    let partition = &Partition { feeds, stores, checkpoints };
    let Feed { context, holds, siblings, .. } = partition.first();
    let Ok(saved) = holds.unless_closing(Box::pin(restore::run(partition, found))).await else { return };
    stores.is_restored.store(true, Release);
    siblings.lessons_end.get_or_init(|| siblings.lessons.end(Instant::now()));
    checkpoints.touch();

    let snapshots = Snapshots::new(partition, saved);
    let chores = FuturesUnordered::<BoxFuture<'_, ()>>::new();
    chores.push(Box::pin(sealing::keep_sealing(partition)));
    chores.push(Box::pin(sealing::undo_refusals(partition)));
    chores.push(Box::pin(sealing::hold_on_trouble(partition)));
    chores.push(Box::pin(clock::keep_time(partition)));
    chores.push(Box::pin(snapshots.keep_saving()));
    tokio::select! {
        biased;
        _ = chores.count() => {}
        _ = async { tokio::join!(biased; records, Box::pin(timers::run(partition))) } => {}
    }

    if timeout(LAST_SEAL, sealing::seal(partition)).await == Ok(true) && context.state.dir.is_some() {
        context.committer.insist(&siblings.outboxes).await;
        if checkpoints.is_stored() {
            snapshots.save_last().await;
        }
    }
}
