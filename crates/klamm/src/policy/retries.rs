//! How long a record that fails transiently is tried again.

use std::time::Duration;

use klamm_client::backoff::Backoff;
use tokio::time::Instant;

use crate::LONGEST_WAIT;

/// In an outage that nobody classified, a partition gives up on a record at most this often.
const LONGEST_ESCALATION: Duration = Duration::from_secs(30 * 60);

/// How a record is tried again after a [transient](crate::FailureKind::Transient) failure.
///
/// The default is 5 attempts, 1, 2, 4 and 8 s apart. Overload uses up no attempts.
///
/// One record cannot tell poison from an outage, but its neighbours can. While records of several partitions or keys fail
/// and none succeeds, no attempts are used up, for 10 minutes at most. And each further record in a row that uses up its attempts on a partition
/// gets twice the time of the one before, up to 30 minutes. One success resets that.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    until: Until,
    backoff: Backoff,
}

#[derive(Clone, Copy, Debug)]
enum Until {
    Attempts(u32),
    Time(Duration),
    Forever,
}

impl Default for Retries {
    fn default() -> Self {
        Self::attempts(5)
    }
}

impl Retries {
    /// This many attempts, the first included.
    pub fn attempts(attempts: u32) -> Self {
        Self::until(Until::Attempts(attempts))
    }

    /// As many attempts as fit in this time after the first failure.
    pub fn within(time: Duration) -> Self {
        Self::until(Until::Time(time.min(LONGEST_WAIT)))
    }

    /// Attempts without end: the record blocks its partition until it succeeds or is skipped.
    pub fn forever() -> Self {
        Self::until(Until::Forever)
    }

    /// The wait after the first failure (1 s), which doubles up to `longest` (30 s). Waits vary by a fifth.
    #[must_use]
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        let first = first.clamp(Duration::from_millis(1), LONGEST_WAIT);
        Self { backoff: Backoff::new(first, longest.clamp(first, LONGEST_WAIT)), ..self }
    }

    fn until(until: Until) -> Self {
        Self { until, backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(30)) }
    }

    /// Whether a record is ever tried again.
    pub(crate) fn allows_any(&self) -> bool {
        !matches!(self.until, Until::Attempts(0 | 1) | Until::Time(Duration::ZERO))
    }

    pub(crate) fn delay(&self, failures: u32) -> Duration {
        self.backoff.after(failures)
    }

    /// How long to wait before the next attempt, or `None` if the record has had its chances.
    pub(crate) fn after(&self, failing: Failing, streak: Streak, now: Instant) -> Option<Duration> {
        let delay = self.delay(failing.failures);
        let usual = match self.until {
            Until::Forever => return Some(delay),
            Until::Attempts(attempts) if failing.failures < attempts => return Some(delay),
            Until::Attempts(_) if streak.records == 0 => return None,
            Until::Attempts(attempts) => {
                (1..attempts).map(|n| self.delay(n)).fold(Duration::ZERO, Duration::saturating_add)
            }
            Until::Time(time) => time,
        };
        let allowed = Backoff::new(usual, LONGEST_ESCALATION.max(usual)).after(streak.records.saturating_add(1));
        // Records that fail side by side must not all run out together.
        let since = streak.last.map_or(failing.since, |last| last.max(failing.since));
        allowed.checked_sub(now - since).filter(|left| !left.is_zero()).map(|left| delay.min(left))
    }
}

/// One record's transient failures.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failing {
    failures: u32,
    since: Instant,
}

impl Failing {
    pub fn once_more(before: Option<Self>, now: Instant) -> Self {
        before.map_or(Self { failures: 1, since: now }, |it| Self { failures: it.failures.saturating_add(1), ..it })
    }

    /// A wait of this length does not count against [`Retries::within`].
    pub fn excusing(self, wait: Duration, now: Instant) -> Self {
        Self { since: (self.since + wait).min(now), ..self }
    }
}

/// The records in a row that used up their attempts on one partition.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak {
    records: u32,
    last: Option<Instant>,
}

impl Streak {
    pub fn extend(&mut self, now: Instant) {
        *self = Self { records: self.records.saturating_add(1), last: Some(now) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits of each record, in seconds, when every attempt fails.
    fn outage(retries: Retries, records: usize) -> Vec<Vec<u64>> {
        let (mut now, mut streak) = (Instant::now(), Streak::default());
        let record = |_| {
            let (mut failing, mut waits) = (Failing::once_more(None, now), Vec::new());
            while let Some(wait) = retries.after(failing, streak, now) {
                now += wait;
                waits.push(wait.as_secs());
                failing = Failing::once_more(Some(failing), now);
            }
            streak.extend(now);
            waits
        };
        (0..records).map(record).collect()
    }

    #[test]
    fn each_record_in_a_row_gets_twice_the_time_up_to_half_an_hour() {
        let waits = outage(Retries::default(), 9);
        assert_eq!(waits[0], [1, 2, 4, 8]);
        let totals: Vec<u64> = waits.iter().map(|waits| waits.iter().sum()).collect();
        assert_eq!(totals, [15, 30, 60, 120, 240, 480, 960, 1800, 1800]);
    }

    #[test]
    fn a_time_limit_cuts_the_last_wait_short() {
        assert_eq!(outage(Retries::within(Duration::from_secs(10)), 1), [[1, 2, 4, 3]]);
    }

    #[test]
    fn a_single_attempt_stays_single() {
        assert_eq!(outage(Retries::attempts(1), 3), [[0; 0]; 3]);
    }
}
