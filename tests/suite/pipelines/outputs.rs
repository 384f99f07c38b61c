//! Pipelines that end in a topic.

use kafka_protocol::ResponseError;
use klamm::prelude::*;
use klamm::{HoldReason, Route};
use support::{Action, Job, Message, eventually, unique};

use super::{highest_commit, let_commits_pass, reasons, redrive_first_letter, refusal, withhold_writes};

/// Writes the id of each payment in partition 0 to `output`, and drops the others. Each run of its steps is a call.
fn ids_to(job: &Job, output: &str) -> Pipeline {
    let calls = job.calls.clone();
    let flow = job.flow().filter(|payment| payment.partition() == 0);
    flow.try_map(move |payment| calls.note(&payment, Ok(())).map(|()| payment.id.clone())).produce(output, text())
}

async fn texts(job: &Job, topic: &str) -> Vec<String> {
    job.kafka.read(topic).await.iter().map(|message| message.text().unwrap().into()).collect()
}

#[tokio::test]
async fn output_has_the_sources_key_and_headers_and_goes_where_java_would_put_it() {
    // The hashes that Kafka's own tests expect of its murmur2.
    let hashes =
        [("21", -973932308), ("foobar", -790332482), ("a-little-bit-long-string", -985981536), ("abc", 479470107)];
    let job = Job::new(1).await;
    let output = job.kafka.topic("ids", 7).await;
    let send = |(key, _): (&str, i32)| job.good(0).with_key(key).with_header("trace", Some(key.as_bytes()));
    job.send(hashes.map(send)).await;
    job.spawn(ids_to(&job, &output)).await;
    job.wait_committed(0, 4).await;

    let written = job.kafka.read(&output).await;
    assert_eq!(written.len(), 4);
    for (key, hash) in hashes {
        let message = written.iter().find(|message| message.key.as_deref() == Some(key.as_bytes())).unwrap();
        assert_eq!((message.partition, message.header_text("trace")), ((hash & i32::MAX) % 7, Some(key)));
    }
}

#[tokio::test]
async fn output_with_no_key_follows_its_source_partition_in_order() {
    let job = Job::new(3).await;
    let output = job.kafka.topic("copies", 2).await;
    job.send((0..500).map(|number| Message::new(number.to_string()).on(1))).await;
    job.send([Message::new("last").on(2)]).await;
    job.spawn(Pipeline::group(&job.group).consume(&job.topic, text()).produce(&output, text())).await;
    let written = job.kafka.wait_for(&output, 501).await;
    let places: Vec<_> =
        written.iter().map(|message| (message.partition, message.text().unwrap().to_owned())).collect();
    let expected = [(0, "last".to_owned())].into_iter().chain((0..500).map(|number| (1, number.to_string())));
    assert_eq!(places, Vec::from_iter(expected));
}

#[tokio::test]
async fn an_offset_is_committed_only_after_its_output_is_acknowledged() {
    let job = Job::new(2).await;
    let output = job.kafka.topic("ids", 1).await;
    let (requests, withheld) = (job.kafka.observe(), withhold_writes(&job));
    job.send_good(0, 0..3).await;
    job.spawn(ids_to(&job, &output)).await;
    eventually("later records, which do not wait for the write", async || job.calls.tried(0) == [0, 1, 2]).await;
    let_commits_pass(&job, 1).await;
    assert_eq!(highest_commit(&job, &requests, 0), 0);

    drop(withheld);
    job.wait_committed(0, 3).await;
    assert_eq!(texts(&job, &output).await, ["p-0", "p-1", "p-2"]);
}

#[tokio::test]
async fn output_that_is_refused_holds_the_partition_and_is_resent_without_running_the_steps_again() {
    let job = Job::new(2).await;
    let output = job.kafka.topic("ids", 1).await;
    let (requests, refused) = (job.kafka.observe(), output.clone());
    let refusing =
        job.kafka.intercept(move |_| Action::TopicError(refused.clone(), ResponseError::NotEnoughReplicas.code()));
    job.send_good(0, 0..3).await;
    let handle = job.spawn(ids_to(&job, &output)).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Output).await;
    assert!(hold.detail.contains(&output), "{hold:?}");
    let_commits_pass(&job, 1).await;
    assert_eq!(highest_commit(&job, &requests, 0), 0);

    drop(refusing);
    job.wait_committed(0, 3).await;
    assert_eq!(texts(&job, &output).await, ["p-0", "p-1", "p-2"]);
    assert_eq!((job.calls.tried(0), job.dead_letters().await), (vec![0, 1, 2], vec![]));
}

