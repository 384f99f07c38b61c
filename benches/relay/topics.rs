//! Fills topics, and waits for pipelines.

use std::time::Duration;

use anyhow::{Context, Result};
use klamm::Handle;
use klamm_client::budget::Budget;
use klamm_client::produce::{Outgoing, Producer};
use support::Kafka;
use tokio::time::{Instant, sleep, sleep_until};

use crate::workload::PARTITIONS;
use crate::workload::payment::samples;

/// Record N has the key `a-(N modulo keys)`. With a `gap`, the records come that far apart.
pub async fn write(
    kafka: &Kafka,
    topic: &str,
    (records, keys): (usize, usize),
    gap: Option<Duration>,
    mut value: impl FnMut(usize, i64) -> String,
) -> Result<()> {
    let budget = Budget::new(64 << 20);
    let producer = Producer::new(kafka.client(), &budget)?;
    let destination = producer.topic(topic).await?;
    let writer = producer.writer();
    let start = Instant::now();
    for number in 0..records {
        match gap {
            Some(gap) => sleep_until(start + gap * number as u32).await,
            None => writer.room().await,
        }
        let timestamp = kafka.client().env().now_ms();
        let key = format!("a-{}", number % keys);
        let value = value(number, timestamp);
        let record =
            Outgoing { timestamp, key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Outgoing::default() };
        writer.send(&destination, destination.partition_for(key.as_bytes()), record, 0);
    }
    writer.flush().await;
    Ok(())
}

/// Payments in JSON, each of which says when it was written.
pub fn payments() -> impl FnMut(usize, i64) -> String {
    let mut payments = samples(20_400);
    move |number, now_ms| {
        payments[number % 20_400]["created_at"] = now_ms.into();
        payments[number % 20_400].to_string()
    }
}

pub async fn topic(kafka: &Kafka, prefix: &str) -> String {
    kafka.topic(prefix, PARTITIONS).await
}

pub async fn until(is_done: impl Fn() -> bool) {
    while !is_done() {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Waits until this many records of the source are settled, with their writes.
pub async fn until_settled(handle: &Handle, source: &str, records: usize) {
    let settled =
        || handle.status().partitions.iter().filter(|it| it.topic == source).map(|it| it.settled).sum::<i64>();
    until(|| settled() >= records as i64).await;
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// This process's resident memory, on Linux.
pub fn resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("/proc shows no memory")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}
