//! What a record on a retry or parked topic stands for.

use std::sync::Arc;
use std::time::Duration;

use klamm_client::batch::{HeaderBuf, RecordRef, Slot};
use klamm_dlq::{Envelope, Finished, original_headers};
use tokio::time::sleep;

use super::holds::{CLOSING, NO_FETCH};
use super::{Exit, Lane, Role};
use crate::HoldReason;
use crate::record::{Meta, Place, Shared};

const LEDGER_BACKOFF: Duration = Duration::from_secs(2);

pub(super) enum Entry {
    /// A record to handle, as it first was.
    Record(Meta, Box<Envelope>),
    /// Nothing for the pipeline to do.
    Marker,
    NotDue(Duration),
    Unreadable(String),
}

pub(super) struct Entries {
    /// Copies past the commit that have settled before: the commit lagged, has expired, or was rewound.
    finished: Option<Finished>,
    headers: HeaderBuf,
    has_warned: bool,
}

impl Entries {
    pub async fn new(lane: &Lane) -> Result<Self, Exit> {
        let finished = tokio::select! {
            biased;
            () = lane.holds.until_any(CLOSING) => return Err(Exit::Closed),
            finished = Box::pin(read_ledger(lane)) => finished,
        };
        Ok(Self { finished, headers: HeaderBuf::default(), has_warned: false })
    }

    pub fn read(&mut self, lane: &Lane, batch: &Arc<Shared>, slot: &Slot) -> Entry {
        let mut record = batch.batch.record(slot);
        let envelope = match Envelope::read(record.headers) {
            Ok(envelope) => envelope,
            Err(unreadable) => return Entry::Unreadable(unreadable.to_string()),
        };
        if !envelope.is_copy() || self.finished.as_ref().is_some_and(|finished| finished.contains(slot.offset)) {
            return Entry::Marker;
        }
        if let Some(owner) = envelope.group.as_ref().filter(|group| **group != lane.runtime.spec.source.group) {
            if !std::mem::replace(&mut self.has_warned, true) {
                let (partition, offset) = (&lane.partition, slot.offset);
                tracing::warn!(%partition, offset, ?owner, "passing over another group's records");
            }
            return Entry::Marker;
        }
        if let Role::Parked(_) = lane.role
            && let Some(wait @ 1..) = envelope.due.map(|due| due.saturating_sub(lane.runtime.env.now_ms()))
        {
            return Entry::NotDue(Duration::from_millis(wait.unsigned_abs()));
        }

        let mut place = Place { redrives: envelope.redrives, edited: envelope.edited, ..batch.place.clone() };
        if let Some(origin) = &envelope.origin {
            (place.topic, place.topic_id, place.partition) = (origin.topic.clone(), origin.topic_id, origin.partition);
            original_headers(record.headers, &mut self.headers);
            let (offset, timestamp, append_time) = (origin.offset, origin.timestamp, origin.append_time);
            record = RecordRef { offset, timestamp, append_time, headers: self.headers.as_headers(), ..record };
        }
        Entry::Record(Meta::owned(record, place), Box::new(envelope))
    }
}

async fn read_ledger(lane: &Lane) -> Option<Finished> {
    let ledgers = &lane.runtime.kafka().filter(|_| lane.start < lane.end)?.ledgers;
    let (topics, partition) = (&lane.source.topics, lane.partition.partition);
    let mut held = None;
    loop {
        let finished = match lane.role {
            Role::Retry => ledgers.finished_redrives(topics, partition, lane.start).await,
            _ => ledgers.finished_parked(topics, lane.topic_id, partition, lane.start..lane.end).await,
        };
        match finished {
            Ok(finished) => return Some(finished),
            Err(error) => lane.holds.keep(&mut held, HoldReason::Fetch, NO_FETCH, error.to_string(), None),
        }
        sleep(lane.runtime.env.jitter(LEDGER_BACKOFF)).await;
    }
}
