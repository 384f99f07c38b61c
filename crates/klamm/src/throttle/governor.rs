//! Decides when the next call may start. It has no I/O and takes the time as an argument.
//!
//! Three things restrain calls. The *window* limits how many run at once and the *pace* how many start in a second; a
//! refusal cuts whichever it speaks against. The *brake* spaces calls further apart with each refusal in a row, and the
//! first success lifts it. So an outage costs one cut however long it lasts, and recovery is immediate.

use std::time::Duration;

use tokio::time::Instant;

use super::limit::Limit;
use super::meter::Meter;
use super::noise::Noise;

/// The brake's first gap.
const FIRST_BRAKE: Duration = Duration::from_millis(2);
/// The least gap between probes, for fewer than 2 a second. A brake this strong is an outage.
pub const PROBE_GAP: Duration = Duration::from_millis(550);
/// The gap between probes in a long outage. It also bounds how late its end is noticed.
const LONGEST_BRAKE: Duration = Duration::from_millis(2200);
/// Timers fire late, so a paced call may make up this much lost time.
const PACE_CREDIT: Duration = Duration::from_millis(5);
/// The pace never falls below the rate of probes.
const SLOWEST_PACE: f64 = 0.5;
/// A limit is lifted once it is this many times what is used.
const UNNEEDED: f64 = 3.0;
/// A silence this long says nothing about the downstream's rate.
const STALE: Duration = Duration::from_secs(3);
/// One answer holds back the other partitions this long at most. It may be about one record, or a mistake.
const LONGEST_SHARED_WAIT: Duration = Duration::from_secs(60);
/// A shorter wait is not worth showing on the partitions that only share it.
const SHOWN_WAIT: Duration = Duration::from_secs(1);

/// Why no call gets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standstill {
    /// Every call is being refused.
    Outage,
    /// The downstream asked for a wait, which ends then.
    Asked(Instant),
}

/// What a refusal of the call would mean. Calls that wait start in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// The first probe of a paused partition. It may only have been unlucky.
    Retry,
    /// Its partition is flowing. Only these calls cut the limits.
    Live,
    /// A live call for a redriven or parked record.
    Redriven,
    /// A probe after a failed one, woken by another partition's success.
    Woken,
    /// A probe after a failed one. These take turns, outside the limits.
    Probe,
}

/// Stands for one call in flight.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub class: Class,
    /// Calls in flight when it started, itself included.
    level: u32,
    /// Refusals acted on before it started. A refusal is news only if its call started after the last.
    epoch: u64,
}

/// Refusals with no success between them.
#[derive(Debug)]
struct Episode {
    epoch: u64,
    brake: Duration,
    /// If the window was cut, what is needed to undo that and cut the pace instead: the window and the accepted rate before.
    crowded: Option<(Limit, Option<f64>)>,
}

#[derive(Debug)]
pub struct Governor {
    window: Limit,
    /// After a cut that proved needless, the window grows by one with each success up to this.
    regain: Option<f64>,
    pace: Limit,
    rate_limit: Option<f64>,
    in_flight: u32,
    epoch: u64,
    episode: Option<Episode>,
    /// The usual `level` of accepted calls.
    usual_level: f64,
    accepted: Meter,
    /// Of the window and the pace.
    noise: Noise<(Limit, Limit)>,
    last_accepted: Option<Instant>,
    last_start: Instant,
    next_paced: Instant,
    next_probe: Instant,
    not_before: Instant,
}

impl Governor {
    pub fn new(now: Instant, rate_limit: Option<f64>) -> Self {
        Self {
            window: Limit::default(),
            regain: None,
            pace: Limit::default(),
            rate_limit,
            in_flight: 0,
            epoch: 0,
            episode: None,
            usual_level: 0.0,
            accepted: Meter::new(now),
            noise: Noise::new(),
            last_accepted: None,
            last_start: now,
            next_paced: now,
            next_probe: now,
            not_before: now,
        }
    }

    /// Whether nothing restrains calls, so that they need not ask.
    pub fn is_open(&self, now: Instant) -> bool {
        self.concurrency().is_none() && self.rate().is_none() && self.episode.is_none() && self.not_before <= now
    }

