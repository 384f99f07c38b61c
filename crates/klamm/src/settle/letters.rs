//! Writes one feed's dead letters, parked and deferred copies, and ledger entries.

use std::fmt::Display;

use klamm_client::env::Env;
use klamm_client::produce::Destination;
use klamm_dlq::{Cause, Follower, Origin, Reason, RecordBuilder};
use parking_lot::Mutex;

use super::Counters;
use crate::assignment::{Assigned, Role, SourceTopic};
use crate::commit::Outbox;
use crate::fault::Fault;
use crate::input::Input;
use crate::last_resort;
use crate::policy::Fate;
use crate::record::schema_id;
use crate::spec::Spec;

pub(crate) struct Letters<'a> {
    spec: &'a Spec,
    source: &'a SourceTopic,
    outbox: &'a Outbox,
    env: &'a Env,
    builder: Mutex<RecordBuilder>,
}

impl<'a> Letters<'a> {
    pub fn new(spec: &'a Spec, source: &'a SourceTopic, outbox: &'a Outbox, env: &'a Env) -> Self {
        let mut builder = RecordBuilder::new(&spec.source.group, source.topics.retry());
        if let Some(id) = outbox.assigned.retry_topic_id {
            builder.set_retry_topic_id(id);
        }
        Self { spec, source, outbox, env, builder: Mutex::new(builder) }
    }

    pub(super) fn write(&self, input: &Input, fate: Fate, fault: &Fault, counters: &Counters) {
        let partition = &self.outbox.assigned.partition;
        let offset = input.offset;
        let Some(dlq) = self.source.topics.dlq().and_then(|dlq| self.source.destination(dlq)) else {
            tracing::warn!(%partition, offset, "an operator skipped a record; it has no dead letter");
            return counters.dropped.add(1);
        };

        let record = input.meta.raw();
        let place = input.meta.place();
        let origin = Origin::of(record, place.topic.clone(), place.topic_id, place.partition);
        let is_shown = !(self.spec.redact_errors && fault.may_quote_record());
        let schema_id = match fault {
            Fault::Invalid(invalid) => invalid.schema_id(),
            _ => self.spec.source.needs_registry.then(|| schema_id(record)).flatten(),
        };
        let (reason, parked) = match fate {
            Fate::DeadLetter(reason) => (reason, None),
            Fate::Parked(delay) => (Reason::Exhausted, self.source.topics.parked().get(delay)),
            Fate::Deferred => return,
        };
        let cause = Cause {
            reason,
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
        let now = self.env.now_ms();
        let envelope = input.envelope.as_deref();
        let mut builder = self.builder.lock();
        if let Some((delay, topic)) = parked.and_then(|(delay, name)| Some((delay, self.source.destination(name)?))) {
            let due = now.saturating_add(delay.as_millis() as i64);
            let copy = builder.park(record, &origin, envelope, &cause, now, due);
            return self.outbox.letters.send(topic, origin.partition, &copy, offset);
        }
        let letter = builder.dead_letter(record, &origin, envelope, &cause, now);
        self.outbox.letters.send(dlq, origin.partition, &letter, offset);
        let error = letter.optional_headers.iter().next().and_then(|(_, error)| error);
        if let Some(unlogged) =
            counters.count_dead_letter(reason.as_str(), error.unwrap_or(fault.type_name().as_bytes()), now)
        {
            let error = fault.describe(self.spec.redact_errors);
            let dlq = dlq.name();
            tracing::error!(%partition, offset, %reason, ?error, unlogged, dlq, "dead letter");
            if !self.env.is_simulated() {
                last_resort::report(format_args!("offset {offset} of {partition} went to {dlq}: {reason}: {error:?}"));
            }
        }
    }

    pub(super) fn defer(&self, input: &Input, topic: &Destination, partition: i32, follower: Follower) {
        let record = input.meta.raw();
        let place = input.meta.place();
        let origin = Origin::of(record, place.topic.clone(), place.topic_id, place.partition);
        let mut builder = self.builder.lock();
        let copy = builder.defer(record, &origin, input.envelope.as_deref(), follower, self.env.now_ms());
        self.outbox.letters.send(
            topic,
            Follower::partition(partition, Follower::lane(follower.number)),
            &copy,
            input.offset,
        );
    }

    pub(super) fn describe(&self, fault: &Fault) -> String {
        fault.describe(self.spec.redact_errors)
    }

    /// Closes the letter that a copy was made from.
    pub(super) fn mark_done(&self, copy: &Input) {
        if let Some((retry, envelope)) = self.retry().zip(copy.envelope.as_deref())
            && let Some(partition) = envelope.ledger_partition()
            && let Some(marker) = self.builder.lock().done(envelope, self.env.now_ms())
        {
            self.outbox.letters.send(retry, partition, &marker, copy.offset);
        }
    }

    /// Keeps a parked copy from running again after the group is rewound.
    pub(super) fn mark_unparked(&self, offset: i64) {
        let Assigned { partition, topic_id, role, .. } = &self.outbox.assigned;
        if let (Role::Parked(_), Some(retry)) = (role, self.retry()) {
            let mut builder = self.builder.lock();
            let marker = builder.unparked(*topic_id, partition.partition, offset, self.env.now_ms());
            self.outbox.letters.send(retry, partition.partition, &marker, offset);
        }
    }

    fn retry(&self) -> Option<&Destination> {
        self.source.destination(self.source.topics.retry()?)
    }
}
