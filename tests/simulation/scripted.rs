//! Faults that need one exact course of events, each scripted so that it does not hang on a seed.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Handle, Retries};
use klamm_testkit::{Action, Api, Cluster, Message};
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

fn flow() -> Flow<String> {
    Pipeline::group("g").consume("t", text())
}

async fn start(pipeline: Pipeline) -> (Cluster, Handle) {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 2);
    let config = cluster.config().set("klamm.buffer.bytes", 32 << 10).unwrap().set("fetch.max.wait.ms", 5000).unwrap();
    let handle = pipeline.spawn(config).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    (cluster, handle)
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_arrives_after_its_successor_does_not_leave_the_group_behind() {
    let (cluster, _handle) = start(flow().for_each(async |_| Ok(()))).await;
    let mut delay = Some(Action::Delay(MINUTE));
    let _late = cluster.intercept(move |request| {
        let is_it = request.api() == Api::OffsetCommit && request.offset("t", 0) == Some(1);
        delay.take_if(|_| is_it).unwrap_or(Action::Pass)
    });
    for committed in 1..=2 {
        cluster.send("t", [Message::new("v")]);
        sleep(MINUTE / 3).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(committed));
    }
    sleep(MINUTE).await;
    assert_eq!(cluster.committed("g", "t", 0), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_redriven_record_of_an_unknown_schema_settles_though_the_throttle_outlasts_the_registrys_answer() {
    let pipeline = Pipeline::group("g").consume("t", avro::<i64>()).for_each(async |_| Ok(()));
    let (cluster, handle) = start(pipeline.rate_limit(0.25)).await;
    cluster.send("t", [Message::new(vec![0, 0, 0, 0, 99, 14])]);
    sleep(MINUTE).await;
    assert_eq!(cluster.redrive("t", "g").await, 1);
    sleep(MINUTE).await;
    assert_eq!(handle.status().counts.dead_lettered(), 2);
}

/// Stops partition 0 within a batch that fills the budget. Partition 1 must flow, and 0 must lose nothing by it.
async fn another_partition_flows(pipeline: Pipeline, stop: impl FnOnce(&Handle), go_on: impl FnOnce(&Handle)) {
    let (cluster, handle) = start(pipeline).await;
    cluster.send("t", vec![Message::new("x".repeat(800)); 20]);
    sleep(Duration::from_millis(1500)).await;
    stop(&handle);
    sleep(Duration::from_secs(2)).await;
    cluster.send("t", [Message::new("v").on(1)]);
    sleep(MINUTE / 2).await;
    assert!(cluster.committed("g", "t", 0) < Some(20));
    assert_eq!(cluster.committed("g", "t", 1), Some(1));

    go_on(&handle);
    sleep(MINUTE / 2).await;
    let counts = handle.status().counts;
    assert_eq!((cluster.committed("g", "t", 0), counts.handled + counts.dead_lettered()), (Some(20), 21));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_paused_between_batches_leaves_its_memory_to_others() {
    let pipeline = flow().batch(5, Duration::ZERO).for_each(async |_| {
        sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    another_partition_flows(pipeline, |handle| handle.pause_partition("t", 0), Handle::resume).await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_paused_in_the_throttles_queue_leaves_its_memory_to_others() {
    let (single, batched) =
        (flow().for_each(async |_| Ok(())), flow().batch(5, Duration::ZERO).for_each(async |_| Ok(())));
    for pipeline in [single, batched] {
        another_partition_flows(pipeline.rate_limit(1), |handle| handle.pause_partition("t", 0), Handle::resume).await;
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_behind_a_failing_key_leave_their_memory_to_others() {
    let pipeline = flow()
        .for_each(async |it| Failure::check_status(if it.partition() == 0 && it.offset() == 0 { 500 } else { 200 }));
    let pipeline = pipeline.ordered_by_key(4).retries(Retries::forever());
    another_partition_flows(pipeline, |_| {}, |handle| assert!(handle.skip("t", 0, 0))).await;
}
