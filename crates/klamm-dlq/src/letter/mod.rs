//! One dead letter, whichever framework wrote it.

mod facts;
mod foreign;
mod located;
mod studied;

use std::fmt;

use klamm_client::batch::{HeaderBuf, RecordRef};

pub use self::facts::{Facts, Format};
use self::located::Located;
pub(crate) use self::studied::Studied;
use crate::format::{LetterId, Stamp, original_headers};
use crate::reader::{Note, Stored};
use crate::state::State;

/// A dead letter and its state. It shares memory with the letters that were stored beside it.
#[derive(Clone)]
pub struct Letter {
    pub(crate) stored: Stored,
    pub(crate) id: LetterId,
    pub(crate) state: State,
    pub(crate) studied: Option<Note<Studied>>,
}

impl Letter {
    pub(crate) fn new(stored: Stored, id: LetterId, state: State) -> Self {
        Self { stored, id, state, studied: None }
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
        Facts::of(self.record(), self.located())
    }

    /// Whether a scan has found that this release understands it.
    pub(crate) fn is_readable(&self) -> bool {
        self.studied.as_ref().is_some_and(|studied| studied.is_readable)
    }

    fn located(&self) -> Option<&Located> {
        self.studied.as_ref()?.located.as_ref()
    }

    /// The headers that the record had before it failed.
    #[doc(hidden)]
    pub fn original_headers(&self) -> HeaderBuf {
        let (stored, mut original) = (self.record().headers, HeaderBuf::default());
        if self.located().is_some() || Stamp::read(stored).is_ours() {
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
        let studied = self.studied.as_deref().cloned().map(Note::single);
        Self { stored: self.stored.detached(), studied, ..*self }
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
        Self::stamped(record, stamp)
    }

    /// From the headers where `located` has not read them already.
    #[inline]
    pub(crate) fn of(record: RecordRef<'a>, located: Option<&'a Located>) -> Self {
        match located {
            Some(located) => located.facts(record.headers.encoded()),
            None => Self::read(record, &Stamp::read(record.headers)),
        }
    }
}
