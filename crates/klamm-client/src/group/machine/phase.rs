//! How far a member of a classic group is in a rebalance.

use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use crate::config::Assignor;
use crate::group::assign::Counts;
use crate::group::payload::Subscription;

#[derive(Default)]
pub(super) struct Classic {
    pub(super) phase: Phase,
    /// The one that the group chose last.
    pub(super) assignor: Option<Assignor>,
    /// As leader, the partition counts that the assignment rests on.
    pub(super) counts: Counts,
    /// As leader, when to start the round that hands on withheld partitions, should their givers fail to.
    pub second_round_by: Option<Instant>,
    /// A commit has had its chance since the need to rejoin arose.
    pub has_flushed: bool,
    pub(super) has_synced: bool,
    /// Its last join named other topics than it has now.
    pub(super) has_new_topics: bool,
    /// Has yet to check that its first assignment, which may be an old one, still covers everything.
    pub(super) must_audit: bool,
}

impl Classic {
    pub fn start_over(&mut self) {
        *self = Self { has_synced: self.has_synced, ..Self::default() };
    }
}

#[derive(Default)]
pub(super) enum Phase {
    Stable,
    /// Must rejoin, once revocations and commits are done. The generation is still good.
    Preparing,
    #[default]
    Joining,
    /// As leader, needs partition counts. With `skip`, only to watch them.
    Counting {
        members: Vec<StrBytes>,
        subscriptions: Vec<Subscription>,
        skip: bool,
    },
    Syncing(Vec<SyncGroupRequestAssignment>),
}
