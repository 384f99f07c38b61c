//! Blocked keys and their followers, as a tool reads and steers them.

use std::collections::HashMap;

use klamm_client::batch::RecordRef;
use klamm_client::produce::Producer;

use crate::client::{Client, Dlq};
use crate::error::{Error, Result};
use crate::format::{Action, Envelope, Follower, LetterId, RecordBuilder, Unblock};
use crate::letter::{Facts, Letter};
use crate::reader::{Order, Reader};
use crate::state::State;
use crate::stores::{BLOCKED, Block, Changelog, deferred_name};
use crate::write::{Signature, flush};

/// Far more than share a DLQ. Past it, headers are not to be trusted.
const MAX_GROUPS: usize = 256;

/// The keys that a group had blocked at its last commit.
#[derive(Clone, Debug, Default)]
pub struct BlockedKeys {
    /// The source topic that names their store.
    pub topic: String,
    /// The group.
    pub group: String,
    /// The oldest first.
    pub keys: Vec<BlockedKey>,
    /// Their places there, by their blockers' topics, partitions and offsets.
    blockers: HashMap<(String, i32, i64), usize>,
}

/// One key that is blocked.
#[derive(Clone, Debug)]
pub struct BlockedKey {
    /// Its source partition.
    pub partition: i32,
    /// Its bytes.
    pub key: Vec<u8>,
    /// Why, and what waits.
    pub block: Block,
}

/// Finds the keys that a DLQ's letters block, whichever groups they are of.
pub struct Blocking {
    client: Client,
    /// By topic and group.
    known: Vec<(String, String, Option<BlockedKeys>)>,
    /// Why those of some group could not be read.
    pub error: Option<Error>,
}

/// Reads the records that wait for some keys. Each key's come in their order.
pub struct Followers {
    /// Those at the front, and then the others of each lane.
    readers: Vec<(bool, Reader)>,
    topic_id: uuid::Uuid,
    blocks: HashMap<(i32, u64), Block>,
}

impl Client {
    /// `None` for a group that does not keep the order of keys. Of sources that share stores, any may be named.
    pub async fn blocked_keys(&self, topic: &str, group: &str) -> Result<Option<BlockedKeys>> {
        let end = format!(".{group}.{BLOCKED}.changelog");
        let listed = self.cluster.all_topics().await?;
        let stems: Vec<_> = listed.iter().filter_map(|listed| listed.name.strip_suffix(&end)).collect();
        let first = match stems[..] {
            _ if stems.contains(&topic) => topic,
            [only] if self.shares_state(topic, group).await? => only,
            _ => return Ok(None),
        };
        let keys = self.changelog(first, group, BLOCKED).await?.blocked_keys().await?;
        let mut blocked =
            BlockedKeys { topic: first.to_owned(), group: group.to_owned(), keys, blockers: HashMap::new() };
        let place = |(index, key): (usize, &BlockedKey)| {
            key.block
                .blocker
                .as_ref()
                .map(|blocker| ((blocker.topic.to_string(), key.partition, blocker.offset), index))
        };
        blocked.blockers = blocked.keys.iter().enumerate().filter_map(place).collect();
        Ok(Some(blocked))
    }

    /// The followers of these keys of `blocked`.
    pub async fn followers(&self, blocked: &BlockedKeys, keys: &[&BlockedKey]) -> Result<Followers> {
        let name = deferred_name(&blocked.topic, &blocked.group);
        let whole = self.whole_extent(&name).await?.ok_or(Error::NoTopic(name))?;
        let reader = |lane: usize, from: &dyn Fn(&Block) -> Option<i64>| {
            let mut extent = whole.clone();
            extent.ranges.iter_mut().for_each(|range| range.start = range.end);
            for key in keys {
                let index = Follower::partition(key.partition, lane) as usize;
                if let Some((range, from)) = extent.ranges.get_mut(index).zip(from(&key.block)) {
                    range.start = range.start.min(from).max(whole.ranges[index].start);
                }
            }
            Reader::new(self, extent, Order::Any)
        };
        let readers = vec![
            (false, reader(1, &|block| block.needs()[1])),
            (false, reader(0, &|block| block.needs()[0])),
            (true, reader(0, &|block| block.front)),
        ];
        let blocks = keys.iter().map(|key| ((key.partition, key.block.id), key.block.clone())).collect();
        Ok(Followers { readers, topic_id: whole.id, blocks })
    }

