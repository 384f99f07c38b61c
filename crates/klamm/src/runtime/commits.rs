//! Stores the settled prefix of each lane.

use std::sync::Arc;
use std::time::Duration;

use klamm_client::group::{Commit, Committed, Member};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::Board;
use crate::lane::{Lane, Role, is_mark};

/// A commit is stored again this often. Kafka expires those on topics outside the subscription, at the soonest after a
/// minute, and an older commit that had timed out may yet reach the broker and replace it.
const RENEWAL: Duration = Duration::from_secs(20);

/// What the group has stored for a lane, and since when.
pub(crate) struct Receipt {
    stored: Committed,
    at: Instant,
    /// Whether this lane stored it.
    is_own: bool,
}

impl Receipt {
    /// For the commit that a lane found when it opened.
    pub fn found(stored: Committed) -> Self {
        Self { stored, at: Instant::now(), is_own: false }
    }

    /// For a commit that the lane has just made.
    fn own(stored: Committed) -> Self {
        Self { stored, at: Instant::now(), is_own: true }
    }

    pub fn offset(&self) -> i64 {
        self.stored.position.offset
    }
}

pub(crate) struct Committer {
    member: Member,
    board: Arc<Board>,
    /// Held from reading a lane until the answer, so that an older reading never overwrites a newer one.
    turn: Mutex<()>,
}

impl Committer {
    pub fn new(member: Member, board: Arc<Board>) -> Self {
        Self { member, board, turn: Mutex::new(()) }
    }

    /// Commits every open lane at each interval. It never returns.
    pub async fn keep_committing(&self, interval: Duration) {
        loop {
            sleep(interval).await;
            self.commit(self.board.lanes().iter().map(Arc::as_ref)).await;
        }
    }

    /// Stores what has changed for these lanes, and says whether all of it is stored.
    pub async fn commit<'a>(&self, lanes: impl IntoIterator<Item = &'a Lane>) -> bool {
        let _turn = self.turn.lock().await;
        let (lanes, commits): (Vec<&Lane>, Vec<Commit>) =
            lanes.into_iter().filter_map(|lane| Some((lane, due(lane)?))).unzip();
        if commits.is_empty() {
            return true;
        }
        let results = self.member.commit(commits.clone()).await;
        let mut failure = None;
        for ((lane, Commit { position, metadata, .. }), result) in lanes.into_iter().zip(commits).zip(results) {
            match result {
                Ok(()) => *lane.receipt.lock() = Some(Receipt::own(Committed { position, metadata })),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = &failure {
            self.board.state().commit_failures += 1;
            tracing::warn!(group = self.board.group, %error, "a commit failed");
        }
        failure.is_none()
    }
}

fn due(lane: &Lane) -> Option<Commit> {
    let is_deleted = lane.runtime.kafka().is_some_and(|kafka| kafka.cluster.cached(&lane.partition.topic).is_none());
    if lane.is_void() || is_deleted {
        return None;
    }
    let offset = lane.settled();
    lane.progress.forget_before(offset);
    let metadata = lane.metadata(offset);
    let is_due = match &*lane.receipt.lock() {
        Some(Receipt { stored, at, is_own }) => {
            // Another program's metadata stays until there is progress to store.
            let is_remarked = stored.metadata != metadata && (!metadata.is_empty() || is_mark(&stored.metadata));
            let is_old = (*is_own || lane.role != Role::Source) && at.elapsed() >= RENEWAL;
            stored.position.offset != offset || is_remarked || is_old
        }
        None => offset > 0 || lane.role == Role::Source || !metadata.is_empty(),
    };
    let (tenure, partition, position) = (lane.tenure, lane.partition.clone(), lane.progress.position(offset));
    is_due.then_some(Commit { tenure, partition, position, metadata })
}
