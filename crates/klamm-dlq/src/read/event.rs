//! The steps of a record's history.

use std::fmt;

use klamm_client::batch::{HeaderBuf, RecordRef};

use crate::format::{Action, LetterId};

/// One step in a record's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When, in milliseconds since 1970.
    pub time: i64,
    /// What was done; `None` where the record became a dead letter.
    pub action: Option<Action>,
    /// The letter that was written, or acted on.
    pub letter: Option<LetterId>,
    /// The reason and error of a dead letter, or an operator's note.
    pub detail: String,
    /// Who acted.
    pub operator: Option<String>,
    /// Whether the payload had been changed by then.
    pub edited: bool,
    /// The topic that the record was sent to, in place of its retry topic.
    pub to: Option<String>,
    /// What a repair changed in this step.
    pub change: Option<Change>,
}

/// A record before and after a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The letter's record; `None` if that letter has left the DLQ.
    pub before: Option<Contents>,
    /// What was written in its place.
    pub after: Contents,
}

/// The parts of a record that a repair can change.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// Its value.
    pub value: Option<Vec<u8>>,
    pub(super) headers: HeaderBuf,
}

impl Contents {
    pub(crate) fn new(record: RecordRef<'_>, headers: HeaderBuf) -> Self {
        Self { key: record.key.map(Into::into), value: record.value.map(Into::into), headers }
    }

    /// The names and values of its own headers, in order.
    pub fn headers(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        self.headers.as_headers().iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect()
    }

    /// As a record with no place or time.
    #[doc(hidden)]
    pub fn record(&self) -> RecordRef<'_> {
        let headers = self.headers.as_headers();
        RecordRef { key: self.key.as_deref(), value: self.value.as_deref(), headers, ..RecordRef::default() }
    }
}

/// It shows no payload.
impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contents").finish_non_exhaustive()
    }
}
