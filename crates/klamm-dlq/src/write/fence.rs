//! Closes the books of a run that had no transactions, and was killed.
//!
//! Its last write may still be in a socket or a broker's queue, and would land after the next run has read the ledger.
//! So a run leaves its producer id with the lock before it writes, and takes it away when all is acknowledged. A run that
//! finds one writes an empty marker to each ledger partition under that id and a higher epoch. Once that is acknowledged,
//! every write of the dead run is either before the marker, and will be read, or is refused for its old epoch.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_client::batch::{BatchBuilder, BatchHeader, Compression, RawBatch, Sequence};
use klamm_client::cluster::{Cluster, Purpose, topic_name};
use klamm_client::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::format::{Action, Envelope, RecordBuilder};

/// The last version of Produce that names a topic and not its id.
const BY_NAME: i16 = 12;

/// Long enough for an election.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What a run is about to write with, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Intent {
    /// Its id and epoch. The rskafka engine has none, so there the marker only waits out what the leader has appended.
    pub producer: Option<(i64, i16)>,
    pub ledgers: Vec<String>,
}

impl Intent {
    const PREFIX: &str = "klamm:1 writing ";

    pub fn parse(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata.strip_prefix(Self::PREFIX)?).ok()
    }

    pub fn metadata(&self) -> String {
        format!("{}{}", Self::PREFIX, serde_json::json!(self))
    }

    pub async fn fence(&self, client: &Client) -> Result<()> {
        let cluster = &client.cluster;
        let marker = self.marker(cluster.env().now_ms());
        for ledger in &self.ledgers {
            for partition in 0..client.extent(ledger).await?.map_or(0, |extent| extent.ranges.len()) {
                let deadline = Instant::now() + RETRY_FOR;
                while let Err(error) = append(cluster, ledger, partition, &marker).await {
                    if !error.is_retriable() || Instant::now() > deadline {
                        return Err(error);
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
        Ok(())
    }

    fn marker(&self, now_ms: i64) -> RawBatch {
        let note = Some("closes an interrupted run".to_owned());
        let entry = Envelope { action: Some(Action::Done), note, ..Envelope::default() };
        let mut batch = BatchBuilder::new();
        batch.push(now_ms, None, None, RecordBuilder::new("", None).entry(None, &entry, now_ms).headers);
        let batch = batch.finish(Compression::None);
        let sequence = self.producer.map_or(Sequence::NONE, |(producer_id, epoch)| Sequence {
            producer_id,
            producer_epoch: epoch.saturating_add(1),
            first: 0,
        });
        let header = BatchHeader { sequence, ..batch.header() };
        batch.with_header(header)
    }
}

async fn append(cluster: &Cluster, topic: &str, index: usize, batch: &RawBatch) -> Result<()> {
    let doing = format!("close an interrupted run in {topic}[{index}]");
    let leader = cluster.fresh_topic(topic).await?.partitions.get(index).map(|partition| partition.leader);
    let leader =
        leader.filter(|leader| *leader >= 0).ok_or_else(|| Error::broker(ResponseError::LeaderNotAvailable, &doing))?;
    let data = PartitionProduceData::default().with_index(index as i32).with_records(Some(batch.bytes().clone()));
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(cluster.settings().request_timeout.as_millis().try_into().unwrap_or(i32::MAX))
        .with_topic_data(vec![
            TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![data]),
        ]);
    let connection = cluster.connection(leader, Purpose::Admin).await?;
    let answer =
        connection.send_as(&request, connection.version::<ProduceRequest>()?.min(BY_NAME), Duration::ZERO).await?;
    match answer.responses.first().and_then(|topic| topic.partition_responses.first()) {
        Some(result) => Error::check(result.error_code, doing),
        None => Err(Error::new(ErrorKind::Protocol, format_args!("could not {doing}: empty answer"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another release may hold the lock next.
    #[test]
    fn an_intent_never_changes() {
        let intent = Intent { producer: Some((7, 0)), ledgers: vec!["t.g.retry".into()] };
        assert_eq!(Intent::parse(&intent.metadata()).as_ref(), Some(&intent));
        assert_eq!(Intent::parse(r#"klamm:1 writing {"producer":[7,0],"ledgers":["t.g.retry"]}"#), Some(intent));
        assert_eq!(Intent::parse(""), None);
    }

    #[test]
    fn the_marker_never_changes_and_has_the_next_epoch() {
        let marker = Intent { producer: Some((7, 0)), ledgers: Vec::new() }.marker(0);
        assert_eq!(marker.header().sequence, Sequence { producer_id: 7, producer_epoch: 1, first: 0 });
        let batch = marker.open(1024).unwrap();
        let record = batch.records().next().unwrap().unwrap();
        let golden = b"\x16dlq.version\x021\x1adlq.timestamp\x301970-01-01T00:00:00.000Z\x14dlq.action\x08done\
            \x18dlq.redrives\x020\x10dlq.note\x32closes an interrupted run";
        assert_eq!((record.key, record.value, record.headers.encoded()), (None, None, &golden[..]));
    }
}
