//! What follows a failed attempt. [`decide::decide`] is a pure function of the failure, the counts kept here and the options.

mod allowance;
mod dead_letters;
mod decide;
mod outage;
mod recent;
mod retries;

use std::time::Duration;

pub use self::dead_letters::DeadLetters;
pub(crate) use self::decide::{Blame, Decision, Failures, Fate};
pub(crate) use self::outage::{Outage, Witness};
pub(crate) use self::recent::Recent;
pub use self::retries::Retries;

/// The options that bear on a failure.
#[derive(Default)]
pub(crate) struct Policy {
    pub dead_letters: DeadLetters,
    pub retries: Retries,
    pub parking_lot: Vec<Duration>,
    pub max_dead_letters: Option<(usize, Duration)>,
}
