//! Spaces letters evenly in time. No I/O.

use std::time::Duration;

use tokio::time::Instant;

/// One letter in about a quarter of an hour.
pub(super) const LEAST_RATE: f64 = 0.001;

/// Lost time is made up only this far: enough for timers and round trips, too little for a burst after a stall.
const CATCH_UP: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    gap: Duration,
    next: Option<Instant>,
}

impl Pace {
    pub fn new(rate: f64) -> Self {
        Self { gap: Duration::from_secs_f64(1.0 / rate), next: None }
    }

    /// The earliest that [`Pace::take`] can give.
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    /// When the next letter may go.
    pub fn take(&mut self, now: Instant) -> Instant {
        let due = self.next.map_or(now, |next| next.max(now.checked_sub(CATCH_UP).unwrap_or(now)));
        self.next = Some(due + self.gap);
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_spaced_and_a_stall_earns_no_burst() {
        let (mut pace, start) = (Pace::new(100.0), Instant::now());
        let dues: Vec<_> = (0..3).map(|_| (pace.take(start) - start).as_millis()).collect();
        assert_eq!(dues, [0, 10, 20]);
        let later = start + Duration::from_secs(60);
        assert_eq!((0..1000).filter(|_| pace.take(later) <= later).count(), 11);
    }
}
