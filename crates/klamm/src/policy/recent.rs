//! What has lately become of one feed's records, as far as that bears on the next failure.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use klamm_dlq::Reason;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::allowance::Allowance;
use super::decide::{Situation, decide, may_be_outage};
use super::outage::{PARTITION_RUN, Run};
use super::retries::Streak;
use super::{Blame, Decision, Failures, Fate, Outage, Policy, Witness};
use crate::assignment::Role;
use crate::fault::Fault;

pub(crate) struct Recent<'a> {
    outage: &'a Outage,
    role: Role,
    /// Whether a success has anything to undo. Otherwise it takes no lock.
    has_failed: AtomicBool,
    state: Mutex<State>,
}

struct State {
    streak: Streak,
    run: Run,
    allowance: Option<Allowance>,
}

impl<'a> Recent<'a> {
    pub fn new(outage: &'a Outage, role: Role, policy: &Policy) -> Self {
        let allowance = policy.max_dead_letters.map(|(count, window)| Allowance::new(count, window));
        let state = Mutex::new(State { streak: Streak::default(), run: Run::default(), allowance });
        Self { outage, role, has_failed: false.into(), state }
    }

    /// As [`Outage::succeeded`].
    #[inline]
    pub fn succeeded(&self, latest_witness: u64) {
        self.outage.succeeded(latest_witness);
        if self.has_failed.load(Relaxed) {
            self.has_failed.store(false, Relaxed);
            let mut state = self.state.lock();
            state.streak = Streak::default();
            state.run = Run::default();
        }
    }

    /// A redriven record has failed before, so its failures say nothing about an outage.
    fn is_evidence(&self) -> bool {
        self.role != Role::Retry
    }

    pub fn witness(&self) -> Option<Witness<'a>> {
        self.is_evidence().then(|| self.outage.witness())
    }

    /// Asks the policy, adds this failure to `failures`, and remembers any dead letter that is decided on.
    pub fn decide(
        &self,
        fault: &Fault,
        blame: Blame,
        failures: &mut Failures,
        policy: &Policy,
        now: Instant,
    ) -> Decision {
        let decision;
        (decision, *failures) = decide(fault, blame, *failures, &self.situation(fault, now), policy, now);
        if let Decision::Settle(Fate::DeadLetter(reason)) = decision {
            self.dead_lettered(reason, fault, failures.has_transient(), now);
        }
        decision
    }

    fn situation(&self, fault: &Fault, now: Instant) -> Situation {
        let state = &mut *self.state.lock();
        let (is_outage, pipeline_slowed) = if may_be_outage(fault) { self.outage.assess(now) } else { (false, None) };
        let is_slowed = self.is_evidence() && state.allowance.is_none();
        Situation {
            streak: state.streak,
            is_outage,
            is_over_allowance: state.allowance.as_mut().is_some_and(|allowance| !allowance.has_room(now)),
            slowed_until: state.run.slowed_until(PARTITION_RUN).max(pipeline_slowed).filter(|_| is_slowed),
            next_parking: if let Role::Parked(next) = self.role { next } else { 0 },
        }
    }

    fn dead_lettered(&self, reason: Reason, fault: &Fault, was_retried: bool, now: Instant) {
        let mut state = self.state.lock();
        if let Some(allowance) =
            state.allowance.as_mut().filter(|_| !matches!(reason, Reason::Operator | Reason::Crash))
        {
            allowance.spend(now);
        }
        if self.is_evidence() && reason == Reason::Exhausted && was_retried {
            state.streak.extend(now);
            self.has_failed.store(true, Relaxed);
        }
        if self.is_evidence() && may_be_outage(fault) {
            state.run.extend(now);
            self.outage.extend_run(now);
            self.has_failed.store(true, Relaxed);
        }
    }

    /// An operator lets dead letters be written again.
    pub fn resume(&self) {
        let mut state = self.state.lock();
        self.outage.end_run();
        state.run = Run::default();
        state.allowance.iter_mut().for_each(Allowance::renew);
    }
}
