//! The format's headers on one record, read in one pass and not copied.

use std::str::FromStr;

use jiff::Timestamp;
use klamm_client::batch::Headers;
use uuid::Uuid;

use super::id::parse_topic_id;
use super::{APPEND_TIME, Action, LetterId, Origin, Unreadable, VERSION, name};

/// Each header's text. One that is null or not UTF-8 counts as absent; of two with one name, the last counts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp<'a> {
    version: Option<&'a [u8]>,
    action: Option<&'a [u8]>,
    pub topic: Field<'a>,
    pub topic_id: Field<'a>,
    pub partition: Field<'a>,
    pub offset: Field<'a>,
    pub original_timestamp: Field<'a>,
    pub timestamp_type: Field<'a>,
    pub group: Field<'a>,
    pub retry_topic: Field<'a>,
    retry_topic_id: Field<'a>,
    pub reason: Field<'a>,
    pub error: Field<'a>,
    pub error_type: Field<'a>,
    pub trace: Field<'a>,
    pub schema_id: Field<'a>,
    pub timestamp: Field<'a>,
    pub first_failure: Field<'a>,
    pub attempts: Field<'a>,
    pub redrives: Field<'a>,
    pub due: Field<'a>,
    pub previous: Field<'a>,
    pub operator: Field<'a>,
    pub note: Field<'a>,
    pub edited: Field<'a>,
    parked: Field<'a>,
    trimmed: Field<'a>,
    pub unblock: Field<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Field<'a>(pub Option<&'a [u8]>);

impl<'a> Field<'a> {
    #[inline]
    pub fn text(self) -> Option<&'a str> {
        smoothutf8::from_utf8(self.0?)
    }

    #[inline]
    pub fn parse<T: FromStr>(self) -> Option<T> {
        self.text()?.parse().ok()
    }

    pub fn time(self) -> Option<i64> {
        self.parse().map(Timestamp::as_millisecond)
    }
}

impl<'a> Stamp<'a> {
    pub fn read(headers: Headers<'a>) -> Self {
        let mut stamp = Self::default();
        // Matching on bytes compiles to a jump on the length, and every header of every letter comes through here.
        macro_rules! slots {
            ($($name:ident => $slot:expr,)*) => {
                $(const $name: &[u8] = name::$name.as_bytes();)*
                for (name, value) in headers {
                    match name {
                        $($name => $slot = value,)*
                        _ => {}
                    }
                }
            };
        }
        slots! {
            VERSION => stamp.version,
            ACTION => stamp.action,
            TOPIC => stamp.topic.0,
            TOPIC_ID => stamp.topic_id.0,
            PARTITION => stamp.partition.0,
            OFFSET => stamp.offset.0,
            ORIGINAL_TIMESTAMP => stamp.original_timestamp.0,
            TIMESTAMP_TYPE => stamp.timestamp_type.0,
            GROUP => stamp.group.0,
            RETRY_TOPIC => stamp.retry_topic.0,
            RETRY_TOPIC_ID => stamp.retry_topic_id.0,
            REASON => stamp.reason.0,
            ERROR => stamp.error.0,
            ERROR_TYPE => stamp.error_type.0,
            TRACE => stamp.trace.0,
            SCHEMA_ID => stamp.schema_id.0,
            TIMESTAMP => stamp.timestamp.0,
            FIRST_FAILURE => stamp.first_failure.0,
            ATTEMPTS => stamp.attempts.0,
            REDRIVES => stamp.redrives.0,
            DUE => stamp.due.0,
            PREVIOUS => stamp.previous.0,
            OPERATOR => stamp.operator.0,
            NOTE => stamp.note.0,
            EDITED => stamp.edited.0,
            PARKED => stamp.parked.0,
            TRIMMED => stamp.trimmed.0,
            UNBLOCK => stamp.unblock.0,
        }
        stamp
    }

    /// Whether the record is in this format, in any version.
    pub fn is_ours(&self) -> bool {
        self.version.is_some() || self.topic.0.is_some()
    }

    /// The entry's action, if this release can understand the record.
    pub fn action(&self) -> Result<Option<Action>, Unreadable> {
        if let Some(version) = self.version.filter(|version| *version != VERSION.as_bytes()) {
            return Err(Unreadable::new(name::VERSION, version));
        }
        self.action.map(|word| Action::from_word(word).ok_or_else(|| Unreadable::new(name::ACTION, word))).transpose()
    }

    pub fn origin(&self) -> Option<Origin> {
        Some(Origin {
            partition: self.partition.parse().filter(|partition| *partition >= 0)?,
            offset: self.offset.parse()?,
            topic: self.topic.text()?.into(),
            topic_id: self.topic_id.0.and_then(parse_topic_id).unwrap_or_default(),
            timestamp: self.original_timestamp.parse().unwrap_or(-1),
            append_time: self.timestamp_type.text() == Some(APPEND_TIME),
        })
    }

    pub fn previous(&self) -> Option<LetterId> {
        LetterId::parse(self.previous.text()?)
    }

    /// The letter that an entry acts on. A clone of a letter has no action, and names only the letter before that one.
    pub fn acts_on(&self) -> Option<LetterId> {
        self.action.and_then(|_| self.previous())
    }

    /// The id that the retry topic had when this letter was written.
    pub fn retry_topic_id(&self) -> Option<Uuid> {
        parse_topic_id(self.retry_topic_id.0?)
    }

    /// The parked copy that this marker says has settled.
    pub fn parked(&self) -> Option<LetterId> {
        LetterId::parse(self.parked.text()?)
    }

    /// The first letter that was kept, if this marker says that klamm has trimmed those before it.
    pub fn trimmed(&self) -> Option<LetterId> {
        LetterId::parse(self.trimmed.text()?)
    }

    pub fn redrives(&self) -> u32 {
        self.redrives.parse().unwrap_or(0)
    }

    pub fn is_edited(&self) -> bool {
        self.edited.text() == Some("true")
    }
}
