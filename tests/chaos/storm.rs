//! Three consumers and three brokers, under faults, while records keep coming.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use support::{Broker, Kafka, stdout};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, sleep_until};

use crate::consumer::{NOT_STARTED, OUTPUT, Sample};
use crate::fleet::Fleet;
use crate::source::{Source, USUAL_BYTES};
use crate::witness::Witness;
use crate::{PATIENCE, PORT, balance, books, is_within, mib, once};

const PROTOCOLS: [&str; 2] = ["classic", "consumer"];
const PARTITIONS: i32 = 12;
/// Small, so that a leak stands out from what a backlog takes.
const BUFFER_BYTES: usize = 8 << 20;
const SESSION_MS: u64 = 10_000;
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const RESTART_INTERVAL: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    ShortFreeze,
    FreezePastSession,
    CutConnections,
    Overload,
}

pub async fn run(records: u32, time: Duration, mode: &str) -> Result<bool> {
    let seed = std::env::var("CHAOS_SEED").map_or(Ok(fastrand::u64(..)), |seed| seed.parse()).context("CHAOS_SEED")?;
    let chosen = std::env::var("CHAOS_PROTOCOL").ok();
    let protocols = Vec::from_iter(PROTOCOLS.into_iter().filter(|it| chosen.as_ref().is_none_or(|name| name == it)));
    ensure!(!protocols.is_empty(), "CHAOS_PROTOCOL is one of {PROTOCOLS:?}");
    let (records, time) = (records.div_ceil(protocols.len() as u32), time / protocols.len() as u32);

    let session = ["", "min."].map(|bound| format!("group.consumer.{bound}session.timeout.ms={SESSION_MS}"));
    let brokers =
        Broker::start(PORT, 3, &["min.insync.replicas=2", "transaction.state.log.min.isr=2", &session[0], &session[1]])
            .await;
    let (mut random, mut has_passed) = (Rng::with_seed(seed), true);
    for protocol in protocols {
        println!("== chaos with group.protocol={protocol} for {time:?}, CHAOS_SEED={seed}");
        has_passed &= storm(&brokers, protocol, records, time, mode, &mut random).await.unwrap_or_else(|error| {
            println!("FAILED: {error:#}");
            false
        });
    }
    Ok(has_passed)
}

