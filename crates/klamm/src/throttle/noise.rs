//! Tells refusals that come at any rate, as from one bad server in ten, from those that ask for a lower one.
//!
//! A downstream at its capacity accepts about as much after a cut as before, and refuses a smaller share. If cuts lower
//! what it accepts and leave that share as it was, they do no good. They are undone, and that share is then tolerated.

use std::time::Duration;

use tokio::time::Instant;

/// A span ends once it has this many cuts and accepted calls; fewer say little about a share.
const SPAN_CUTS: u32 = 3;
const SPAN_CALLS: u32 = 20;
/// Cuts have cost goodput once it is under this share of an earlier span's.
const FALL: f64 = 0.7;
/// Shares within this factor of each other are the same, as far as so few refusals can tell.
const SAME_SHARE: f64 = 3.0;
/// This many times the measured share is tolerated, and this many refusals more by chance.
const MARGIN: f64 = 2.0;
const BURST: f64 = 8.0;
/// A share is measured again after this long, since it may by then come from a downstream that is at its capacity.
const MEMORY: Duration = Duration::from_secs(120);

/// `L` is the limits in force.
#[derive(Debug)]
pub struct Noise<L> {
    current: Option<Span<L>>,
    /// The span that later ones are compared with, and its goodput.
    reference: Option<(Span<L>, f64)>,
    tolerance: Option<Tolerance>,
}

/// The calls from one cut on, and the limits before it.
#[derive(Clone, Copy, Debug)]
struct Span<L> {
    start: Instant,
    limits: L,
    cuts: u32,
    accepted: u32,
    refused: u32,
}

#[derive(Debug)]
struct Tolerance {
    since: Instant,
    /// The refusals that each accepted call pays for, and those that are paid for now.
    earned: f64,
    credit: f64,
}

impl<L: Copy> Noise<L> {
    pub fn new() -> Self {
        Self { current: None, reference: None, tolerance: None }
    }

    /// A call was accepted, among `level` in flight.
    pub fn accept(&mut self, level: u32) {
        if let Some(span) = &mut self.current {
            span.accepted = span.accepted.saturating_add(1);
        }
        if let Some(Tolerance { earned, credit, .. }) = &mut self.tolerance {
            *credit = (*credit + *earned).min(BURST + *earned * f64::from(level));
        }
    }

    /// A call was refused. Says whether that is within the tolerated share.
    pub fn tolerates(&mut self, now: Instant) -> bool {
        self.tolerance.take_if(|tolerance| now - tolerance.since >= MEMORY);
        if let Some(span) = &mut self.current {
            span.refused = span.refused.saturating_add(1);
        }
        self.tolerance.as_mut().filter(|it| it.credit >= 1.0).map(|it| it.credit -= 1.0).is_some()
    }

    /// Calls stopped for a while, so their rates before and after cannot be compared.
    pub fn interrupt(&mut self) {
        self.current = None;
        self.reference = None;
    }

    /// `limits` are about to be cut. If cuts have done no good, it gives the limits to go back to instead.
    pub fn before_cut(&mut self, now: Instant, limits: L) -> Option<L> {
        if let Some(span) = self.current.take_if(|span| span.cuts >= SPAN_CUTS && span.accepted >= SPAN_CALLS) {
            let goodput = f64::from(span.accepted) / (now - span.start).as_secs_f64();
            let is_comparable = |(earlier, best): &(Span<L>, f64)| {
                goodput < *best && (SAME_SHARE.recip()..SAME_SHARE).contains(&(span.share() / earlier.share()))
            };
            match self.reference.filter(is_comparable) {
                Some((earlier, best)) if goodput < best * FALL => {
                    let earned = MARGIN * span.share().midpoint(earlier.share());
                    self.tolerance = Some(Tolerance { since: now, earned, credit: BURST });
                    self.interrupt();
                    return Some(earlier.limits);
                }
                Some(_) => {}
                None => self.reference = Some((span, goodput)),
            }
        }
        self.current.get_or_insert(Span { start: now, limits, cuts: 0, accepted: 0, refused: 0 }).cuts += 1;
        None
    }
}

impl<L> Span<L> {
    /// Refusals for each accepted call.
    fn share(&self) -> f64 {
        f64::from(self.refused) / f64::from(self.accepted)
    }
}
