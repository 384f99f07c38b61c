//! The values of klamm's own store of blocked keys, in JSON.
//!
//! They outlive the release that wrote them, so nothing here may change its meaning.

use serde::{Deserialize, Serialize};

use crate::format::Follower;

/// The store.
pub const BLOCKED: &str = "klamm-blocked";

/// What stands in that store before a tenant's name, as the key of its records that have none.
pub const KEYLESS: &[u8] = b"\0tenant ";

/// An id is the time at which its block began, in milliseconds, times this, and then the next number that is free.
pub const IDS_PER_MS: u64 = 1000;

/// The topic in which records wait for their keys.
pub fn deferred_name(topic: &str, group: &str) -> String {
    format!("{topic}.{group}.deferred")
}

/// Why a key's records wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockCause {
    /// An earlier one is a dead letter.
    Letter,
    /// An earlier one is parked.
    Parked,
    /// Their downstream is overloaded.
    Overload,
    /// They wait only for those before them, which are running.
    #[default]
    Released,
}

/// The record that a key waits for, by its place on the source topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    /// Its topic.
    pub topic: Box<str>,
    /// Its offset.
    pub offset: i64,
    /// How often it had been redriven.
    pub redrives: u32,
}

/// One key's block, from the first failure until its last follower has run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// No other block of its partition has it.
    pub id: u64,
    /// Why it is blocked.
    pub cause: BlockCause,
    /// A letter's reason, or the start of an error.
    pub detail: Box<str>,
    /// The letter, or the parked record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    /// Whose downstream is overloaded, if the handler has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Box<str>>,
    /// When a wait ends that the downstream asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
    /// The number of the next follower to run.
    pub next: i64,
    /// The number of the next to be deferred.
    pub end: i64,
    /// In each [lane](Follower::lane), an offset that no follower which waits lies before.
    pub from: [i64; 2],
    /// The same for a follower at the [front](Follower::FRONT), if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub front: Option<i64>,
    /// For each store of windows, the time up to which they had closed when the block began.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub closed: Box<[(Box<str>, i64)]>,
}

impl BlockCause {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Letter, Self::Parked, Self::Overload, Self::Released];

    /// The word that stands for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Letter => "letter",
            Self::Parked => "parked",
            Self::Overload => "overload",
            Self::Released => "released",
        }
    }
}

impl Block {
    /// When it began, in milliseconds since 1970.
    pub fn since(&self) -> i64 {
        (self.id / IDS_PER_MS) as i64
    }

    /// How many records wait.
    pub fn followers(&self) -> u64 {
        self.end.abs_diff(self.next).saturating_add(self.front.is_some().into())
    }

    /// In each lane, the offset from which it needs the deferred topic, if it does.
    pub fn needs(&self) -> [Option<i64>; 2] {
        let few = (self.next < self.end.min(Follower::MANY)).then_some(self.from[0]);
        [few.into_iter().chain(self.front).min(), (self.next.max(Follower::MANY) < self.end).then_some(self.from[1])]
    }

    /// Whether the follower with this number, at this offset, still waits.
    pub fn has(&self, number: i64, offset: i64) -> bool {
        (self.next..self.end).contains(&number)
            || (number == Follower::FRONT && self.front.is_some_and(|from| from <= offset))
    }
}

#[cfg(test)]
mod tests {
    use klamm_client::batch::RecordRef;
    use uuid::Uuid;

    use super::*;
    use crate::format::{Action, Envelope, Origin, RecordBuilder, Unblock};

    #[test]
    fn a_block_of_the_first_version_opens_and_is_written_alike() {
        let letter = r#"{"id":7001,"cause":"letter","detail":"rejected","blocker":{"topic":"t","offset":5,"redrives":1},"next":2,"end":10001,"from":[30,4],"closed":[["sums",60000]]}"#;
        let overload = r#"{"id":9000,"cause":"overload","detail":"busy","tenant":"acme","until":12,"next":0,"end":0,"from":[0,0],"front":8}"#;
        let blocks = [letter, overload].map(|text| serde_json::from_str::<Block>(text).unwrap());
        assert_eq!(blocks.each_ref().map(|block| serde_json::to_string(block).unwrap()), [letter, overload]);
        let facts = blocks.map(|block| (block.since(), block.followers(), block.needs()));
        assert_eq!(facts, [(7, 9999, [Some(30), Some(4)]), (9, 1, [Some(8), None])]);
    }

    #[test]
    fn a_deferred_record_and_a_marker_never_change() {
        let record = RecordRef { offset: 5, timestamp: 9, key: Some(b"k"), value: Some(b"v"), ..RecordRef::default() };
        let follower = Follower { block: 7001, number: 2 };
        let mut builder = RecordBuilder::new("g", None);
        let copy = builder.defer(record, &Origin::of(record, "t".into(), Uuid::nil(), 3), None, follower, 0);
        let text = |(name, value): (&[u8], Option<&[u8]>)| {
            format!("{}={}", name.escape_ascii(), value.unwrap().escape_ascii())
        };
        assert_eq!(
            Vec::from_iter(copy.headers.iter().map(text)).join(","),
            "dlq.version=1,dlq.group=g,dlq.original.topic=t,dlq.original.topic.id=AAAAAAAAAAAAAAAAAAAAAA,\
             dlq.original.partition=3,dlq.original.offset=5,dlq.original.timestamp=9,dlq.original.timestamp.type=CreateTime,\
             dlq.timestamp=1970-01-01T00:00:00.000Z,dlq.action=defer,dlq.block=7001 2,dlq.redrives=0"
        );
        assert_eq!(Follower::read(copy.headers), Some(follower));
        assert_eq!([9999, 10_000].map(|number| Follower::partition(3, Follower::lane(number))), [6, 7]);

        for (unblock, text) in
            [(Unblock::Discard(follower), "discard 7001 2"), (Unblock::Release(follower), "release 7001 2")]
        {
            let entry = Envelope { action: Some(Action::Done), unblock: Some(unblock), ..Envelope::default() };
            let marker = builder.entry(None, &entry, 0);
            assert_eq!(marker.headers.last("dlq.unblock"), Some(Some(text.as_bytes())));
            assert_eq!(Envelope::read(marker.headers).unwrap().unblock, Some(unblock));
        }
    }
}
