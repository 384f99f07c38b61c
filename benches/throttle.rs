//! The throttle against simulated downstreams on virtual time, beside a fixed back-off.
//!
//! It prints the table of `docs/throttle.md`, and draws `throttle.svg` in cargo's `target/tmp`.

#[allow(dead_code, reason = "some of its downstreams serve only the tests")]
#[path = "../crates/klamm/tests/it/downstream.rs"]
mod downstream;

use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::downstream::Capacity::{Concurrency, Down, Rate, Window, WithoutShard};
use self::downstream::{Calls, Capacity, Downstream, Scenario};

const BACKOFF: Duration = Duration::from_millis(100);
const SEEDS: Range<u64> = 0..2;

/// A figure of one run.
type Measure<'a> = (&'a str, &'a dyn Fn(&Calls) -> f64);

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    println!("| Downstream | Figure | klamm | Fixed back-off |\n|---|---|--:|--:|");
    let shaped = |capacities: &[(u64, Capacity)], seconds, records| {
        Scenario::SHAPES.map(|shape| Scenario::new(shape, capacities, seconds, records))
    };
    let rate = |calls| Rate { calls, burst: 0.1 };

    // A call takes 20 ms on average, so 8 at once are 400 a second.
    let fixed = [
        ("400 calls a second, smoothly", rate(400.0)),
        ("400 calls in each second", Window(400)),
        ("8 calls at once", Concurrency(8)),
    ];
    for (name, capacity) in fixed {
        let goodput: Measure = ("goodput, % of capacity", &|calls| calls.goodput(10..70) / 4.0);
        let refused: Measure = ("calls refused, %", &|calls| calls.refused_share(10..70) * 100.0);
        rows(name, &shaped(&[(0, capacity)], 70, 40_000), &[goodput, refused]).await;
    }

    let drop = shaped(&[(0, rate(400.0)), (20, rate(40.0)), (50, rate(400.0))], 80, 32_000);
    let measures: [Measure; 3] = [
        ("goodput 10 to 20 s after the drop, % of capacity", &|calls| calls.goodput(30..40) / 0.4),
        ("calls refused then, %", &|calls| calls.refused_share(30..40) * 100.0),
        ("goodput 10 to 20 s after the return, %", &|calls| calls.goodput(60..70) / 4.0),
    ];
    rows("400 a second, then 40, then 400", &drop, &measures).await;

    let busiest = |calls: &Calls| {
        let seconds = calls.within(12..610).map(|call| call.second as u64).collect::<Vec<_>>();
        seconds.chunk_by(u64::eq).map(<[_]>::len).max().unwrap_or(0) as f64
    };
    let measures: [Measure; 2] = [
        ("calls in the busiest second, from the third on", &busiest),
        ("goodput 10 to 20 s after its return, %", &|calls| calls.goodput(620..630) / 4.0),
    ];
    let outage = shaped(&[(0, Concurrency(8)), (10, Down), (610, Concurrency(8))], 630, 20_000);
    rows("Down for 10 minutes", &outage, &measures).await;

    let shard = shaped(&[(0, WithoutShard(-1)), (20, WithoutShard(0))], 56, 0).map(|it| Scenario {
        latency: 1000..2001,
        records: it.partitions as usize * it.calls * 48,
        ..it
    });
    let others = |calls: &Calls, seconds| calls.within(seconds).filter(|call| call.partition != 0).count() as f64;
    let measures: [Measure; 2] = [
        ("the others' rate in the first 18 s, % of before", &|calls| {
            others(calls, 20..38) / others(calls, 2..20) * 100.0
        }),
        ("in the next 18 s, %", &|calls| others(calls, 38..56) / others(calls, 2..20) * 100.0),
    ];
    rows("One partition's shard is down", &shard, &measures).await;

    let told = shaped(&[(0, Concurrency(8)), (10, Down), (40, Concurrency(8))], 50, 20_000)
        .map(|it| Scenario { retry_after: Some(Duration::from_secs(3)), ..it });
    rows("Answers with Retry-After: 3", &told, &[("calls before it", &early_calls)]).await;

    let seconds = async |calls| {
        let unlimited = Scenario::new((1, calls), &[(0, WithoutShard(-1))], 60, 20_000);
        Scenario { latency: 1..2, ..unlimited }.with_klamm().await.0.last().map_or(0.0, |call| call.second)
    };
    println!(
        "\n`ordered_by_key(64)` gives {:.0} times the rate of partition order",
        seconds(1).await / seconds(64).await
    );

    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/throttle.svg");
    let runs = [("klamm", drop[1].with_klamm().await), ("A fixed back-off of 100 ms", with_backoff(&drop[1]).await)];
    std::fs::write(file, plot(&runs)).expect("cargo's directory is writable");
    println!("The plot is {file}");
}

