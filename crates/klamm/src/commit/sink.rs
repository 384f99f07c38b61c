//! Where writes and commits go: to Kafka, with or without transactions, or to a test's journal.

use std::future::{pending, ready};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::error::{Error, Result};
use klamm_client::group::Commit;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Destination, Outgoing, Refusal, Staging};
use klamm_client::watch;
use klamm_dlq::Reason;

use crate::fault::Fault;

pub(crate) trait Sink: Send + Sync {
    fn look_up<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Destination>>;

    /// A queue for one feed's dead letters, parked copies and ledger entries, none of which it may give up.
    fn letters(&self) -> Box<dyn Queue>;

    /// A queue for one feed's output, which tells of the records that the broker will never take.
    fn output(&self) -> Box<dyn Queue>;

    /// Whether a commit on this topic can be stored.
    fn has_topic(&self, topic: &str) -> bool;

    /// Gives a result for each. It is not cancelled while the pipeline runs.
    fn store(&self, cuts: Vec<Cut>) -> BoxFuture<'_, Vec<Result<()>>>;

    /// Waits until no cut from before now can still be stored, unless the group's own order of requests sees to that.
    fn quiet(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Resolves when the next cut should not wait for its time.
    fn wanted(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    /// Why no feed's records can be stored at present, for a sink whose writes depend on its commits.
    fn trouble(&self) -> Option<Arc<watch::Sender<Option<Error>>>> {
        None
    }

    /// A record has settled.
    fn note(&self, _: &TopicPartition, _offset: i64, _: Outcome<'_>) {}
}

/// What is stored whole or not at all: one feed's new position, or those of a partition with state.
#[derive(Clone)]
pub(crate) struct Cut {
    /// There is at least one.
    pub commits: Vec<Commit>,
    /// Where the writes wait that are to be stored with it, and the tag before which they lie.
    pub stagings: Vec<Staging>,
    pub before: i64,
}

/// How a record has settled.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    Handled,
    Dropped,
    Parked,
    Deferred,
    DeadLetter(Reason, &'a Fault),
}

/// Writes in order. What the methods do by default suits a queue that is done with a record at once.
pub(crate) trait Queue: Send + Sync {
    /// `offset` is that of the record which it is written for.
    fn send(&self, topic: &Destination, partition: i32, record: &Outgoing<'_>, offset: i64);

    /// Where its records wait for a transaction, if they do.
    fn staging(&self) -> Option<&Staging> {
        None
    }

    /// The first offset whose write is not safe yet.
    fn first_pending(&self) -> Option<i64> {
        None
    }

    /// Whether the budget lets it take more.
    fn has_room(&self) -> bool {
        true
    }

    /// Waits for room, but no longer than [`flush`](Self::flush) would.
    fn room(&self, _before: i64) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Waits until the writes of the records before this offset are safe, and perhaps later ones too.
    fn flush(&self, _before: i64) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Waits until a write is failing. It is still being tried.
    fn faulted(&self) -> BoxFuture<'_, Error> {
        Box::pin(pending())
    }

    /// Waits until none is.
    fn healed(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Waits for a record that the broker refuses for what it is. Those behind it wait for [`resolve`](Self::resolve).
    fn refused(&self) -> BoxFuture<'_, Refusal> {
        Box::pin(pending())
    }

    /// Drops the refused record, or else sends it again.
    fn resolve(&self, _: Refusal, _drops: bool) {}
}
