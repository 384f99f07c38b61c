//! What a record on a retry or parked topic stands for.

use std::time::Duration;

use klamm_client::batch::{HeaderBuf, RecordRef};
use klamm_dlq::{Envelope, Finished, Unreadable, original_headers};
use tokio::time::sleep;

use super::feed::Feed;
use crate::HoldReason;
use crate::assignment::{Assigned, Role};
use crate::holds::NO_FETCH;
use crate::input::Input;
use crate::record::{Meta, Place};

const LEDGER_BACKOFF: Duration = Duration::from_secs(2);

pub(super) enum Entry {
    /// A record to handle, as it first was.
    Record(Input),
    /// Nothing for the pipeline to do.
    Marker,
    NotDue(Duration),
    Unreadable(String),
}

pub(super) struct Entries {
    /// Copies past the commit that have settled before: the commit lagged, has expired, or was rewound.
    finished: Finished,
    has_warned: bool,
}

impl Entries {
    /// Reads the ledger, for as long as that takes.
    pub async fn new(feed: &Feed<'_>) -> Self {
        let Feed { context, view, holds, .. } = feed;
        let offsets = view.outbox.passed()..view.end;
        let mut finished = Finished::default();
        let mut held = None;
        while !offsets.is_empty() {
            match context.logs.finished(view.assigned(), &view.source.topics, offsets.clone()).await {
                Ok(found) => {
                    finished = found;
                    break;
                }
                Err(error) => holds.keep(&mut held, HoldReason::Fetch, NO_FETCH, error.to_string(), None),
            }
            sleep(context.env.jitter(LEDGER_BACKOFF)).await;
        }
        Self { finished, has_warned: false }
    }

    pub fn read(&mut self, feed: &Feed<'_>, record: RecordRef<'_>) -> Entry {
        let assigned = feed.view.assigned();
        let envelope = match Envelope::read(record.headers) {
            Ok(envelope) => envelope,
            Err(unreadable) => return Entry::Unreadable(unreadable.to_string()),
        };
        if let Some(keys) = feed.settler.keys.filter(|_| assigned.role == Role::Retry)
            && envelope.group.as_ref().is_none_or(|group| *group == feed.context.spec.source.group)
        {
            keys.obey(&envelope);
        }
        if !envelope.is_copy() || self.finished.contains(record.offset) {
            return Entry::Marker;
        }
        if let Some(owner) = envelope.group.as_ref().filter(|group| **group != feed.context.spec.source.group) {
            if !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(partition = %assigned.partition, record.offset, ?owner, "passing over another group's records");
            }
            return Entry::Marker;
        }
        if let Role::Parked(_) = assigned.role
            && let Some(wait @ 1..) = envelope.due.map(|due| due.saturating_sub(feed.context.env.now_ms()))
        {
            return Entry::NotDue(Duration::from_millis(wait.unsigned_abs()));
        }
        Entry::Record(copied(assigned, record, Some(envelope)))
    }
}

/// Where the records of a feed are, unless an envelope says otherwise.
pub(super) fn place(Assigned { partition, topic_id, .. }: &Assigned) -> Place {
    Place { topic: partition.topic.clone(), partition: partition.partition, topic_id: *topic_id, ..Place::default() }
}

/// A record of any feed as user code saw it, in memory of its own.
pub(super) fn input(assigned: &Assigned, record: RecordRef<'_>) -> Result<Input, Unreadable> {
    let envelope = (assigned.role != Role::Source).then(|| Envelope::read(record.headers)).transpose()?;
    Ok(copied(assigned, record, envelope))
}

pub(super) fn copied(assigned: &Assigned, stored: RecordRef<'_>, envelope: Option<Envelope>) -> Input {
    let mut place = place(assigned);
    let mut record = stored;
    let mut headers = HeaderBuf::default();
    if let Some(envelope) = &envelope {
        place.redrives = envelope.redrives;
        place.edited = envelope.edited;
    }
    if let Some(origin) = envelope.as_ref().and_then(|envelope| envelope.origin.as_ref()) {
        place = Place { topic: origin.topic.clone(), topic_id: origin.topic_id, partition: origin.partition, ..place };
        original_headers(stored.headers, &mut headers);
        record = RecordRef {
            offset: origin.offset,
            timestamp: origin.timestamp,
            append_time: origin.append_time,
            headers: headers.as_headers(),
            ..stored
        };
    }
    Input { envelope: envelope.map(Box::new), ..Input::new(Meta::owned(record, place), stored.offset) }
}
