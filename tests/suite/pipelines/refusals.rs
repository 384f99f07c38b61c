//! Output that the broker will never take.

use klamm::prelude::*;
use klamm::{HoldReason, Route};
use support::{Job, Message, eventually, unique};

use super::{reasons, redrive_first_letter};

async fn output(job: &Job, setting: (&str, &str)) -> String {
    let name = unique("output");
    job.kafka.create(&name, 1, &[setting]).await;
    name
}

/// The payments with odd offsets lose their keys. Each run of its steps is a call.
fn to_compacted(job: &Job, output: &str) -> Pipeline {
    let calls = job.calls.clone();
    let output = output.to_owned();
    let route = move |id: &Record<String>| match id.offset() % 2 {
        0 => Route::to(&output).key(&**id),
        _ => Route::to(&output).without_key(),
    };
    job.flow().try_map(move |payment| calls.note(&payment, Ok(())).map(|()| payment.id.clone())).route(route, text())
}

async fn texts(job: &Job, topic: &str) -> Vec<String> {
    job.kafka.read(topic).await.iter().map(|message| message.text().unwrap().into()).collect()
}

#[tokio::test]
async fn output_with_no_key_for_a_compacted_topic_costs_one_letter_and_no_other_record_runs_again() {
    let job = Job::new(1).await;
    let output = output(&job, ("cleanup.policy", "compact")).await;
    job.send_good(0, 0..5).await;
    let handle = job.spawn(to_compacted(&job, &output)).await;
    job.wait_committed(0, 5).await;
    assert_eq!(job.reasons().await, reasons([(1, "rejected"), (3, "rejected")]));
    assert_eq!(job.dead_letters().await[0].value, job.good(1).value);
    assert_eq!(
        (texts(&job, &output).await, job.calls.tried(0)),
        (["p-0", "p-2", "p-4"].map(String::from).into(), vec![0, 1, 2, 3, 4])
    );
    assert_eq!(handle.status().counts.handled, 3);

    // A copy whose output is refused again must not pass for recovered.
    redrive_first_letter(&job).await;
    job.kafka.wait_committed(&job.group, &job.retry, 0, 1).await;
    assert_eq!(job.dead_letters().await[2].header_text("dlq.redrives"), Some("1"));
    assert_eq!(job.kafka.read(&job.retry).await.len(), 1);
}

#[tokio::test]
async fn children_that_are_too_large_make_one_letter_that_names_the_limit() {
    let job = Job::new(1).await;
    let output = output(&job, ("max.message.bytes", "2000")).await;
    job.send(["10", "9000", "20"].map(Message::new)).await;
    let noise = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let flow =
        Pipeline::group(&job.group).consume(&job.topic, json::<usize>()).flat_map(move |n| [noise(*n), noise(*n)]);
    job.spawn(flow.produce(&output, text())).await;
    job.wait_committed(0, 3).await;
    let [letter] = &job.dead_letters().await[..] else { panic!("not one letter") };
    assert!(letter.text() == Some("9000") && letter.header_text("dlq.error").unwrap().contains("max.message.bytes"));
    assert_eq!(texts(&job, &output).await.iter().map(String::len).collect::<Vec<_>>(), [10, 10, 20, 20]);
}

#[tokio::test]
async fn with_no_dlq_the_hold_names_the_record_and_nothing_passes_it_until_it_is_skipped() {
    let job = Job::new(1).await;
    let output = output(&job, ("cleanup.policy", "compact")).await;
    job.send_good(0, 0..3).await;
    let handle = job.spawn(to_compacted(&job, &output).dead_letters(DeadLetters::hold())).await;
    assert_eq!(job.wait_held(&handle, 0, HoldReason::BadRecord).await.offset, Some(1));
    job.wait_committed(0, 1).await;
    assert_eq!(texts(&job, &output).await, ["p-0"]);
    assert!(handle.skip(&job.topic, 0, 1));
    job.wait_committed(0, 3).await;
    assert_eq!(texts(&job, &output).await, ["p-0", "p-2"]);
    eventually("the hold to end", async || handle.status().partition(&job.topic, 0).unwrap().holds.is_empty()).await;
}
