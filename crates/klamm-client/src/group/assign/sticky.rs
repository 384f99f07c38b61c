//! The cooperative sticky assignor: as even as the subscriptions allow, with partitions left where they are.
//!
//! A partition that must move goes to nobody for one round. Its owner gives it up and rejoins, and the next round hands
//! it on. That round moves nothing more: it evens out the unowned partitions first, and they suffice.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::shares::{Counts, Shares, subscribers};
use crate::group::payload::Subscription;
use crate::partition::TopicPartition;

pub(super) fn assign(members: &[Subscription], counts: &Counts) -> Shares {
    let owners = owners(members);
    let names: Vec<_> = counts.keys().collect();
    let mut plan = Plan {
        subscribers: names.iter().map(|name| subscribers(members, name)).collect(),
        hands: members.iter().map(|_| BTreeMap::new()).collect(),
        loads: vec![0; members.len()],
    };

    let mut unowned = Vec::new();
    for (topic, (name, &count)) in counts.iter().enumerate() {
        for index in 0..count {
            match owners.get(&TopicPartition::new(name.clone(), index)) {
                Some(&Some(owner)) if members[owner].topics.contains(name) => plan.give(owner, topic, index, true),
                _ => unowned.push((topic, index)),
            }
        }
    }
    unowned.sort_by_key(|&(topic, _)| plan.subscribers[topic].len());
    for (topic, index) in unowned {
        if let Some(&member) = plan.subscribers[topic].iter().min_by_key(|&&member| plan.loads[member]) {
            plan.give(member, topic, index, false);
        }
    }
    // Each step lowers the sum of the squared loads, so both loops end.
    while plan.even_out(false) {}
    while plan.even_out(true) {}

    let share = |(member, hand): (usize, BTreeMap<usize, Pile>)| {
        let mut share = BTreeSet::new();
        for (topic, pile) in hand {
            let partitions =
                pile.kept.into_iter().chain(pile.dealt).map(|index| TopicPartition::new(names[topic].clone(), index));
            share.extend(
                partitions.filter(|partition| owners.get(partition).is_none_or(|&owner| owner == Some(member))),
            );
        }
        share
    };
    plan.hands.into_iter().enumerate().map(share).collect()
}

/// Who owns each partition that is claimed. The higher generation wins, and a tie leaves it to nobody.
fn owners(members: &[Subscription]) -> BTreeMap<&TopicPartition, Option<usize>> {
    let mut by_generation: Vec<_> = (0..members.len()).collect();
    by_generation.sort_by_key(|&member| Reverse(members[member].generation));
    let mut owners = BTreeMap::new();
    for member in by_generation {
        for partition in &members[member].owned {
            let owner = owners.entry(partition).or_insert(Some(member));
            if owner.is_some_and(|first| first != member && members[first].generation == members[member].generation) {
                *owner = None;
            }
        }
    }
    owners
}

/// A member's partitions of one topic.
#[derive(Default)]
struct Pile {
    /// Owned already, so moving one costs a revocation.
    kept: Vec<i32>,
    dealt: Vec<i32>,
}

/// Members and topics are indexes here.
struct Plan {
    subscribers: Vec<Vec<usize>>,
    hands: Vec<BTreeMap<usize, Pile>>,
    loads: Vec<usize>,
}

impl Plan {
    fn give(&mut self, member: usize, topic: usize, index: i32, is_kept: bool) {
        let pile = self.hands[member].entry(topic).or_default();
        if is_kept { &mut pile.kept } else { &mut pile.dealt }.push(index);
        self.loads[member] += 1;
    }

    /// Shifts one unit of load to a member with at least two less. Where subscriptions differ that may take a chain:
    /// A gives to B, which gives a partition of another topic to C.
    fn even_out(&mut self, may_revoke: bool) -> bool {
        let mut busiest: Vec<_> = (0..self.loads.len()).collect();
        busiest.sort_by_key(|&member| Reverse(self.loads[member]));
        // Whoever a busier member reached in vain is no use to the next, so the searches share their marks.
        let mut is_reached = vec![false; self.loads.len()];
        let mut is_offered = vec![false; self.subscribers.len()];
        let mut gets_from = vec![None; self.loads.len()];

        for source in busiest {
            if std::mem::replace(&mut is_reached[source], true) {
                continue;
            }
            let mut reached = vec![source];
            let mut next = 0;
            while next < reached.len() && reached.len() < self.loads.len() {
                let giver = reached[next];
                next += 1;
                for topic in self.movable_topics(giver, may_revoke) {
                    if std::mem::replace(&mut is_offered[topic], true) {
                        continue;
                    }
                    for &taker in &self.subscribers[topic] {
                        if !std::mem::replace(&mut is_reached[taker], true) {
                            gets_from[taker] = Some((giver, topic));
                            reached.push(taker);
                        }
                    }
                }
            }
            let mut taker = reached.into_iter().min_by_key(|&member| self.loads[member]).unwrap_or(source);
            if self.loads[taker] + 1 < self.loads[source] {
                while let Some((giver, topic)) = gets_from[taker] {
                    self.shift(giver, taker, topic);
                    taker = giver;
                }
                return true;
            }
        }
        false
    }

    /// What is free to move comes first, then the largest pile, which spreads each topic over the members.
    fn movable_topics(&self, member: usize, may_revoke: bool) -> Vec<usize> {
        let is_movable = |pile: &Pile| !pile.dealt.is_empty() || may_revoke && !pile.kept.is_empty();
        let mut piles: Vec<_> = self.hands[member].iter().filter(|(_, pile)| is_movable(pile)).collect();
        piles.sort_by_key(|(_, pile)| Reverse((pile.dealt.len(), pile.kept.len())));
        piles.into_iter().map(|(&topic, _)| topic).collect()
    }

    fn shift(&mut self, giver: usize, taker: usize, topic: usize) {
        let pile = self.hands[giver].entry(topic).or_default();
        if let Some(index) = pile.dealt.pop().or_else(|| pile.kept.pop()) {
            self.loads[giver] -= 1;
            self.give(taker, topic, index, false);
        }
    }
}
