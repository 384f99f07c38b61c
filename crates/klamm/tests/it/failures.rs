use std::io;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{FailureKind, Retries};

use crate::{Log, counting, numbers, outcomes};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_transient_failure_gets_five_attempts_in_place() {
    let (log, seen) = Log::new();
    let pipeline = numbers().for_each(async move |n| {
        log.push((*n, n.attempt()));
        if *n == 0 { Err(io::Error::other("odd").into()) } else { Ok(()) }
    });
    assert_eq!(outcomes(counting(pipeline, 2)).await, ["exhausted", "handled"]);
    assert_eq!(seen.entries(), [(0, 1), (0, 2), (0, 3), (0, 4), (0, 5), (1, 1)]);
    for (times, nominal) in seen.times().windows(2).zip([1.0, 2.0, 4.0, 8.0]) {
        assert!((0.8..1.21).contains(&((times[1] - times[0]) / nominal)), "{:?}", seen.times());
    }
}

#[tokio::test(start_paused = true)]
async fn an_hours_unclassified_outage_costs_a_handful_of_dead_letters() {
    for calls in [1, 64] {
        let (log, _) = Log::<()>::new();
        let handler = async move |_| if log.now() < 3600.0 { Err(Failure::from("500")) } else { Ok(()) };
        let driver = Driver::new(numbers().for_each(handler).ordered_by_key(calls)).patience(2 * HOUR);
        let outcomes = outcomes((0..500).fold(driver, |it, n| it.send(Record::new("1").with_key(n.to_string())))).await;
        let lost = outcomes.iter().filter(|outcome| *outcome != "handled").count();
        assert!((6..=8).contains(&lost), "{lost} dead letters with {calls} calls at once");
    }
}

#[tokio::test(start_paused = true)]
async fn one_success_resets_the_escalation() {
    let (log, seen) = Log::new();
    let pipeline = numbers().for_each(async move |n| {
        log.push(*n);
        if *n == 2 { Ok(()) } else { Err(Failure::transient("no")) }
    });
    assert_eq!(outcomes(counting(pipeline, 4)).await, ["exhausted", "exhausted", "handled", "exhausted"]);
    let attempts = |n| seen.entries().iter().filter(|seen| **seen == n).count();
    assert!(attempts(0) == 5 && attempts(1) > 5 && attempts(3) == 5, "{:?}", seen.entries());
}

#[tokio::test(start_paused = true)]
async fn overload_a_refused_connection_and_a_hang_never_become_dead_letters() {
    let pipeline = numbers().for_each(async |n| match n.partition() {
        0 => Err(Failure::overloaded("busy")),
        1 => Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
        _ => std::future::pending().await,
    });
    let driver = (0..3).fold(Driver::new(pipeline), |driver, n| driver.send(Record::new("1").with_partition(n)));
    assert_eq!(outcomes(driver).await, ["overload"; 3]);
}

#[tokio::test(start_paused = true)]
async fn retries_can_be_few_or_endless() {
    let failing = || numbers().for_each(async |n| if n.attempt() < 50 { Err("no".into()) } else { Ok(()) });
    assert_eq!(outcomes(counting(failing().retries(Retries::attempts(1)), 1)).await, ["exhausted"]);
    assert_eq!(outcomes(counting(failing().retries(Retries::within(HOUR / 60)), 1)).await, ["exhausted"]);
    assert_eq!(outcomes(counting(failing().retries(Retries::forever()), 1)).await, ["handled"]);
}

#[tokio::test(start_paused = true)]
async fn classify_names_the_kind_of_unclassified_errors_only() {
    let pipeline = numbers().for_each(async |n| match *n {
        0 => Err("x".parse::<u8>().unwrap_err().into()),
        _ => Err(Failure::transient("x".parse::<u8>().unwrap_err())),
    });
    let pipeline = pipeline.classify(|error| error.is::<std::num::ParseIntError>().then_some(FailureKind::Permanent));
    assert_eq!(outcomes(counting(pipeline, 2)).await, ["rejected", "exhausted"]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_not_ready_is_parked_or_else_transient() {
    let early = || numbers().for_each(async |n| if *n == 0 { Err(Failure::not_ready("no account")) } else { Ok(()) });
    assert_eq!(outcomes(counting(early().parking_lot([HOUR]), 2)).await, ["parked", "handled"]);
    assert_eq!(outcomes(counting(early(), 2)).await, ["exhausted", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn without_a_dead_letter_queue_a_bad_record_blocks_only_its_partition() {
    let pipeline = numbers().for_each(async |_| Ok(())).dead_letters(DeadLetters::hold());
    let driver = Driver::new(pipeline).send(Record::new("{")).send(Record::new("1"));
    assert_eq!(outcomes(driver.send(Record::new("1").with_partition(1))).await, ["bad-record", "waiting", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_deploy_holds_at_the_allowance_and_heals_when_records_pass() {
    let broken_for = |seconds: f64| {
        let (log, _) = Log::<()>::new();
        let handler = async move |_| if log.now() < seconds { Err(Failure::permanent("bug")) } else { Ok(()) };
        counting(numbers().for_each(handler).max_dead_letters(2, 24 * HOUR), 5)
    };
    assert_eq!(outcomes(broken_for(1e9)).await, ["rejected", "rejected", "max-dead-letters", "waiting", "waiting"]);
    assert_eq!(outcomes(broken_for(600.0)).await, ["rejected", "rejected", "handled", "handled", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn a_redacted_error_shows_only_its_type() {
    let pipeline = numbers().for_each(async |_| Err(Failure::permanent(io::Error::other("card 4111"))));
    let report = counting(pipeline.redact_errors(true), 1).run().await.unwrap();
    assert!(matches!(&report.outcomes[0], Outcome::DeadLettered { error, .. } if error.ends_with("::Error")));
}
