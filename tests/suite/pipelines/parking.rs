//! The parking lot, for records that came early.

use std::time::Duration;

use klamm::HoldReason;
use klamm::prelude::*;
use support::{Job, Message, eventually};

use super::{reasons, redrive_first_letter};

fn parked(job: &Job, seconds: u64) -> String {
    format!("{}.{}.parked.{seconds}s", job.topic, job.group)
}

fn early() -> Result<(), Failure> {
    Err(Failure::not_ready("no such account yet"))
}

#[tokio::test]
async fn a_parked_record_lets_its_partition_go_on_and_moves_forward_until_it_passes_or_is_a_dead_letter() {
    let job = Job::new(2).await;
    let originals = [0, 1, 2].map(|number| job.good(number).on(1).with_header("trace", Some(b"7")));
    job.send(originals.clone()).await;
    let calls = job.calls.clone();
    let pipeline = job.pipeline(move |payment| match payment.offset() {
        0 => early(),
        1 if !calls.tried(1).contains(&1) => early(),
        _ => Ok(()),
    });
    job.spawn(pipeline.parking_lot([1, 2].map(Duration::from_secs))).await;
    let letter = job.kafka.wait_for(&job.dlq, 1).await.remove(0);
    assert_eq!((&letter.value, letter.partition), (&originals[0].value, 1));
    assert_eq!(job.reasons().await, reasons([(0, "exhausted")]));

    for (topic, count) in [(job.topic.clone(), 3), (parked(&job, 1), 2), (parked(&job, 2), 1)] {
        job.kafka.wait_committed(&job.group, &topic, 1, count).await;
        assert_eq!(job.kafka.read(&topic).await.len() as i64, count);
    }
    let calls = job.calls.all();
    let times = |offset| Vec::from_iter(calls.iter().filter(|call| call.message.offset == offset).map(|call| call.at));
    assert_eq!([0, 1, 2].map(|offset| times(offset).len()), [3, 2, 1]);
    for (pair, seconds) in times(0).windows(2).zip([1.0, 2.0]) {
        // The time that it is due is stored in whole milliseconds.
        assert!((pair[1] - pair[0]).as_secs_f64() > seconds - 0.01);
    }
    for call in calls {
        assert_eq!((&call.topic, call.redrives, &call.message.headers), (&job.topic, 0, &originals[0].headers));
    }
}

#[tokio::test]
async fn a_record_that_is_not_due_holds_only_its_parked_partition_also_after_a_restart() {
    let job = Job::new(1).await;
    let (topic, hour) = (parked(&job, 3600), Duration::from_secs(3600));
    let waiting = Job::on(&job.kafka, &topic, &job.group);
    job.send_good(0, 0..1).await;
    for run in 1..3 {
        let pipeline = job.pipeline(|payment| if payment.offset() == 0 { early() } else { Ok(()) });
        let handle = job.spawn(pipeline.parking_lot([hour])).await;
        waiting.wait_held(&handle, 0, HoldReason::NotDue).await;
        job.send_good(0, run..run + 1).await;
        job.wait_committed(0, run + 1).await;
        handle.shutdown().await.unwrap();
    }
    assert_eq!((job.calls.tried(0), waiting.committed(0).await), (vec![0, 1, 2], 0));

    let [copy]: [Message; 1] = job.kafka.read(&topic).await.try_into().unwrap();
    assert_eq!(copy.header_text("dlq.action"), Some("park"));
    assert_eq!(copy.header_text("dlq.due"), Some(&*(copy.timestamp + 3_600_000).to_string()));
}

#[tokio::test]
async fn a_redrive_that_is_parked_and_then_passes_is_marked_done() {
    let job = Job::new(1).await;
    job.send_good(0, 0..1).await;
    let calls = job.calls.clone();
    let pipeline = job.pipeline(move |_| match calls.all().len() {
        0 => Err(Failure::permanent("closed")),
        1 => early(),
        _ => Ok(()),
    });
    job.spawn(pipeline.parking_lot([Duration::from_secs(1)])).await;
    let id = redrive_first_letter(&job).await;

    eventually("the parked copy", async || job.calls.handled(0) == [0]).await;
    let marker = job.kafka.wait_for(&job.retry, 2).await.remove(1);
    assert_eq!((marker.header_text("dlq.action"), marker.header_text("dlq.previous")), (Some("done"), Some(&*id)));
}
