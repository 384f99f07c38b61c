//! `keep_key_order`, as far as it needs no redrive.

use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::Driver;
use tokio::time::sleep;

use crate::{Log, numbers, outcomes};

const SECOND: Duration = Duration::from_secs(1);

/// Each number is its own offset.
fn keyed(pipeline: Pipeline, keys: impl IntoIterator<Item = impl ToString>) -> Driver {
    let records =
        (0..).zip(keys).map(|(number, key): (i64, _)| Record::new(number.to_string()).with_key(key.to_string()));
    records.fold(Driver::new(pipeline.keep_key_order()), Driver::send)
}

/// One at a time, by key, and in batches.
fn shapes(handler: impl Fn(&Record<i64>) -> Result<(), Failure> + Clone + Send + Sync + 'static) -> [Pipeline; 3] {
    let single = || {
        let handler = handler.clone();
        numbers().for_each(async move |number| handler(&number))
    };
    let each = handler.clone();
    let batched = numbers().batch(4, Duration::ZERO).for_each(async move |batch| {
        batch.iter().enumerate().try_for_each(|(index, number)| each(number).map_err(|failure| failure.at(index)))
    });
    [single(), single().ordered_by_key(3), batched]
}

#[tokio::test(start_paused = true)]
async fn a_letter_blocks_its_key_alone_unless_it_lets_it_pass() {
    let handler = |number: &Record<i64>| match **number {
        0 => Err(Failure::permanent("bad")),
        1 => Err(Failure::permanent("overdrawn").let_key_pass()),
        2 => Err(Failure::not_ready("early")),
        _ => Ok(()),
    };
    for pipeline in shapes(handler) {
        let driver = keyed(pipeline.parking_lot([SECOND]), "abcabcd".chars());
        let driver = driver.send(Record::new("{").with_key("d")).send(Record::new("8").with_key("d"));
        let expected =
            "rejected rejected parked deferred handled deferred handled undecodable deferred rejected handled";
        assert_eq!(outcomes(driver.send(Record::new("0")).send(Record::new("9"))).await.join(" "), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_down_delays_no_other_and_then_drains_in_order() {
    for shape in 0..3 {
        let (log, seen) = Log::new();
        let handler = move |number: &Record<i64>| match **number % 4 {
            0 if log.now() < 100.0 => Err(Failure::overloaded("down").for_key()),
            1 if log.now() < 1.0 => Err(Failure::overloaded("later").for_key().retry_after(50 * SECOND)),
            _ => log.accept(**number),
        };
        let pipeline = shapes(handler).into_iter().nth(shape).unwrap();
        assert_eq!(outcomes(keyed(pipeline, (0..400).map(|number| number % 4))).await, ["handled"; 400]);
        for (key, times) in [(0, 100.0..120.0), (1, 50.0..50.5), (2, 0.0..0.5), (3, 0.0..0.5)] {
            let calls = seen.entries().into_iter().zip(seen.times()).filter(|(number, _)| number % 4 == key);
            let (mut numbers, found): (Vec<_>, Vec<_>) = calls.unzip();
            assert!(found.iter().all(|time| times.contains(time)), "shape {shape}, key {key}: {found:?}");
            // The members of a batch that failed are sent again.
            let mut known = std::collections::BTreeSet::new();
            numbers.retain(|number| known.insert(*number));
            assert_eq!(numbers, Vec::from_iter((key..400).step_by(4)), "shape {shape}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_option_or_a_key_it_is_plain_overload() {
    let pipeline = || numbers().for_each(async |_| Err(Failure::overloaded("down").for_key()));
    assert_eq!(outcomes(Driver::new(pipeline()).send(Record::new("1").with_key("a"))).await, ["overload"]);
    assert_eq!(outcomes(Driver::new(pipeline().keep_key_order()).send(Record::new("1"))).await, ["overload"]);
}

#[tokio::test(start_paused = true)]
async fn a_tenants_keys_share_one_probe_and_come_back_together() {
    let (log, seen) = Log::new();
    let pipeline = numbers().for_each(async move |number| {
        log.push(*number);
        if *number < 60 && log.now() < 100.0 { Err(Failure::overloaded("down").for_tenant("acme")) } else { Ok(()) }
    });
    let driver = (50..61).fold(keyed(pipeline, 0..50), |driver, number| driver.send(Record::new(number.to_string())));
    assert_eq!(outcomes(driver).await, ["handled"; 61]);
    let calls = |times: std::ops::Range<f64>| seen.times().iter().filter(|time| times.contains(time)).count();
    assert!(calls(0.0..0.1) == 61 && calls(0.1..100.0) < 15 && calls(100.0..120.0) == 60, "{:?}", seen.times());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_keeps_timing_out_blocks_its_key_and_its_probes_hang_aside() {
    let (log, seen) = Log::new();
    let pipeline = numbers().for_each(async move |number| {
        sleep(if *number == 0 && log.now() < 100.0 { 3600 * SECOND } else { SECOND }).await;
        log.accept(*number)
    });
    let keys = (0..30).map(|number| if number % 10 == 0 { 0 } else { number });
    assert_eq!(outcomes(keyed(pipeline.timeout(5 * SECOND), keys)).await, ["handled"; 30]);
    assert!(seen.entries()[27..] == [0, 10, 20] && seen.times()[26] < 40.0, "{:?}", seen.times());
}

#[tokio::test(start_paused = true)]
async fn when_nearly_all_keys_fail_the_partition_pauses_and_the_topic_is_not_copied() {
    for keys in [5, 1000] {
        let run = async |patience| {
            let (log, _) = Log::<()>::new();
            let pipeline = numbers().for_each(async move |number| match *number >= 50 && log.now() < 60.0 {
                true => Err(Failure::overloaded("down").for_key()),
                false => Ok(()),
            });
            outcomes(keyed(pipeline, (0..5000).map(|number| number % keys)).patience(patience)).await
        };
        let deferred = run(59 * SECOND).await.iter().filter(|outcome| *outcome == "deferred").count();
        assert!((3..1000).contains(&deferred), "{deferred} of {keys} keys' records were deferred");
        assert!(run(100 * SECOND).await.iter().all(|outcome| outcome == "handled"), "{keys} keys");
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_of_blocked_keys_the_partition_is_held_and_probes_go_on() {
    let (log, seen) = Log::new();
    let pipeline = numbers().for_each(async move |number| match *number < 2 && log.now() < 10.0 {
        true => Err(Failure::overloaded("down").for_key()),
        false => log.accept(*number),
    });
    assert_eq!(outcomes(keyed(pipeline.max_blocked_keys(2), 0..3)).await, ["handled"; 3]);
    assert!(seen.times()[0] >= 10.0);
}

#[tokio::test(start_paused = true)]
async fn options_under_which_a_key_could_wait_for_ever_are_refused() {
    let refused = [DeadLetters::hold(), DeadLetters::informational(), DeadLetters::replayable().expire_after(SECOND)];
    for dead_letters in refused {
        let pipeline = numbers().for_each(async |_| Ok(())).dead_letters(dead_letters);
        assert!(keyed(pipeline, 0..0).run().await.unwrap_err().to_string().contains("keep_key_order"));
    }
}
