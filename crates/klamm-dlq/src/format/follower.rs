//! What ties a deferred record, or an operator's marker, to the block of its key.

use std::fmt;

/// The header `dlq.block` of a deferred record, as in `1809638342451200 7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Follower {
    /// The id of its block.
    pub block: u64,
    /// Its place among the block's followers, from 0, or [`FRONT`](Self::FRONT).
    pub number: i64,
}

/// The header `dlq.unblock` of a marker, as in `discard 1809638342451200 7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unblock {
    /// Drops the followers before this one.
    Discard(Follower),
    /// Lets the followers run without waiting any longer, if this is still the next.
    Release(Follower),
}

impl Follower {
    /// A record that has come back and goes before the others.
    pub const FRONT: i64 = -1;

    /// From this number on, a block's followers lie apart, where the release of a key with few never reads them.
    pub const MANY: i64 = 10_000;

    /// Each source partition has two of the deferred topic. This says which of them has a follower: 0 or 1.
    pub fn lane(number: i64) -> usize {
        usize::from(number >= Self::MANY)
    }

    /// That partition of the deferred topic.
    pub fn partition(source_partition: i32, lane: usize) -> i32 {
        2 * source_partition + lane as i32
    }

    /// What a deferred record's headers say.
    pub fn read(headers: klamm_client::batch::Headers<'_>) -> Option<Self> {
        Self::parse(str::from_utf8(headers.last(super::name::BLOCK)??).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (block, number) = text.split_once(' ')?;
        Some(Self { block: block.parse().ok()?, number: number.parse().ok()? })
    }
}

impl Unblock {
    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("discard", rest) => Follower::parse(rest).map(Self::Discard),
            ("release", rest) => Follower::parse(rest).map(Self::Release),
            _ => None,
        }
    }
}

impl fmt::Display for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.block, self.number)
    }
}

impl fmt::Display for Unblock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Discard(before) => write!(f, "discard {before}"),
            Self::Release(next) => write!(f, "release {next}"),
        }
    }
}
