use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::Driver;

use crate::{Log, counting, numbers, outcomes};

const LINGER: Duration = Duration::from_secs(2);

/// Runs the numbers up to `count` through batches of `max`. Gives the outcomes and every call's numbers.
async fn run(
    count: i64,
    max: usize,
    answer: fn(&[i64], u32) -> Result<(), Failure>,
    options: fn(Pipeline) -> Pipeline,
) -> (Vec<String>, Vec<Vec<i64>>) {
    let (log, calls) = Log::new();
    let pipeline = numbers().batch(max, LINGER).for_each(async move |batch| {
        let values: Vec<i64> = batch.iter().map(|n| **n).collect();
        log.push(values.clone());
        answer(&values, batch[0].attempt())
    });
    (outcomes(counting(options(pipeline), count)).await, calls.entries())
}

fn refuse_two(values: &[i64], _: u32) -> Result<(), Failure> {
    if values.contains(&2) { Err(Failure::permanent("two")) } else { Ok(()) }
}

fn name_two(values: &[i64], _: u32) -> Result<(), Failure> {
    values.iter().position(|n| *n == 2).map_or(Ok(()), |index| Err(Failure::permanent("two").at(index)))
}

#[tokio::test(start_paused = true)]
async fn a_batch_fills_with_what_the_steps_let_through_and_a_short_one_waits_for_its_linger() {
    let (log, calls) = Log::new();
    let batches = numbers().filter(|n| **n % 2 == 0).batch(3, LINGER);
    let pipeline = batches.for_each(async move |batch| log.accept(batch.iter().map(|n| **n).collect::<Vec<_>>()));
    let driver = counting(pipeline, 5).send(Record::new("{")).send(Record::new("6"));
    assert_eq!(outcomes(driver).await[5..], ["undecodable", "handled"]);
    assert_eq!((calls.entries(), calls.times()), (vec![vec![0, 2, 4], vec![6]], vec![0.0, 2.0]));
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_is_halved_in_order_until_the_culprit_stands_alone() {
    let (outcomes, calls) = run(6, 6, refuse_two, |it| it).await;
    assert_eq!(outcomes, ["handled", "handled", "rejected", "handled", "handled", "handled"]);
    assert_eq!(calls, [&[0, 1, 2, 3, 4, 5][..], &[0, 1, 2], &[0], &[1, 2], &[1], &[2], &[3, 4, 5]]);
}

#[tokio::test(start_paused = true)]
async fn a_named_record_is_dead_lettered_and_the_rest_go_again_together() {
    let (outcomes, calls) = run(4, 4, name_two, |it| it).await;
    assert_eq!(outcomes, ["handled", "handled", "rejected", "handled"]);
    assert_eq!(calls, [&[0, 1, 2, 3][..], &[0, 1, 3]]);
}

#[tokio::test(start_paused = true)]
async fn an_index_outside_the_batch_blames_nobody() {
    let answer = |values: &[i64], attempt| refuse_two(values, attempt).map_err(|failure| failure.at(99));
    assert_eq!(run(4, 4, answer, |it| it).await.0, ["handled", "handled", "rejected", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn overload_never_splits_a_batch() {
    let answer = |_: &[i64], attempt| if attempt < 20 { Err(Failure::overloaded("busy").at(1)) } else { Ok(()) };
    let (outcomes, calls) = run(3, 3, answer, |it| it).await;
    assert_eq!((outcomes, calls), (vec!["handled".to_owned(); 3], vec![vec![0, 1, 2]; 20]));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_fails_transiently_for_good_is_isolated_too() {
    let answer = |values: &[i64], _| if values.contains(&2) { Err(Failure::transient("two")) } else { Ok(()) };
    assert_eq!(run(4, 4, answer, |it| it).await.0, ["handled", "handled", "exhausted", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn records_before_one_that_holds_the_partition_are_still_handled() {
    let hold = |pipeline: Pipeline| pipeline.dead_letters(DeadLetters::hold());
    assert_eq!(run(4, 4, name_two, hold).await.0, ["handled", "handled", "bad-record", "waiting"]);
    let pipeline = hold(numbers().batch(9, LINGER).for_each(async |_| Ok(())));
    assert_eq!(outcomes(counting(pipeline, 1).send(Record::new("{"))).await, ["handled", "bad-record"]);
}

#[tokio::test(start_paused = true)]
async fn under_any_failures_each_good_child_is_handled_once_and_in_order() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let children: Vec<usize> = (0..40).map(|_| random.usize(..4)).collect();
        let bad: Vec<(i64, usize)> = (0..3).map(|_| (random.i64(..40).rem_euclid(40), random.usize(..3))).collect();
        let (max, counts, culprits) = (random.usize(1..9), children.clone(), bad.clone());
        let ((log, handled), random) = (Log::new(), std::sync::Arc::new(parking_lot::Mutex::new(random)));
        let flow = numbers().flat_map(move |n| (0..counts[*n as usize]).map(|child| (*n, child)).collect::<Vec<_>>());
        let pipeline = flow.batch(max, LINGER).for_each(async move |batch| {
            assert!((1..=max).contains(&batch.len()));
            match (random.lock().u8(..4), batch.iter().position(|child| culprits.contains(child))) {
                (0, _) => Err(Failure::overloaded("busy")),
                (1, Some(index)) => Err(Failure::permanent("bad").at(index)),
                (_, Some(_)) => Err(Failure::permanent("bad")),
                (_, None) => batch.iter().try_for_each(|child| log.accept(**child)),
            }
        });
        let driver: Driver = counting(pipeline, 40).seed(seed);
        let (outcomes, handled) = (outcomes(driver).await, handled.entries());
        assert!(handled.is_sorted_by(|a, b| a < b), "seed {seed}: {handled:?}");
        for (n, (outcome, count)) in (0..).zip(outcomes.iter().zip(children)) {
            let is_bad = (0..count).any(|child| bad.contains(&(n, child)));
            assert_eq!(outcome, [["handled", "rejected"][usize::from(is_bad)], "dropped"][usize::from(count == 0)]);
            assert!(is_bad || (0..count).all(|child| handled.contains(&(n, child))), "seed {seed}: {n} is not whole");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_step_fails_in_a_replay_runs_again_alone_under_the_throttle_and_on_its_own_attempts() {
    let (log, steps) = Log::new();
    let step = async move |n: Record<i64>| {
        log.push(*n);
        if n.attempt() == 2 { Err(Failure::transient("once")) } else { Ok(*n) }
    };
    let handler =
        async |batch: Batch<i64>| if batch[0].attempt() == 1 { Err(Failure::transient("once")) } else { Ok(()) };
    let pipeline = numbers().then(step).batch(10, LINGER).for_each(handler).rate_limit(100);
    assert_eq!(outcomes(counting(pipeline, 10)).await, ["handled"; 10]);
    assert_eq!(steps.entries().len(), 30);
    assert!(steps.times().windows(2).all(|two| two[1] - two[0] > 0.009), "{:?}", steps.times());
}

#[tokio::test(start_paused = true)]
async fn a_hold_names_the_member_at_fault_wherever_that_fails() {
    let expected = |hold| [&["handled"; 7][..], &[hold, "waiting", "waiting"]].concat();
    let kinds: [(fn() -> Failure, _); 2] =
        [(|| Failure::permanent("no"), "bad-record"), (|| Failure::transient("no"), "retrying")];
    for (failure, hold) in kinds {
        let options =
            |pipeline: Pipeline| pipeline.dead_letters(DeadLetters::hold()).retries(klamm::Retries::forever());
        let named = numbers().batch(10, LINGER).for_each(async move |batch| {
            batch.iter().position(|n| **n == 7).map_or(Ok(()), |index| Err(failure().at(index)))
        });
        assert_eq!(outcomes(counting(options(named), 10)).await, expected(hold));

        let step = async move |n: Record<i64>| if *n == 7 && n.attempt() > 1 { Err(failure()) } else { Ok(*n) };
        let handler =
            async |batch: Batch<i64>| if batch[0].attempt() == 1 { Err(Failure::overloaded("once")) } else { Ok(()) };
        let replayed = numbers().then(step).batch(10, LINGER).for_each(handler);
        assert_eq!(outcomes(counting(options(replayed), 10)).await, expected(hold));
    }
}

#[tokio::test(start_paused = true)]
async fn steps_that_succeed_do_not_hide_that_the_handler_is_down() {
    let (log, calls) = Log::new();
    let pipeline = numbers().then(async |n| Ok(*n)).batch(3, LINGER).for_each(async move |_| {
        log.push(());
        Err(Failure::overloaded("down"))
    });
    assert_eq!(outcomes(counting(pipeline, 3).patience(Duration::from_secs(60))).await[0], "overload");
    assert!(calls.entries().len() < 120, "{} calls in a minute", calls.entries().len());
}
