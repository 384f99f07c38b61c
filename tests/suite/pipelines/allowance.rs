//! `max_dead_letters` keeps a bad deploy from draining the topic into the DLQ.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Handle, HoldReason};
use support::{Downstream, Job, eventually};

use super::reasons;

const HOUR: Duration = Duration::from_secs(3600);

/// Waits until the partition is held on `offset`, with everything before it committed as a dead letter.
async fn assert_held_at(job: &Job, handle: &Handle, offset: i64) {
    job.wait_committed(0, offset).await;
    assert_eq!(job.wait_held(handle, 0, HoldReason::MaxDeadLetters).await.offset, Some(offset));
    assert_eq!(job.dead_letters().await.len() as i64, offset);
    assert!(handle.status().live && handle.status().ready);
}

#[tokio::test]
async fn the_wrong_format_is_held_at_the_allowance_released_by_hand_and_cured_by_the_next_deploy() {
    let job = Job::new(1).await;
    job.send_good(0, 0..5000).await;
    let wrong = Pipeline::group(&job.group).consume(&job.topic, json::<i64>()).for_each(async |_| Ok(()));
    let handle = job.spawn(wrong.max_dead_letters(10, HOUR)).await;
    assert_held_at(&job, &handle, 10).await;

    handle.resume();
    assert_held_at(&job, &handle, 20).await;
    assert!(handle.skip(&job.topic, 0, 20));
    assert_held_at(&job, &handle, 21).await;
    assert_eq!(job.reasons().await[19..], reasons([(19, "undecodable"), (20, "operator")]));
    handle.shutdown().await.unwrap();

    job.spawn(job.pipeline(|_| Ok(())).max_dead_letters(10, HOUR)).await;
    job.wait_committed(0, 5000).await;
    assert!(job.calls.tried(0).into_iter().eq(21..5000));
}

#[tokio::test]
async fn the_hold_heals_when_its_record_passes_and_spares_other_partitions() {
    let (job, downstream) = (Job::new(2).await, Downstream::overloaded());
    let called = downstream.clone();
    job.send_good(0, 0..100).await;
    let pipeline = job.pipeline(move |_| called.call().map_err(|_| Failure::permanent("a bad release")));
    let handle = job.spawn(pipeline.max_dead_letters(3, HOUR)).await;
    assert_held_at(&job, &handle, 3).await;
    job.send([job.garbage().on(1)]).await;
    job.wait_committed(1, 1).await;

    downstream.recover();
    job.wait_committed(0, 100).await;
    assert_eq!((job.calls.handled(0), job.dead_letters().await.len()), (Vec::from_iter(3..100), 4));
    assert!(handle.status().partitions.iter().all(|partition| partition.holds.is_empty()));
}

#[tokio::test]
async fn the_hold_ends_when_the_window_has_room_again() {
    let job = Job::new(1).await;
    job.send([job.garbage(), job.garbage()]).await;
    let began = job.kafka.client().env().now_ms();
    job.spawn(job.pipeline(|_| Ok(())).max_dead_letters(1, Duration::from_secs(1))).await;
    let letters = job.kafka.wait_for(&job.dlq, 2).await;
    assert!(letters[1].timestamp - began >= 1000, "{letters:?}");
}

#[tokio::test]
async fn without_an_allowance_every_bad_record_is_a_dead_letter() {
    let job = Job::new(1).await;
    job.send((0..5000).map(|_| job.garbage())).await;
    let handle = job.start().await;
    eventually("the whole topic", async || handle.status().counts.dead_lettered() == 5000).await;
    job.wait_committed(0, 5000).await;
    assert!(job.reasons().await.into_iter().map(|(offset, _)| offset).eq(0..5000));
}

#[tokio::test]
async fn a_resume_ends_the_slowing_of_dead_letters() {
    let job = Job::new(1).await;
    job.send_good(0, 0..95).await;
    let handle = job.spawn(job.pipeline(|_| Err(Failure::permanent("HTTP status 404")))).await;
    assert!(job.wait_held(&handle, 0, HoldReason::Failing).await.detail.contains("404"));
    handle.resume();
    job.wait_committed(0, 95).await;
}
