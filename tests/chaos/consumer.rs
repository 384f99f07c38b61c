//! The process that is killed and frozen. It speaks to the rest through files, which outlive it.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use klamm::prelude::*;
use serde::{Deserialize, Serialize};
use support::Payment;
use tokio::time::sleep;
use tracing_subscriber::EnvFilter;

use crate::books;
use crate::source::CLOSED_ACCOUNT;

pub const GROUP: &str = "bank";
/// Has the partition and the offset of each payment that was handled, as two 64-bit numbers.
pub const JOURNAL: &str = "journal";
pub const ENTRY_BYTES: usize = 16;
/// The downstream refuses every call while this file exists.
pub const OVERLOAD: &str = "overload";
/// Some payments fail until this file exists, in a run with state.
pub const MENDED: &str = "mended";

/// The variable that names a topic, to which each record's partition and offset then go exactly once.
pub const OUTPUT: &str = "CHAOS_OUTPUT";
/// The exit status of a process that met a fault before it had joined. An orchestrator would start it again.
pub const NOT_STARTED: i32 = 3;

const TICK: Duration = Duration::from_millis(100);

/// A line of the file that is named after the process's id.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub buffered: usize,
    pub resident: usize,
    /// The kernel's high-water mark, which misses nothing between samples.
    pub peak_resident: usize,
    pub partitions: usize,
    pub handled: u64,
    pub pauses: u64,
}

pub async fn run(topic: &str, dir: &Path, work_ms: u64) -> Result<()> {
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).with_writer(std::io::stderr).init();
    let journal = Arc::new(File::options().append(true).open(dir.join(JOURNAL))?);
    let mut samples = File::create(dir.join(std::process::id().to_string()))?;
    let overloaded = Arc::new(AtomicBool::new(dir.join(OVERLOAD).exists()));
    let broken = Arc::new(AtomicBool::new(!dir.join(MENDED).exists()));
    let is_overloaded = overloaded.clone();
    let flow = Pipeline::group(GROUP)
        .consume(topic, avro::<Payment>())
        .validate(|payment| if payment.cents == payment.offset() + 1 { Ok(()) } else { Err("the amount is wrong") });
    let call = async move |payment: Record<Payment>| {
        if work_ms > 0 {
            sleep(Duration::from_millis(work_ms)).await;
        }
        if is_overloaded.load(Relaxed) {
            return Failure::check_status(503);
        } else if payment.account == CLOSED_ACCOUNT {
            return Failure::check_status(422);
        }
        // One write, so that the entries of two processes do not mix.
        Ok((&*journal)
            .write_all([payment.partition().into(), payment.offset()].map(i64::to_le_bytes).as_flattened())?)
    };
    let pipeline = match (std::env::var(OUTPUT), std::env::var(books::MODE)) {
        (Ok(output), Ok(mode)) => books::pipeline(flow, &output, mode == "keys", overloaded.clone(), broken.clone()),
        (Ok(output), Err(_)) => {
            let places = flow.then(async move |payment| {
                let place = format!("{} {}", payment.partition(), payment.offset());
                call(payment).await.map(|()| place)
            });
            places.produce(output, text()).exactly_once()
        }
        (Err(_), _) => flow.for_each(call),
    };
    let handle = pipeline.spawn(Config::from_env()?).await.unwrap_or_else(|error| {
        eprintln!("a consumer did not start: {error}");
        std::process::exit(NOT_STARTED)
    });
    loop {
        tokio::select! {
            biased;
            ended = handle.join() => return Ok(ended?),
            () = sleep(TICK) => overloaded.store(dir.join(OVERLOAD).exists(), Relaxed),
        }
        broken.store(!dir.join(MENDED).exists(), Relaxed);
        let (status, memory) = (handle.status(), std::fs::read_to_string("/proc/self/status")?);
        let bytes = |name| {
            let line = memory.lines().find_map(|line| line.strip_prefix(name)).context("/proc shows no memory")?;
            anyhow::Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
        };
        let sample = Sample {
            buffered: status.buffered_bytes,
            resident: bytes("VmRSS:")?,
            peak_resident: bytes("VmHWM:")?,
            partitions: status.partitions.iter().filter(|it| it.topic == topic).count(),
            handled: status.counts.handled,
            pauses: status.counts.pauses(),
        };
        samples.write_all((serde_json::to_string(&sample)? + "\n").as_bytes())?;
    }
}
