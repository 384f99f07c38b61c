//! Outages that no error's type gives away.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::Driver;

use crate::{Log, counting, numbers, outcomes};

/// Each record has a key of its own.
fn spread(pipeline: Pipeline, count: i32, partitions: i32) -> Driver {
    let record = |n: i32| Record::new(n.to_string()).with_key(n.to_string()).with_partition(n % partitions);
    (0..count).map(record).fold(Driver::new(pipeline), Driver::send)
}

fn failing_for(seconds: f64, failure: fn() -> Failure) -> impl Fn() -> Result<(), Failure> + Clone {
    let (clock, _) = Log::<()>::new();
    move || if clock.now() < seconds { Err(failure()) } else { Ok(()) }
}

fn count(outcomes: &[String], word: &str) -> usize {
    outcomes.iter().filter(|outcome| *outcome == word).count()
}

#[tokio::test(start_paused = true)]
async fn while_several_partitions_or_keys_fail_and_none_succeeds_no_attempts_are_used_up() {
    for (partitions, calls, batch) in [(2, 1, 0), (1, 4, 0), (12, 8, 0), (3, 1, 5)] {
        for retries in [klamm::Retries::default(), klamm::Retries::within(Duration::from_secs(20))] {
            let downstream = failing_for(550.0, || "never seen before".into());
            let pipeline = match batch {
                0 => numbers().for_each(async move |_| downstream()).ordered_by_key(calls),
                _ => numbers().batch(batch, Duration::ZERO).for_each(async move |_| downstream()),
            };
            assert_eq!(outcomes(spread(pipeline.retries(retries), 60, partitions)).await, ["handled"; 60]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn poison_ends_as_a_letter_after_its_attempts_or_if_nothing_tells_it_from_an_outage_after_ten_minutes() {
    for (good, seconds) in [(4..12, 10.0..20.0), (0..0, 600.0..640.0)] {
        let (log, calls) = Log::new();
        let pipeline = numbers().for_each(async move |n| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            log.push(());
            if *n < 2 { Err(io::Error::from(io::ErrorKind::UnexpectedEof))? } else { Ok(()) }
        });
        let records = [(0, 0), (1, 1)].into_iter().chain(good.map(|n| (n, 2)));
        let records = records.map(|(n, partition)| Record::new(n.to_string()).with_partition(partition));
        assert_eq!(outcomes(records.fold(Driver::new(pipeline), Driver::send)).await[..2], ["exhausted"; 2]);
        assert!(seconds.contains(calls.times().last().unwrap()), "{:?}", calls.times().last());
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_run_of_refused_calls_is_slowed_and_one_success_ends_that() {
    for (partitions, most) in [(1, 65), (6, 115), (200, 115)] {
        let pipeline = || {
            let downstream = failing_for(110.0, || Failure::check_status(404).unwrap_err());
            numbers().for_each(async move |_| downstream())
        };
        let during = outcomes(spread(pipeline(), 600, partitions).patience(Duration::from_secs(100))).await;
        assert!(count(&during, "failing") > 0);
        let after = outcomes(spread(pipeline(), 600, partitions).patience(Duration::from_secs(121))).await;
        let letters = count(&after, "rejected");
        assert!(
            (50..=most).contains(&letters) && letters + count(&after, "handled") == 600,
            "{letters} of {partitions}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_poisoned_mutex_has_the_same_bound() {
    let shared = Arc::new(Mutex::new(()));
    let pipeline = numbers().for_each(async move |n| {
        let _guard = shared.lock().unwrap();
        assert_ne!(*n, 0);
        Ok(())
    });
    let outcomes = outcomes(counting(pipeline, 200).expect_panics().patience(Duration::from_secs(30))).await;
    assert_eq!((count(&outcomes, "panic"), count(&outcomes, "failing")), (55, 1));
}

#[tokio::test(start_paused = true)]
async fn records_that_do_not_decode_or_validate_are_not_counted_and_an_allowance_replaces_the_bound() {
    let at_once = async |pipeline| outcomes(counting(pipeline, 300).patience(Duration::from_millis(1))).await;
    let validated = numbers().then(async |n| Ok(*n)).validate(|_| Err("no")).for_each(async |_| Ok(()));
    assert_eq!(at_once(validated).await, ["rejected"; 300]);
    let misread = Pipeline::group("g").consume("t", json::<String>()).for_each(async |_| Ok(()));
    assert_eq!(at_once(misread).await, ["incompatible"; 300]);
    let allowed =
        numbers().for_each(async |_| Err(Failure::permanent("no"))).max_dead_letters(300, Duration::from_secs(60));
    assert_eq!(at_once(allowed).await, ["rejected"; 300]);
}
