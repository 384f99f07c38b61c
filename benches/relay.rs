//! JSON records from a topic to a topic, at least once and exactly once: the rate of a backlog, and the time from a
//! record's write until a `read_committed` reader has its output.
//!
//! ```text
//! KAFKA_BOOTSTRAP_SERVERS=localhost:9092 cargo bench --bench relay [-- RECORDS]
//! ```
//!
//! Without that variable the broker is an embedded one, which says little about transactions.

#[expect(dead_code, reason = "only the payments are needed here")]
mod workload;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use klamm::Handle;
use klamm::prelude::*;
use klamm_client::budget::Budget;
use klamm_client::fetch::{Event, Fetcher};
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::produce::{Outgoing, Producer};
use support::{Kafka, unique};
use tokio::time::sleep;

use crate::workload::PARTITIONS;
use crate::workload::payment::{Payment, samples};

#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

/// The first ones warm the broker up, and do not count.
const ROUNDS: usize = 7;
const WARM_UP_ROUNDS: usize = 2;
const LIVE_RECORDS: usize = 20_000;
const LIVE_GAP: Duration = Duration::from_millis(1);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let records = std::env::args().skip(1).find_map(|text| text.parse().ok()).unwrap_or(3_000_000);
    let kafka = Kafka::get().await;
    let backlog = kafka.topic("backlog", PARTITIONS).await;
    write(&kafka, &backlog, records, None).await?;
    let mut rates = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for (is_once, rates) in [false, true].into_iter().zip(&mut rates) {
            let rate = drain(&kafka, &backlog, records, is_once).await?;
            rates.extend((round >= WARM_UP_ROUNDS).then_some(rate));
        }
    }
    kafka.delete(&backlog).await;
    let [at_least_once, exactly_once] = rates.map(|rates| percentile(rates, 50));
    println!("at least once: {at_least_once:.0} records a second");
    println!("exactly once:  {exactly_once:.0} records a second, {:.0}%", 100.0 * exactly_once / at_least_once);
    for (name, is_once) in [("at least once:", false), ("exactly once: ", true)] {
        let delays = delays(&kafka, is_once).await?;
        println!("{name} p50 {:.0} ms, p99 {:.0} ms", percentile(delays.clone(), 50), percentile(delays, 99));
    }
    Ok(())
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// With a `gap`, the records come that far apart, and each says when it was written.
async fn write(kafka: &Kafka, topic: &str, records: usize, gap: Option<Duration>) -> anyhow::Result<()> {
    let budget = Budget::new(64 << 20);
    let producer = Producer::new(kafka.client(), &budget)?;
    let destination = producer.topic(topic).await?;
    let writer = producer.writer();
    let mut payments = samples(20_400);
    let start = tokio::time::Instant::now();
    for number in 0..records {
        match gap {
            Some(gap) => tokio::time::sleep_until(start + gap * number as u32).await,
            None => writer.room().await,
        }
        let timestamp = kafka.client().env().now_ms();
        let payment = &mut payments[number % 20_400];
        if gap.is_some() {
            payment["created_at"] = timestamp.into();
        }
        let value = payment.to_string();
        let key = payment["account"].as_str().map(str::as_bytes);
        let record = Outgoing { timestamp, key, value: Some(value.as_bytes()), ..Outgoing::default() };
        writer.send(&destination, number as i32 % PARTITIONS, record, 0);
    }
    writer.flush().await;
    Ok(())
}

/// Gives the output topic, and the time of the first record once there is one.
async fn relay(kafka: &Kafka, source: &str, is_once: bool) -> anyhow::Result<(Handle, String, Arc<OnceLock<Instant>>)> {
    let output = kafka.topic("output", PARTITIONS).await;
    let first = Arc::new(OnceLock::new());
    let seen = first.clone();
    let flow = Pipeline::group(unique("relay")).consume(source, json::<Payment>()).filter(move |_| {
        seen.get_or_init(Instant::now);
        true
    });
    let pipeline = flow.produce(&output, json::<Payment>());
    let pipeline = if is_once { pipeline.exactly_once() } else { pipeline };
    Ok((pipeline.spawn(Config::new(kafka.direct())).await?, output, first))
}

/// Records a second, from the first record until the last one's output is acknowledged, or committed.
async fn drain(kafka: &Kafka, source: &str, records: usize, is_once: bool) -> anyhow::Result<f64> {
    let (handle, output, first) = relay(kafka, source, is_once).await?;
    while handle.status().partitions.iter().map(|partition| partition.settled).sum::<i64>() < records as i64 {
        sleep(Duration::from_millis(10)).await;
    }
    let rate = records as f64 / first.wait().elapsed().as_secs_f64();
    handle.shutdown().await?;
    let status = handle.status();
    anyhow::ensure!(status.counts.handled == records as u64, "{status:?}");
    eprintln!("{rate:.0} a second, {:?}", status.transactions);
    kafka.delete(&output).await;
    Ok(rate)
}

/// In milliseconds.
async fn delays(kafka: &Kafka, is_once: bool) -> anyhow::Result<Vec<f64>> {
    let source = kafka.topic("live", PARTITIONS).await;
    let (handle, output, _) = relay(kafka, &source, is_once).await?;
    while handle.status().partitions.is_empty() {
        sleep(Duration::from_millis(10)).await;
    }
    let fetcher = Fetcher::new(kafka.client(), &Budget::new(64 << 20))?;
    let delays = parking_lot::Mutex::new(Vec::new());
    let read = async |partition| {
        let mut feed = fetcher.open(TopicPartition::new(&*output, partition), Default::default(), Position::at(0));
        loop {
            let Event::Batch(batch) = feed.next().await else { continue };
            let now = kafka.client().env().now_ms();
            for record in batch.open(usize::MAX).unwrap().records() {
                let payment: Payment = serde_json::from_slice(record.unwrap().value.unwrap()).unwrap();
                delays.lock().push((now - payment.created_at) as f64);
            }
        }
    };
    let records = LIVE_RECORDS;
    let all = async {
        sleep(Duration::from_secs(1)).await;
        write(kafka, &source, records, Some(LIVE_GAP)).await?;
        while delays.lock().len() < records {
            sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        _ = join_all((0..PARTITIONS).map(read)) => {}
        written = all => written?,
    }
    handle.shutdown().await?;
    Ok(delays.into_inner())
}
