//! Where a record came from, and where a dead letter lies.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use klamm_client::batch::RecordRef;
use uuid::Uuid;

/// A record's place and time on its source topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The topic's id; nil if unknown.
    pub topic_id: Uuid,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
    /// The record's timestamp, in milliseconds since 1970; -1 if unknown.
    pub timestamp: i64,
    /// Whether that is the broker's time and not the producer's.
    pub append_time: bool,
}

impl Origin {
    /// That of a record which was read from this partition.
    #[doc(hidden)]
    pub fn of(record: RecordRef<'_>, topic: Arc<str>, topic_id: Uuid, partition: i32) -> Self {
        let RecordRef { offset, timestamp, append_time, .. } = record;
        Self { topic, topic_id, partition, offset, timestamp, append_time }
    }
}

/// A dead letter's own place. It prints as `topic-id:partition:offset`; the stored format fixes these three parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LetterId {
    /// The DLQ's id, which tells it from an earlier topic of the same name.
    pub topic_id: Uuid,
    /// The partition of the DLQ.
    pub partition: i32,
    /// The offset there.
    pub offset: i64,
}

impl LetterId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (topic_id, place) = text.split_once(':')?;
        let (partition, offset) = place.split_once(':')?;
        let topic_id = parse_topic_id(topic_id.as_bytes())?;
        Some(Self { topic_id, partition: partition.parse().ok()?, offset: offset.parse().ok()? })
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", topic_id(&self.topic_id), self.partition, self.offset)
    }
}

/// A topic id as Kafka's own tools print it.
pub(super) fn topic_id(id: &Uuid) -> impl fmt::Display {
    Base64Display::new(id.as_bytes(), &BASE64_URL_SAFE_NO_PAD)
}

pub(super) fn parse_topic_id(text: &[u8]) -> Option<Uuid> {
    let mut bytes = [0; 18];
    let length = BASE64_URL_SAFE_NO_PAD.decode_slice(text, &mut bytes).ok()?;
    Uuid::from_slice(&bytes[..length]).ok()
}
