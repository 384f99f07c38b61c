//! Makes settled records last. Each feed has an [`Outbox`], and one [`Committer`] cuts them for a [`Sink`].

mod ahead;
mod at_least_once;
mod checkpoints;
mod committer;
mod cutting;
mod exactly_once;
mod guard;
mod metadata;
mod outbox;
mod sink;

pub(crate) use self::ahead::{Ahead, MAX_UNSETTLED};
pub(crate) use self::at_least_once::AtLeastOnce;
pub(crate) use self::checkpoints::{Author, Checkpoints};
pub(crate) use self::committer::Committer;
pub(crate) use self::exactly_once::{ExactlyOnce, TRANSACTION_TIME};
pub(crate) use self::guard::{Guard, Watched};
pub(crate) use self::metadata::{Starts, Words, claim, handled, is_klamms};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::sink::{Cut, Outcome, Queue, Sink};
