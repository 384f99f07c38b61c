//! What a dead letter's headers say, whichever framework wrote them.

use std::borrow::Cow;

use klamm_client::batch::RecordRef;

use crate::format::{LetterId, Origin, Stamp};

/// The reason of a letter that gives none.
pub(super) const UNKNOWN: &str = "unknown";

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

impl Facts<'_> {
    /// The message, or the error's type where the message was redacted.
    pub fn message(&self) -> &str {
        if self.error.is_empty() { self.error_type.unwrap_or_default() } else { &self.error }
    }
}

impl<'a> Facts<'a> {
    /// Of a letter in klamm's format.
    pub(super) fn stamped(record: RecordRef<'a>, stamp: &Stamp<'a>) -> Self {
        Self {
            format: Format::Klamm,
            origin: stamp.origin(),
            group: stamp.group.text(),
            retry_topic: stamp.retry_topic.text(),
            reason: stamp.reason.text().unwrap_or(UNKNOWN),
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
