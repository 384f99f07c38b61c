//! What blocked keys take in memory, and how long the release of one with many followers takes. It needs Linux.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use klamm::prelude::*;
use klamm::{Handle, Status};
use klamm_dlq::{Client, Filter, Job, Redrive, Signature, Target, Verb};
use support::Kafka;

use crate::topics::{resident_bytes, topic, until, until_settled, write};

const GROUP: &str = "blocked";

async fn start(kafka: &Kafka, source: &str, is_mended: &Arc<AtomicBool>) -> Result<Handle> {
    let is_mended = is_mended.clone();
    let flow = Pipeline::group(GROUP)
        .consume(source, text())
        .validate(move |_| is_mended.load(Relaxed).then_some(()).ok_or("broken"));
    // The buffers of the default budget would hide what the keys take.
    let config = Config::new(kafka.direct()).set("klamm.buffer.bytes", 8 << 20)?;
    Ok(flow.for_each(async |_| Ok(())).keep_key_order().spawn(config).await?)
}

pub async fn run(kafka: &Kafka, keys: usize) -> Result<()> {
    for keys_and_records in [(keys, 10 * keys), (1, 10 * keys)] {
        let (keys, records) = keys_and_records;
        let source = topic(kafka, "events").await;
        write(kafka, &source, (records, keys), None, |number, _| number.to_string()).await?;
        let is_mended = Arc::new(AtomicBool::new(false));
        let before = resident_bytes()?;
        let handle = start(kafka, &source, &is_mended).await?;
        until_settled(&handle, &source, records).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let mib = resident_bytes()?.saturating_sub(before) >> 20;
        println!("{keys} blocked keys with {} followers: the process has grown by {mib} MiB", records - keys);

        is_mended.store(true, Relaxed);
        let began = Instant::now();
        let dlq = Client::connect(&Config::new(kafka.direct())).await?.open(Target::of(&source, GROUP)).await?;
        dlq.start(&Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default()))
            .await?
            .complete()
            .await?;
        let is_done =
            |status: Status| status.counts.handled == records as u64 && status.blocked.is_some_and(|it| it.keys == 0);
        until(|| is_done(handle.status())).await;
        println!("  redriven and drained in {:.1?}", began.elapsed());
        handle.shutdown().await?;
    }
    Ok(())
}
