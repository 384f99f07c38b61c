//! The handles through which a runtime takes part in a group.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::offsets;
use super::tenure::{Commit, Committed, Standing, Tenure};
use crate::coordinator::Link;
use crate::error::{Error, ErrorKind, Result};
use crate::partition::TopicPartition;

/// A change in what this member owns.
#[derive(Debug)]
pub enum Event {
    /// Newly owned. Sent after every completed rebalance, even if empty.
    Assigned(Vec<Tenure>),
    /// To be given up: finish, commit, then drop the [`Release`]. Heartbeats and commits work meanwhile.
    Revoked(Vec<Tenure>, Release),
    /// Perhaps owned by another member already: stop at once. These may include tenures that are being revoked.
    Lost(Vec<Tenure>),
    /// The membership has ended for good. Whatever it owned has been reported lost.
    Failed(Error),
}

/// Dropping this hands the revoked partitions back to the group.
#[derive(Debug)]
pub struct Release {
    pub(super) _held: oneshot::Sender<()>,
}

/// The events of one membership, in order.
#[derive(Debug)]
pub struct Events(pub(super) mpsc::Receiver<Event>);

impl Events {
    /// The next event. Cancel-safe. Once the membership has ended, always [`Event::Failed`].
    pub async fn next(&mut self) -> Event {
        self.0.recv().await.unwrap_or_else(|| Event::Failed(ended()))
    }
}

pub(super) enum Command {
    Commit(Vec<Commit>, oneshot::Sender<Vec<Result<()>>>),
    Subscribe(Vec<Arc<str>>),
    Leave,
}

/// A membership of a group. Dropping the last clone stops its heartbeats, and does not block.
#[derive(Clone)]
pub struct Member {
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) trouble: watch::Receiver<Option<Error>>,
    pub(super) standing: Arc<Mutex<Standing>>,
    pub(super) reader: Arc<Link>,
}

impl Member {
    /// The group's stored positions, in the order asked. `None` only where the coordinator says that it has none.
    ///
    /// Errors that pass are retried for as long as the membership lasts.
    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Vec<Option<Committed>>> {
        offsets::read(&self.reader, partitions, || !self.commands.is_closed()).await
    }

    /// Stores positions, in the order of the calls, and gives a result for each.
    ///
    /// A commit waits out a rebalance, is retried while its tenure lasts, and is refused once that has ended. If the
    /// future is dropped, the positions may or may not be stored.
    pub async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<()>> {
        let count = commits.len();
        let (reply, results) = oneshot::channel();
        let _ = self.commands.send(Command::Commit(commits, reply)).await;
        results.await.unwrap_or_else(|_| vec![Err(ended()); count])
    }

    /// Replaces the topics that it consumes.
    pub async fn subscribe(&self, topics: Vec<Arc<str>>) {
        let _ = self.commands.send(Command::Subscribe(topics)).await;
    }

    /// Whether this tenure lasts, as far as the member knows.
    pub fn holds(&self, tenure: u64) -> bool {
        self.standing.lock().tenures.contains(&tenure)
    }

    pub(crate) fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    pub(crate) fn group(&self) -> &Arc<str> {
        &self.reader.key
    }

    /// Ends every tenure and tells the coordinator, if that takes no more than a few seconds.
    ///
    /// A static member keeps its place in the group until its session ends.
    pub async fn leave(&self) {
        let _ = self.commands.send(Command::Leave).await;
        self.commands.closed().await;
    }

    /// Why the last call to the coordinator failed, if it did.
    pub fn trouble(&self) -> Option<Error> {
        self.trouble.borrow().clone()
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "this member has left its group")
}
