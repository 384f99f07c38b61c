//! Changing a DLQ's letters: redrive, discard and skip.
//!
//! A [`Job`] says what to do. Its [`Selection`] is the dry run; its [`Run`] writes, under the lock.

mod fence;
mod job;
mod lock;
mod outcomes;
mod pace;
mod run;
mod selection;
mod skip;

pub use self::job::{Job, Redrive, Repair, Signature, Verb};
pub use self::outcomes::{Outcome, Outcomes};
pub use self::run::Run;
pub(crate) use self::run::flush;
pub use self::selection::{Selection, Tally};
