//! Gives each retry or parked partition one reader while its source gains partitions.
//!
//! The group assigns source partitions only. Who reads a side partition past the source's count depends on that count, which
//! members learn at different times. So such a reader stores the count in its commit and then checks it, and every new
//! reader waits until no commit names another count.

use std::time::Duration;

use klamm_client::error::Result;
use klamm_client::group::{Commit, Committed};
use tokio::time::sleep;

use super::kafka::Kafka;
use crate::assignment::{Assigned, Role};
use crate::commit::{Cut, Sink, Words, claim};
use crate::observe::Monitor;
use crate::partition::Opened;

/// How often a member with a claim checks the count.
const CHECK: Duration = Duration::from_secs(2);
/// Beyond its time to hand over, a member gets this long to notice and to say so. Then it is taken for dead.
pub(super) const GRACE: Duration = Duration::from_secs(10);

/// It never returns.
pub(super) async fn keep_checking(kafka: &Kafka, monitor: &Monitor) {
    loop {
        sleep(CHECK).await;
        if monitor.state().views.values().any(|view| view.assigned().claim.is_some()) {
            let _ = kafka.cluster.refresh().await;
        }
    }
}

/// Whether a member that goes by another count may still read this partition.
pub(super) fn is_contested(feed: &Assigned, committed: Option<&Committed>) -> bool {
    let stored = committed.and_then(|committed| claim(&committed.metadata));
    feed.role != Role::Source && stored.is_some_and(|count| Some(count) != feed.claim)
}

/// Stores the claims of these feeds. If the count has changed by then, the supervisor knows before they open.
pub(super) async fn store(kafka: &Kafka, sink: &dyn Sink, feeds: &[Opened]) -> Result<()> {
    let is_stored = |feed: &Opened| feed.committed.as_ref().and_then(|it| claim(&it.metadata)) == feed.assigned.claim;
    let claiming: Vec<_> = feeds.iter().filter(|feed| feed.assigned.claim.is_some()).collect();
    if claiming.is_empty() {
        return Ok(());
    }
    let commit = |Opened { assigned, start, committed, .. }: &Opened| {
        let lasting = committed.as_ref().filter(|it| it.position.offset == start.offset).map(Words::lasting);
        let commit = Commit {
            tenure: assigned.tenure,
            partition: assigned.partition.clone(),
            position: *start,
            metadata: Words { claim: assigned.claim, ..lasting.unwrap_or_default() }.metadata(),
        };
        Cut { commits: vec![commit], stagings: Vec::new(), before: 0 }
    };
    let exists = |feed: &Opened| kafka.cluster.cached(&feed.assigned.partition.topic).is_some();
    let commits: Vec<_> = claiming.into_iter().filter(|feed| !is_stored(feed) && exists(feed)).map(commit).collect();
    if !commits.is_empty() {
        sink.store(commits).await.into_iter().collect::<Result<()>>()?;
    }
    kafka.cluster.refresh().await
}
