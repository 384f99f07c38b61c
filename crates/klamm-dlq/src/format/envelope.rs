//! What a record of the retry topic, or of a parked topic, says about itself.

use klamm_client::batch::Headers;
use uuid::Uuid;

use super::unreadable::Unreadable;
use super::{Action, LetterId, Origin, Stamp, Unblock};

/// The format's headers on a record of the retry topic or of a parked topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// `None` on a record that another tool copied there.
    pub action: Option<Action>,
    /// Where the record came from. Without one, it is an ordinary record of the topic that it was read from.
    pub origin: Option<Origin>,
    /// The group that it is meant for.
    pub group: Option<String>,
    /// When a parked record is due, in milliseconds since 1970.
    pub due: Option<i64>,
    /// How often the record has been redriven, this time included.
    pub redrives: u32,
    /// The attempts made since the last redrive.
    pub attempts: u32,
    /// When it first failed, in milliseconds since 1970.
    pub first_failure: Option<i64>,
    /// The dead letter that it acts on.
    pub previous: Option<LetterId>,
    /// Whether an operator has ever changed the payload.
    pub edited: bool,
    /// Who acted.
    pub operator: Option<String>,
    /// Why.
    pub note: Option<String>,
    /// What an operator asks for a blocked key.
    pub unblock: Option<Unblock>,
}

impl Envelope {
    /// Reads a record's headers. Unknown ones are ignored.
    pub fn read(headers: Headers<'_>) -> Result<Self, Unreadable> {
        Self::from_stamp(&Stamp::read(headers))
    }

    pub(crate) fn from_stamp(stamp: &Stamp<'_>) -> Result<Self, Unreadable> {
        let envelope = Self {
            action: stamp.action()?,
            origin: stamp.origin(),
            group: stamp.group.text().map(str::to_owned),
            due: stamp.due.parse(),
            redrives: stamp.redrives(),
            attempts: stamp.attempts.parse().unwrap_or(0),
            first_failure: stamp.first_failure.time(),
            previous: stamp.previous(),
            edited: stamp.is_edited(),
            operator: stamp.operator.text().map(str::to_owned),
            note: stamp.note.text().map(str::to_owned),
            unblock: stamp.unblock.text().and_then(Unblock::parse),
        };
        if envelope.action.is_some() || envelope.origin.is_none() {
            return Ok(envelope);
        }
        // A clone of a dead letter has that letter's headers: they do not count this redrive, and name the letter before.
        Ok(Self { redrives: envelope.redrives.saturating_add(1), attempts: 0, previous: None, ..envelope })
    }

    /// Whether the record carries a payload to process. The others are markers.
    pub fn is_copy(&self) -> bool {
        matches!(self.action, None | Some(Action::Redrive | Action::Park))
    }

    /// Whether this is a `skip` entry for the record at this place.
    pub fn skips(&self, topic: &str, topic_id: Uuid, partition: i32, offset: i64) -> bool {
        let place =
            self.origin.as_ref().map(|origin| (&*origin.topic, origin.topic_id, origin.partition, origin.offset));
        self.action == Some(Action::Skip) && place == Some((topic, topic_id, partition, offset))
    }

    /// The partition of the retry topic, before the modulo, that takes this copy's `done` marker.
    pub fn ledger_partition(&self) -> Option<i32> {
        self.previous.map(|letter| letter.partition).or(self.origin.as_ref().map(|origin| origin.partition))
    }
}