    pub fn is_braking(&self) -> bool {
        self.episode.is_some()
    }

    pub fn is_outage(&self) -> bool {
        self.episode.as_ref().is_some_and(|episode| episode.brake >= PROBE_GAP)
    }

    pub fn standstill(&self, now: Instant) -> Option<Standstill> {
        let asked = (self.not_before > now + SHOWN_WAIT).then_some(Standstill::Asked(self.not_before));
        asked.or(self.is_outage().then_some(Standstill::Outage))
    }

    /// An operator overrules the wait that the downstream asked for.
    pub fn end_wait(&mut self, now: Instant) {
        if self.not_before > now {
            self.not_before = now;
            self.accepted = Meter::new(now);
        }
    }

    pub fn concurrency(&self) -> Option<u32> {
        self.window.get().map(|window| (window as u32).max(1))
    }

    pub fn rate(&self) -> Option<f64> {
        self.pace.get().into_iter().chain(self.rate_limit).reduce(f64::min)
    }

    /// When a call of this class may start, or `None` if another has to end first.
    pub fn earliest(&self, class: Class) -> Option<Instant> {
        let braked = self.last_start + self.episode.as_ref().map_or(Duration::ZERO, |episode| episode.brake);
        let start = self.not_before.max(braked).max(self.next_paced);
        if class == Class::Probe {
            return Some(start.max(self.next_probe));
        }
        self.concurrency().is_none_or(|limit| self.in_flight < limit).then_some(start)
    }

    pub fn start(&mut self, now: Instant, class: Class) -> Ticket {
        self.last_start = now;
        if let Some(rate) = self.rate() {
            let due = if now.saturating_duration_since(self.next_paced) > PACE_CREDIT { now } else { self.next_paced };
            self.next_paced = due + Duration::from_secs_f64(rate.recip());
        }
        if class == Class::Probe {
            self.next_probe = now + PROBE_GAP;
        } else {
            self.in_flight += 1;
        }
        Ticket { class, level: self.in_flight, epoch: self.epoch }
    }

    /// The call ended in a way that says nothing about the downstream's capacity.
    pub fn abandon(&mut self, ticket: Ticket) {
        self.in_flight -= u32::from(ticket.class != Class::Probe);
    }

    /// The downstream took the call. Returns whether that is cause to wake paused partitions.
    pub fn accept(&mut self, now: Instant, ticket: Ticket) -> bool {
        self.abandon(ticket);
        let (was_probe, was_outage) = (ticket.class >= Class::Woken, self.is_outage());
        // The time before the first call went on joining the group, so it is stale however short.
        let since = self.last_accepted.replace(now).map_or(Duration::MAX, |last| now - last);
        if since > STALE {
            self.accepted = Meter::new(now);
        }
        if since > STALE || was_outage {
            self.noise.interrupt();
        }
        self.accepted.count(now);
        self.noise.accept(ticket.level);
        // One that started before a refusal may be the last of a crowd, and have overtaken the rest.
        if ticket.epoch == self.epoch {
            self.usual_level += (f64::from(ticket.level) - self.usual_level) / 8.0;
        }

        // A call that started before the refusals began does not show that they have ended.
        self.episode.take_if(|episode| ticket.epoch >= episode.epoch);
        if self.is_braking() {
            return was_probe;
        }
        self.regain = self.regain.filter(|before| self.window.get().is_some_and(|window| window < *before));
        if self.regain.is_some() {
            self.window.shift(1.0);
        }
        self.window.grow(since.as_secs_f64(), UNNEEDED * self.usual_level.max(1.0));
        self.pace.grow(since.as_secs_f64(), UNNEEDED * self.accepted.rate(now).unwrap_or(f64::MAX));
        was_probe || was_outage
    }

