//! A pause that doubles with each failure in a row.

use std::time::Duration;

/// The first pause and the longest. Callers count the failures, and add [jitter](crate::env::Env::jitter).
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Doubles from `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after this many failures in a row. There is none before the first.
    pub fn after(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(2u32.saturating_pow(doublings)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_the_longest_and_stays_there() {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        let pauses = [0, 1, 2, 5, 6, 40, u32::MAX].map(|failures| backoff.after(failures).as_millis());
        assert_eq!(pauses, [0, 50, 100, 800, 1000, 1000, 1000]);
    }
}