async fn storm(
    brokers: &Broker,
    protocol: &str,
    records: u32,
    time: Duration,
    mode: &str,
    random: &mut Rng,
) -> Result<bool> {
    let kafka = Kafka::at(brokers.bootstrap()).await;
    let mut source = Source::create(&kafka, protocol, PARTITIONS).await?;
    let (session, buffer) = (SESSION_MS.to_string(), BUFFER_BYTES.to_string());
    let output = format!("{protocol}.copies");
    let mut settings = vec![
        ("KAFKA_GROUP_PROTOCOL", protocol),
        ("KAFKA_SESSION_TIMEOUT_MS", &session),
        ("KAFKA_KLAMM_BUFFER_BYTES", &buffer),
    ];
    let has_state = matches!(mode, "state" | "keys");
    source.has_poison = !has_state;
    settings.extend(has_state.then_some((books::MODE, mode)));
    if mode != "chaos" {
        kafka.create(&output, PARTITIONS, &[]).await;
        settings.push((OUTPUT, &output));
    }
    let fleet = Fleet::new(&kafka, protocol, &settings)?;
    let witness = Witness::new(&kafka, &source, &fleet)?;
    let mut consumers = Consumers { processes: [fleet.spawn(0)?, fleet.spawn(0)?, fleet.spawn(0)?], fleet };
    let have_partitions = async {
        while consumers.processes.iter().any(|it| consumers.fleet.samples(it).iter().all(|it| it.partitions == 0)) {
            consumers.keep_running(Duration::from_secs(1)).await?;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(PATIENCE, have_partitions).await.context("the group did not form")??;

    let (end, first_broker) = (Instant::now() + time, random.i32(0..3));
    let (faults, restarts, written, ()) = tokio::join!(
        consumers.torment(&kafka, end, random),
        restart_brokers(brokers, first_broker, end),
        write(&mut source, records, time),
        balance::keep_redriving(&kafka, protocol, if mode == "state" { end } else { Instant::now() })
    );
    println!("{:?}, and {restarts} broker restarts", faults?);
    written?;
    source.flush().await?;
    let calm = Instant::now();
    let committed = tokio::select! {
        biased;
        Err(error) = consumers.keep_running(Duration::MAX) => return Err(error),
        committed = witness.caught_up(&source) => committed,
    };
    println!("waited {:.1?} after the last fault for the last commit", calm.elapsed());
    let samples = consumers.fleet.samples(&consumers.processes[0]);
    let has_held = match mode {
        "chaos" => witness.judge(&source, &committed).await?,
        "once" => once::judge(&kafka, &source, &output, &consumers.fleet).await?,
        _ => balance::judge(&kafka, &source, &output, &consumers.fleet, mode == "keys").await?,
    };
    Ok(has_held & is_flat(&samples))
}

async fn write(source: &mut Source, records: u32, time: Duration) -> Result<()> {
    let start = Instant::now();
    for record in 0..records {
        let due = start + time.mul_f64(f64::from(record) / f64::from(records));
        if due > Instant::now() + WRITE_INTERVAL {
            sleep_until(due).await;
        }
        source.send((record % PARTITIONS as u32) as i32, USUAL_BYTES).await?;
    }
    Ok(())
}

/// One broker after another, killed or shut down in turn.
async fn restart_brokers(brokers: &Broker, first: i32, end: Instant) -> i32 {
    let (mut due, mut restarts) = (Instant::now() + RESTART_INTERVAL / 3, 0);
    while due < end {
        sleep_until(due).await;
        let (node, signal) = (1 + (first + restarts) % 3, if restarts % 2 == 0 { "KILL" } else { "TERM" });
        announce(end, format_args!("SIG{signal} to broker {node}"));
        brokers.signal(node, signal).await;
        brokers.revive(node).await;
        (due, restarts) = (Instant::now() + RESTART_INTERVAL, restarts + 1);
    }
    restarts
}

fn announce(end: Instant, fault: impl Display) {
    println!("{:>5} s left: {fault}", end.saturating_duration_since(Instant::now()).as_secs());
}

/// The first is frozen but never killed, so that its memory is seen over the whole run.
struct Consumers {
    processes: [Child; 3],
    fleet: Fleet,
}

impl Consumers {
    async fn torment(&mut self, kafka: &Kafka, end: Instant, random: &mut Rng) -> Result<BTreeMap<Fault, u32>> {
        use Fault::*;
        let (mut counts, mut round) = (BTreeMap::new(), Vec::new());
        while Instant::now() < end {
            let Some(fault) = round.pop() else {
                round = vec![Kill, Kill, ShortFreeze, FreezePastSession, CutConnections, CutConnections, Overload];
                random.shuffle(&mut round);
                continue;
            };
            *counts.entry(fault).or_default() += 1;
            announce(end, format_args!("{fault:?}"));
            let time = Duration::from_millis(random.u64(..SESSION_MS / 2));
            match fault {
                Kill => {
                    let process = &mut self.processes[random.usize(1..3)];
                    process.kill().await?;
                    sleep(time).await;
                    *process = self.fleet.spawn(0)?;
                }
                ShortFreeze => self.freeze(random.usize(..3), time).await,
                FreezePastSession => self.freeze(random.usize(..3), time + Duration::from_millis(SESSION_MS)).await,
                CutConnections => kafka.cut_connections(),
                Overload => {
                    self.fleet.set_overloaded(true)?;
                    sleep(2 * time).await;
                    self.fleet.set_overloaded(false)?;
                }
            }
            self.keep_running(Duration::from_millis(random.u64(1_000..SESSION_MS))).await?;
        }
        Ok(counts)
    }

    async fn freeze(&self, index: usize, time: Duration) {
        let id = self.processes[index].id().expect("a process that has ended is replaced");
        stdout(Command::new("sh").args(["-c", &format!("kill -STOP {id}")])).await;
        sleep(time).await;
        stdout(Command::new("sh").args(["-c", &format!("kill -CONT {id}")])).await;
    }

    /// For `time`, replaces each process that could not start. Once started, none may end.
    async fn keep_running(&mut self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {
            sleep(WRITE_INTERVAL).await;
            for process in &mut self.processes {
                match process.try_wait()? {
                    Some(status) if status.code() == Some(NOT_STARTED) => *process = self.fleet.spawn(0)?,
                    Some(status) => bail!("a consumer ended by itself, with {status}"),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

/// Memory is flat if the median of the last quarter is within one budget of the first quarter's.
fn is_flat(samples: &[Sample]) -> bool {
    let median = |samples: &[Sample]| {
        let mut resident = Vec::from_iter(samples.iter().map(|sample| sample.resident));
        resident.sort_unstable();
        resident[resident.len() / 2]
    };
    let quarters = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)).map(median));
    let Sample { peak_resident, handled, pauses, .. } = samples[samples.len() - 1];
    let buffered = samples.iter().map(|sample| sample.buffered).max().unwrap_or(0);
    print!("the consumer that was never killed: {handled} records handled, {pauses} pauses for overload, ");
    println!("at most {} buffered", mib(buffered));
    println!(
        "resident by quarter: {:?}, at most {}",
        Vec::from_iter(quarters.iter().copied().map(mib)),
        mib(peak_resident)
    );
    is_within(
        "growth from the first quarter to the last",
        quarters[quarters.len() - 1].saturating_sub(quarters[0]),
        BUFFER_BYTES,
    )
}
