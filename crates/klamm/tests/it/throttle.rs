//! What the throttle must hold. `cargo bench --bench throttle` measures the same at greater length.

use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::Driver;

use crate::downstream::Capacity::{AllButEvery, Concurrency, Down, Flaky, Rate, Window, WithoutShard};
use crate::downstream::Scenario;
use crate::{Log, numbers, outcomes};

#[tokio::test(start_paused = true)]
async fn goodput_is_nine_tenths_of_a_fixed_capacity_with_few_refusals() {
    // A call takes 20 ms on average, so each call at once is 50 a second.
    let capacities = [(Rate { calls: 60.0, burst: 0.1 }, 60.0), (Window(100), 100.0), (Concurrency(2), 100.0)];
    for shape in Scenario::SHAPES {
        for (capacity, most) in capacities {
            let calls = Scenario::new(shape, &[(0, capacity)], 25, 3400).with_klamm().await;
            let (goodput, refused) = (calls.goodput(10..25) / most, calls.refused_share(10..25));
            assert!(goodput >= 0.9 && refused <= 0.05, "{shape:?} {capacity:?}: goodput {goodput}, refused {refused}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_drop_to_a_tenth_and_the_return_within_ten_seconds() {
    let rate = |calls| Rate { calls, burst: 0.1 };
    for shape in Scenario::SHAPES {
        let calls = Scenario::new(shape, &[(0, rate(200.0)), (3, rate(20.0)), (18, rate(200.0))], 31, 3400);
        let calls = calls.with_klamm().await;
        let shares = [calls.goodput(13..18) / 20.0, calls.goodput(28..31) / 200.0];
        assert!(shares.iter().all(|share| (0.9..=1.1).contains(share)), "{shape:?}: {shares:?}");
        assert!(calls.refused_share(13..18) <= 0.05, "{shape:?}: {}", calls.refused_share(13..18));
    }
}

#[tokio::test(start_paused = true)]
async fn ten_minutes_down_get_two_calls_a_second_at_most_and_then_a_quick_recovery() {
    for shape in Scenario::SHAPES {
        // Down from the start, the throttle has learnt nothing to go back to.
        for from in [0, 3] {
            let capacities = [(0, Concurrency(2)), (from, Down), (603, Concurrency(2))];
            let calls = Scenario::new(shape, &capacities, 616, 2000).with_klamm().await;
            let probes: Vec<f64> = calls.within(from + 2..603).map(|call| call.second).collect();
            assert!(probes.windows(3).all(|three| three[2] - three[0] > 1.0), "{shape:?}: {probes:?}");
            assert!(probes.windows(2).all(|two| two[1] - two[0] <= 5.0), "{shape:?}: {probes:?}");
            assert!(calls.goodput(613..616) >= 90.0, "{shape:?}: {}", calls.goodput(613..616));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_shard_does_not_slow_the_others() {
    for (partitions, calls) in Scenario::SHAPES {
        // Slow calls keep the count of records small.
        let latency = partitions as u64 * calls as u64 * 2;
        let seconds = 4 + latency / 250;
        let mut scenario = Scenario::new((partitions, calls), &[(0, WithoutShard(-1))], seconds, 0);
        (scenario.latency, scenario.records) = (latency / 2..latency * 3 / 2, seconds as usize * 700 + 3200);
        let healthy = scenario.with_klamm().await;
        scenario.capacities.push((1, WithoutShard(0)));
        let sharded = scenario.with_klamm().await;
        let [before, after] =
            [&healthy, &sharded].map(|it| it.within(1..seconds).filter(|it| it.partition != 0).count());
        assert!(after * 10 >= before * 9, "{partitions} partitions, {calls} calls: {after} against {before}");
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_that_come_at_any_rate_stop_cutting_it() {
    for (shape, latency) in [((1, 1), 70), ((12, 1), 200), ((3, 16), 800)] {
        // Each refusal still pauses its partition for a moment.
        for (capacity, least) in [(AllButEvery(10), 0.8), (AllButEvery(4), 0.6), (Flaky(0.1), 0.8), (Flaky(0.02), 0.8)]
        {
            let scenario =
                Scenario { latency: latency..latency + 1, ..Scenario::new(shape, &[(0, capacity)], 80, 6000) };
            let most = f64::from(shape.0) * shape.1 as f64 * 1000.0 / latency as f64;
            let goodput = scenario.with_klamm().await.goodput(40..80) / most;
            assert!(goodput >= least, "{shape:?} {capacity:?}: {goodput}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_real_limit_after_a_time_of_chance_refusals_is_found_and_kept() {
    let capacities = [(0, Flaky(0.1)), (30, Rate { calls: 20.0, burst: 0.1 })];
    let calls = Scenario { latency: 200..201, ..Scenario::new((12, 1), &capacities, 240, 7000) }.with_klamm().await;
    let (goodput, refused) = (calls.goodput(200..240), calls.refused_share(200..240));
    assert!(goodput >= 18.0 && refused <= 0.05, "goodput {goodput}, refused {refused}");
}

#[tokio::test(start_paused = true)]
async fn no_call_comes_before_a_retry_after() {
    for shape in Scenario::SHAPES {
        let capacities = [(0, Rate { calls: 100.0, burst: 1.0 }), (10, Down), (25, Concurrency(2))];
        let scenario =
            Scenario { retry_after: Some(Duration::from_secs(3)), ..Scenario::new(shape, &capacities, 40, 3400) };
        let calls = scenario.with_klamm().await;
        assert!(calls.goodput(25..40) > 0.0);
        // A refusal takes a millisecond to come back.
        let mut told = f64::MIN;
        for call in &calls.0 {
            assert!(!(told + 0.0015..told + 3.0).contains(&call.second), "{shape:?}: told at {told}, {call:?}");
            if !call.accepted && call.second > told + 0.0015 {
                told = call.second;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_spaces_calls_over_all_partitions_and_ignores_what_never_reaches_the_ending() {
    let (log, seen) = Log::new();
    let pipeline = numbers().filter(|n| **n % 2 == 0).for_each(async move |_| log.accept(()));
    let record = |n: i32| Record::new(n.to_string()).with_partition(n % 7);
    outcomes((0..202).map(record).fold(Driver::new(pipeline.rate_limit(20)), Driver::send)).await;
    assert!(seen.times().windows(2).all(|two| two[1] - two[0] > 0.049), "{:?}", seen.times());
    assert!((5.0..5.1).contains(&seen.times()[100]), "{:?}", seen.times());
}
