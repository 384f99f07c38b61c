//! What every assignor takes and gives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::group::payload::Subscription;
use crate::partition::TopicPartition;

/// How many partitions each topic has.
pub(in crate::group) type Counts = BTreeMap<Arc<str>, i32>;

/// What each member gets, in the order of the members.
pub(in crate::group) type Shares = Vec<BTreeSet<TopicPartition>>;

pub(super) fn subscribers(members: &[Subscription], topic: &str) -> Vec<usize> {
    (0..members.len()).filter(|&member| members[member].topics.contains(topic)).collect()
}
