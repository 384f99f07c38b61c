use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::*;
use klamm_client::batch::{BatchHeader, RawBatch, split};

use super::Node;
use crate::broker::transactions::Member;
use crate::broker::{Settings, Topic};

/// From this version on, a write adds its partition to its transaction.
const ADDS_PARTITION: i16 = 12;

/// Bounds the memory that checking one compressed batch can take.
const MAX_OPENED_BYTES: usize = 256 << 20;

pub(super) fn answer(node: &Node, request: &ProduceRequest, version: i16) -> ProduceResponse {
    let responses = request.topic_data.iter().map(|data| {
        let partitions = data.partition_data.iter().map(|partition| {
            let written = write(node, request, version, data, partition);
            let refused = |error: ResponseError| {
                PartitionProduceResponse::default().with_error_code(error.code()).with_base_offset(-1)
            };
            written.unwrap_or_else(refused).with_index(partition.index)
        });
        TopicProduceResponse::default()
            .with_name(data.name.clone())
            .with_topic_id(data.topic_id)
            .with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(responses.collect())
}

fn write(
    node: &Node,
    request: &ProduceRequest,
    version: i16,
    topic: &TopicProduceData,
    data: &PartitionProduceData,
) -> Result<PartitionProduceResponse, ResponseError> {
    let brokers = node.brokers;
    let name = {
        let mut topics = brokers.topics.lock();
        topics.find(&topic.name, topic.topic_id)?.log(data.index)?.check_leader(node.id, -1)?;
        topics.name_of(topic.topic_id).unwrap_or(&topic.name).to_owned()
    };
    let mut batches = split(data.records.clone().unwrap_or_default());
    let (Some(Ok(batch)), None) = (batches.next(), batches.next()) else { return Err(InvalidRecord) };
    let BatchHeader { transactional, sequence, .. } = batch.header();
    let append = || brokers.change(|topics| append(node, topics.find(&name, topic.topic_id)?, data.index, batch));
    if !transactional {
        return append();
    }
    let id = request.transactional_id.as_ref().ok_or(TransactionalIdAuthorizationFailed)?;
    let member = Member::Partition(name.clone(), data.index);
    let producer = (sequence.producer_id, sequence.producer_epoch);
    brokers.transactions.within(brokers, id, producer, member, version >= ADDS_PARTITION, append)?
}

fn append(
    node: &Node,
    topic: &mut Topic,
    index: i32,
    mut batch: RawBatch,
) -> Result<PartitionProduceResponse, ResponseError> {
    node.brokers.restrictions.check_codec(batch.compression())?;
    let now = node.brokers.env.now_ms();
    let append_time = (topic.settings.text("message.timestamp.type") == "LogAppendTime").then_some(now);
    check(&batch, &topic.settings, append_time.is_none().then_some(now))?;
    if append_time.is_some() {
        let header = BatchHeader { append_time, ..batch.header() };
        batch = batch.with_header(header);
    }
    let log = topic.log(index)?;
    Ok(PartitionProduceResponse::default()
        .with_base_offset(log.produce(&batch)?)
        .with_log_append_time_ms(append_time.unwrap_or(-1))
        .with_log_start_offset(log.start))
}

/// Timestamps are checked against `now`, if given.
fn check(batch: &RawBatch, settings: &Settings, now: Option<i64>) -> Result<(), ResponseError> {
    if batch.bytes().len() as i64 > settings.number("max.message.bytes") {
        return Err(MessageTooLarge);
    }
    let (opened, header) = (batch.open(MAX_OPENED_BYTES).map_err(|_| CorruptMessage)?, batch.header());
    if header.control || header.last_offset_delta != batch.count() - 1 {
        return Err(InvalidRecord);
    }
    let compacted = settings.text("cleanup.policy").contains("compact");
    let before = settings.number("message.timestamp.before.max.ms");
    let after = settings.number("message.timestamp.after.max.ms");
    let timely = now.map(|now| now.saturating_sub(before)..=now.saturating_add(after));
    opened.records().try_for_each(|record| match record {
        Err(_) => Err(InvalidRecord),
        Ok(record) if compacted && record.key.is_none() => Err(InvalidRecord),
        Ok(record) if record.timestamp != -1 && timely.as_ref().is_some_and(|t| !t.contains(&record.timestamp)) => {
            Err(InvalidTimestamp)
        }
        Ok(_) => Ok(()),
    })
}
