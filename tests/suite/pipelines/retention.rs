//! Nothing pending expires, and what is old and closed is trimmed.

use std::time::Duration;

use klamm::prelude::*;
use klamm_client::admin::{At, list_offsets, topic_config};
use klamm_client::budget::Budget;
use klamm_client::fetch::Fetcher;
use klamm_client::partition::TopicPartition;
use klamm_dlq::{Client, Filter, Target};
use support::{Job, Message, eventually};

const DAY_MS: i64 = 86_400_000;
const HOUR: Duration = Duration::from_secs(3600);

async fn retention_days(job: &Job, topic: &str) -> i64 {
    let millis: i64 = topic_config(job.kafka.client(), topic).await.unwrap()["retention.ms"].parse().unwrap();
    if millis < 0 { millis } else { millis / DAY_MS }
}

/// Waits until the DLQ, the retry topic and the parked topic have these retentions, where -1 is for ever.
async fn assert_retention(job: &Job, days: [i64; 3]) {
    for (topic, days) in [&job.dlq, &job.retry, &parked(job)].into_iter().zip(days) {
        eventually(&format!("{days} days in {topic}"), async || retention_days(job, topic).await == days).await;
    }
}

fn parked(job: &Job) -> String {
    format!("{}.{}.parked.3600s", job.topic, job.group)
}

async fn run_once(job: &Job, letters: DeadLetters) {
    job.spawn(job.pipeline(|_| Ok(())).parking_lot([HOUR]).dead_letters(letters)).await.shutdown().await.unwrap();
}

async fn create(job: &Job, topic: &str, retention_ms: i64) {
    let retention = retention_ms.to_string();
    job.kafka.create(topic, 1, &[("retention.ms", &retention), ("retention.bytes", "-1")]).await;
}

#[tokio::test]
async fn new_topics_keep_everything_unless_letters_are_to_expire() {
    let job = Job::new(1).await;
    run_once(&job, DeadLetters::default()).await;
    assert_retention(&job, [-1; 3]).await;
    run_once(&job, DeadLetters::default().expire_after(240 * HOUR)).await;
    assert_retention(&job, [10, -1, -1]).await;

    let job = Job::new(1).await;
    run_once(&job, DeadLetters::default().expire_after(240 * HOUR)).await;
    assert_retention(&job, [10, 18, -1]).await;
}

#[tokio::test]
async fn the_first_releases_topics_are_altered_and_an_operators_are_not() {
    let expiring = DeadLetters::default().expire_after(720 * HOUR);
    for (days, letters, after) in [
        (30, DeadLetters::default(), [-1; 3]),
        (31, DeadLetters::default(), [31, 38, -1]),
        (30, expiring, [30, 38, -1]),
    ] {
        let job = Job::new(1).await;
        create(&job, &job.dlq, days * DAY_MS).await;
        create(&job, &job.retry, 38 * DAY_MS).await;
        create(&job, &parked(&job), 30 * DAY_MS + 3_600_000).await;
        run_once(&job, letters).await;
        assert_retention(&job, after).await;
    }
}

/// A record of the DLQ or the ledger about the source's record at `offset`, which failed `days` ago.
fn stored(job: &Job, offset: i64, days: i64, more: &[(&str, &str)]) -> Message {
    let time = job.kafka.client().env().now_ms() / DAY_MS * DAY_MS - days * DAY_MS;
    let text = jiff::Timestamp::from_millisecond(time).unwrap().to_string();
    let offset = offset.to_string();
    let headers = [
        ("dlq.version", "1"),
        ("dlq.group", &job.group),
        ("dlq.retry.topic", &job.retry),
        ("dlq.original.topic", &job.topic),
        ("dlq.original.partition", "0"),
        ("dlq.original.offset", &offset),
        ("dlq.timestamp", &text),
        ("dlq.first.failure", &text),
    ];
    let message = job.good(0).with_timestamp(time);
    headers
        .iter()
        .chain(more)
        .fold(message, |message, (name, value)| message.with_header(*name, Some(value.as_bytes())))
}

