//! The real runtime and client, several members, on the embedded broker, in memory and under paused time.
//!
//! A seed decides the pipeline, the records and the faults, and replays the run exactly. `KLAMM_SEEDS` is one seed or a
//! range such as `0..10000`, and `RUST_LOG` shows what happens. `docs/verification.md` has the rest.

mod balance;
mod books;
mod distance;
mod downstream;
mod faults;
mod member;
mod network;
mod operator;
mod run;
mod scripted;
mod setup;
mod traffic;
mod world;

use std::num::NonZero;
use std::ops::Range;
use std::time::Instant;

use futures_util::{StreamExt, stream};

use self::setup::Setup;
use self::world::{Counts, Verdict};

/// Between them they have each shape, protocol and fault.
const FIXED_SEEDS: [Range<u64>; 2] = [0..16, 28..29];
const REPLAYED_SEEDS: u64 = 4;
/// Progress is printed after each so many seeds.
const PROGRESS_SEEDS: u64 = 100;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("KLAMM_SEEDS").ok()?;
    let number = |text: &str| text.trim().parse::<u64>().expect("KLAMM_SEEDS is a seed, or a range such as 0..100");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

#[tokio::test]
async fn every_guarantee_holds_under_faults() {
    let (mut failed, mut totals, mut done, start) = (Vec::new(), Counts::new(), 0, Instant::now());
    let seeds = chosen_seeds().map_or_else(|| Vec::from_iter(FIXED_SEEDS.into_iter().flatten()), Vec::from_iter);
    let cores = std::thread::available_parallelism();
    assert!(!seeds.is_empty(), "KLAMM_SEEDS names no seed");
    let all = seeds.len() as u64;
    let runs = stream::iter(seeds).map(|seed| async move { (seed, run::apart(seed, &[]).await) });
    let mut verdicts = runs.buffer_unordered(cores.map_or(1, NonZero::get));
    while let Some((seed, Verdict { complaints, counts, .. })) = verdicts.next().await {
        counts.into_iter().for_each(|(name, count)| *totals.entry(name).or_default() += count);
        if !complaints.is_empty() {
            println!("seed {seed} FAILED: {:?}\n  {}", Setup::new(seed), complaints.join("\n  "));
            failed.push(seed);
        }
        done += 1;
        if done % PROGRESS_SEEDS == 0 || done == all {
            println!("{done} of {all} seeds in {:.0?}, {} failed", start.elapsed(), failed.len());
        }
    }
    failed.sort_unstable();
    totals.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
    assert!(failed.is_empty(), "{} seeds failed; replay one with KLAMM_SEEDS: {failed:?}", failed.len());

    // A simulation whose faults no longer bite would pass too.
    if chosen_seeds().is_none() {
        let shapes = setup::PROTOCOLS.iter().map(|(_, value)| *value).chain(["plain", "keyed", "batched", "producing"]);
        let effects = [
            "duplicates",
            "dead letters",
            "redriven",
            "parked",
            "held: overload",
            "held: dlq",
            "held: registry",
            "exactly once",
            "kind: State",
            "deferred",
            "windows closed",
            "transactions aborted",
        ];
        // These two need the right moment, which so few seeds may miss after any change to the code.
        let is_sure = |name: &&str| !matches!(*name, "fault: skipped by hand" | "fault: redrive killed");
        for name in shapes.chain(faults::ALL.iter().map(|(name, ..)| *name).filter(is_sure)).chain(effects) {
            assert!(totals.get(name).is_some_and(|count| *count > 0), "the fixed seeds have no {name}");
        }
    }
}

#[tokio::test]
async fn without_fencing_a_zombie_writes_twice_and_the_checker_says_so() {
    let is_likely = |setup: Setup| {
        setup.kind == setup::Kind::Stateless
            && setup.is_exactly_once
            && matches!(setup.shape, setup::Shape::Producing { .. })
    };
    for seed in (0..400).filter(|seed| is_likely(Setup::new(*seed))) {
        if run::apart(seed, &[setup::UNFENCED]).await.counts.contains_key("violations: Once") {
            return assert_eq!(run::apart(seed, &[]).await.complaints, [""; 0], "seed {seed} fails with fencing too");
        }
    }
    panic!("no seed shows a record twice");
}

#[tokio::test]
async fn where_a_letter_lets_its_key_pass_the_run_differs_from_one_with_no_faults_and_the_checker_says_so() {
    for seed in (0..40).filter(|seed| Setup::new(*seed).kind == setup::Kind::Keys) {
        if run::apart(seed, &[setup::LEAKY]).await.counts.contains_key("violations: as if nothing failed") {
            return assert_eq!(
                run::apart(seed, &[]).await.complaints,
                [""; 0],
                "seed {seed} fails without the bug too"
            );
        }
    }
    panic!("no seed shows a difference");
}

#[test]
fn a_seed_replays_each_request_and_call_at_the_same_instant() {
    let mut traces = Vec::new();
    for seed in chosen_seeds().unwrap_or(0..REPLAYED_SEEDS) {
        let trace = run::here(seed).trace;
        assert_eq!(run::here(seed).trace, trace, "seed {seed} took another course");
        assert!(!traces.contains(&trace), "seed {seed} took the course of another");
        traces.push(trace);
    }
}
