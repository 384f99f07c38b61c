//! Makes settled records last. Each feed has an [`Outbox`], and one [`Committer`] cuts them for a [`Sink`].

mod at_least_once;
mod committer;
mod exactly_once;
mod metadata;
mod outbox;
mod sink;

pub(crate) use self::at_least_once::AtLeastOnce;
pub(crate) use self::committer::Committer;
pub(crate) use self::exactly_once::{ExactlyOnce, TRANSACTION_TIME};
pub(crate) use self::metadata::{Starts, claim, handled, is_klamms, metadata};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::sink::{Cut, Outcome, Queue, Sink};
