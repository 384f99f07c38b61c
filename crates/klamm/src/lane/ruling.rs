//! The failure policy: what follows an attempt that did not succeed.

use std::time::Duration;

use klamm_dlq::{Mode, Reason, mask_urls};
use klamm_schema::{InvalidKind, Wait};
use tokio::time::{Instant, sleep};

use super::divert::{Diversion, Fault};
use super::holds::{NO_FETCH, NO_NEW};
use super::pause::Pause;
use super::trial::{Break, Trial};
use super::{Exit, Input};
use crate::exec::{Setback, panics};
use crate::policy::Failing;
use crate::{Failure, FailureKind, HoldReason};

/// A hold that uses up no attempts is tried again after this long, doubling up to `LONGEST_STALL`.
const FIRST_STALL: Duration = Duration::from_millis(250);
const LONGEST_STALL: Duration = Duration::from_secs(8);

pub(super) enum Ruling {
    /// Try again after this.
    Wait(Delay),
    /// Set the record aside.
    Divert(Diversion),
    /// Some record of the batch is at fault, and nobody knows which.
    Split,
    Closing,
}

pub(super) enum Delay {
    /// A decoder's lookup is under way.
    Lookup(Wait),
    /// The next attempt begins by waiting out the lane's hold.
    Elsewhere,
    Hold {
        reason: HoldReason,
        detail: String,
        time: Duration,
    },
}

impl Delay {
    /// Whether the attempt that led here got as far as a verdict.
    pub fn counts_attempt(&self) -> bool {
        matches!(self, Self::Hold { reason, .. } if !matches!(reason, HoldReason::Registry | HoldReason::Output))
    }
}

/// How sure it is that one record caused a failure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blame {
    /// It was the only one.
    Alone,
    /// It was named among others.
    Named,
    Unknown,
}