    /// The downstream refused the call. `retry_after` holds every call back for a while, unless this partition alone
    /// keeps failing.
    pub fn refuse(&mut self, now: Instant, ticket: Ticket, retry_after: Option<Duration>) {
        let level = ticket.level.max(self.in_flight);
        self.abandon(ticket);
        let live = matches!(ticket.class, Class::Live | Class::Redriven);
        let is_news = ticket.epoch == self.epoch;
        let outage = self.is_outage();
        let is_tolerated = ticket.class < Class::Woken && self.noise.tolerates(now);
        match &mut self.episode {
            _ if is_tolerated => {}
            None if live && is_news => self.cut(now, level),
            Some(episode) => {
                let was_in_crowd = ticket.epoch < episode.epoch;
                if live && episode.crowded.is_some() && was_in_crowd {
                    self.window.shift(-1.0);
                }
                if is_news && (ticket.class < Class::Woken || outage) {
                    episode.brake = (episode.brake * 2).min(LONGEST_BRAKE);
                    self.epoch += 1;
                }
                // A call that is refused on its own shows that the crowd was not the cause. The first of the crowd
                // is not such a call: others may have overtaken it on the way.
                if let Some((window, accepted)) =
                    episode.crowded.take_if(|_| live && ticket.level == 1 && !was_in_crowd)
                {
                    self.regain = Some(window.get().unwrap_or(f64::INFINITY));
                    self.cut_pace(accepted);
                }
            }
            None => {}
        }
        if let Some(delay) = retry_after.filter(|_| ticket.class < Class::Woken || self.is_braking()) {
            self.not_before = self.not_before.max(now + delay.min(LONGEST_SHARED_WAIT));
            self.accepted = Meter::new(self.not_before);
        }
    }

    fn cut(&mut self, now: Instant, level: u32) {
        if let Some(limits) = self.noise.before_cut(now, (self.window, self.pace)) {
            (self.window, self.pace) = limits;
            return;
        }
        // Refused among more calls than are usually accepted: too many at once. Otherwise: too many a second.
        let accepted = self.accepted.rate(now);
        let crowded = (level > 1 && f64::from(level) > self.usual_level + 0.5).then_some((self.window, accepted));
        match crowded {
            Some(_) => self.window.cut(f64::from(level)),
            None => self.cut_pace(accepted),
        }
        (self.epoch, self.regain) = (self.epoch + 1, None);
        self.episode = Some(Episode { epoch: self.epoch, brake: FIRST_BRAKE, crowded });
    }

    fn cut_pace(&mut self, accepted: Option<f64>) {
        // A quiet topic also accepts few calls, so one cut takes no more than half.
        let pace = match (self.pace.get(), accepted) {
            (Some(pace), Some(accepted)) => Some(accepted.clamp(pace / 2.0, pace)),
            (pace, accepted) => pace.or(accepted),
        };
        if let Some(pace) = pace {
            self.pace.cut(pace.max(SLOWEST_PACE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_that_is_refused_in_any_order_leaves_a_window_of_those_that_were_taken() {
        for seed in 0..50 {
            let now = Instant::now();
            let mut governor = Governor::new(now, None);
            let mut crowd: Vec<Ticket> = (0..24).map(|_| governor.start(now, Class::Live)).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut crowd);
            crowd[6..].iter().for_each(|ticket| governor.refuse(now, *ticket, None));
            assert_eq!((governor.concurrency(), governor.rate()), (Some(6), None), "seed {seed}");

            // One call too many must then narrow the window, not set a pace.
            let later = |millis| now + Duration::from_millis(millis);
            for ticket in &crowd[..6] {
                governor.accept(later(300), *ticket);
            }
            let probe = governor.start(later(300), Class::Retry);
            governor.accept(later(600), probe);
            let seventh = (0..7).map(|_| governor.start(later(600), Class::Live)).last().unwrap();
            governor.refuse(later(600), seventh, None);
            assert_eq!((governor.concurrency(), governor.rate()), (Some(6), None), "seed {seed}");
        }
    }

    #[test]
    fn the_wait_before_the_first_call_does_not_lower_the_pace() {
        let created = Instant::now();
        let mut governor = Governor::new(created, None);
        let at = |call: u64| created + Duration::from_millis(2000 + 10 * call);
        for call in 0..26 {
            let ticket = governor.start(at(call), Class::Live);
            governor.accept(at(call), ticket);
        }
        let ticket = governor.start(at(26), Class::Live);
        governor.refuse(at(26), ticket, None);
        assert!((90.0..=100.0).contains(&governor.rate().unwrap()), "{:?}", governor.rate());
    }
}
