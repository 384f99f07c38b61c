//! `klamm dlq summary` and `redrive` over a million letters, beside kcat: time, and on Linux CPU time and peak memory.
//!
//! It uses the embedded cluster unless `KAFKA_BOOTSTRAP_SERVERS` is set. `KLAMM_BIN_DIR` names the directory of another
//! `klamm` to measure, and `--keep` leaves the topics for other measurements.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use crate::common::{Desk, Ran, Running, column, peak_mib};

const LETTERS: i64 = 1_000_000;
const PARTITIONS: i32 = 6;
const RUNS: usize = 5;

/// The peak only rises, so the last sample misses no more than this much of a run.
const SAMPLE_PAUSE: Duration = Duration::from_millis(10);

/// Linux reports CPU time in these, whatever its own timer does.
const TICKS_A_SECOND: f64 = 100.0;

#[tokio::main]
async fn main() {
    let letters = common::letters(LETTERS);
    let desk = Desk::for_benchmark(PARTITIONS, letters).await;
    println!("{}: {letters} letters in {PARTITIONS} partitions", desk.dlq);
    // It prints a byte for each letter, and its queue is too large to fill, since librdkafka would then rest for a second.
    let kcat = format!(
        "exec kcat -Ceq -b $KAFKA_BOOTSTRAP_SERVERS -t {} -f . -X fetch.wait.max.ms=5 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000",
        desk.dlq
    );
    let mut costs: [Vec<Cost>; 4] = Default::default();
    for _ in 0..RUNS {
        desk.kafka.delete(&desk.retry).await;
        desk.kafka.create(&desk.retry, PARTITIONS, &[]).await;
        let ran = measure(desk.shell.start(&kcat), &mut costs[0]).await;
        assert_eq!(ran.says(0, &[]).out.len() as i64, letters);
        let ran = measure(desk.begin("summary --json"), &mut costs[1]).await;
        assert_eq!(column(&ran.json(), "count"), [letters]);
        let ran = measure(desk.begin("redrive --yes --json"), &mut costs[2]).await;
        assert_eq!(ran.one()["redriven"], letters);
        let ran = measure(desk.begin("summary --json --state all"), &mut costs[3]).await;
        assert_eq!(column(&ran.json(), "count"), [letters]);
    }
    for (case, mut costs) in ["kcat", "summary", "redrive", "summary, all redriven"].into_iter().zip(costs) {
        costs.sort_by_key(|cost| cost.time);
        let Cost { time, cpu_seconds, peak_mib } = costs[RUNS / 2];
        let more = cpu_seconds.zip(peak_mib).map(|(cpu, peak)| format!(", {cpu:.2} s of CPU, {peak:.0} MiB at peak"));
        println!("{case}: {time:.2?}{}", more.unwrap_or_default());
    }
    if !std::env::args().any(|argument| argument == "--keep") {
        desk.delete().await;
    }
}

struct Cost {
    time: Duration,
    cpu_seconds: Option<f64>,
    peak_mib: Option<f64>,
}

async fn measure(running: Running, costs: &mut Vec<Cost>) -> Ran {
    let began = Instant::now();
    let cpu_before = children_cpu_seconds();
    let id = running.id();
    let mut peak = None;
    let sample = async {
        loop {
            peak = peak_mib(id).or(peak);
            tokio::time::sleep(SAMPLE_PAUSE).await;
        }
    };
    let ran = tokio::select! {
        ran = running.end() => ran,
        never = sample => never,
    };
    let cpu_seconds = children_cpu_seconds().zip(cpu_before).map(|(after, before)| after - before);
    costs.push(Cost { time: began.elapsed(), cpu_seconds, peak_mib: peak });
    ran
}

/// The user and system time of the children that have ended: `cutime` and `cstime` in proc(5).
fn children_cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(13).take(2);
    ticks.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_A_SECOND)).sum()
}
