//! Holds a partition's sources when too many keys are blocked, or when nearly all fail and so the downstream is down.

use std::sync::Arc;
use std::time::Duration;

use klamm_client::backoff::Backoff;
use tokio::time::Instant;

use crate::HoldReason;
use crate::holds::{Held, Holds, NO_FETCH, NO_LIVE};

/// The downstream is down when this many keys or tenants have failed with no success between them.
const RUN: u32 = 16;

/// Or when this many are down, and either [`RECENT`] successes were all theirs or this many records in a row have failed.
const FEW: usize = 3;
const LONG_RUN: u32 = 100;
const RECENT: usize = 8;

/// While it is down, the sources go on after each of these gaps, for one call or this many deferrals.
const GAPS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
const DEFERRALS: u32 = 100;

#[derive(Default)]
pub(super) struct Brake {
    pub sources: Vec<Arc<Holds>>,
    full: Vec<Held>,
    /// The hashes of the keys of the last successes, but for those that have failed since.
    healthy: [Option<u64>; RECENT],
    successes: usize,
    /// Since the last success: the keys or tenants that have gone down, and the records that have failed.
    new_subjects: u32,
    new_failures: u32,
    outage: Option<Outage>,
}

#[derive(Default)]
struct Outage {
    stops: u32,
    deferrals: u32,
    /// The holds that show it, and those that stop the sources until a time.
    _shown: Vec<Held>,
    stop: Option<(Instant, Vec<Held>)>,
}

impl Brake {
    pub fn count_keys(&mut self, keys: usize, most: usize) {
        if keys < most {
            self.full.clear();
        } else if self.full.is_empty() {
            let detail = format!(
                "{most} of its keys are blocked; redrive or discard their letters, or raise `max_blocked_keys`"
            );
            self.full = hold(&self.sources, HoldReason::Blocked, NO_FETCH | NO_LIVE, &detail);
        }
    }

    pub fn succeeded(&mut self, key: u64) {
        self.successes += 1;
        self.healthy[self.successes % RECENT] = Some(key);
        self.end_outage();
    }

    /// A key's downstream has refused a live record, or a probe. `down` keys and tenants are overloaded now.
    pub fn refused(&mut self, key: u64, is_live: bool, is_new_subject: bool, down: usize, now: Instant) {
        self.healthy.iter_mut().for_each(|healthy| _ = healthy.take_if(|healthy| *healthy == key));
        self.new_subjects += u32::from(is_live && is_new_subject);
        self.new_failures = self.new_failures.saturating_add(is_live.into());
        let is_all = self.new_failures >= LONG_RUN || self.healthy.iter().all(Option::is_none);
        if (self.new_subjects >= RUN || (down >= FEW && is_all)) && (is_live || self.outage.is_none()) {
            self.stop(now);
        }
    }

    /// A record was deferred behind one that its downstream had refused.
    pub fn deferred(&mut self, now: Instant) {
        if let Some(outage) = &mut self.outage {
            outage.deferrals += 1;
            if outage.deferrals >= DEFERRALS {
                self.stop(now);
            }
        }
    }

    pub fn is_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// No key is down any more, or an operator says that the sources are to go on.
    pub fn end_outage(&mut self) {
        self.outage = None;
        self.new_subjects = 0;
        self.new_failures = 0;
    }

    /// Lets the sources go on if it is time, and otherwise says when that will be.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let stop = &mut self.outage.as_mut()?.stop;
        stop.take_if(|(until, _)| *until <= now);
        stop.as_ref().map(|(until, _)| *until)
    }

    fn stop(&mut self, now: Instant) {
        let hold = |effects| {
            hold(
                &self.sources,
                HoldReason::Overload,
                effects,
                "nearly all keys fail, so the downstream is taken to be down",
            )
        };
        let outage = self.outage.get_or_insert_with(|| Outage { _shown: hold(0), ..Outage::default() });
        if outage.stop.is_none() {
            outage.stops = outage.stops.saturating_add(1);
            outage.deferrals = 0;
            outage.stop = Some((now + GAPS.after(outage.stops), hold(NO_FETCH | NO_LIVE)));
        }
    }
}

fn hold(sources: &[Arc<Holds>], reason: HoldReason, effects: u8, detail: &str) -> Vec<Held> {
    sources.iter().map(|holds| holds.hold(reason, effects, detail.to_owned(), None)).collect()
}
