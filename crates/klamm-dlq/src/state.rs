//! What has become of a dead letter.

use std::fmt;

/// What has become of a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// Nobody has acted on it.
    #[default]
    Pending,
    /// An operator closed it.
    Discarded,
    /// It was copied to some other topic.
    Sent,
    /// It was redriven, and the copy has not settled.
    Queued,
    /// Its copy became a new dead letter.
    FailedAgain,
    /// Its copy succeeded.
    Recovered,
}

impl State {
    /// Every state, in the order that a report lists them.
    pub const ALL: &[Self] =
        &[Self::Pending, Self::Queued, Self::Recovered, Self::FailedAgain, Self::Discarded, Self::Sent];

    /// Its name in filters and output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Queued => "queued",
            Self::Recovered => "recovered",
            Self::FailedAgain => "failed-again",
            Self::Discarded => "discarded",
            Self::Sent => "sent",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
