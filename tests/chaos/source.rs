//! Writes the payments. The producer is idempotent, so each one's offset is known before it is written.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use klamm_client::admin::{At, list_offsets};
use klamm_client::budget::Budget;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Destination, Outgoing, Producer, Writer};
use support::{Kafka, Registered};
use tokio::time::{sleep, timeout};

use crate::PATIENCE;

pub const CLOSED_ACCOUNT: &str = "closed";
/// The size of a usual record's value.
pub const USUAL_BYTES: usize = 200;

/// One record in a hundred.
pub fn is_poison(partition: i32, offset: i64) -> bool {
    (i64::from(partition) + offset) % 100 == 7
}

pub fn account(offset: i64) -> String {
    format!("a-{}", offset % 50)
}

pub fn partitions(topic: &str, count: usize) -> Vec<TopicPartition> {
    (0..count as i32).map(|partition| TopicPartition::new(topic, partition)).collect()
}

pub struct Source {
    pub topic: String,
    /// How many records each partition has been sent.
    pub ends: Vec<i64>,
    pub has_poison: bool,
    kafka: Kafka,
    schema: Registered,
    budget: Budget,
    writer: Writer,
    destination: Destination,
    /// Padding comes from here, so that it hardly compresses.
    noise: Vec<u8>,
}

impl Source {
    pub async fn create(kafka: &Kafka, topic: &str, partitions: i32) -> Result<Self> {
        kafka.create(topic, partitions, &[]).await;
        let budget = Budget::new(256 << 20);
        let producer = Producer::new(kafka.client(), &budget)?;
        Ok(Self {
            topic: topic.into(),
            ends: vec![0; partitions as usize],
            has_poison: true,
            kafka: kafka.clone(),
            schema: kafka.payments(topic).registered,
            budget,
            writer: producer.writer(),
            destination: producer.topic(topic).await?,
            noise: std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(4 << 20).collect(),
        })
    }

    /// Queues a record of about `bytes`. Poison fails in the decoder, the validation or the handler, in turn.
    pub async fn send(&mut self, partition: i32, bytes: usize) -> Result<()> {
        self.patiently(self.budget.outbound().room()).await?;
        let offset = self.ends[partition as usize];
        self.ends[partition as usize] += 1;
        let poison =
            (self.has_poison && is_poison(partition, offset)).then_some((i64::from(partition) + offset) / 100 % 3);
        let account = if poison == Some(2) { CLOSED_ACCOUNT.into() } else { account(offset) };

        let mut value = self.schema.frame([]);
        for text in [&self.noise[fastrand::usize(..self.noise.len() - bytes)..][..bytes], account.as_bytes()] {
            push_long(&mut value, text.len() as i64);
            value.extend_from_slice(text);
        }
        if poison != Some(0) {
            push_long(&mut value, if poison == Some(1) { 0 } else { offset + 1 });
        }
        let timestamp = self.kafka.client().env().now_ms();
        let record = Outgoing { timestamp, key: Some(account.as_bytes()), value: Some(&value), ..Outgoing::default() };
        self.writer.send(&self.destination, partition, record, 0);
        Ok(())
    }

    /// Waits until Kafka has every record, and each only once.
    pub async fn flush(&self) -> Result<()> {
        self.patiently(self.writer.flush()).await?;
        let all = partitions(&self.topic, self.ends.len());
        // An election may outlast the retries of one call.
        let listing = async {
            loop {
                match list_offsets(self.kafka.client(), &all, At::End).await {
                    Err(error) if error.is_retriable() => sleep(Duration::from_secs(1)).await,
                    ends => return ends,
                }
            }
        };
        let ends = self.patiently(listing).await??;
        ensure!(ends == self.ends, "the source ends at {ends:?}, but was sent {:?}", self.ends);
        Ok(())
    }

    /// The producer never gives up, so without this a cluster that takes no writes would hang the run.
    async fn patiently<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let stuck = |_| anyhow!("Kafka kept the source waiting for {PATIENCE:?}; its fault: {:?}", self.writer.fault());
        timeout(PATIENCE, future).await.map_err(stuck)
    }
}

/// Avro's encoding of a number that is not negative.
fn push_long(bytes: &mut Vec<u8>, number: i64) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}
