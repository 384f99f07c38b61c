//! One dead letter, whichever framework wrote it.

mod facts;
mod foreign;
mod located;

use std::fmt;

use klamm_client::batch::{HeaderBuf, RecordRef};

pub use self::facts::{Facts, Format};
pub(crate) use self::located::Located;
use crate::format::{LetterId, Stamp, original_headers};
use crate::reader::Stored;
use crate::state::State;

/// A dead letter and its state. It shares memory with the letters that were stored beside it.
#[derive(Clone)]
pub struct Letter {
    pub(crate) stored: Stored,
    pub(crate) id: LetterId,
    pub(crate) state: State,
    pub(crate) located: Option<Located>,
}

impl Letter {
    pub(crate) fn new(stored: Stored, id: LetterId, state: State) -> Self {
        Self { stored, id, state, located: None }
    }

    /// Its place.
    pub fn id(&self) -> LetterId {
        self.id
    }

    /// What has become of it.
    pub fn state(&self) -> State {
        self.state
    }

    /// When it was written, in milliseconds since 1970, unless [`Facts::is_undated`].
    pub fn timestamp(&self) -> i64 {
        self.record().timestamp
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key
    }

    /// The record's value.
    pub fn value(&self) -> Option<&[u8]> {
        self.record().value
    }

    /// The names and values of the headers that the record had before it failed, in order.
    pub fn headers(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        self.original_headers().as_headers().iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect()
    }

    /// The record as it is stored. Its timestamp is the time of the failure.
    #[doc(hidden)]
    pub fn record(&self) -> RecordRef<'_> {
        self.stored.record()
    }

    /// Reads its headers.
    pub fn facts(&self) -> Facts<'_> {
        let record = self.record();
        match &self.located {
            Some(located) => located.facts(record.headers.encoded()),
            None => Facts::read(record, &Stamp::read(record.headers)),
        }
    }

    /// The headers that the record had before it failed.
    #[doc(hidden)]
    pub fn original_headers(&self) -> HeaderBuf {
        let (stored, mut original) = (self.record().headers, HeaderBuf::default());
        if self.located.is_some() || Stamp::read(stored).is_ours() {
            original_headers(stored, &mut original);
        } else {
            let format = foreign::read(stored).format;
            stored
                .iter()
                .filter(|(name, _)| !foreign::is_added(format, name))
                .for_each(|(name, value)| original.push(name, value));
        }
        original
    }

    /// The record as it was before it failed. `headers` is [`Letter::original_headers`].
    pub(crate) fn original<'a>(&'a self, headers: &'a HeaderBuf) -> RecordRef<'a> {
        RecordRef { headers: headers.as_headers(), ..self.record() }
    }

    /// A copy that keeps no other letter in memory.
    pub fn detached(&self) -> Self {
        Self { stored: self.stored.detached(), located: self.located.clone(), ..*self }
    }
}

/// It shows no payload.
impl fmt::Debug for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter").field("id", &self.id).field("state", &self.state).finish_non_exhaustive()
    }
}

impl<'a> Facts<'a> {
    pub(crate) fn read(record: RecordRef<'a>, stamp: &Stamp<'a>) -> Self {
        if !stamp.is_ours() {
            let facts = foreign::read(record.headers);
            let keeps_time = matches!(facts.format, Format::Connect | Format::Streams | Format::Bare);
            let is_undated = record.timestamp < 0 || (keeps_time && !record.append_time);
            return Self { redrives: facts.redrives.max(stamp.redrives()), is_undated, ..facts };
        }
        Self {
            format: Format::Klamm,
            origin: stamp.origin(),
            group: stamp.group.text(),
            retry_topic: stamp.retry_topic.text(),
            reason: stamp.reason.text().unwrap_or(foreign::UNKNOWN),
            error: stamp
                .error
                .text()
                .map_or_else(|| String::from_utf8_lossy(stamp.error.0.unwrap_or_default()), Into::into),
            error_type: stamp.error_type.text(),
            trace: stamp.trace.text(),
            schema_id: stamp.schema_id.text(),
            first_failure: stamp.first_failure.time(),
            attempts: stamp.attempts.parse(),
            redrives: stamp.redrives(),
            previous: stamp.previous(),
            edited: stamp.is_edited(),
            is_undated: record.timestamp < 0,
        }
    }
}