impl Trial<'_> {
    pub fn rule(&mut self, cause: Break, blame: Blame) -> Ruling {
        self.company = None;
        match cause {
            Break::Skipped(_) if self.asked_until.is_some() => self.lane.end_wait(),
            Break::Setback(_) => self.asked_until = None,
            _ => {}
        }
        let ruling = match cause {
            Break::Held => {
                (self.has_let_go, self.permit, self.probe) = (true, None, None);
                return Ruling::Wait(Delay::Elsewhere);
            }
            Break::Closing => Ruling::Closing,
            Break::Skipped(why) => Ruling::Divert(Diversion::dead_letter(Reason::Operator, Fault::Skipped(why))),
            Break::Setback(Setback::Wait(wait)) => Ruling::Wait(Delay::Lookup(wait)),
            Break::Setback(Setback::Unavailable(cause)) => {
                self.stall(HoldReason::Registry, mask_urls(&cause.to_string()).into())
            }
            Break::Setback(Setback::Unresolved(cause)) => self.stall(HoldReason::Output, cause),
            Break::Setback(Setback::Panicked(text)) => self.rule_on_panic(text, blame),
            Break::Setback(Setback::Failed(failure)) => self.rule_on_failure(failure, blame),
            Break::Setback(Setback::Invalid(invalid)) => {
                let reason = match invalid.kind() {
                    InvalidKind::UnknownSchema => Reason::UnknownSchema,
                    InvalidKind::Incompatible => Reason::Incompatible,
                    InvalidKind::Limit => Reason::Limit,
                    _ => Reason::Undecodable,
                };
                self.condemn(reason, Fault::Invalid(invalid), blame)
            }
        };
        (self.is_new, self.permit) = (false, None);
        if !matches!(ruling, Ruling::Wait(Delay::Hold { reason: HoldReason::Overload, .. })) {
            self.unpause();
        }
        ruling
    }

    /// Sits out the delay of a ruling on one record. `None` means another attempt, and `Some` the end of its trial.
    pub async fn carry_out(&mut self, mut ruling: Ruling, input: &mut Input) -> Result<Option<Diversion>, Exit> {
        if let Ruling::Wait(delay) = ruling {
            input.detach();
            let counts = delay.counts_attempt();
            let Some(sooner) = Box::pin(self.sit_out(delay)).await else {
                input.meta.attempt = input.meta.attempt.saturating_add(counts.into());
                return Ok(None);
            };
            ruling = sooner;
        }
        if let Ruling::Divert(diversion) = ruling { Ok(Some(diversion)) } else { Err(Exit::Closed) }
    }

    /// Sits out a delay. `Some` is a ruling that came meanwhile.
    pub async fn sit_out(&mut self, delay: Delay) -> Option<Ruling> {
        let lane = self.lane;
        let waited = match delay {
            Delay::Elsewhere => Ok(()),
            Delay::Lookup(wait) => {
                lane.look_ahead.notify_one();
                self.wait(wait).await
            }
            Delay::Hold { reason, detail, time } => {
                // Other keys go on while one is tried again, unless it keeps failing and memory is short: only a lane
                // that is held gives back the records that wait behind that key.
                let is_crowding = self.held.is_some() && lane.runtime.budget.opened().is_wanted();
                let alone = reason == HoldReason::Retrying && lane.runtime.spec.calls_per_partition > 1 && !is_crowding;
                let effects = if alone { 0 } else { NO_FETCH | NO_NEW };
                let asked = self.asked_until.map(|until| until.saturating_duration_since(Instant::now()));
                let asked = asked.map(|wait| format!("; asked to wait {:.0} s", wait.as_secs_f64()));
                lane.holds.keep(
                    &mut self.held,
                    reason,
                    effects,
                    detail + &asked.unwrap_or_default(),
                    Some(self.offset),
                );
                self.held.iter().for_each(|held| held.set_asked_until(self.asked_until));
                let ends_on_resume =
                    reason == HoldReason::MaxDeadLetters || (self.asked_until.is_some() && !time.is_zero());
                self.wait(async {
                    tokio::select! {
                        biased;
                        () = sleep(time), if !time.is_zero() => {}
                        () = lane.released.notified(), if ends_on_resume => {}
                        else => {}
                    }
                })
                .await
            }
        };
        waited.err().map(|cause| self.rule(cause, Blame::Alone))
    }

    fn rule_on_failure(&mut self, mut failure: Failure, blame: Blame) -> Ruling {
        let (lane, now) = (self.lane, Instant::now());
        let (spec, env) = (&lane.runtime.spec, &lane.runtime.env);
        if let Some(classify) = &spec.classify
            && let Err(text) = panics::contain(spec.redact_errors, || failure.classify(classify))
        {
            return self.rule_on_panic(text, blame);
        }
        let (kind, retry_after, fault) = (failure.kind(), failure.delay(), Fault::Failure(failure));
        self.asked_until = retry_after.map(|delay| now + delay);
        match kind {
            FailureKind::Permanent => {
                self.answered();
                self.condemn(Reason::Rejected, fault, blame)
            }
            FailureKind::Overloaded => {
                // A step that does not wait has asked for no permit, but its refusal counts all the same.
                self.permit.take().unwrap_or_else(|| lane.runtime.throttle.unasked()).refused(retry_after);
                let (was_probe, mut pause) = (self.probe.is_some(), lane.pause.lock());
                let before = pause.filter(|_| lane.holds.has(HoldReason::Overload));
                *pause = Some(Pause::after_refusal(before, was_probe, retry_after, now, |time| env.jitter(time)));
                (self.was_refused, self.probe) = (true, None);
                let detail = lane.describe(&fault);
                Ruling::Wait(Delay::Hold { reason: HoldReason::Overload, detail, time: Duration::ZERO })
            }
            FailureKind::NotReady if !spec.parking_lot.is_empty() => {
                self.answered();
                match Some(lane.role.next_parking()).filter(|next| *next < spec.parking_lot.len()) {
                    Some(_) if blame == Blame::Unknown => Ruling::Split,
                    Some(next) => Ruling::Divert(Diversion::park(next, fault)),
                    None => self.condemn(Reason::Exhausted, fault, blame),
                }
            }
            FailureKind::Transient | FailureKind::NotReady => {
                let failing = *self.failing.insert(Failing::once_more(self.failing, now));
                if let Some(time) = spec.retries.after(failing, lane.streak(), now) {
                    let time = env.jitter(time).max(retry_after.unwrap_or_default());
                    return Ruling::Wait(Delay::Hold {
                        reason: HoldReason::Retrying,
                        detail: lane.describe(&fault),
                        time,
                    });
                }
                let ruling = self.condemn(Reason::Exhausted, fault, blame);
                if matches!(ruling, Ruling::Divert(_)) {
                    lane.extend_streak(now);
                }
                ruling
            }
        }
    }

    fn rule_on_panic(&mut self, text: String, blame: Blame) -> Ruling {
        let fault = Fault::Panic(text);
        if let Some(journal) = self.lane.runtime.journal() {
            journal.note_panic(format!(
                "offset {} of {}: {}",
                self.offset,
                self.lane.partition,
                self.lane.describe(&fault)
            ));
        }
        self.condemn(Reason::Panic, fault, blame)
    }

    /// The record is bad. It becomes a dead letter if the policy has room for one.
    fn condemn(&mut self, reason: Reason, fault: Fault, blame: Blame) -> Ruling {
        let lane = self.lane;
        let hold = if blame == Blame::Unknown {
            return Ruling::Split;
        } else if lane.runtime.spec.dead_letters.mode == Mode::Hold {
            HoldReason::BadRecord
        } else if lane.allowance.as_ref().is_some_and(|allowance| !allowance.lock().spend(Instant::now())) {
            HoldReason::MaxDeadLetters
        } else {
            return Ruling::Divert(Diversion::dead_letter(reason, fault));
        };
        // The records before it in its batch need not wait.
        if blame == Blame::Named { Ruling::Split } else { self.stall(hold, lane.describe(&fault)) }
    }

    fn stall(&mut self, reason: HoldReason, detail: String) -> Ruling {
        let time = FIRST_STALL.saturating_mul(2u32.saturating_pow(self.stalls)).min(LONGEST_STALL);
        self.stalls = self.stalls.saturating_add(1);
        Ruling::Wait(Delay::Hold { reason, detail, time: self.lane.runtime.env.jitter(time) })
    }
}
