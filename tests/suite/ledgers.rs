//! A pipeline reads its ledgers within its own budget, and neither waits for the other.

use std::time::Duration;

use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::fetch::Fetcher;
use klamm_dlq::{Backlog, Ledgers, Topics};
use klamm_testkit::{Action, Api};
use support::{Job, Message, eventually};
use tokio::time::timeout;

const PARTITIONS: i32 = 6;
const LETTERS_EACH: i64 = 4;
const BUDGET_BYTES: usize = 32 << 10;
/// A count that waited for even one long poll would miss its deadline.
const LONG_POLL_MS: u32 = 60_000;
const DEADLINE: Duration = Duration::from_secs(30);

/// Every batch of the DLQ is larger than any pool, and the first letter of each partition is discarded.
async fn filled() -> Job {
    let job = Job::new(1).await;
    job.kafka.create(&job.dlq, PARTITIONS, &[]).await;
    job.kafka.create(&job.retry, PARTITIONS, &[]).await;
    let stored = |message: Message, partition: i32, offset: i64| {
        let headers = [
            ("dlq.version", "1"),
            ("dlq.group", &job.group),
            ("dlq.retry.topic", &job.retry),
            ("dlq.original.topic", &job.topic),
            ("dlq.original.partition", &partition.to_string()),
            ("dlq.original.offset", &offset.to_string()),
        ];
        headers
            .iter()
            .fold(message.on(partition), |message, (name, value)| message.with_header(*name, Some(value.as_bytes())))
    };
    for offset in 0..LETTERS_EACH {
        let noise = || std::iter::repeat_with(|| fastrand::u8(..)).take(20_000).collect::<Vec<_>>();
        job.kafka
            .send(&job.dlq, (0..PARTITIONS).map(|partition| stored(Message::new(noise()), partition, offset)))
            .await;
    }
    let discard = |partition| stored(Message::tombstone(), partition, 0).with_header("dlq.action", Some(b"discard"));
    job.kafka.send(&job.retry, (0..PARTITIONS).map(discard)).await;
    job
}

async fn backlog(job: &Job, budget: &Budget) -> Backlog {
    let config = job.config().set("fetch.max.wait.ms", LONG_POLL_MS).unwrap();
    let cluster = Cluster::connect(&config).await.unwrap();
    let fetcher = Fetcher::new(&cluster, budget).unwrap();
    let topics = Topics::derive(&job.topic, &job.group, &Default::default(), Default::default(), &[]).unwrap();
    Backlog::new(&Ledgers::new(&cluster, &fetcher, budget), &topics)
}

async fn assert_counts(backlog: &mut Backlog) {
    let pending = timeout(DEADLINE, backlog.measure()).await.expect("the count stalled").unwrap();
    assert_eq!(pending.count as i64, i64::from(PARTITIONS) * (LETTERS_EACH - 1));
}

#[tokio::test]
async fn a_count_ends_though_the_pipeline_fills_the_budget() {
    let job = filled().await;
    let budget = Budget::new(BUDGET_BYTES);
    let held = [budget.fetched(), budget.opened()].map(|pool| pool.charge(BUDGET_BYTES));
    let mut backlog = backlog(&job, &budget).await;
    assert_counts(&mut backlog).await;
    drop(held);
    assert_eq!(budget.used(), 0);
}

#[tokio::test]
async fn a_count_waits_for_no_long_poll_and_leaves_none_behind() {
    let job = filled().await;
    let budget = Budget::new(64 << 20);
    let mut backlog = backlog(&job, &budget).await;
    assert_counts(&mut backlog).await;
    assert_eq!(budget.used(), 0);
}

#[tokio::test]
async fn a_count_that_waits_for_its_ledger_leaves_the_pipeline_its_memory() {
    let job = filled().await;
    let budget = Budget::new(BUDGET_BYTES);
    let mut backlog = backlog(&job, &budget).await;
    let requests = job.kafka.observe();
    let retry = job.retry.clone();
    let _silence = job.kafka.intercept(move |request| {
        if request.api() == Api::Fetch && request.names_topic(&retry) { Action::DropRequest } else { Action::Pass }
    });
    let asks_for_ledger = async || requests.count(|it| it.api() == Api::Fetch && it.names_topic(&job.retry)) > 0;
    tokio::select! {
        counted = backlog.measure() => panic!("it counted without its ledger: {counted:?}"),
        () = async {
            eventually("a fetch of the ledger", asks_for_ledger).await;
            assert_eq!(budget.opened().used(), 0);
            assert!(budget.fetched().free() >= budget.fetched().capacity() / 2, "{budget:?}");
        } => {}
    }
}
