//! One dead letter, whichever framework wrote it.

mod foreign;

use std::borrow::Cow;
use std::fmt;

use klamm_client::batch::{HeaderBuf, RecordRef};

use crate::format::{LetterId, Origin, Stamp, original_headers};
use crate::ledger::State;
use crate::read::Stored;

/// Who wrote a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A klamm pipeline.
    Klamm,
    /// Spring Kafka, or Spring Cloud Stream.
    Spring,
    /// Kafka Connect.
    Connect,
    /// Kafka Streams.
    Streams,
    /// SmallRye Reactive Messaging, as in Quarkus.
    SmallRye,
    /// No header says. Kafka Connect writes such letters by default.
    #[default]
    Bare,
}

impl Format {
    /// Its name in output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Klamm => "klamm",
            Self::Spring => "spring",
            Self::Connect => "connect",
            Self::Streams => "streams",
            Self::SmallRye => "smallrye",
            Self::Bare => "bare",
        }
    }
}

/// A dead letter and its state. It shares memory with the letters that were stored beside it.
#[derive(Clone)]
pub struct Letter {
    pub(crate) stored: Stored,
    pub(crate) id: LetterId,
    pub(crate) state: State,
}

/// What a dead letter's headers say. All of it is text from outside.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts<'a> {
    /// Who wrote it.
    pub format: Format,
    /// Where the record came from.
    pub origin: Option<Origin>,
    /// The group, or the connector, that failed.
    pub group: Option<&'a str>,
    /// Where its redrives go.
    pub retry_topic: Option<&'a str>,
    /// One of klamm's reasons, known to this release or not. Other frameworks' are `undecodable`, `failed` or `unknown`.
    pub reason: &'a str,
    /// The error's message.
    pub error: Cow<'a, str>,
    /// The error's type.
    pub error_type: Option<&'a str>,
    /// The error's causes, or a stack trace.
    pub trace: Option<&'a str>,
    /// The payload's schema id.
    pub schema_id: Option<&'a str>,
    /// When the record first failed, in milliseconds since 1970.
    pub first_failure: Option<i64>,
    /// The attempts made before this letter was written.
    pub attempts: Option<u32>,
    /// How often the record had been redriven.
    pub redrives: u32,
    /// The letter whose redrive led to this one.
    pub previous: Option<LetterId>,
    /// Whether an operator has changed the payload.
    pub edited: bool,
    /// Whether nothing says when it failed. Connect and Streams give a letter the timestamp of its source record,
    /// so the failure was then or at any later time.
    pub is_undated: bool,
}

impl Letter {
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
        Facts::read(self.record(), &Stamp::read(self.record().headers))
    }

    /// The headers that the record had before it failed.
    #[doc(hidden)]
    pub fn original_headers(&self) -> HeaderBuf {
        let (stored, mut original) = (self.record().headers, HeaderBuf::default());
        if Stamp::read(stored).is_ours() {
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
        Self { stored: self.stored.detached(), ..*self }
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
            error: stamp.error.0.map(String::from_utf8_lossy).unwrap_or_default(),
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

    /// The message, or the error's type where the message was redacted.
    pub fn message(&self) -> &str {
        if self.error.is_empty() { self.error_type.unwrap_or_default() } else { &self.error }
    }
}

/// It shows no payload.
impl fmt::Debug for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter").field("id", &self.id).field("state", &self.state).finish_non_exhaustive()
    }
}
