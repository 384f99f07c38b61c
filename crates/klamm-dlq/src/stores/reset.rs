//! Empties the stores of a group that is stopped, or removes one key.
//!
//! The coordinator takes an outsider's commit only while the group has no members, which is the check for that.

use klamm_client::admin::delete_topic;
use klamm_client::batch::HeaderBuf;
use klamm_client::group::{Committed, set_offsets};
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Outgoing, Producer};

use super::format::Marks;
use super::names::changelog_name;
use super::notes::StoreNote;
use super::read::{Changelog, StoredValue};
use super::topics::commits;
use crate::client::Client;
use crate::error::Result;
use crate::write::flush;

impl Client {
    /// Deletes these stores' changelogs, and takes them out of the group's commits. The offsets stay where they are.
    pub async fn reset_stores(&self, topic: &str, group: &str, stores: &[String]) -> Result<()> {
        let commits = commits(&self.cluster, topic, group).await?;
        self.reword(group, &commits, Some).await?;
        for store in stores {
            let name = changelog_name(topic, group, store);
            if self.extent(&name).await?.is_some() {
                delete_topic(&self.cluster, &name).await?;
            }
        }
        self.reword(group, &commits, |note| Some(note).filter(|note| !stores.contains(&note.name))).await
    }

    async fn reword(
        &self,
        group: &str,
        commits: &[(TopicPartition, Committed)],
        change: impl Fn(StoreNote) -> Option<StoreNote>,
    ) -> Result<()> {
        let word = |word: &str| match StoreNote::parse(word) {
            Some(note) => change(note).map(|note| note.to_string()),
            None => Some(word.to_owned()),
        };
        let mut commits = commits.to_vec();
        for (_, commit) in &mut commits {
            commit.metadata = commit.metadata.split(' ').filter_map(word).collect::<Vec<_>>().join(" ");
        }
        // A running group commits on each of its partitions at once, so one without commits has no members.
        if commits.is_empty() { Ok(()) } else { Ok(set_offsets(&self.cluster, group, &commits).await?) }
    }
}

impl Changelog {
    /// Removes these values from `store`.
    pub async fn remove(&self, topic: &str, group: &str, store: &str, values: &[StoredValue]) -> Result<()> {
        let Client { cluster, budget, .. } = &self.client;
        let mut commits = commits(cluster, topic, group).await?;
        commits.retain(|(place, _)| values.iter().any(|value| value.partition() == place.partition));
        let uncounted = |note: StoreNote| Some(StoreNote { keys: note.keys.filter(|_| note.name != store), ..note });
        self.client.reword(group, &commits, uncounted).await?;

        let producer = Producer::new(cluster, budget)?;
        let destination = producer.topic(self.name()).await?;
        let writer = producer.writer();
        let mut headers = HeaderBuf::default();
        Marks::default().write(&mut headers, &mut String::new());
        for value in values {
            let timestamp = cluster.env().now_ms();
            let record =
                Outgoing { timestamp, key: value.record().key, headers: headers.as_headers(), ..Outgoing::default() };
            writer.send(&destination, value.partition(), record, 0);
        }
        flush(&writer).await
    }
}