    /// Asks the group to drop these keys' followers, as they were read, or else to let them run.
    ///
    /// It needs no lock, since two such markers do no more than one.
    pub async fn unblock(
        &self,
        retry: &str,
        group: &str,
        keys: &[&BlockedKey],
        discards: bool,
        signature: Signature,
    ) -> Result<()> {
        signature.check()?;
        self.existing(retry).await?;
        let producer = Producer::new(&self.cluster, &self.budget)?;
        let destination = producer.topic(retry).await?;
        let writer = producer.writer();
        let mut builder = RecordBuilder::new(group, Some(retry));
        let Signature { operator, note } = signature;
        let mut entry = Envelope { action: Some(Action::Done), operator, note, ..Envelope::default() };
        for BlockedKey { partition, key, block } in keys {
            let follower = |number| Follower { block: block.id, number };
            entry.unblock = Some(if discards {
                Unblock::Discard(follower(block.end))
            } else {
                Unblock::Release(follower(block.next))
            });
            let record = RecordRef { key: Some(key), ..RecordRef::default() };
            writer.send(&destination, *partition, builder.entry(Some(record), &entry, self.cluster.env().now_ms()), 0);
        }
        flush(&writer).await
    }
}

impl Changelog {
    /// What the store of blocked keys holds, the oldest first.
    pub async fn blocked_keys(&self) -> Result<Vec<BlockedKey>> {
        let mut keys = Vec::new();
        for partition in 0..self.partitions() {
            for value in self.read(partition, |_| true, usize::MAX).await? {
                let block = serde_json::from_slice(value.record().value.unwrap_or_default());
                let block = block.map_err(|error| Error::Refused(format!("{} is damaged: {error}", self.name())))?;
                keys.push(BlockedKey { partition, key: value.key().0.to_vec(), block });
            }
        }
        keys.sort_by_key(|key| key.block.id);
        Ok(keys)
    }
}

impl Dlq {
    /// It has read the blocked keys of the topic and group that the DLQ was opened for, if any.
    #[doc(hidden)]
    pub async fn blocking(&self) -> Blocking {
        let mut blocking = Blocking { client: self.client.clone(), known: Vec::new(), error: None };
        if let Some((topic, group)) = self.target.topic.as_ref().zip(self.target.group.as_ref()) {
            blocking.read(topic, group).await;
        }
        blocking
    }
}

impl Blocking {
    /// The key that waits for a letter with these facts, if one does.
    pub async fn behind(&mut self, facts: &Facts<'_>) -> Option<&BlockedKey> {
        let (origin, group) = facts.origin.as_ref().zip(facts.group).filter(|_| facts.retry_topic.is_some())?;
        let index = self.read(&origin.topic, group).await?;
        let blocked = self.known[index].2.as_ref()?;
        let key = &blocked.keys[*blocked.blockers.get(&(origin.topic.to_string(), origin.partition, origin.offset))?];
        key.block.blocker.as_ref().is_some_and(|blocker| blocker.redrives == facts.redrives).then_some(key)
    }

    /// Those of each group that it has met, each once.
    pub fn all(&self) -> impl Iterator<Item = &BlockedKeys> {
        let all = self.known.iter().filter_map(|(.., blocked)| blocked.as_ref());
        std::collections::BTreeMap::from_iter(all.map(|blocked| ((&blocked.topic, &blocked.group), blocked)))
            .into_values()
    }

    async fn read(&mut self, topic: &str, group: &str) -> Option<usize> {
        let known = self.known.iter().position(|known| known.0 == topic && known.1 == group);
        if known.is_some() || self.known.len() >= MAX_GROUPS {
            return known;
        }
        let blocked = self.client.blocked_keys(topic, group).await.unwrap_or_else(|error| {
            self.error = Some(error);
            None
        });
        self.known.push((topic.to_owned(), group.to_owned(), blocked));
        Some(self.known.len() - 1)
    }
}

impl BlockedKeys {
    /// How many records wait for them all.
    pub fn followers(&self) -> u64 {
        self.keys.iter().map(|key| key.block.followers()).sum()
    }
}

impl Followers {
    /// The next one, as a letter although it is none. Its id is its place in the deferred topic.
    pub async fn next(&mut self) -> Result<Option<Letter>> {
        while let Some((is_front, reader)) = self.readers.last_mut() {
            let Some(stored) = reader.next().await? else {
                self.readers.pop();
                continue;
            };
            let waits = |Follower { block, number }| {
                let block = self.blocks.get(&(stored.partition / 2, block));
                (number == Follower::FRONT) == *is_front
                    && block.is_some_and(|block| block.has(number, stored.offset()))
            };
            if Follower::read(stored.record().headers).is_some_and(waits) {
                let id = LetterId { topic_id: self.topic_id, partition: stored.partition, offset: stored.offset() };
                return Ok(Some(Letter::new(stored, id, State::Pending)));
            }
        }
        Ok(None)
    }
}
