//! The subscriptions and assignments that members of a classic group pass to each other through the coordinator.
//!
//! Any member can write these bytes and no broker checks them, so the reader allocates only for what it has read.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::wire::by_topic;
use crate::partition::TopicPartition;

/// The layout that Java has written since 3.5. Later versions only add fields at the end.
const VERSION: i16 = 3;

/// The generation of a member that has not been in one.
pub(super) const NO_GENERATION: i32 = -1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub topics: BTreeSet<Arc<str>>,
    pub owned: BTreeSet<TopicPartition>,
    pub generation: i32,
}

impl Subscription {
    /// With `sticky`, the generation is also the user data, which is where Java before 3.4 looks for it.
    pub fn encode(&self, sticky: bool) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(VERSION);
        out.put_i32(self.topics.len() as i32);
        self.topics.iter().for_each(|topic| put_text(&mut out, topic));
        if sticky {
            out.put_i32(4);
            out.put_i32(self.generation);
        } else {
            out.put_i32(-1);
        }
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation);
        out.put_i16(-1); // no rack
        out.into()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let version = bytes.try_get_i16().ok().filter(|&version| version >= 0)?;
        let topics = (0..bytes.try_get_i32().ok()?).map(|_| get_text(bytes)).collect::<Option<_>>()?;
        let length = bytes.try_get_i32().ok()?;
        let user_data = bytes.split_off(..length.max(0) as usize)?;
        let owned = if version >= 1 { get_partitions(bytes)? } else { BTreeSet::new() };
        let stated = if version >= 2 { bytes.try_get_i32().ok()? } else { NO_GENERATION };
        // Other clients keep other things in the user data.
        let in_user_data = user_data.try_into().map_or(NO_GENERATION, i32::from_be_bytes);
        Some(Self { topics, owned, generation: if stated >= 0 { stated } else { in_user_data } })
    }
}

pub(super) fn encode_assignment(partitions: &BTreeSet<TopicPartition>) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    put_partitions(&mut out, partitions);
    out.put_i32(-1); // no user data
    out.into()
}

/// No bytes at all is what the coordinator gives a member that the leader left out.
pub(super) fn decode_assignment(mut bytes: &[u8]) -> Option<BTreeSet<TopicPartition>> {
    if bytes.is_empty() {
        return Some(BTreeSet::new());
    }
    bytes.try_get_i16().ok().filter(|&version| version >= 0)?;
    get_partitions(&mut bytes)
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &BTreeSet<TopicPartition>) {
    let topics = by_topic(partitions);
    out.put_i32(topics.len() as i32);
    for (topic, indexes) in topics {
        put_text(out, topic);
        out.put_i32(indexes.len() as i32);
        indexes.into_iter().for_each(|index| out.put_i32(index));
    }
}

fn get_text(bytes: &mut &[u8]) -> Option<Arc<str>> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    str::from_utf8(bytes.split_off(..length)?).ok().map(Arc::from)
}

fn get_partitions(bytes: &mut &[u8]) -> Option<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = get_text(bytes)?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.insert(TopicPartition::new(topic.clone(), bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From kafka-clients 4.4.0: its cooperative-sticky assignor's subscription in each version.
    const JAVA_STICKY: [&str; 4] = [
        "0000000000020001610001620000000400000007",
        "0001000000020001610001620000000400000007000000020001610000000200000000000000020001620000000100000001",
        "000200000002000161000162000000040000000700000002000161000000020000000000000002000162000000010000000100000007",
        "000300000002000161000162000000040000000700000002000161000000020000000000000002000162000000010000000100000007ffff",
    ];
    const JAVA_EAGER: &str =
        "000300000002000161000162ffffffff00000002000161000000020000000000000002000162000000010000000100000007ffff";
    const JAVA_ASSIGNMENT: &str = "0003000000020001610000000200000000000000020001620000000100000001ffffffff";

    fn unhex(hex: &str) -> Vec<u8> {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }

    fn subscription() -> Subscription {
        let owned = [("a", 0), ("a", 2), ("b", 1)].map(|(topic, index)| TopicPartition::new(topic, index));
        Subscription { topics: ["a".into(), "b".into()].into(), owned: owned.into(), generation: 7 }
    }

    #[test]
    fn writes_the_bytes_that_java_writes() {
        assert_eq!(subscription().encode(true), unhex(JAVA_STICKY[3]));
        assert_eq!(subscription().encode(false), unhex(JAVA_EAGER));
        assert_eq!(encode_assignment(&subscription().owned), unhex(JAVA_ASSIGNMENT));
    }

    #[test]
    fn reads_every_version_that_java_writes_and_later_ones() {
        let later = format!("0009{}c0ffee", &JAVA_STICKY[3][4..]);
        for hex in [JAVA_STICKY[1], JAVA_STICKY[2], JAVA_STICKY[3], JAVA_EAGER, &later] {
            assert_eq!(Subscription::decode(&unhex(hex)), Some(subscription()));
        }
        let oldest = Subscription { owned: BTreeSet::new(), ..subscription() };
        assert_eq!(Subscription::decode(&unhex(JAVA_STICKY[0])), Some(oldest));
        assert_eq!(decode_assignment(&unhex(JAVA_ASSIGNMENT)), Some(subscription().owned));
        assert_eq!(decode_assignment(&[]), Some(BTreeSet::new()));
    }

    #[test]
    fn user_data_of_another_kind_is_passed_over() {
        let hex = JAVA_STICKY[1].replace("0000000400000007", "00000003c0ffee");
        assert_eq!(Subscription::decode(&unhex(&hex)), Some(Subscription { generation: -1, ..subscription() }));
    }

    #[test]
    fn cut_off_bytes_and_false_lengths_are_refused() {
        let whole = unhex(JAVA_STICKY[2]);
        assert!((0..whole.len()).all(|length| Subscription::decode(&whole[..length]).is_none()));
        assert_eq!(Subscription::decode(&unhex("00037fffffff")), None);
        assert_eq!(decode_assignment(&unhex("0003000000010001617fffffff")), None);
    }
}
