//! One process, with the default budget, and a backlog many times that on many partitions.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use support::{Broker, Kafka};
use tokio::process::Child;
use tokio::time::{Instant, sleep, timeout};

use crate::consumer::{NOT_STARTED, Sample};
use crate::fleet::Fleet;
use crate::source::{Source, USUAL_BYTES};
use crate::witness::Witness;
use crate::{PATIENCE, PORT, is_within, mib};

const BUDGET: usize = 64 << 20;
/// Each of the budget's three pools admits one more batch while it has any room.
const OVERDRAFT: usize = 3 << 20;
/// The size of a record, and how many each partition gets.
const BACKLOGS: [(usize, usize); 2] = [(10 * USUAL_BYTES, 200), (500_000, 1)];
/// The downstream is slow, and at first refuses every call, so that every buffer fills.
const WORK_MS: u64 = 5;
const OVERLOAD: Duration = Duration::from_secs(10);
/// With its DLQ and retry topic the source has thousands of logs. Their indexes are kept small, and the broker is not
/// taken for dead while it creates them.
const BROKER: [&str; 2] = ["log.index.size.max.bytes=4096", "broker.session.timeout.ms=120000"];

pub async fn run(partitions: i32) -> Result<bool> {
    let broker = Broker::start(PORT, 1, &BROKER).await;
    let kafka = Kafka::at(broker.bootstrap()).await;
    let mut source = Source::create(&kafka, "wide", partitions).await?;
    let fleet = Fleet::new(&kafka, "wide", &[("KAFKA_SESSION_TIMEOUT_MS", "15000")])?;
    let witness = Witness::new(&kafka, &source, &fleet)?;

    println!("== scale: {partitions} partitions, and a budget of {}", mib(BUDGET));
    let idle = {
        let process = start(&fleet, partitions).await?;
        sleep(OVERLOAD).await;
        last(&fleet, &process)?.peak_resident
    };
    println!("with no records: at most {} resident", mib(idle));

    let (mut has_passed, mut committed) = (true, Vec::new());
    for (bytes, count) in BACKLOGS {
        for partition in 0..partitions {
            for _ in 0..count {
                source.send(partition, bytes).await?;
            }
        }
        source.flush().await?;
        fleet.set_overloaded(true)?;
        let mut process = start(&fleet, partitions).await?;
        sleep(OVERLOAD).await;
        fleet.set_overloaded(false)?;
        let recovered = Instant::now();
        committed = tokio::select! {
            biased;
            status = process.wait() => bail!("the consumer ended with {}", status?),
            committed = witness.caught_up(&source) => committed,
        };

        let buffered = fleet.samples(&process).iter().map(|sample| sample.buffered).max().unwrap_or(0);
        let resident = last(&fleet, &process)?.peak_resident;
        let (backlog, time) = (mib(bytes * count * partitions as usize), recovered.elapsed());
        let outcome = if committed == source.ends { "drained" } else { "FAILED: not drained" };
        println!("{backlog} in records of {bytes} bytes, {outcome} in {time:.0?}");
        has_passed &= committed == source.ends;
        has_passed &= is_within("  most buffered", buffered, BUDGET + OVERDRAFT);
        // A fetch's answer, decoded values and the allocator's slack are outside the budget.
        has_passed &= is_within("  most resident", resident, idle + 2 * BUDGET);
    }
    Ok(witness.judge(&source, &committed).await? && has_passed)
}

/// A process that owns every partition. The first creates its topics, which may take it more than one start.
async fn start(fleet: &Fleet, partitions: i32) -> Result<Child> {
    let owning = async {
        let mut process = fleet.spawn(WORK_MS)?;
        while last(fleet, &process).map_or(0, |sample| sample.partitions) < partitions as usize {
            sleep(Duration::from_millis(250)).await;
            if let Some(status) = process.try_wait()? {
                ensure!(status.code() == Some(NOT_STARTED), "the consumer ended with {status}");
                process = fleet.spawn(WORK_MS)?;
            }
        }
        Ok(process)
    };
    timeout(2 * PATIENCE, owning).await.context("the consumer did not get its partitions")?
}

fn last(fleet: &Fleet, process: &Child) -> Result<Sample> {
    fleet.samples(process).pop().context("the consumer has measured nothing")
}
