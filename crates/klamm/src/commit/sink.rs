//! Where writes and commits go: to Kafka, or to a test's journal.

use std::future::{pending, ready};

use futures_util::future::BoxFuture;
use klamm_client::error::{Error, Result};
use klamm_client::group::Commit;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Destination, Outgoing, Refusal};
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

    /// Gives a result for each.
    fn store(&self, commits: Vec<Commit>) -> BoxFuture<'_, Vec<Result<()>>>;

    /// A record has settled.
    fn note(&self, _: &TopicPartition, _offset: i64, _: Outcome<'_>) {}
}

/// How a record has settled.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    Handled,
    Dropped,
    Parked,
    DeadLetter(Reason, &'a Fault),
}

/// Writes in order. What the methods do by default suits a queue that is done with a record at once.
pub(crate) trait Queue: Send + Sync {
    /// `offset` is that of the record which it is written for.
    fn send(&self, topic: &Destination, partition: i32, record: Outgoing<'_>, offset: i64);

    /// The first offset whose write is not acknowledged.
    fn first_pending(&self) -> Option<i64> {
        None
    }

    /// Waits until everything is acknowledged.
    fn flush(&self) -> BoxFuture<'_, ()> {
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
