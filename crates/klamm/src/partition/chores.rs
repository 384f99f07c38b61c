//! What goes on beside a feed's records.

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use klamm_client::error::Error;
use klamm_client::watch;

use super::feed::Feed;
use super::{refusals, skips, tables};
use crate::HoldReason;
use crate::commit::Queue;
use crate::holds::{NO_CALL, NO_FETCH};

/// It never returns.
pub(super) async fn run(feed: &Feed<'_>) {
    let outbox = &feed.view.outbox;
    // Only those that were woken are polled, where `join!` would poll them all at each wake of the feed.
    let chores = FuturesUnordered::<BoxFuture<'_, ()>>::new();
    chores.push(Box::pin(obey_resumes(feed)));
    chores.push(Box::pin(skips::watch_ledger(feed)));
    chores.push(Box::pin(hold_on_faults(feed, &*outbox.letters, HoldReason::Dlq)));
    if let Some(trouble) = feed.context.committer.sink.trouble() {
        chores.push(Box::pin(hold_on_trouble(feed, trouble.subscribe())));
    }
    if feed.context.spec.has_output {
        chores.push(Box::pin(hold_on_faults(feed, &*outbox.output, HoldReason::Output)));
    }
    match &outbox.checkpoints {
        Some(checkpoints) => chores.push(Box::pin(hold_on_faults(feed, &*checkpoints.changelogs, HoldReason::State))),
        None if feed.context.spec.has_output => chores.push(Box::pin(refusals::run(feed))),
        None => {}
    }
    if !feed.context.spec.source.tables.is_empty() {
        chores.push(Box::pin(tables::hold_unless_whole(feed)));
    }
    chores.count().await;
}

async fn obey_resumes(feed: &Feed<'_>) {
    loop {
        feed.view.resumed.notified().await;
        feed.recent.resume();
        feed.settler.keys.inspect(|keys| keys.resume());
        feed.end_wait();
    }
}

/// Holds the feed for as long as these writes fail.
async fn hold_on_faults(feed: &Feed<'_>, queue: &dyn Queue, reason: HoldReason) {
    loop {
        let fault = queue.faulted().await;
        let _held = feed.holds.hold(reason, NO_FETCH | NO_CALL, fault.to_string(), None);
        queue.healed().await;
    }
}

/// Holds the feed for as long as no transaction commits.
async fn hold_on_trouble(feed: &Feed<'_>, mut trouble: watch::Receiver<Option<Error>>) {
    while let Ok(detail) =
        trouble.wait_for(Option::is_some).await.map(|error| error.iter().map(Error::to_string).collect())
    {
        let _held = feed.holds.hold(HoldReason::Commit, NO_FETCH | NO_CALL, detail, None);
        let _ = trouble.wait_for(Option::is_none).await.map(drop);
    }
}
