//! Whole pipelines, seen from outside: by their handlers, their topics and their requests.

mod allowance;
mod batches;
mod by_key;
mod dead_letter_modes;
mod dead_letter_topics;
mod dead_letters;
mod hosted;
mod long_waits;
mod outcomes;
mod outputs;
mod overload;
mod parking;
mod redrives;
mod refusals;
mod registry;
mod retention;
mod rewinds;
mod several;
mod shutdown;
mod side_partitions;
mod supervision;
mod test_kit;

use klamm::{Config, ErrorKind, Pipeline};
use support::{Action, Api, Job, Observer, within};

/// Expected results for `Job::reasons`.
fn reasons<const N: usize>(reasons: [(i64, &str); N]) -> [(i64, String); N] {
    reasons.map(|(offset, reason)| (offset, reason.into()))
}

/// The highest offset that was ever sent in a commit for a source partition, or 0.
fn highest_commit(job: &Job, requests: &Observer, partition: i32) -> i64 {
    let commits = requests.requests().into_iter().filter(|request| request.api() == Api::OffsetCommit);
    commits.filter_map(|commit| commit.offset(&job.topic, partition)).max().unwrap_or(0)
}

/// Sends records through an empty partition, one by one, so that whatever else the pipeline would do has had its chance.
async fn let_commits_pass(job: &Job, partition: i32) {
    for number in 0..3 {
        job.send_good(partition, number..number + 1).await;
        job.wait_committed(partition, number + 1).await;
    }
}

/// Waits for a dead letter, and queues its copy as a redrive would. Returns the letter's id.
async fn redrive_first_letter(job: &Job) -> String {
    let letter = job.kafka.wait_for(&job.dlq, 1).await.remove(0);
    let topic_id = job.kafka.client().topic(&job.dlq).await.unwrap().id;
    let id = klamm_dlq::LetterId { topic_id, partition: 0, offset: 0 }.to_string();
    let headers = [("dlq.action", "redrive"), ("dlq.redrives", "1"), ("dlq.previous", &id)];
    let copy = headers.iter().fold(letter, |copy, (name, value)| copy.with_header(*name, Some(value.as_bytes())));
    job.kafka.send(&job.retry, [copy]).await;
    id
}

/// Keeps every write from the broker until the result is dropped.
fn withhold_writes(job: &Job) -> impl Sized + use<> {
    let (release, released) = tokio::sync::watch::channel(());
    let rule = job.kafka.intercept(move |request| {
        let mut released = released.clone();
        let wait = Box::pin(async move { released.changed().await.unwrap_or_default() });
        if request.api() == Api::Produce { Action::Wait(wait) } else { Action::Pass }
    });
    (rule, release)
}

/// The message with which a pipeline refuses to start. It must not have joined its group.
async fn refusal(job: &Job, pipeline: Pipeline, config: Config) -> String {
    let requests = job.kafka.observe();
    let error = within("the start", pipeline.spawn(config)).await.unwrap_err();
    assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    assert_eq!(requests.count(|request| request.api() == Api::JoinGroup), 0);
    error.to_string()
}
