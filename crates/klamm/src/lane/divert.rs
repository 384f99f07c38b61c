//! The last step for a record: it is counted, and its dead letter, parked copy or ledger marker is written.

use std::fmt::{self, Display};

use klamm_dlq::{Cause, Origin, Reason, mask_urls};
use klamm_schema::Invalid;

use super::holds::{CLOSING, NO_CALL};
use super::{Exit, Input, Lane, Outlet, Placement, Role, last_resort};
use crate::testing::Outcome;
use crate::{Failure, exec};

/// A hold's detail is cut to this many characters, since it goes into logs and status.
const MAX_DETAIL: usize = 500;

/// What was wrong with a record.
pub(super) enum Fault {
    Invalid(Invalid),
    Failure(Failure),
    Panic(String),
    Crash,
    /// With who asked for it, and why.
    Skipped(String),
}

impl Fault {
    fn type_name(&self) -> &'static str {
        match self {
            Self::Invalid(invalid) => invalid.type_name(),
            Self::Failure(failure) => failure.type_name(),
            Self::Panic(_) => "Panic",
            Self::Crash => "Crash",
            Self::Skipped(_) => "Skipped",
        }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(invalid) => invalid.fmt(f),
            // Whatever shows or stores this text masks it.
            Self::Failure(failure) => Display::fmt(failure.error(), f),
            Self::Panic(text) | Self::Skipped(text) => f.write_str(text),
            Self::Crash => f.write_str("the process died twice while this record alone was running"),
        }
    }
}

/// Sets a record aside.
pub(super) struct Diversion {
    reason: Reason,
    fault: Fault,
    /// The parking lot's delay, if it is not to be a dead letter.
    parking: Option<usize>,
}

impl Diversion {
    pub fn dead_letter(reason: Reason, fault: Fault) -> Self {
        Self { reason, fault, parking: None }
    }

    pub fn park(delay: usize, fault: Fault) -> Self {
        Self { reason: Reason::Exhausted, fault, parking: Some(delay) }
    }
}

impl Lane {
    /// The record at `offset` was handled, or else dropped.
    #[inline]
    pub(super) fn count(&self, offset: i64, handled: bool) {
        if handled { &self.progress.handled } else { &self.progress.dropped }.add(1);
        if let Some(journal) = self.runtime.journal() {
            journal.settle(self, offset, if handled { Outcome::Handled } else { Outcome::Dropped });
        }
    }

    /// As [`count`](Self::count), with the ledger's marker if the record is a redriven one.
    #[inline]
    pub(super) async fn finish(&self, input: &Input, handled: bool) -> Result<(), Exit> {
        self.count(input.offset, handled);
        if let Some(envelope) = &input.envelope
            && let (Some(retry), Some(partition)) = (self.source.topics.retry(), envelope.ledger_partition())
        {
            // A copy with a marker is not handled again, so its output must be safe first.
            Box::pin(self.acknowledged(&self.output)).await?;
            Box::pin(self.room_for_letter()).await?;
            if let Some(marker) = self.scribe.lock().done(envelope, self.runtime.env.now_ms()) {
                self.letters.send(retry, Placement::Partition(partition), marker, input.offset);
            }
            self.mark_unparked(input.offset);
        }
        Ok(())
    }

    /// Keeps a parked copy from running again after the group is rewound.
    fn mark_unparked(&self, offset: i64) {
        if let (Role::Parked(_), Some(retry)) = (self.role, self.source.topics.retry()) {
            let partition = self.partition.partition;
            let mut scribe = self.scribe.lock();
            let marker = scribe.unparked(self.topic_id, partition, offset, self.runtime.env.now_ms());
            self.letters.send(retry, Placement::Partition(partition), marker, offset);
        }
    }

