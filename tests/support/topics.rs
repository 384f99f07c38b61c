//! Writes and reads topics with bare requests, so that klamm's producer and fetcher are not their own witnesses.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TransactionalId};
use klamm_client::admin::{self, At, NewTopic};
use klamm_client::batch::{Compression, RawBatch, split};
use klamm_client::cluster::{Purpose, topic_name};
use klamm_client::connection::Connection;
use klamm_client::error::{Error, Result};
use klamm_client::group::committed_offsets;
use klamm_client::partition::TopicPartition;
use klamm_testkit::Message;
use tokio::time::{Instant, sleep};

use crate::wait::POLL;
use crate::{DEADLINE, Kafka, unique};

/// The last versions that name a topic by its name. Every supported broker has them.
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;
const FETCH_BYTES: i32 = 4 << 20;

/// Tries again after errors that pass, such as those of a topic that was only just made.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(what: &str, mut attempt: impl FnMut() -> F) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if error.is_retriable() && Instant::now() < deadline => sleep(POLL).await,
            Err(error) => panic!("{what}: {error}"),
        }
    }
}

/// The batches that are in no transaction, or in one whose next marker is a commit.
fn committed(mut batches: Vec<RawBatch>) -> Vec<RawBatch> {
    let mut committing = BTreeSet::new();
    batches.reverse();
    batches.retain(|batch| {
        let header = batch.header();
        let producer = header.sequence.producer_id;
        if header.control {
            let marker = Message::unpack(0, batch).unwrap();
            let is_commit = marker.first().is_some_and(|marker| marker.key.as_deref() == Some(&[0, 0, 0, 1]));
            _ = if is_commit { committing.insert(producer) } else { committing.remove(&producer) };
        }
        !header.transactional || committing.contains(&producer)
    });
    batches.reverse();
    batches
}

impl Kafka {
    /// Creates a topic with a unique name, and returns that.
    pub async fn topic(&self, prefix: &str, partitions: i32) -> String {
        let name = unique(prefix);
        self.create(&name, partitions, &[]).await;
        name
    }

    /// Creates a topic with the cluster's default replication.
    pub async fn create(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let configs = configs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let topic = NewTopic { name: name.into(), partitions, replication: -1, configs };
        admin::create_topic(self.client(), &topic, false).await.unwrap();
    }

    /// Deletes a topic, and waits until it is gone.
    pub async fn delete(&self, name: &str) {
        admin::delete_topic(self.client(), name).await.unwrap();
        crate::eventually("the topic to go", async || !self.exists(name).await).await;
    }

    /// Whether there is such a topic.
    pub async fn exists(&self, name: &str) -> bool {
        self.partitions(name).await > 0
    }

    /// How many partitions a topic has: 0 if it does not exist.
    pub async fn partitions(&self, name: &str) -> i32 {
        retry("metadata", || async {
            match self.client().fresh_topic(name).await {
                Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => Ok(0),
                topic => Ok(topic?.partitions.len() as i32),
            }
        })
        .await
    }

