//! Changing a DLQ's letters: redrive, discard and skip.
//!
//! A [`Job`] says what to do. Its [`Selection`] is the dry run; its [`Run`] writes, under the lock.
//! `Dlq::preview` and `Dlq::execute` drive each to its end.

mod atomic;
mod execute;
mod fence;
mod job;
mod lock;
mod outcomes;
mod pace;
mod patience;
mod preview;
mod run;
mod selection;
mod skip;
mod stepwise;

pub use self::execute::{Progress, Report};
pub use self::job::{Job, Redrive, Repair, Signature, Verb};
pub use self::lock::lock_name;
pub use self::outcomes::{Outcome, Outcomes};
pub(crate) use self::patience::flush;
pub use self::preview::Preview;
pub use self::run::Run;
pub use self::selection::{Selection, Tally};
