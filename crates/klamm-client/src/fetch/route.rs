//! Which requests one broker gets. No I/O.
//!
//! Partitions with a backlog are fetched without waiting. Those that have caught up share a long poll on another
//! connection, so an idle partition delays nobody. One that catches up during a long poll is polled briefly until
//! that ends. The next long poll then takes it over, and the brief poll's answer is ignored.

use std::time::Duration;

/// How long a brief poll waits, and so how long a partition that catches up after it can be kept waiting.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

/// A route has at most one request of each kind in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Validate,
    Bounds,
    LongPoll,
    BriefPoll,
    CatchUp,
}

impl Kind {
    pub(super) fn wait(self, longest: Duration) -> Duration {
        match self {
            Self::LongPoll => longest,
            Self::BriefPoll => BRIEF_WAIT.min(longest),
            _ => Duration::ZERO,
        }
    }
}

/// A broker, and the channel of the streams that share requests to it.
pub(super) type RouteKey = (i32, u64);

/// The requests in flight on a route.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Route(u8);

impl Route {
    pub(super) fn is_busy(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }

    pub(super) fn set_busy(&mut self, kind: Kind, busy: bool) {
        self.0 = self.0 & !(1 << kind as u8) | u8::from(busy) << kind as u8;
    }

    /// The request that a stream could join now.
    pub(super) fn fetch_for(self, behind: bool) -> Option<Kind> {
        if behind {
            (!self.is_busy(Kind::CatchUp)).then_some(Kind::CatchUp)
        } else {
            [Kind::LongPoll, Kind::BriefPoll].into_iter().find(|kind| !self.is_busy(*kind))
        }
    }
}
