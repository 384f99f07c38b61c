//! How far event time has come in one store of windows. No I/O.

use std::collections::BTreeMap;

use klamm_dlq::stores::Times;

/// A record that is further ahead of the wall clock says nothing of the time.
pub(super) const CLOCK_SKEW_MS: i64 = 5 * 60_000;
/// One that leaps further than this past the windows that are open counts only once the next one has leapt too.
const LEAP_MS: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub(super) struct Watermark {
    grace: i64,
    horizon: i64,
    /// Windows that end by this time have closed.
    closed: i64,
    sources: Vec<Source>,
}

#[derive(Clone, Debug)]
struct Source {
    latest: i64,
    jump: Option<i64>,
    /// The times of records that have settled before an earlier one, by offset.
    ahead: BTreeMap<i64, i64>,
    /// Since when it has shown no record. `None` until the next look at the clock.
    quiet_since: Option<i64>,
    is_idle: bool,
}

impl Watermark {
    pub fn new(length: i64, grace: i64, sources: usize, times: Option<Times>) -> Self {
        let closed = times.map_or(i64::MIN, |times| times.closed);
        let latest = times.filter(|_| closed > i64::MIN).map_or(i64::MIN, |_| closed.saturating_add(grace));
        let source = Source { latest, jump: None, ahead: BTreeMap::new(), quiet_since: None, is_idle: false };
        let mut sources = vec![source; sources];
        sources[0].jump = times.and_then(|times| times.jump);
        Self { grace, horizon: length.saturating_add(grace).saturating_add(LEAP_MS), closed, sources }
    }

    #[inline]
    pub fn closed(&self) -> i64 {
        self.closed
    }

    pub fn times(&self) -> Times {
        Times { closed: self.closed, jump: self.sources[0].jump }
    }

    /// A record has settled. Its time counts once the source has `passed` all before it.
    #[inline]
    pub fn observe(&mut self, source: usize, offset: i64, time: i64, passed: i64) {
        let seen = &mut self.sources[source];
        seen.quiet_since = None;
        seen.is_idle = false;
        if offset > passed {
            seen.ahead.entry(offset).and_modify(|other| *other = time.max(*other)).or_insert(time);
        } else {
            self.pass(source, passed);
            self.count(source, time);
        }
    }

    /// Every record of this source before `passed` has settled.
    #[inline]
    pub fn pass(&mut self, source: usize, passed: i64) {
        while let Some(first) = self.sources[source].ahead.first_entry().filter(|first| *first.key() < passed) {
            let time = first.remove();
            self.count(source, time);
        }
    }

    #[inline]
    fn count(&mut self, source: usize, time: i64) {
        let seen = &mut self.sources[source];
        let is_near = |time: i64, to: i64| time <= to.saturating_add(self.horizon);
        match seen.jump.take() {
            _ if is_near(time, seen.latest) => seen.latest = seen.latest.max(time),
            None => seen.jump = Some(time),
            Some(jump) if is_near(jump.max(time), jump.min(time)) => seen.latest = jump.max(time),
            Some(jump) => {
                seen.latest = jump.min(time);
                seen.jump = Some(jump.max(time));
            }
        }
        self.follow_slowest();
    }

    fn follow_slowest(&mut self) {
        let slowest = self.sources.iter().filter(|source| !source.is_idle).map(|source| source.latest).min();
        self.closed = self.closed.max(slowest.map_or(i64::MIN, |latest| latest.saturating_sub(self.grace)));
    }

    /// Takes, for each source, a time at which it had been read to its end. If all are idle, it gives the earliest.
    pub fn look_for_idle(&mut self, caught_up: &[Option<i64>], idle_ms: i64, now_ms: i64) -> Option<i64> {
        for (source, caught_up) in self.sources.iter_mut().zip(caught_up) {
            let since = *source.quiet_since.get_or_insert(now_ms);
            source.is_idle = caught_up.is_some_and(|at| at.saturating_sub(since) >= idle_ms);
        }
        self.follow_slowest();
        caught_up.iter().copied().min().flatten().filter(|_| self.sources.iter().all(|source| source.is_idle))
    }

    /// Closes the windows that end by this time, without a record.
    pub fn close(&mut self, end: i64) {
        self.closed = self.closed.max(end);
        for source in &mut self.sources {
            source.latest = source.latest.max(end.saturating_add(self.grace));
            source.jump = source.jump.filter(|jump| *jump > source.latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    fn closed_after(times: &[i64]) -> i64 {
        let mut watermark = Watermark::new(1000, 10, 1, None);
        for (offset, time) in (0..).zip(times) {
            // Each record may be the last of a tenure.
            watermark = Watermark::new(1000, 10, 1, Some(watermark.times()));
            watermark.observe(0, offset, *time, offset);
        }
        watermark.closed()
    }

    #[test]
    fn one_record_that_leaps_ahead_closes_nothing_and_two_in_a_row_do() {
        assert_eq!(closed_after(&[100, 200, 150]), 190);
        assert_eq!(closed_after(&[100, 200, DAY, 300, DAY, 400]), 390);
        assert_eq!(closed_after(&[DAY, 100, 200]), 190);
        assert_eq!(closed_after(&[100, 200, DAY, DAY + 5]), DAY - 5);
        assert_eq!(closed_after(&[100, 200, DAY, 9 * DAY]), DAY - 10);
    }

    #[test]
    fn a_record_that_settles_early_counts_only_when_those_before_it_have() {
        let mut watermark = Watermark::new(1000, 0, 1, Some(Times { closed: 0, jump: None }));
        watermark.observe(0, 2, 5000, 1);
        watermark.observe(0, 1, 100, 1);
        assert_eq!(watermark.closed(), 100);
        watermark.pass(0, 3);
        assert_eq!(watermark.closed(), 5000);
    }

    #[test]
    fn the_slowest_source_sets_the_time_until_it_is_idle() {
        let mut watermark = Watermark::new(1000, 0, 2, Some(Times { closed: 0, jump: None }));
        watermark.observe(0, 0, 5000, 0);
        watermark.observe(1, 0, 100, 0);
        assert_eq!((watermark.look_for_idle(&[None, Some(0)], 30, 0), watermark.closed()), (None, 100));
        assert_eq!((watermark.look_for_idle(&[None, Some(30)], 30, 30), watermark.closed()), (None, 5000));
        assert_eq!(watermark.look_for_idle(&[Some(40), Some(35)], 30, 40), Some(35));
    }
}
