//! The time from a record's write until a `read_committed` reader has its output, at 1,000 records a second.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use klamm_client::budget::Budget;
use klamm_client::fetch::{Event, Fetcher};
use klamm_client::partition::{Position, TopicPartition};
use parking_lot::Mutex;
use support::Kafka;
use tokio::time::sleep;

use crate::topics::{payments, percentile, topic, until, write};
use crate::ways::{Relay, Way, start};
use crate::workload::PARTITIONS;
use crate::workload::payment::Payment;

const KEYS: usize = 1000;

pub async fn run(kafka: &Kafka, records: usize) -> Result<()> {
    for way in [Way::AtLeastOnce, Way::ExactlyOnce, Way::TenthDown] {
        let delays = delays(kafka, records, way).await?;
        println!("{way:?}: p50 {:.0} ms, p99 {:.0} ms", percentile(delays.clone(), 50), percentile(delays, 99));
    }
    Ok(())
}

/// In milliseconds.
async fn delays(kafka: &Kafka, records: usize, way: Way) -> Result<Vec<f64>> {
    let source = topic(kafka, "live").await;
    let Relay { handle, output, .. } = start(kafka, &source, way).await?;
    until(|| !handle.status().partitions.is_empty()).await;
    let fetcher = Fetcher::new(kafka.client(), &Budget::new(64 << 20))?;
    let delays = Mutex::new(Vec::new());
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
    let all = async {
        sleep(Duration::from_secs(1)).await;
        write(kafka, &source, (records, KEYS), Some(Duration::from_millis(1)), payments()).await?;
        until(|| delays.lock().len() + handle.status().counts.deferred as usize >= records).await;
        anyhow::Ok(())
    };
    tokio::select! {
        _ = join_all((0..PARTITIONS).map(read)) => {}
        written = all => written?,
    }
    handle.shutdown().await?;
    Ok(delays.into_inner())
}
