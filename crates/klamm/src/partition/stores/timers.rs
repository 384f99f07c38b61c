//! Fires the timers that are due, and closes windows, each as a record on the partition's first feed.

use std::collections::BTreeSet;
use std::convert::Infallible;

use futures_util::future::join_all;

use super::partition::{HeldAll, Partition};
use crate::HoldReason;
use crate::holds::{CLOSING, Closed, NO_CALL, NO_FETCH};
use crate::input::Input;
use crate::partition::attempts::{Attempts, Until};
use crate::partition::gate::Origin;
use crate::partition::turns::Turns;
use crate::partition::{entries, replay};
use crate::state::Timer;

/// Other tasks run after this many timers, even if their handler never waits.
pub(super) const TURN: usize = 256;

/// It returns when the partition closes.
pub(super) async fn run(partition: &Partition<'_>) {
    let Err(Closed) = keep_firing(partition).await;
}

async fn keep_firing(partition: &Partition<'_>) -> Result<Infallible, Closed> {
    let feed = partition.first();
    let spec = &feed.context.spec;
    let batch = spec.batch.map_or(1, |(max, _)| max);
    let mut runners: Vec<Attempts<'_>> = Vec::new();
    let mut since_yield = 0;
    loop {
        let due = partition.stores.due(batch * spec.calls_per_partition);
        if feed.holds.any(CLOSING) {
            return Err(Closed);
        } else if due.is_empty() {
            feed.holds.unless_closing(partition.stores.setting.due.notified()).await?;
            continue;
        }
        since_yield += due.len();
        let mut keys = BTreeSet::new();
        let mut busy = 0;
        for timer in due {
            let key = Turns::key(Some(partition.stores.shards[timer.store].head().rules.record_key(&timer.key)));
            // Those of one key must not run side by side.
            if spec.calls_per_partition > 1 && !keys.insert(key) {
                continue;
            }
            let Some(input) = feed.holds.unless_closing(input(partition, timer, key)).await? else { continue };
            if batch == 1 || busy == 0 {
                busy += 1;
                runners.extend((runners.len() < busy).then(|| Attempts::new(feed, batch)));
            }
            runners[busy - 1].set_origin(Origin::Store);
            runners[busy - 1].key = key;
            runners[busy - 1].push(input);
        }
        let ended = join_all(runners[..busy].iter_mut().map(|it| it.run(Until::Settled, None))).await;
        ended.into_iter().collect::<Result<(), Closed>>()?;
        if since_yield >= TURN {
            since_yield = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// `None` if the timer is no longer set.
pub(super) async fn input(partition: &Partition<'_>, timer: Timer, key: u64) -> Option<Input> {
    let feed = partition.first();
    // An attempt that found the window open has then settled, and any later one finds it closed.
    drop(feed.turns.take(key).await);
    let place = entries::place(feed.view.assigned());
    let shard = &partition.stores.shards[timer.store];
    let mut held = HeldAll::default();
    let show = |why: String| held.keep([feed], HoldReason::Registry, NO_FETCH | NO_CALL, &why);
    match replay::insist(feed.context, || shard.record(&timer, &place), show).await {
        Ok(meta) => {
            meta.map(|meta| Input { timer: Some(Box::new(timer)), ..Input::new(meta.clone(), meta.slot.offset) })
        }
        // The next checkpoint meets the same value, and has the partition find the record that set it.
        Err(fault) => {
            held.keep([feed], HoldReason::State, NO_FETCH | NO_CALL, &feed.describe(&fault));
            std::future::pending().await
        }
    }
}
