//! The assignors that the leader of a classic group runs. Range and round-robin give the same result as Java's.

mod shares;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::shares::subscribers;
pub(super) use self::shares::{Counts, Shares};
use super::payload::Subscription;
use crate::config::Assignor;
use crate::partition::TopicPartition;

/// The assignor's name in the protocol.
pub(super) fn name(assignor: Assignor) -> &'static str {
    match assignor {
        Assignor::CooperativeSticky => "cooperative-sticky",
        Assignor::Range => "range",
        Assignor::RoundRobin => "roundrobin",
    }
}

pub(super) fn assign(assignor: Assignor, members: &[Subscription], counts: &Counts) -> Shares {
    match assignor {
        Assignor::CooperativeSticky => sticky::assign(members, counts),
        Assignor::Range => range(members, counts),
        Assignor::RoundRobin => round_robin(members, counts),
    }
}

/// Cuts each topic into one run of partitions a subscriber. The first runs are one longer.
fn range(members: &[Subscription], counts: &Counts) -> Shares {
    let mut shares = vec![BTreeSet::new(); members.len()];
    for (topic, &count) in counts {
        let subscribers = subscribers(members, topic);
        let mut partitions = (0..count).map(|index| TopicPartition::new(topic.clone(), index));
        for (place, &member) in subscribers.iter().enumerate() {
            let run = partitions.len().div_ceil(subscribers.len() - place);
            shares[member].extend(partitions.by_ref().take(run));
        }
    }
    shares
}

/// Deals all partitions around the members, passing over those that do not subscribe.
fn round_robin(members: &[Subscription], counts: &Counts) -> Shares {
    let mut shares = vec![BTreeSet::new(); members.len()];
    let mut turn = 0;
    for (topic, &count) in counts {
        let subscribers = subscribers(members, topic);
        let first = subscribers.partition_point(|&member| member < turn);
        for (index, &member) in (0..count).zip(subscribers.iter().cycle().skip(first)) {
            shares[member].insert(TopicPartition::new(topic.clone(), index));
            turn = member + 1;
        }
    }
    shares
}