/// Fills the topics, and runs a pipeline twice: only what the first has committed can leave the ledger.
async fn trim_after(job: &Job, letters: &[Message], entries: &[Message], is_done: impl AsyncFn() -> bool) {
    job.kafka.send(&job.dlq, letters.to_vec()).await;
    job.kafka.send(&job.retry, entries.to_vec()).await;
    let handle = job.start().await;
    eventually("the ledger's commit", async || job.kafka.committed(&job.group, &job.retry, 0).await.is_some()).await;
    handle.shutdown().await.unwrap();
    job.start().await;
    eventually("the trim", async || is_done().await).await;
}

async fn first_offset(job: &Job, topic: &str) -> i64 {
    list_offsets(job.kafka.client(), &[TopicPartition::new(topic, 0)], At::Start).await.unwrap()[0]
}

#[tokio::test]
async fn only_the_old_closed_prefix_is_trimmed_and_no_letter_changes_its_state() {
    let job = Job::new(1).await;
    job.start().await.shutdown().await.unwrap();
    let discard = [("dlq.action", "discard")];
    let again = [("dlq.redrives", "1")];
    let copy = [("dlq.action", "redrive"), ("dlq.redrives", "1")];
    let letters = [
        stored(&job, 0, 50, &[]),
        stored(&job, 0, 50, &[]),
        stored(&job, 1, 50, &[]),
        // Its copy failed again, so it is the history of a pending letter.
        stored(&job, 2, 50, &[]),
        stored(&job, 1, 50, &[]),
        stored(&job, 2, 50, &again),
        stored(&job, 3, 50, &[]),
    ];
    let entries = [
        stored(&job, 0, 50, &discard),
        stored(&job, 1, 50, &discard),
        stored(&job, 2, 50, &copy),
        stored(&job, 3, 50, &discard),
    ];
    trim_after(&job, &letters, &entries, async || first_offset(&job, &job.retry).await > 0).await;
    // The second entry closes a duplicate that is still there.
    assert_eq!([first_offset(&job, &job.dlq).await, first_offset(&job, &job.retry).await], [3, 1]);

    let client = Client::connect(&job.config()).await.unwrap();
    let mut scan = client.open(Target::of(&job.topic, &job.group)).await.unwrap().scan(Filter::default());
    let mut states = Vec::new();
    while let Some(letter) = scan.next().await.unwrap() {
        states.push(letter.state().as_str());
    }
    assert_eq!(states, ["failed-again", "discarded", "pending", "discarded"]);
    assert_eq!((scan.passed().expired, job.calls.tried(0)), (0, vec![]));
}

#[tokio::test]
async fn a_young_letter_stays_though_it_is_closed() {
    let job = Job::new(1).await;
    job.start().await.shutdown().await.unwrap();
    let [letters, entries] =
        [&[][..], &[("dlq.action", "discard")]].map(|more| [stored(&job, 0, 50, more), stored(&job, 1, 20, more)]);
    trim_after(&job, &letters, &entries, async || first_offset(&job, &job.retry).await > 0).await;
    assert_eq!([first_offset(&job, &job.dlq).await, first_offset(&job, &job.retry).await], [1, 1]);
}

#[tokio::test]
async fn topics_that_an_operator_made_to_keep_everything_are_never_trimmed() {
    let job = Job::new(1).await;
    create(&job, &job.dlq, -1).await;
    create(&job, &job.retry, -1).await;
    job.kafka.send(&job.dlq, [stored(&job, 0, 50, &[])]).await;
    job.kafka.send(&job.retry, [stored(&job, 0, 50, &[("dlq.action", "discard")])]).await;
    let topics =
        klamm_dlq::Topics::derive(&job.topic, &job.group, &Default::default(), Default::default(), &[]).unwrap();
    let budget = Budget::new(32 << 10);
    let fetcher = Fetcher::new(job.kafka.client(), &budget).unwrap();
    klamm_dlq::Ledgers::new(job.kafka.client(), &fetcher, &budget).trim(&topics).await.unwrap();
    assert_eq!([first_offset(&job, &job.dlq).await, first_offset(&job, &job.retry).await], [0, 0]);
}
