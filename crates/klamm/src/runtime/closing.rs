//! Ends partitions in good order: stop dispatching, let calls finish, flush, commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use super::control::{Control, Order};
use crate::HoldReason;
use crate::assignment::Assignment;
use crate::commit::Committer;
use crate::partition::View;

/// The shares of the time-out by which calls, then writes, then the commit must be done. The rest is for leaving the group.
const CALLS_SHARE: f64 = 0.7;
const WRITES_SHARE: f64 = 0.8;
const COMMIT_SHARE: f64 = 0.95;
/// Writes that are failing get only this long, so that a missing topic does not hold up a rebalance.
const FAILING_WRITES: Duration = Duration::from_secs(1);

/// A partition's task, and the views of its feeds.
pub(super) struct Running {
    pub assignment: Assignment,
    pub views: Vec<Arc<View>>,
    pub task: AbortHandle,
    /// Closes when the task has ended.
    pub alive: watch::Receiver<()>,
}

impl Running {
    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }
}

/// Returns within `time`, with a line for each feed that could not commit all that it had passed.
pub(super) async fn close(
    committer: &Committer,
    control: &Control,
    partitions: &[Arc<Running>],
    time: Duration,
) -> Vec<String> {
    let start = Instant::now();
    let by = |share: f64| start + time.mul_f64(share);
    let views: Vec<&Arc<View>> = partitions.iter().flat_map(|running| &running.views).collect();
    let is_failing = |view: &&Arc<View>| view.holds.has(HoldReason::Dlq) || view.holds.has(HoldReason::Output);
    let failing: Vec<bool> = views.iter().map(is_failing).collect();

    tokio::select! {
        biased;
        _ = timeout_at(by(CALLS_SHARE), join_all(partitions.iter().map(|running| running.ended()))) => {}
        () = control.until(Order::Abort) => {}
    }
    partitions.iter().for_each(|running| running.task.abort());
    let flushes: Vec<_> = views
        .iter()
        .zip(failing)
        .map(|(view, is_failing)| {
            let patience = if is_failing { Instant::now() + FAILING_WRITES } else { by(WRITES_SHARE) };
            flush(view, patience.min(by(WRITES_SHARE)))
        })
        .collect();
    join_all(flushes).await;

    let outboxes: Vec<_> = views.iter().map(|view| view.outbox.clone()).collect();
    let _ = timeout_at(by(COMMIT_SHARE), committer.insist(&outboxes)).await;
    let line = |view: &&Arc<View>| {
        let left = Some(view.outbox.uncommitted()).filter(|left| !left.is_empty())?;
        Some(format!("{} offsets {} to {}", view.partition(), left.start, left.end - 1))
    };
    views.iter().filter_map(line).collect()
}

async fn flush(view: &View, deadline: Instant) {
    let outbox = &view.outbox;
    let flushed = async {
        // The task has ended, so nobody is left to make a letter of output that is refused.
        tokio::select! {
            biased;
            () = outbox.output.flush(outbox.passed()) => {}
            _ = outbox.output.refused() => {}
        }
        outbox.letters.flush(outbox.passed()).await;
    };
    // A transaction's writes go with the commit.
    if !outbox.is_void() && !outbox.is_transactional() {
        let _ = timeout_at(deadline, flushed).await;
    }
    // A task that cannot be cancelled may yet be the death of the process.
    if view.pulse.visit().is_none() {
        outbox.end();
    }
}
