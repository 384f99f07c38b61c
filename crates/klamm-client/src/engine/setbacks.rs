//! When to try an engine again, and when to tell a person.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::Error;

/// The longest pause is Java's `retry.backoff.max.ms`.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// A leader's move is over well within this, and is nobody's concern.
const PATIENCE: Duration = Duration::from_secs(3);

/// A run of failures on one partition.
#[derive(Default)]
pub(crate) struct Setbacks {
    since: Option<Instant>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Setbacks {
    /// Counts a failure, and says whether a person should see it. `jitter` scales the pause.
    pub(crate) fn fail(&mut self, error: &Error, now: Instant, jitter: impl FnOnce(Duration) -> Duration) -> bool {
        // An error that does not pass by itself gets the longest pause at once.
        self.failures = if error.is_retriable() { self.failures.saturating_add(1) } else { u32::MAX };
        self.retry_at = Some(now + jitter(BACKOFF.after(self.failures)));
        now - *self.since.get_or_insert(now) >= PATIENCE || !error.is_retriable()
    }

    /// The next try, if that is still to come.
    pub(crate) fn waits_until(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| *at > now)
    }

    /// Something has changed, so the next try need not wait.
    pub(crate) fn hurry(&mut self) {
        self.retry_at = None;
    }
}
