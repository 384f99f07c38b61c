//! The one place that says what follows a failed attempt. It has no I/O, and takes the time as an argument.

use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_dlq::{Mode, Reason};
use klamm_schema::InvalidKind;
use tokio::time::Instant;

use super::Policy;
use super::retries::{Failing, Streak};
use crate::fault::Fault;
use crate::{FailureKind, HoldReason};

/// The waits that use up no attempts.
const STALLS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Try again after about this long.
    Retry(Duration),
    /// The downstream is overloaded. Try again when the throttle allows a probe.
    Pause,
    /// Try again after about this long, which uses up no attempt.
    Hold(HoldReason, Duration),
    /// Some record of the call is at fault, and nobody knows which.
    Split,
    Settle(Fate),
}

/// Where a record goes that did not go through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    DeadLetter(Reason),
    /// With the index of the parking lot's delay.
    Parked(usize),
    /// To the deferred topic, until its key's downstream takes it.
    Deferred,
}

/// Whether a failure is known to be one record's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Known,
    Unknown,
}

/// The failed attempts in a row of one record, or of one call with several.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Failures {
    transient: Option<Failing>,
    /// Waits that used up no attempt.
    stalls: u32,
}

/// What is going on around the record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Situation {
    pub streak: Streak,
    /// Whether its neighbours fail too, and none succeeds.
    pub is_outage: bool,
    /// Whether `max_dead_letters` is used up.
    pub is_over_allowance: bool,
    /// After a long run of failed calls, when the next may make a dead letter.
    pub slowed_until: Option<Instant>,
    /// The index of the parking lot's delay that it would get.
    pub next_parking: usize,
}

impl Failures {
    /// Whether this record, or call, has failed transiently before.
    pub fn has_transient(&self) -> bool {
        self.transient.is_some()
    }

    fn stall(&mut self) -> Duration {
        self.stalls = self.stalls.saturating_add(1);
        STALLS.after(self.stalls)
    }
}

/// Also gives the failures, with this one among them.
pub(crate) fn decide(
    fault: &Fault,
    blame: Blame,
    mut failures: Failures,
    situation: &Situation,
    policy: &Policy,
    now: Instant,
) -> (Decision, Failures) {
    let fate = match fault {
        Fault::Skipped(_) => return (Decision::Settle(Fate::DeadLetter(Reason::Operator)), failures),
        Fault::Crash => return (Decision::Settle(Fate::DeadLetter(Reason::Crash)), failures),
        Fault::Unavailable(_) => return (Decision::Hold(HoldReason::Registry, failures.stall()), failures),
        Fault::NoTopic(_) => return (Decision::Hold(HoldReason::Output, failures.stall()), failures),
        Fault::Panic(_) => Fate::DeadLetter(Reason::Panic),
        Fault::Refused(_) | Fault::Unstorable(_) => Fate::DeadLetter(Reason::Rejected),
        Fault::ForKey(_) => Fate::Deferred,
        Fault::Late(_) => Fate::DeadLetter(Reason::Late),
        Fault::Invalid(invalid) => Fate::DeadLetter(match invalid.kind() {
            InvalidKind::UnknownSchema => Reason::UnknownSchema,
            InvalidKind::Incompatible => Reason::Incompatible,
            InvalidKind::Limit => Reason::Limit,
            _ => Reason::Undecodable,
        }),
        Fault::Failure(failure) => match failure.kind() {
            FailureKind::Overloaded => return (Decision::Pause, failures),
            FailureKind::Permanent => Fate::DeadLetter(Reason::Rejected),
            FailureKind::NotReady if situation.next_parking < policy.parking_lot.len() => {
                Fate::Parked(situation.next_parking)
            }
            FailureKind::NotReady if !policy.parking_lot.is_empty() => Fate::DeadLetter(Reason::Exhausted),
            FailureKind::Transient if situation.is_outage && policy.retries.allows_any() => {
                let time = failures.stall().max(policy.retries.delay(1));
                let failing = failures.transient.unwrap_or_else(|| Failing::once_more(None, now));
                failures.transient = Some(failing.excusing(time, now));
                return (Decision::Retry(time), failures);
            }
            FailureKind::Transient | FailureKind::NotReady => {
                let failing = *failures.transient.insert(Failing::once_more(failures.transient, now));
                match policy.retries.after(failing, situation.streak, now) {
                    Some(time) => return (Decision::Retry(time), failures),
                    None => Fate::DeadLetter(Reason::Exhausted),
                }
            }
        },
    };
    let slowed = situation.slowed_until.filter(|until| *until > now && may_be_outage(fault));
    let decision = match (fate, slowed) {
        _ if blame == Blame::Unknown => Decision::Split,
        (Fate::Parked(_) | Fate::Deferred, _) => Decision::Settle(fate),
        _ if policy.dead_letters.mode == Mode::Hold => Decision::Hold(HoldReason::BadRecord, failures.stall()),
        _ if situation.is_over_allowance => Decision::Hold(HoldReason::MaxDeadLetters, failures.stall()),
        (_, Some(until)) => Decision::Hold(HoldReason::Failing, (until - now).max(STALLS.after(1))),
        (_, None) => Decision::Settle(fate),
    };
    (decision, failures)
}

/// Whether user code failed in a way that a broken downstream, or a broken process, could explain.
pub(super) fn may_be_outage(fault: &Fault) -> bool {
    match fault {
        Fault::Panic(_) => true,
        Fault::Failure(failure) => !failure.is_validation() && failure.kind() != FailureKind::NotReady,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DeadLetters, Failure, Retries};

    #[test]
    fn whatever_the_situation_only_a_known_culprit_settles_and_never_for_overload() {
        let mut random = fastrand::Rng::with_seed(1);
        let now = Instant::now();
        for _ in 0..5000 {
            let policy = Policy {
                dead_letters: if random.u8(..4) == 0 { DeadLetters::hold() } else { DeadLetters::replayable() },
                retries: Retries::attempts(random.u32(1..4)),
                parking_lot: vec![Duration::from_secs(1); random.usize(..3)],
                max_dead_letters: None,
            };
            let situation = Situation {
                is_outage: random.bool(),
                is_over_allowance: random.bool(),
                slowed_until: random.bool().then(|| now + Duration::from_secs(1)),
                next_parking: random.usize(..3),
                ..Situation::default()
            };
            let make = [Failure::overloaded, Failure::transient, Failure::permanent, Failure::not_ready];
            let failure = make[random.usize(..4)]("no");
            let kind = failure.kind();
            let fault = Fault::Failure(failure);
            let blame = if random.bool() { Blame::Known } else { Blame::Unknown };
            let mut failures = Failures::default();
            for _ in 0..5 {
                let decision;
                (decision, failures) = decide(&fault, blame, failures, &situation, &policy, now);
                assert_eq!(decision == Decision::Pause, kind == FailureKind::Overloaded);
                assert!(blame == Blame::Known || !matches!(decision, Decision::Settle(_) | Decision::Hold(..)));
                if kind == FailureKind::Transient && situation.is_outage && policy.retries.allows_any() {
                    assert!(matches!(decision, Decision::Retry(_)));
                }
                if let Decision::Settle(Fate::DeadLetter(_)) = decision {
                    assert!(policy.dead_letters.mode != Mode::Hold && !situation.is_over_allowance);
                    assert!(situation.slowed_until.is_none() || kind == FailureKind::NotReady);
                }
            }
        }
    }
}
