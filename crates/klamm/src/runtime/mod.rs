//! A running pipeline: its start, the supervisor that opens and closes partitions as the group decides, and its end.

mod assigning;
mod changelogs;
mod chores;
mod claims;
mod closing;
mod control;
mod ends;
mod handle;
mod kafka;
mod matching;
mod opening;
mod preparing;
mod signals;
mod start;
mod supervisor;
mod to_end;
mod trimming;
mod watchdog;

pub use self::handle::Handle;
pub(crate) use self::signals::termination;
pub(crate) use self::start::{Parts, context, start};
