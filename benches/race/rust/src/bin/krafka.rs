//! krafka at its best: large polls, the next one under way while this one is decoded, mimalloc, pipelined dead letters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use krafka::consumer::{AutoOffsetReset, ConsumerRecord, TopicPartition};
use krafka::{Kafka, Record};
use race::{Error, FastDecoder, PARTITIONS, Route, Tally, env};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn dead_letter(route: &Route, record: ConsumerRecord, error: &str) -> Record {
    let mut letter = Record::new(&route.dlq, record.value.unwrap_or_default()).partition(record.partition);
    letter.key = record.key;
    letter.headers = record.headers;
    route.describe(record.partition, record.offset, record.timestamp, error, |name, value| {
        letter.headers.push((name.into(), Some(value.to_owned().into())));
    });
    letter
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let route = Route::from_env();
    let tally = Tally::from_env();
    let kafka = Kafka::builder(env("KAFKA_BOOTSTRAP_SERVERS")).connect().await?;
    let producer = kafka.producer().linger(Duration::from_millis(20)).batch_size(512 << 10).build().await?;
    let consumer = kafka.consumer(&route.group).auto_offset_reset(AutoOffsetReset::Earliest).enable_auto_commit(false);
    let consumer = consumer.max_poll_records(20_000).max_buffered_records(100_000).max_partition_fetch_bytes(256 << 10);
    let consumer = Arc::new(consumer.idle_poll_backoff(Duration::ZERO).build().await?);
    consumer.subscribe([&route.topic]).await?;

    let (polled, mut batches) = tokio::sync::mpsc::channel(1);
    let polling = consumer.clone();
    let polling =
        tokio::spawn(async move { while polled.send(polling.poll(Duration::from_millis(500)).await).await.is_ok() {} });
    let mut decoder = FastDecoder::default();
    let mut letters = Vec::new();
    let mut next = [0; PARTITIONS];
    let mut committed_at = Instant::now();
    while let Some(records) = batches.recv().await {
        for record in records? {
            next[record.partition as usize] = record.offset + 1;
            let sent_ns = || record.headers.first()?.1.as_deref();
            match decoder.decode(record.value.as_deref().unwrap_or_default()) {
                Ok(payment) => tally.handle(record.partition, record.offset, &payment, sent_ns),
                Err(error) => letters.push(producer.enqueue(dead_letter(&route, record, &error)).await?),
            }
        }
        if tally.done() || committed_at.elapsed() > Duration::from_secs(5) {
            producer.flush().await?;
            for letter in letters.drain(..) {
                let _written = letter.await?;
            }
            let offsets =
                (0..).zip(next).map(|(partition, offset)| (TopicPartition::new(&route.topic, partition), offset));
            consumer
                .commit_offsets(
                    offsets.map(|(partition, offset)| (partition, krafka::consumer::OffsetAndMetadata::new(offset))),
                )
                .await?;
            committed_at = Instant::now();
        }
        if tally.done() {
            break;
        }
    }
    tally.report();
    polling.abort();
    Ok(())
}