/// Each figure's range over the scenarios and the seeds.
async fn rows(name: &str, scenarios: &[Scenario], measures: &[Measure<'_>]) {
    let mut ranges = vec![[(f64::MAX, f64::MIN); 2]; measures.len()];
    for (scenario, seed) in scenarios.iter().flat_map(|scenario| SEEDS.map(move |seed| (scenario, seed))) {
        let scenario = Scenario { seed, ..scenario.clone() };
        // With 200 partitions it only does worse, and takes long to run.
        let baseline =
            if scenario.partitions == 12 && seed == SEEDS.start { Some(with_backoff(&scenario).await) } else { None };
        for (side, calls) in [Some(scenario.with_klamm().await), baseline].iter().enumerate() {
            for (range, figure) in
                ranges.iter_mut().zip(measures).filter_map(|(it, (_, of))| Some((it, of(calls.as_ref()?))))
            {
                range[side] = (range[side].0.min(figure), range[side].1.max(figure));
            }
        }
    }
    for ((figure, _), range) in measures.iter().zip(ranges) {
        let [klamm, baseline] = range.map(|(least, most)| {
            let [least, most] = [least, most].map(|it| format!("{it:.1}").trim_end_matches(".0").to_owned());
            if least == most { least } else { format!("{least} to {most}") }
        });
        println!("| {name} | {figure} | {klamm} | {baseline} |");
    }
}

/// As many callers as klamm may have, each of which waits a fixed time after a refusal.
async fn with_backoff(scenario: &Scenario) -> Calls {
    let (downstream, mut callers) = (Downstream::new(scenario), JoinSet::new());
    for partition in (0..scenario.partitions).flat_map(|partition| std::iter::repeat_n(partition, scenario.calls)) {
        let (downstream, start) = (downstream.clone(), callers.len() as u32 % 100);
        callers.spawn(async move {
            sleep(BACKOFF * start / 100).await;
            loop {
                if !downstream.call(partition).await {
                    sleep(BACKOFF).await;
                }
            }
        });
    }
    sleep(Duration::from_secs(scenario.seconds)).await;
    downstream.calls()
}

/// Calls made after a refusal had come back, and before its three seconds were over.
fn early_calls(calls: &Calls) -> f64 {
    let (mut told, mut early) = (f64::MIN, 0.0);
    for call in &calls.0 {
        if (told + 0.0015..told + 3.0).contains(&call.second) {
            early += 1.0;
        } else if !call.accepted && call.second >= told + 3.0 {
            told = call.second;
        }
    }
    early
}

/// A panel for each run, with a column for each second: accepted calls, and refused ones above them.
fn plot(runs: &[(&str, Calls); 2]) -> String {
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 300" font-family="sans-serif" font-size="12">"##,
    );
    svg += r##"<rect width="760" height="300" fill="#fff"/>"##;
    let height = |calls: f64| calls / 10.0;
    for ((name, calls), left) in runs.iter().zip([50.0, 420.0]) {
        let _ = write!(svg, "\n<text x='{left}' y='20' font-weight='bold'>{name}</text>");
        for level in [0.0, 400.0, 1000.0, 2000.0] {
            let y = 250.0 - height(level);
            let _ = write!(
                svg,
                "\n<path d='M{left} {y}h320' stroke='#ddd'/><text x='{}' y='{}' text-anchor='end'>{level}</text>",
                left - 5.0,
                y + 4.0
            );
        }
        for (color, is_counted) in [("#e8743b", (|_| true) as fn(bool) -> bool), ("#2b6cb0", |accepted| accepted)] {
            let counts =
                (0..80).map(|second| calls.within(second..second + 1).filter(|call| is_counted(call.accepted)).count());
            let steps: String =
                counts.map(|count| format!("V{:.1}h4", 250.0 - height(count as f64).min(220.0))).collect();
            let _ = write!(svg, "\n<path d='M{left} 250{steps}V250z' fill='{color}'/>");
        }
        for second in [0.0, 20.0, 50.0, 80.0] {
            let _ = write!(svg, "\n<text x='{}' y='266' text-anchor='middle'>{second} s</text>", left + second * 4.0);
        }
    }
    svg + "\n<text x='50' y='290'>Calls a second, <tspan fill='#2b6cb0' font-weight='bold'>accepted</tspan> and \
           <tspan fill='#e8743b' font-weight='bold'>refused</tspan>. The capacity is 400, then 40 from 20 s, then 400 from 50 s.</text>\n</svg>\n"
}
