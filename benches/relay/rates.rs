//! Records a second, from the first record until the last one's output is acknowledged, or committed.

use anyhow::{Result, ensure};
use support::Kafka;

use crate::topics::{payments, percentile, topic, until_settled, write};
use crate::ways::{Relay, Way, start};

/// The first one warms the broker up, and does not count.
const ROUNDS: usize = 6;
const KEYS: usize = 100_000;

pub async fn run(kafka: &Kafka, records: usize) -> Result<()> {
    let backlogs = [topic(kafka, "backlog").await, topic(kafka, "wide").await];
    for (backlog, keys) in backlogs.iter().zip([KEYS, 10 * KEYS]) {
        write(kafka, backlog, (records, keys), None, payments()).await?;
    }
    let ways = [Way::ExactlyOnce, Way::AtLeastOnce, Way::Total, Way::KeyOrder, Way::TenthDown].map(|way| (way, 0));
    let mut ways: Vec<_> = ways.into_iter().chain([(Way::Total, 1)]).map(|way| (way, Vec::new())).collect();
    for round in 0..ROUNDS {
        for ((way, backlog), rates) in &mut ways {
            let rate = drain(kafka, &backlogs[*backlog], records, *way).await?;
            rates.extend((round > 0).then_some(rate));
        }
    }
    let once = percentile(ways[0].1.clone(), 50);
    for ((way, backlog), rates) in ways {
        let rate = percentile(rates, 50);
        let keys = if backlog == 0 { "" } else { ", ten times the keys" };
        println!("{way:?}{keys}: {rate:.0} records a second, {:.0}% of exactly once", 100.0 * rate / once);
    }
    for backlog in backlogs {
        kafka.delete(&backlog).await;
    }
    Ok(())
}

async fn drain(kafka: &Kafka, source: &str, records: usize, way: Way) -> Result<f64> {
    let Relay { handle, output, first } = start(kafka, source, way).await?;
    until_settled(&handle, source, records).await;
    let rate = records as f64 / first.wait().elapsed().as_secs_f64();
    handle.shutdown().await?;
    let status = handle.status();
    ensure!(status.counts.handled + status.counts.deferred == records as u64, "{status:?}");
    eprintln!("{way:?}: {rate:.0} a second, {:?}", status.transactions);
    kafka.delete(&output).await;
    Ok(rate)
}