    pub(super) async fn divert(&self, input: &Input, diversion: Diversion) -> Result<(), Exit> {
        if !self.letters.has_room() {
            Box::pin(self.room_for_letter()).await?;
        }
        if self.is_void() {
            return Err(Exit::Closed);
        }
        self.write(input, &diversion);
        if matches!(self.role, Role::Parked(_)) && Box::pin(self.acknowledged(&self.letters)).await.is_ok() {
            self.mark_unparked(input.offset);
        }
        Ok(())
    }

    fn write(&self, input: &Input, Diversion { reason, fault, parking }: &Diversion) {
        let (topics, offset, now) = (&self.source.topics, input.offset, self.runtime.env.now_ms());
        if let Some(journal) = self.runtime.journal() {
            let dead_letter = || Outcome::DeadLettered { reason: reason.as_str(), error: self.describe(fault) };
            journal.settle(self, offset, parking.map_or_else(dead_letter, |_| Outcome::Parked));
        }
        let Some(dlq) = topics.dlq() else {
            tracing::warn!(partition = %self.partition, offset, "an operator skipped a record; it has no dead letter");
            return self.progress.dropped.add(1);
        };

        let (record, place) = (input.meta.raw(), input.meta.place());
        let origin = Origin::of(record, place.topic.clone(), place.topic_id, place.partition);
        let is_shown = !self.runtime.spec.redact_errors || matches!(fault, Fault::Skipped(_) | Fault::Crash);
        let schema_id = match fault {
            Fault::Invalid(invalid) => invalid.schema_id(),
            _ => self.runtime.spec.source.needs_registry.then(|| exec::schema_id(record)).flatten(),
        };
        let cause = Cause {
            reason: *reason,
            error: is_shown.then_some(fault),
            error_type: fault.type_name(),
            source: if let (Fault::Failure(failure), true) = (fault, is_shown) {
                failure.error().source()
            } else {
                None
            },
            schema_id: schema_id.as_ref().map(|id| id as &dyn Display),
            attempts: input.meta.attempt,
        };
        let (mut scribe, envelope) = (self.scribe.lock(), input.envelope.as_deref());
        let placement = Placement::Partition(origin.partition);
        if let Some((delay, parked)) = parking.and_then(|delay| topics.parked().get(delay)) {
            let due = now.saturating_add(delay.as_millis() as i64);
            self.letters.send(parked, placement, scribe.park(record, &origin, envelope, &cause, now, due), offset);
            return self.progress.parked.add(1);
        }
        let letter = scribe.dead_letter(record, &origin, envelope, &cause, now);
        self.letters.send(dlq, placement, letter, offset);
        let error = letter.optional_headers.iter().next().and_then(|(_, error)| error);
        let error = error.unwrap_or(fault.type_name().as_bytes());
        if let Some(unlogged) = self.progress.count_dead_letter(reason.as_str(), error, now) {
            let (partition, error) = (&self.partition, self.describe(fault));
            tracing::error!(%partition, offset, %reason, ?error, unlogged, dlq, "dead letter");
            if !self.runtime.env.is_simulated() {
                last_resort::report(format_args!("offset {offset} of {partition} went to {dlq}: {reason}: {error:?}"));
            }
        }
    }

    /// A lane that is closing waits too, unless it is held, as it is while its writes fail.
    async fn acknowledged(&self, outlet: &Outlet) -> Result<(), Exit> {
        let given_up = async {
            self.holds.until_any(CLOSING).await;
            self.holds.until_any(NO_CALL).await;
        };
        tokio::select! {
            biased;
            () = outlet.flush() => Ok(()),
            () = given_up => Err(Exit::Closed),
        }
    }

    async fn room_for_letter(&self) -> Result<(), Exit> {
        tokio::select! {
            biased;
            () = self.letters.room() => Ok(()),
            () = self.holds.until_any(CLOSING) => Err(Exit::Closed),
        }
    }

    /// A fault as logs and status may show it.
    pub(super) fn describe(&self, fault: &Fault) -> String {
        if self.runtime.spec.redact_errors {
            fault.type_name().to_owned()
        } else {
            mask_urls(&fault.to_string()).chars().take(MAX_DETAIL).collect()
        }
    }
}