#[tokio::test]
async fn a_redrive_is_not_marked_done_before_its_output_is_acknowledged() {
    let job = Job::new(2).await;
    let output = job.kafka.topic("ids", 1).await;
    let refused = output.clone();
    let refusing =
        job.kafka.intercept(move |_| Action::TopicError(refused.clone(), ResponseError::NotEnoughReplicas.code()));
    job.send_good(0, 0..1).await;
    let flow = job.flow().filter(|payment| payment.partition() == 0);
    let flow = flow.validate(|payment| if payment.redrives() == 0 { Err("not yet") } else { Ok(()) });
    let handle = job.spawn(flow.map(|payment| payment.id.clone()).produce(&output, text())).await;
    redrive_first_letter(&job).await;

    let is_held = async || handle.status().partition(&job.retry, 0).is_some_and(|retry| !retry.holds.is_empty());
    eventually("a hold on the retry partition", is_held).await;
    let_commits_pass(&job, 1).await;
    assert_eq!(job.kafka.read(&job.retry).await.len(), 1, "a restart would pass over the copy, and lose its output");

    drop(refusing);
    assert_eq!(job.kafka.wait_for(&job.retry, 2).await[1].header_text("dlq.action"), Some("done"));
    assert_eq!(texts(&job, &output).await, ["p-0"]);
}

#[tokio::test]
async fn a_route_chooses_topic_key_and_headers_and_waits_for_a_topic_that_is_missing() {
    let job = Job::new(1).await;
    let (present, absent) = (job.kafka.topic("present", 1).await, unique("absent"));
    let routes = [
        Route::to(&present).key("new").header("trace", "replaced"),
        Route::to(&job.dlq),
        Route::to(&absent).without_key().without_source_headers(),
        Route::to(&present),
    ];
    job.send((0..4).map(|number| job.good(number).with_header("trace", Some(b"old")))).await;
    let ids = job.flow().map(|payment| payment.id.clone());
    let handle = job.spawn(ids.route(move |id| routes[id.offset() as usize].clone(), text())).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Output).await;
    assert!(hold.detail.contains(&absent) && hold.offset == Some(2), "{hold:?}");
    job.wait_committed(0, 2).await;

    job.kafka.create(&absent, 1, &[]).await;
    job.wait_committed(0, 4).await;
    let written = [job.kafka.read(&present).await, job.kafka.read(&absent).await].concat();
    let seen: Vec<_> = written.iter().map(|m| (m.text().unwrap(), m.key.as_deref(), m.header_text("trace"))).collect();
    let expected =
        [("p-0", Some(&b"new"[..]), Some("replaced")), ("p-3", Some(b"a-3"), Some("old")), ("p-2", None, None)];
    assert_eq!(seen, expected);
    assert_eq!(job.reasons().await, reasons([(1, "rejected")]), "a route to the pipeline's own DLQ is refused");
}

#[tokio::test]
async fn an_output_topic_that_is_missing_or_would_loop_stops_the_start() {
    let job = Job::new(1).await;
    let absent = unique("absent");
    let causes =
        [(&absent, "output topic"), (&job.topic, "would loop"), (&job.dlq, "own dead"), (&job.retry, "own dead")];
    for (topic, cause) in causes {
        let message = refusal(&job, ids_to(&job, topic), job.config()).await;
        assert!(message.contains(topic) && message.contains(cause), "{message}");
    }
    let reads_its_dlq = Pipeline::group(&job.group).consume([&job.topic, &job.dlq], bytes());
    let message = refusal(&job, reads_its_dlq.for_each(async |_| Ok(())), job.config()).await;
    assert!(message.contains(&job.dlq) && message.contains("would loop"), "{message}");
}

#[tokio::test]
async fn output_to_the_source_works_once_it_is_allowed() {
    let job = Job::new(1).await;
    job.send([Message::new("3")]).await;
    let positive = Pipeline::group(&job.group).consume(&job.topic, json::<u8>()).filter(|number| **number > 0);
    let countdown = positive.map(|number| *number - 1).produce(&job.topic, json::<u8>());
    job.spawn(countdown.allow_output_to_source(true)).await;
    job.wait_committed(0, 4).await;
    assert_eq!(texts(&job, &job.topic).await, ["3", "2", "1", "0"]);
}
