//! Restores, each in a process of its own so that its memory is seen alone. It needs Linux, Java and Maven.

use std::time::Instant;

use anyhow::Result;
use klamm::prelude::*;
use klamm::{Handle, Store};
use support::{Kafka, stdout, unique};
use tokio::process::Command;

use crate::topics::{percentile, resident_bytes, topic, until, until_settled, write};
use crate::workload::PARTITIONS;

const ROUNDS: usize = 3;

fn totals() -> Store<i64> {
    Store::new("totals", json())
}

async fn start(brokers: &str, source: &str, dir: &str) -> Result<Handle> {
    let flow = Pipeline::group("restore").consume(source, json::<i64>()).stateful(totals(), |cents, total| {
        total.set(total.get().unwrap_or(&0) + *cents);
        Ok(())
    });
    let config = Config::new(brokers);
    let config = if dir.is_empty() { config } else { config.set("klamm.state.dir", dir)? };
    Ok(flow.for_each(async |_| Ok(())).spawn(config).await?)
}

pub async fn run(kafka: &Kafka, most: usize) -> Result<()> {
    let value = |number: usize, _| (number * 7919 % 1_000_000).to_string();
    for keys in [most / 10, most] {
        let source = topic(kafka, "amounts").await;
        write(kafka, &source, (keys, keys), None, value).await?;
        let dir = tempfile::tempdir()?;
        let dir = dir.path().to_string_lossy();
        let handle = start(kafka.direct(), &source, &dir).await?;
        until_settled(&handle, &source, keys).await;
        handle.shutdown().await?;
        for (from, dir) in [("the changelog", ""), ("snapshots", &dir)] {
            let mut member = Command::new(std::env::current_exe()?);
            let [seconds, bytes] = median(member.args(["member", kafka.direct(), &source, dir])).await?;
            println!("{keys} keys from {from}: {seconds:.2} s, {:.0} bytes a key", bytes / keys as f64);
        }
    }

    let streams = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/pipeline/streams");
    let jars = stdout(&mut Command::new(format!("{streams}/classpath"))).await;
    let source = topic(kafka, "empty").await;
    for store in ["memory", "rocksdb"] {
        // A process that is halted stays in its group, so each run has its own.
        let application = unique("streams");
        let changelog = format!("{application}-totals-changelog");
        kafka.create(&changelog, PARTITIONS, &[("cleanup.policy", "compact")]).await;
        write(kafka, &changelog, (most, most), None, value).await?;
        let dir = tempfile::tempdir()?;
        let mut java = Command::new("java");
        java.args(["-cp", jars.trim(), "-Xms3g", "-Xmx3g", "-XX:+UseParallelGC", &format!("{streams}/Restore.java")]);
        java.args([kafka.direct(), &application, &source, store]).arg(dir.path()).arg(most.to_string());
        println!("{most} keys in Kafka Streams, on {store}: {:.2} s", stdout(&mut java).await.trim().parse::<f64>()?);
    }
    Ok(())
}

async fn median(member: &mut Command) -> Result<[f64; 2]> {
    let mut all = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (all, number) in all.iter_mut().zip(stdout(member).await.split_whitespace()) {
            all.push(number.parse()?);
        }
    }
    Ok(all.map(|all| percentile(all, 50)))
}

/// Prints the seconds from its assignment until every partition is restored, and the memory that it has gained by then.
pub async fn member(brokers: &str, source: &str, dir: &str) -> Result<()> {
    let before = resident_bytes()?;
    let handle = start(brokers, source, dir).await?;
    until(|| handle.status().rebalances > 0).await;
    let began = Instant::now();
    until(|| handle.store(&totals()).partitions().len() == PARTITIONS as usize).await;
    println!("{} {}", began.elapsed().as_secs_f64(), resident_bytes()? - before);
    Ok(handle.shutdown().await?)
}
