//! After a group is rewound or a topic deleted, no failure is hidden and nothing closed runs again.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use klamm::HoldReason;
use klamm::prelude::*;
use klamm_client::cluster::topic_name;
use klamm_dlq::{Client, Dlq, Filter, Redrive, Signature, Tally, Target, Verb};
use support::{Job, eventually};

/// What `kafka-consumer-groups --reset-offsets --to-earliest` does to a stopped group.
async fn rewind(job: &Job, topics: &[&str]) {
    let topic = |name: &&str| {
        let first = OffsetCommitRequestPartition::default().with_committed_leader_epoch(-1);
        OffsetCommitRequestTopic::default().with_name(topic_name(name)).with_partitions(vec![first])
    };
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(job.group.clone().into()))
        .with_generation_id_or_member_epoch(-1)
        .with_topics(topics.iter().map(topic).collect());
    eventually("the reset", async || {
        let answer = job.kafka.client().any().await.unwrap().send(&request).await.unwrap();
        answer.topics.iter().all(|topic| topic.partitions[0].error_code == 0)
    })
    .await;
}

async fn open(job: &Job) -> Dlq {
    Client::connect(&job.config()).await.unwrap().open(Target::of(&job.topic, &job.group)).await.unwrap()
}

async fn act(job: &Job, verb: Verb, limit: Option<u64>) -> Tally {
    let mut filter = Filter::pending();
    filter.limit = limit;
    let work = klamm_dlq::Job::new(verb, filter, Signature::new(Some("on-call".into()), Some("test".into())));
    open(job).await.start(&work).await.unwrap().complete().await.unwrap().0
}

async fn states(job: &Job) -> Vec<&'static str> {
    let mut scan = open(job).await.scan(Filter::default());
    let mut states = Vec::new();
    while let Some(letter) = scan.next().await.unwrap() {
        states.push(letter.state().as_str());
    }
    states
}

async fn wait_drained(job: &Job, topic: &str) {
    eventually(&format!("the end of {topic}"), async || {
        let end = job.kafka.batches(topic, 0).await.last().map_or(0, |last| last.next_offset());
        job.kafka.committed(&job.group, topic, 0).await == Some(end)
    })
    .await;
}

fn redrive() -> Verb {
    Verb::Redrive(Redrive::default())
}

/// Only redriven records pass, and of those not the one at offset 2.
fn strict(job: &Job) -> Pipeline {
    job.pipeline(|it| if it.redrives() > 0 && it.offset() != 2 { Ok(()) } else { Err(Failure::permanent("no")) })
}

#[tokio::test]
async fn after_a_rewind_of_all_topics_new_failures_are_pending_and_closed_copies_do_not_run() {
    let job = Job::new(1).await;
    job.send_good(0, 0..3).await;
    let handle = job.spawn(strict(&job)).await;
    job.wait_committed(0, 3).await;
    act(&job, Verb::Discard, Some(1)).await;
    act(&job, redrive(), None).await;
    eventually("the outcomes", async || states(&job).await == ["discarded", "recovered", "failed-again", "pending"])
        .await;
    handle.shutdown().await.unwrap();

    rewind(&job, &[&job.topic, &job.retry]).await;
    job.spawn(strict(&job)).await;
    job.wait_committed(0, 3).await;
    wait_drained(&job, &job.retry).await;
    let copies = || job.calls.all().iter().filter(|call| call.redrives > 0).count();
    assert_eq!(copies(), 2);
    // The third record had a pending letter all along.
    assert_eq!(states(&job).await, ["discarded", "recovered", "failed-again", "pending", "pending", "pending"]);

    assert_eq!(act(&job, redrive(), None).await.taken, 3);
    eventually("the new copies", async || job.calls.handled(0) == [1, 0, 1]).await;
}

#[tokio::test]
async fn a_parked_copy_that_has_settled_does_not_run_again_after_a_rewind() {
    let job = Job::new(1).await;
    let parked = format!("{}.{}.parked.1s", job.topic, job.group);
    job.send_good(0, 0..2).await;
    let pipeline = || {
        let calls = job.calls.clone();
        let is_early = move |offset| offset == 1 || !calls.tried(0).contains(&offset);
        let handler = move |it: &Record<support::Payment>| {
            if is_early(it.offset()) { Err(Failure::not_ready("early")) } else { Ok(()) }
        };
        job.pipeline(handler).parking_lot([Duration::from_secs(1)])
    };
    let handle = job.spawn(pipeline()).await;
    job.kafka.wait_committed(&job.group, &parked, 0, 2).await;
    handle.shutdown().await.unwrap();

    rewind(&job, &[&parked]).await;
    job.spawn(pipeline()).await;
    job.kafka.wait_committed(&job.group, &parked, 0, 2).await;
    assert_eq!((job.calls.tried(0), job.dead_letters().await.len()), (vec![0, 1, 0, 1], 1));
}

#[tokio::test]
async fn the_topic_of_a_delay_that_was_taken_out_is_drained() {
    for delays in [&[][..], &[Duration::from_secs(600)]] {
        let job = Job::new(1).await;
        let is_early = Arc::new(AtomicBool::new(true));
        let pipeline = || {
            let is_early = is_early.clone();
            job.pipeline(move |_| if is_early.load(SeqCst) { Err(Failure::not_ready("early")) } else { Ok(()) })
        };
        job.send_good(0, 0..2).await;
        let handle = job.spawn(pipeline().parking_lot([3, 3600].map(Duration::from_secs))).await;
        handle.pause_partition(&format!("{}.{}.parked.3s", job.topic, job.group), 0);
        job.wait_committed(0, 2).await;
        handle.shutdown().await.unwrap();

        is_early.store(false, SeqCst);
        job.spawn(pipeline().parking_lot(delays.to_vec())).await;
        eventually("the parked records", async || job.calls.handled(0) == [0, 1]).await;
    }
}

#[tokio::test]
async fn a_deleted_retry_topic_is_a_hold_and_its_letters_are_not_redriven_unasked() {
    let job = Job::new(1).await;
    job.send_good(0, 0..2).await;
    // Only the hold can have made it look at the topic again.
    let config = job.config().set("metadata.max.age.ms", if support::is_rskafka() { 1000 } else { 600_000 }).unwrap();
    let handle = strict(&job).spawn(config).await.unwrap();
    job.wait_committed(0, 2).await;
    act(&job, Verb::Discard, None).await;

    job.kafka.delete(&job.retry).await;
    let ledger = Job::on(&job.kafka, &job.retry, &job.group);
    assert!(ledger.wait_held(&handle, 0, HoldReason::Fetch).await.detail.contains(&job.retry));
    job.kafka.create(&job.retry, 1, &[]).await;
    eventually("the hold to end", async || {
        handle.status().partition(&job.retry, 0).is_some_and(|it| it.holds.is_empty())
    })
    .await;
    job.send([job.garbage(), job.good(3)]).await;
    job.wait_committed(0, 4).await;

    let pending = open(&job).await.pending().await.unwrap();
    assert_eq!((pending.count, pending.uncertain), (4, 2));
    let tally = act(&job, redrive(), None).await;
    assert_eq!((tally.taken, tally.uncertain), (2, 2));
    eventually("the new letter's copy", async || job.calls.handled(0) == [3]).await;

    let mut asked = Redrive::default();
    asked.without_ledger = true;
    act(&job, Verb::Redrive(asked), None).await;
    eventually("the old letters' copies", async || job.calls.handled(0) == [3, 0, 1]).await;
}
