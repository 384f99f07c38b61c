//! Counts the letters of a query by state, by error group and over time. No I/O.

use std::cmp::Reverse;

use klamm_dlq::{Filter, State};

use super::index::{HOUR_MS, Index, Row};
use super::query::Query;

/// The largest groups have a colour each, and the others share one more.
pub const COLOURS: usize = 5;

const MAX_BARS: i64 = 90;
const LEAST_SPAN_MS: i64 = 30_000;

/// The widths of a bar in seconds, up to a day.
const STEPS: [i64; 16] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];

pub struct Report {
    /// How many pass the other filters in each of [`State::ALL`].
    pub states: Vec<u64>,
    pub total: u64,
    /// The largest first.
    pub groups: Vec<Group>,
    pub arrivals: Arrivals,
}

#[derive(Clone, Copy)]
pub struct Group {
    pub kind: usize,
    pub count: u64,
    pub first: i64,
    pub last: i64,
}

pub struct Arrivals {
    pub start: i64,
    pub step: i64,
    pub bars: Vec<[u64; COLOURS + 1]>,
    /// The earliest and the latest time that a bar has counted.
    counted: (i64, i64),
}

impl Report {
    /// How many pass the other filters in this state.
    pub fn count(&self, state: State) -> u64 {
        State::ALL.iter().zip(&self.states).filter(|(known, _)| **known == state).map(|(_, count)| count).sum()
    }

    pub fn new(index: &Index, query: &Query, now: i64) -> Self {
        let mut states = vec![0; State::ALL.len()];
        let empty = |kind| Group { kind, count: 0, first: i64::MAX, last: i64::MIN };
        let mut groups: Vec<_> = (0..index.kinds.len()).map(empty).collect();
        let mut oldest = now;
        for row in query.rows(index) {
            states[State::ALL.iter().position(|state| *state == row.state).unwrap_or(0)] += 1;
            if query.has_state(row.state) {
                let group = &mut groups[usize::from(row.kind)];
                (group.count, group.first, group.last) =
                    (group.count + 1, group.first.min(row.time), group.last.max(row.time));
                oldest = if row.time < 0 { oldest } else { oldest.min(row.time) };
            }
        }
        groups.retain(|group| group.count > 0);
        groups.sort_by_key(|group| (Reverse(group.count), group.first));

        let mut colours = vec![COLOURS; index.kinds.len()];
        groups.iter().take(COLOURS).enumerate().for_each(|(colour, group)| colours[group.kind] = colour);
        let mut arrivals =
            Arrivals::new(query.filter.since.unwrap_or(oldest), query.filter.until.unwrap_or(now).min(now));
        for row in query.rows(index).filter(|row| query.has_state(row.state)) {
            arrivals.add(row.time, colours[usize::from(row.kind)]);
        }
        Self { states, total: groups.iter().map(|group| group.count).sum(), groups, arrivals }
    }
}

impl Arrivals {
    /// Bars of a round width that cover the time from `from` to just before `to`.
    fn new(from: i64, to: i64) -> Self {
        let to = to.max(LEAST_SPAN_MS);
        let from = from.clamp(0, to - LEAST_SPAN_MS);
        let step = round_width((to - from) / MAX_BARS, 1);
        let start = from - from % step;
        Self {
            start,
            step,
            bars: vec![Default::default(); ((to - 1 - start) / step + 1) as usize],
            counted: (i64::MAX, i64::MIN),
        }
    }

    /// A letter whose time is unknown, or ahead of this clock, counts at the nearer end.
    fn add(&mut self, time: i64, colour: usize) {
        let place = (time.saturating_sub(self.start) / self.step).clamp(0, self.bars.len() as i64 - 1);
        self.bars[place as usize][colour] += 1;
        self.counted = (self.counted.0.min(time), self.counted.1.max(time));
    }

    /// The `since` and `until` that take just the letters of one bar, of those that `filter` takes.
    pub fn bounds(&self, place: usize, filter: &Filter) -> (Option<i64>, Option<i64>) {
        let from = self.start + place as i64 * self.step;
        let to = from + self.step;
        let since = Some(from).filter(|_| place > 0 || self.counted.0 >= from);
        let until = Some(to).filter(|_| place + 1 < self.bars.len() || self.counted.1 < to);
        (since.max(filter.since), until.into_iter().chain(filter.until).min())
    }
}

/// The least round width that is over `least` and a multiple of `unit`.
pub fn round_width(least: i64, unit: i64) -> i64 {
    let days = unit.max(24 * HOUR_MS);
    let round = STEPS.map(|step| step * 1000).into_iter().find(|step| *step > least && step % unit == 0);
    round.unwrap_or((least / days + 1) * days)
}

/// One page of the rows that pass.
pub fn page(index: &Index, query: &Query, newest_first: bool, skip: usize, take: usize) -> Vec<Row> {
    let rows = query.rows(index).filter(|row| query.has_state(row.state)).copied();
    if newest_first { rows.rev().skip(skip).take(take).collect() } else { rows.skip(skip).take(take).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_of_a_bar_take_just_the_letters_that_it_counted() {
        let mut random = fastrand::Rng::with_seed(9);
        let takes = |(since, until): (Option<i64>, Option<i64>), time: i64| {
            since.is_none_or(|since| time >= since) && until.is_none_or(|until| time < until)
        };
        for _ in 0..200 {
            let mut filter = Filter::default();
            filter.since = Some(random.i64(0..500_000)).filter(|_| random.bool());
            filter.until = Some(random.i64(500_000..1_200_000)).filter(|_| random.bool());
            let times: Vec<_> = (0..300).map(|_| random.i64(-1000..1_200_000)).collect();
            let mut arrivals =
                Arrivals::new(filter.since.unwrap_or(9000), filter.until.unwrap_or(i64::MAX).min(1_000_000));
            times
                .iter()
                .filter(|time| takes((filter.since, filter.until), **time))
                .for_each(|time| arrivals.add(*time, 0));
            for (place, bar) in arrivals.bars.iter().enumerate() {
                assert_eq!(
                    times.iter().filter(|time| takes(arrivals.bounds(place, &filter), **time)).count() as u64,
                    bar[0]
                );
            }
        }
    }

    #[test]
    fn any_span_gets_few_bars_that_cover_it_and_any_time_gets_a_bar() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let to = random.i64(1 << 40..1 << 41);
            let span = 1 << random.u32(1..40);
            let from = to - random.i64(1..span);
            let mut arrivals = Arrivals::new(from, to);
            let (start, step, bars) = (arrivals.start, arrivals.step, arrivals.bars.len() as i64);
            assert!(bars <= MAX_BARS + 2 && start <= from && start + bars * step >= to && start % step == 0);
            let time = random.i64(from..to);
            arrivals.add(time, 0);
            assert_eq!(arrivals.bars[((time - start) / step) as usize][0], 1);
        }
        for (from, to) in [(i64::MIN, i64::MIN), (i64::MAX, 0), (i64::MIN, 1 << 41)] {
            let mut arrivals = Arrivals::new(from, to);
            [i64::MIN, -1, i64::MAX].into_iter().for_each(|time| arrivals.add(time, 0));
            assert_eq!(arrivals.bars.iter().map(|bar| bar[0]).sum::<u64>(), 3);
        }
    }
}
