//! Writes the format. A flood of dead letters passes through here, so nothing is allocated for each.

use std::error::Error;
use std::fmt::Display;
use std::iter::successors;

use klamm_client::batch::{HeaderBuf, Headers, RecordRef};
use klamm_client::produce::Outgoing;
use uuid::Uuid;

use super::id::topic_id;
use super::text::{Clock, Sheet, append_masked};
use super::{
    APPEND_TIME, Action, CREATE_TIME, Envelope, Follower, LetterId, MAX_NAME_BYTES, Origin, Reason, VERSION, escape,
    limit, name,
};

/// Why a record failed. Each text is cut to a fixed length.
#[derive(Clone, Copy)]
pub struct Cause<'a> {
    /// The kind of failure.
    pub reason: Reason,
    /// The message; `None` where errors are redacted.
    pub error: Option<&'a dyn Display>,
    /// The name of the error's type; left out if empty.
    pub error_type: &'a str,
    /// The error's first cause. It and the next two are stored, one a line.
    pub source: Option<&'a (dyn Error + 'static)>,
    /// The payload's schema id, where known.
    pub schema_id: Option<&'a dyn Display>,
    /// The attempts made since the record was read. Those made before it was parked are added.
    pub attempts: u32,
}

/// Turns records into dead letters and ledger entries for one group.
#[derive(Clone, Debug)]
pub struct RecordBuilder {
    /// The headers that are the same on every record.
    constant: HeaderBuf,
    /// The header that tells the retry topic from a later one of its name.
    ledger: Sheet,
    /// The source partition last written about, and the headers that name it.
    source: Option<Origin>,
    source_sheet: Sheet,
    sheet: Sheet,
    /// What may be dropped when a record would otherwise be too large.
    diagnostics: Sheet,
    now: Clock,
    first_failure: Clock,
    name: Vec<u8>,
}

impl RecordBuilder {
    /// A builder for `group`, whose redrives go to `retry_topic`.
    pub fn new(group: &str, retry_topic: Option<&str>) -> Self {
        let mut constant = Sheet::default();
        constant.word(name::VERSION, VERSION);
        if !group.is_empty() {
            constant.text(name::GROUP, group, limit::GROUP);
        }
        if let Some(topic) = retry_topic {
            constant.text(name::RETRY_TOPIC, topic, MAX_NAME_BYTES);
        }
        Self {
            constant: constant.headers,
            ledger: Sheet::default(),
            source: None,
            source_sheet: Sheet::default(),
            sheet: Sheet::default(),
            diagnostics: Sheet::default(),
            now: Clock::default(),
            first_failure: Clock::default(),
            name: Vec::new(),
        }
    }

    /// Names the retry topic's id in the letters from now on.
    pub fn set_retry_topic_id(&mut self, id: Uuid) {
        self.ledger.headers.clear();
        if !id.is_nil() {
            self.ledger.display(name::RETRY_TOPIC_ID, &topic_id(&id), MAX_NAME_BYTES);
        }
    }

