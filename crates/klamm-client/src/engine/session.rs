//! A fetch session (KIP-227): the broker remembers what was asked, so that a poll names only what has changed. No I/O.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::interface::{Fetched, Read, Target};
use crate::partition::TopicPartition;

/// A broker has about a thousand sessions for all of its clients, and a poll of fewer partitions gains little from one.
pub(super) const LEAST_PARTITIONS: usize = 32;

#[derive(Default)]
pub(super) struct Session {
    /// 0 while the broker has given none.
    pub id: i32,
    /// That of the next request. 0 makes it a full one, which closes the old session and asks for a new one.
    pub epoch: i32,
    partitions: BTreeMap<TopicPartition, Known>,
}

struct Known {
    topic_id: Uuid,
    leader_epoch: i32,
    offset: i64,
    /// What the broker last said of the log, which holds for as long as it says nothing more.
    last: Fetched,
}

impl Session {
    /// The reads that the next request must name, and the partitions that the broker is to forget.
    pub fn changes<'a>(&mut self, reads: &'a [Read]) -> (Vec<&'a Read>, Vec<Target>) {
        let is_replaced = |read: &Read| {
            self.partitions.get(&read.target.partition).is_some_and(|known| known.topic_id != read.target.topic_id)
        };
        if self.epoch == 0 || reads.iter().any(is_replaced) {
            self.restart();
        }
        let mut changed = Vec::new();
        let mut before = std::mem::take(&mut self.partitions);
        for read @ &Read { target: Target { ref partition, topic_id }, leader_epoch, offset } in reads {
            let known = before.remove(partition);
            if known.as_ref().is_none_or(|known| (known.leader_epoch, known.offset) != (leader_epoch, offset)) {
                changed.push(read);
            }
            let last = known.map(|known| known.last).unwrap_or_default();
            self.partitions.insert(partition.clone(), Known { topic_id, leader_epoch, offset, last });
        }
        (changed, before.into_iter().map(|(partition, known)| Target { partition, topic_id: known.topic_id }).collect())
    }

    /// The broker has answered under this id.
    pub fn advance(&mut self, id: i32) {
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        self.id = id;
    }

    /// Makes the next request a full one.
    pub fn restart(&mut self) {
        self.epoch = 0;
        self.partitions.clear();
    }

    /// What the broker has said of a partition, or with `None` that it has refused it.
    pub fn note(&mut self, partition: &TopicPartition, said: Option<&Fetched>) {
        if let Some(known) = self.partitions.get_mut(partition) {
            known.last = said.map_or_else(Fetched::default, |&Fetched { log_start, end, hides_records, .. }| Fetched {
                log_start,
                end,
                hides_records,
                ..Fetched::default()
            });
        }
    }

    /// What it means that an answer leaves a partition out.
    pub fn unchanged(&self, partition: &TopicPartition) -> Fetched {
        self.partitions.get(partition).map(|known| known.last.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_applies_each_change_knows_just_what_is_asked() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut session = Session::default();
            let mut broker = BTreeMap::new();
            let mut all: Vec<_> = (0..20)
                .map(|number| Target { partition: TopicPartition::new("t", number), topic_id: Uuid::nil() })
                .map(|target| Read { target, leader_epoch: 0, offset: 0 })
                .collect();
            let entry = |it: &Read| (it.target.partition.clone(), (it.target.topic_id, it.leader_epoch, it.offset));
            for _ in 0..50 {
                let read = &mut all[random.usize(..20)];
                match random.u8(..12) {
                    0 => read.target.topic_id = Uuid::from_u128(random.u128(..)),
                    1 => read.leader_epoch += 1,
                    2 => session.restart(),
                    _ => read.offset += random.i64(0..3),
                }
                let reads: Vec<_> = all.iter().filter(|_| random.u8(..10) > 0).cloned().collect();
                let (changed, forgotten) = session.changes(&reads);
                broker.retain(|_, _| session.epoch != 0);
                broker.extend(changed.into_iter().map(entry));
                forgotten.iter().for_each(|target| assert!(broker.remove(&target.partition).is_some()));
                session.advance(random.i32(0..8));
                assert_eq!(broker, reads.iter().map(entry).collect(), "seed {seed}");

                let (changed, forgotten) = session.changes(&reads);
                assert_eq!((changed.len(), forgotten.len()), (if session.id == 0 { reads.len() } else { 0 }, 0));
            }
        }
    }
}