    /// Writes records, uncompressed, each to the partition that it names.
    pub async fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for (partition, batch) in Message::pack(messages, self.client().env().now_ms(), Compression::None) {
            self.send_batch(topic, partition, batch.bytes().clone()).await;
        }
    }

    /// Writes a batch, and returns its offset.
    pub async fn send_batch(&self, topic: &str, partition: i32, batch: Bytes) -> i64 {
        self.send_under(None, topic, partition, batch).await
    }

    pub(crate) async fn send_under(
        &self,
        id: Option<TransactionalId>,
        topic: &str,
        partition: i32,
        batch: Bytes,
    ) -> i64 {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
        let data = TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(25_000).with_topic_data(vec![data]);
        let request = request.with_transactional_id(id);
        retry("a write", || async {
            let leader = self.leader(topic, partition).await?;
            let response = leader.send_as(&request, PRODUCE_VERSION, Default::default()).await?;
            let written = &response.responses[0].partition_responses[0];
            Error::check(written.error_code, format_args!("write to {topic}")).map(|()| written.base_offset)
        })
        .await
    }

    /// A topic's committed records, by partition and offset. A topic that does not exist has none.
    pub async fn read(&self, topic: &str) -> Vec<Message> {
        self.read_where(topic, committed).await
    }

    /// As [`read`](Self::read), with the records of open and aborted transactions.
    pub async fn read_uncommitted(&self, topic: &str) -> Vec<Message> {
        self.read_where(topic, |batches| batches).await
    }

    async fn read_where(&self, topic: &str, keep: fn(Vec<RawBatch>) -> Vec<RawBatch>) -> Vec<Message> {
        let mut messages = Vec::new();
        for partition in 0..self.partitions(topic).await {
            let (start, batches) = self.read_partition(topic, partition).await;
            let data = keep(batches).into_iter().filter(|batch| !batch.header().control);
            messages.extend(
                data.flat_map(|batch| Message::unpack(partition, &batch).unwrap()).filter(|m| m.offset >= start),
            );
        }
        messages
    }

    /// A partition's batches, as the broker stores them.
    pub async fn batches(&self, topic: &str, partition: i32) -> Vec<RawBatch> {
        self.read_partition(topic, partition).await.1
    }

    /// Waits until a topic has at least `count` records, and returns them all.
    pub async fn wait_for(&self, topic: &str, count: usize) -> Vec<Message> {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let messages = self.read(topic).await;
            if messages.len() >= count {
                return messages;
            }
            assert!(Instant::now() < deadline, "waited for {count} records in {topic}, which has {}", messages.len());
            sleep(POLL).await;
        }
    }

    /// The offset that `group` has committed.
    pub async fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let partitions = [TopicPartition::new(topic, partition)];
        let mut committed = retry("a committed offset", || committed_offsets(self.client(), group, &partitions)).await;
        committed.remove(0).map(|committed| committed.position.offset)
    }

    /// Waits until `group` has committed exactly `offset`.
    pub async fn wait_committed(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let committed = self.committed(group, topic, partition).await;
            if committed == Some(offset) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "waited for a commit of {offset} in {topic}[{partition}], which has {committed:?}"
            );
            sleep(POLL).await;
        }
    }

    /// The log's start, and its batches from there.
    async fn read_partition(&self, topic: &str, partition: i32) -> (i64, Vec<RawBatch>) {
        let partitions = [TopicPartition::new(topic, partition)];
        let start = retry("the log's start", || admin::list_offsets(self.client(), &partitions, At::Start)).await[0];
        let mut batches = Vec::new();
        loop {
            let offset = batches.last().map_or(start, RawBatch::next_offset);
            let (records, end) = retry("a read", || self.fetch(topic, partition, offset)).await;
            batches.extend(split(records).map(Result::unwrap));
            if batches.last().is_none_or(|last| last.next_offset() >= end || last.next_offset() == offset) {
                return (start, batches);
            }
        }
    }

    async fn fetch(&self, topic: &str, partition: i32, offset: i64) -> Result<(Bytes, i64)> {
        let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
        let wanted = vec![wanted.with_partition_max_bytes(FETCH_BYTES)];
        let wanted = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(wanted);
        let request = FetchRequest::default().with_max_bytes(FETCH_BYTES).with_topics(vec![wanted]);
        let response =
            self.leader(topic, partition).await?.send_as(&request, FETCH_VERSION, Default::default()).await?;
        let data = &response.responses[0].partitions[0];
        Error::check(data.error_code, format_args!("read {topic}"))?;
        Ok((data.records.clone().unwrap_or_default(), data.high_watermark))
    }

    async fn leader(&self, topic: &str, partition: i32) -> Result<Connection> {
        let leader = self.client().fresh_topic(topic).await?.partitions.get(partition as usize).map(|p| p.leader);
        let none = || Error::broker(ResponseError::LeaderNotAvailable, format_args!("reach {topic}[{partition}]"));
        self.client().connection(leader.filter(|&id| id >= 0).ok_or_else(none)?, Purpose::Admin).await
    }
}