    /// The dead letter for `record`, which has the original key, value and headers. `envelope` is what it came with
    /// from the retry topic or a parked topic.
    pub fn dead_letter<'a>(
        &'a mut self,
        record: RecordRef<'a>,
        origin: &Origin,
        envelope: Option<&Envelope>,
        cause: &Cause<'_>,
        now_ms: i64,
    ) -> Outgoing<'a> {
        self.begin(record.headers, Some(origin), now_ms);
        self.sheet.headers.extend(self.ledger.headers.as_headers());
        self.sheet.word(name::REASON, cause.reason.as_str());
        self.failure(envelope, cause, now_ms);
        self.finish(Some(record), now_ms)
    }

    /// The parked copy of `record`. The cause's reason is not stored, since the record is not a dead letter.
    pub fn park<'a>(
        &'a mut self,
        record: RecordRef<'a>,
        origin: &Origin,
        envelope: Option<&Envelope>,
        cause: &Cause<'_>,
        now_ms: i64,
        due_ms: i64,
    ) -> Outgoing<'a> {
        self.begin(record.headers, Some(origin), now_ms);
        self.sheet.word(name::ACTION, Action::Park.as_str());
        self.sheet.number(name::DUE, due_ms);
        self.failure(envelope, cause, now_ms);
        self.finish(Some(record), now_ms)
    }

    /// The deferred copy of `record`. It keeps what a redriven or parked one came with.
    pub fn defer<'a>(
        &'a mut self,
        record: RecordRef<'a>,
        origin: &Origin,
        envelope: Option<&Envelope>,
        follower: Follower,
        now_ms: i64,
    ) -> Outgoing<'a> {
        self.begin(record.headers, Some(origin), now_ms);
        self.sheet.word(name::ACTION, Action::Defer.as_str());
        self.sheet.display(name::BLOCK, &follower, MAX_NAME_BYTES);
        if let Some(Envelope { first_failure: Some(first), attempts, .. }) = envelope {
            self.sheet.word(name::FIRST_FAILURE, self.first_failure.format(*first));
            self.sheet.number(name::ATTEMPTS, *attempts);
        }
        self.lineage(envelope);
        self.finish(Some(record), now_ms)
    }

    /// The marker for a copy that succeeded, unless it stands for no dead letter. It belongs in
    /// [`Envelope::ledger_partition`].
    pub fn done(&mut self, copy: &Envelope, now_ms: i64) -> Option<Outgoing<'_>> {
        if copy.redrives == 0 || (copy.origin.is_none() && copy.previous.is_none()) {
            return None;
        }
        self.begin(Headers::default(), copy.origin.as_ref(), now_ms);
        self.sheet.word(name::ACTION, Action::Done.as_str());
        if let Some(first) = copy.first_failure {
            self.sheet.word(name::FIRST_FAILURE, self.first_failure.format(first));
        }
        self.lineage(Some(copy));
        Some(self.finish(None, now_ms))
    }

    /// The marker for a parked copy that has settled, in whatever way.
    pub fn unparked(&mut self, topic_id: Uuid, partition: i32, offset: i64, now_ms: i64) -> Outgoing<'_> {
        self.marker(name::PARKED, LetterId { topic_id, partition, offset }, now_ms)
    }

    /// The marker that says that the letters before `kept` were closed, and have been removed.
    pub(crate) fn trimmed(&mut self, kept: LetterId, now_ms: i64) -> Outgoing<'_> {
        self.marker(name::TRIMMED, kept, now_ms)
    }

    /// Every release passes over a `done` that names no letter.
    fn marker(&mut self, header: &str, place: LetterId, now_ms: i64) -> Outgoing<'_> {
        self.begin(Headers::default(), None, now_ms);
        self.sheet.word(name::ACTION, Action::Done.as_str());
        self.sheet.display(header, &place, MAX_NAME_BYTES);
        self.finish(None, now_ms)
    }

    /// An operator's entry: a copy of `record`, or else a marker.
    pub(crate) fn entry<'a>(
        &'a mut self,
        record: Option<RecordRef<'a>>,
        entry: &Envelope,
        now_ms: i64,
    ) -> Outgoing<'a> {
        self.begin(record.map(|record| record.headers).unwrap_or_default(), entry.origin.as_ref(), now_ms);
        if let Some(action) = entry.action {
            self.sheet.word(name::ACTION, action.as_str());
        }
        if let Some(first) = entry.first_failure {
            self.sheet.word(name::FIRST_FAILURE, self.first_failure.format(first));
        }
        self.lineage(Some(entry));
        if let Some(unblock) = &entry.unblock {
            self.sheet.display(name::UNBLOCK, unblock, MAX_NAME_BYTES);
        }
        if let Some(operator) = &entry.operator {
            self.sheet.text(name::OPERATOR, operator, limit::OPERATOR);
        }
        if let Some(note) = &entry.note {
            self.sheet.text(name::NOTE, note, limit::NOTE);
        }
        self.finish(record, now_ms)
    }

    fn begin(&mut self, original: Headers<'_>, origin: Option<&Origin>, now_ms: i64) {
        self.sheet.headers.clear();
        self.diagnostics.headers.clear();
        escape(original, &mut self.sheet.headers, &mut self.name);
        self.sheet.headers.extend(self.constant.as_headers());
        if let Some(origin) = origin {
            self.name_source(origin);
            self.sheet.headers.extend(self.source_sheet.headers.as_headers());
            self.sheet.number(name::OFFSET, origin.offset);
            self.sheet.number(name::ORIGINAL_TIMESTAMP, origin.timestamp);
            self.sheet.word(name::TIMESTAMP_TYPE, if origin.append_time { APPEND_TIME } else { CREATE_TIME });
        }
        self.sheet.word(name::TIMESTAMP, self.now.format(now_ms));
    }

    fn name_source(&mut self, origin: &Origin) {
        let same = |last: &Origin| {
            last.partition == origin.partition && last.topic_id == origin.topic_id && last.topic == origin.topic
        };
        if self.source.as_ref().is_some_and(same) {
            return;
        }
        self.source = Some(origin.clone());
        self.source_sheet.headers.clear();
        self.source_sheet.text(name::TOPIC, &origin.topic, MAX_NAME_BYTES);
        self.source_sheet.display(name::TOPIC_ID, &topic_id(&origin.topic_id), MAX_NAME_BYTES);
        self.source_sheet.number(name::PARTITION, origin.partition);
    }

    fn failure(&mut self, envelope: Option<&Envelope>, cause: &Cause<'_>, now_ms: i64) {
        let first = envelope.and_then(|envelope| envelope.first_failure).unwrap_or(now_ms);
        self.sheet.word(name::FIRST_FAILURE, self.first_failure.format(first));
        self.sheet
            .number(name::ATTEMPTS, envelope.map_or(0, |earlier| earlier.attempts).saturating_add(cause.attempts));
        self.lineage(envelope);
        if let Some(id) = cause.schema_id {
            self.sheet.display(name::SCHEMA_ID, id, limit::SCHEMA_ID);
        }
        if !cause.error_type.is_empty() {
            self.sheet.text(name::ERROR_TYPE, cause.error_type, limit::ERROR_TYPE);
        }
        if let Some(error) = cause.error {
            self.diagnostics.compose(name::ERROR, |text| append_masked(text, error, limit::ERROR));
        }
        if cause.source.is_some() {
            self.diagnostics.compose(name::TRACE, |trace| {
                for (index, source) in successors(cause.source, |&error| error.source()).take(limit::CAUSES).enumerate()
                {
                    trace.extend((index > 0).then_some('\n'));
                    append_masked(trace, &source, limit::CAUSE);
                }
            });
        }
    }

    /// What stays with a record from one pass to the next.
    fn lineage(&mut self, envelope: Option<&Envelope>) {
        self.sheet.number(name::REDRIVES, envelope.map_or(0, |envelope| envelope.redrives));
        if let Some(previous) = envelope.and_then(|envelope| envelope.previous) {
            self.sheet.display(name::PREVIOUS, &previous, MAX_NAME_BYTES);
        }
        if envelope.is_some_and(|envelope| envelope.edited) {
            self.sheet.word(name::EDITED, "true");
        }
    }

    fn finish<'a>(&'a self, record: Option<RecordRef<'a>>, now_ms: i64) -> Outgoing<'a> {
        Outgoing {
            timestamp: now_ms,
            key: record.and_then(|record| record.key),
            value: record.and_then(|record| record.value),
            headers: self.sheet.headers.as_headers(),
            optional_headers: self.diagnostics.headers.as_headers(),
        }
    }
}
