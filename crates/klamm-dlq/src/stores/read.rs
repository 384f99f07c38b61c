//! Reads what a store holds from its changelog, as a tool does.

use std::collections::{BTreeMap, BTreeSet};

use klamm_client::batch::RecordRef;

use super::format::{Marks, split_window_key};
use super::names::{changelog_name, check_store_name, split_name};
use super::notes::{StoreNote, state_words};
use super::topics::commits;
use crate::client::{Client, Extent};
use crate::error::{Error, Result};
use crate::reader::{Order, Reader, Stored};

/// A read keeps this many keys beyond its limit, since any may yet be deleted. If too many are, it reads once more.
const SPARE_KEYS: usize = 100_000;

/// A store's changelog, up to the end that it had when it was opened.
pub struct Changelog {
    pub(super) client: Client,
    pub(super) extent: Extent,
}

/// What a store holds for one key, or for one window of a key.
pub struct StoredValue {
    stored: Stored,
    /// What klamm keeps beside the value.
    pub marks: Marks,
}

impl Client {
    /// The stores that a group has beside a topic, or has had by its commits, each with the keys that those count.
    pub async fn stores(&self, topic: &str, group: &str) -> Result<BTreeMap<String, Option<u64>>> {
        let names = self.stores_of(&[&format!("{topic}.{group}")]).await?.into_values().flatten();
        let mut stores: BTreeMap<_, _> = names.map(|name| (name, None)).collect();
        self.existing(topic).await?;
        for (_, commit) in commits(&self.cluster, topic, group).await? {
            for StoreNote { name, keys, .. } in StoreNote::all(&commit.metadata) {
                let sum = stores.entry(name).or_default();
                *sum = Some(sum.unwrap_or(0u64).saturating_add(keys.unwrap_or(0)));
            }
        }
        Ok(stores)
    }

    /// Whether the group commits on this topic together with state.
    pub(crate) async fn shares_state(&self, topic: &str, group: &str) -> Result<bool> {
        let commits = commits(&self.cluster, topic, group).await?;
        Ok(commits.iter().any(|(_, commit)| state_words(&commit.metadata).next().is_some()))
    }

    /// The stores whose changelogs are named `{stem}.{store}.changelog`, for each of these stems that has any.
    pub async fn stores_of(&self, stems: &[&str]) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for topic in self.cluster.all_topics().await? {
            if let Some((stem, store)) = split_name(&topic.name).filter(|(stem, _)| stems.contains(stem)) {
                found.entry(stem.to_owned()).or_default().insert(store.to_owned());
            }
        }
        Ok(found)
    }

    /// Opens a store's changelog.
    pub async fn changelog(&self, topic: &str, group: &str, store: &str) -> Result<Changelog> {
        check_store_name(store).map_err(Error::Refused)?;
        self.changelog_named(changelog_name(topic, group, store)).await
    }

    /// Opens a changelog by its own name.
    pub async fn changelog_named(&self, name: String) -> Result<Changelog> {
        let extent = self.whole_extent(&name).await?.ok_or(Error::NoTopic(name))?;
        Ok(Changelog { client: self.clone(), extent })
    }
}

impl Changelog {
    /// The topic.
    pub fn name(&self) -> &str {
        &self.extent.topic
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> i32 {
        self.extent.ranges.len() as i32
    }

    /// The first `limit` values of one partition whose record keys are `wanted`, in the order of their keys.
    ///
    /// Its memory grows with `limit`, and not with the store.
    pub async fn read(&self, partition: i32, wanted: impl Fn(&[u8]) -> bool, limit: usize) -> Result<Vec<StoredValue>> {
        let mut found = Vec::new();
        let mut from = Some(Vec::new());
        while let Some(first) = from.take().filter(|_| found.len() < limit) {
            let mut reader = Reader::new(&self.client, self.extent.clone().only(|it| it == partition), Order::Any);
            let mut values = BTreeMap::new();
            while let Some(stored) = reader.next().await? {
                let record = stored.record();
                let key = record.key.unwrap_or_default();
                if record.value.is_none() {
                    values.remove(key);
                    continue;
                }
                let marks =
                    Marks::read(record.headers).map_err(|why| Error::Refused(format!("{}: {why}", self.name())))?;
                if *first <= *key && from.as_deref().is_none_or(|next| key < next) && wanted(split(key, marks).0) {
                    values.insert(key.to_vec(), StoredValue { stored: stored.detached(), marks });
                }
                if values.len() > limit.saturating_add(SPARE_KEYS) {
                    from = values.pop_last().map(|(key, _)| key);
                }
            }
            found.extend(values.into_values().take(limit - found.len()));
        }
        Ok(found)
    }

    /// As [`read`](Self::read), over these partitions in turn.
    pub async fn read_all(
        &self,
        partitions: impl Iterator<Item = i32>,
        wanted: impl Fn(&[u8]) -> bool,
        limit: usize,
    ) -> Result<Vec<StoredValue>> {
        let mut found = Vec::new();
        for partition in partitions {
            found.extend(self.read(partition, &wanted, limit - found.len()).await?);
        }
        Ok(found)
    }
}

impl StoredValue {
    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.stored.partition
    }

    /// The changelog's record.
    pub fn record(&self) -> RecordRef<'_> {
        self.stored.record()
    }

    /// The key of the records that it belongs to, and the start and end of its window.
    pub fn key(&self) -> (&[u8], Option<(i64, i64)>) {
        split(self.record().key.unwrap_or_default(), self.marks)
    }
}

fn split(key: &[u8], marks: Marks) -> (&[u8], Option<(i64, i64)>) {
    let window = split_window_key(key).filter(|_| marks.kind.has_windows());
    window.map_or((key, None), |(key, start, end)| (key, Some((start, end))))
}
