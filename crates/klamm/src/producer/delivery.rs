//! The outcome of one record.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use klamm_client::produce::{Fate, Receipt, Undelivered, Written};
use serde::Serialize;

use crate::trace::Span;
use crate::{Error, ErrorKind};

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sent {
    /// Its partition.
    pub partition: i32,
    /// Its offset, or -1 if the broker had it already from an earlier try and did not say where.
    pub offset: i64,
}

/// A future that gives the outcome of a record that was [enqueued](super::TopicProducer::enqueue).
///
/// The record is written whether this is awaited or not. If it is dropped, [`flush`](super::Producer::flush) tells of a failure.
pub struct Delivery {
    outcome: Receipt,
    span: Option<Span>,
}

impl Delivery {
    #[inline]
    pub(super) fn new(outcome: Receipt, span: Option<Span>) -> Self {
        Self { outcome, span }
    }
}

impl Future for Delivery {
    type Output = Result<Sent, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(cx));
        let span = self.span.take();
        let error = match outcome {
            Ok(Written { partition, offset }) => {
                span.inspect(|span| span.written(partition, offset));
                return Poll::Ready(Ok(Sent { partition, offset }));
            }
            Err(Undelivered { error, fate }) => {
                let doubt = if fate == Fate::InDoubt { "; the record may be written all the same" } else { "" };
                Error::new(kind(fate), format!("{error}{doubt}"))
            }
        };
        trace_failure(span.as_ref(), &error);
        Poll::Ready(Err(error))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}

pub(super) fn kind(fate: Fate) -> ErrorKind {
    match fate {
        Fate::Refused => ErrorKind::Refused,
        Fate::Unsent => ErrorKind::Unsent,
        Fate::InDoubt => ErrorKind::InDoubt,
    }
}

/// An encoder's refusal may quote the value, so a span has only its kind.
pub(super) fn trace_failure(span: Option<&Span>, error: &Error) {
    let message = || if error.kind() == ErrorKind::Refused { String::new() } else { error.to_string() };
    span.inspect(|span| span.fail(&format!("{:?}", error.kind()), message()));
}
