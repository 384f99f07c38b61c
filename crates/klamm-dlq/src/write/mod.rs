//! Changing a DLQ's letters: redrive, discard and skip.
//!
//! A [`Job`] says what to do. Its [`Selection`] is the dry run; its [`Run`] writes, under the lock.
//! `Dlq::preview` and `Dlq::execute` drive each to its end.

mod execute;
mod fence;
mod job;
mod lock;
mod outcomes;
mod pace;
mod preview;
mod run;
mod selection;
mod skip;

pub use self::execute::{Progress, Report};
pub use self::job::{Job, Redrive, Repair, Signature, Verb};
pub use self::outcomes::{Outcome, Outcomes};
pub use self::preview::Preview;
pub use self::run::Run;
pub(crate) use self::run::flush;
pub use self::selection::{Selection, Tally};
