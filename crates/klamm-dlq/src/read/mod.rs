//! Reading a DLQ: letters by filter, their summary, and one record's history.

mod discover;
mod event;
mod filter;
mod history;
mod pattern;
mod pending;
mod scan;
mod summary;
mod watch;

pub use self::event::{Change, Contents, Event};
pub use self::filter::{Check, Checker, Checking, Filter};
pub use self::history::Histories;
pub use self::pending::Pending;
pub use self::scan::{Passed, Scan};
pub use self::summary::{ErrorGroup, Summary};
pub use self::watch::{Watch, WatchedLetter};
