//! `keep_key_order`

mod simulated;

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Handle};
use klamm_client::admin::add_partitions;
use klamm_dlq::{Client, Filter, Redrive, Signature, Target, Verb};
use support::{Job, Message, eventually};

/// A value is a key's letter, a number, and how many redrives it needs: `a1`, or `a2!!`.
fn judge(record: &Record<String>) -> Result<(), Failure> {
    match record.matches('!').count() as u32 > record.redrives() {
        true => Err(Failure::permanent("no account")),
        false => Ok(()),
    }
}

fn messages(values: &str) -> impl Iterator<Item = Message> {
    values.split(' ').map(|value| Message::new(value).with_key(&value[..1]))
}

fn flow(job: &Job) -> Flow<String> {
    let calls = job.calls.clone();
    let flow = Pipeline::group(&job.group).consume(&job.topic, text());
    flow.try_map(move |record| calls.note(&record, judge(&record)).map(|()| record.trim_end_matches('!').to_owned()))
}

async fn act(job: &Job, verb: Verb) -> u64 {
    let dlq = Client::connect(&job.config()).await.unwrap().open(Target::of(&job.topic, &job.group)).await.unwrap();
    let job = klamm_dlq::Job::new(verb, Filter::pending(), Signature::default());
    dlq.start(&job).await.unwrap().complete().await.unwrap().0.taken
}

async fn redrive(job: &Job) -> u64 {
    act(job, Verb::Redrive(Redrive::default())).await
}

async fn assert_output(job: &Job, output: &str, expected: &str) {
    let written = job.kafka.wait_for(output, expected.split(' ').count()).await;
    assert_eq!(Vec::from_iter(written.iter().map(|it| it.text().unwrap())).join(" "), expected);
}

async fn until_free(handle: &Handle) {
    eventually("the keys to be free", async || handle.status().blocked.unwrap().keys == 0).await;
}

#[tokio::test]
async fn followers_wait_through_a_restart_and_one_that_fails_is_the_keys_next_letter() {
    let job = Job::new(1).await;
    let output = job.kafka.topic("out", 1).await;
    let start = async || job.spawn(flow(&job).produce(&output, text()).keep_key_order()).await;
    job.send(messages("a0 a1!! b0 a2 a3! a4 b1")).await;
    let handle = start().await;
    job.wait_committed(0, 7).await;
    let blocked = handle.status().blocked.unwrap();
    let key = &blocked.oldest[0];
    assert_eq!(
        (blocked.keys, blocked.followers, key.key.as_deref(), key.cause, key.offset),
        (1, 3, Some("a"), "letter", Some(1))
    );
    handle.shutdown().await.unwrap();

    let handle = start().await;
    job.send(messages("a5 b2")).await;
    assert_output(&job, &output, "a0 b0 b1 b2").await;
    for letters in 1..=3 {
        job.kafka.wait_for(&job.dlq, letters).await;
        assert_eq!(redrive(&job).await, 1);
    }
    until_free(&handle).await;
    job.send(messages("a6")).await;
    assert_output(&job, &output, "a0 b0 b1 b2 a1 a2 a3 a4 a5 a6").await;
    assert_eq!(job.reasons().await, [1, 1, 4].map(|offset| (offset, "rejected".into())));
    assert_eq!(job.kafka.read(&format!("{}.{}.deferred", job.topic, job.group)).await.len(), 4);
}

#[tokio::test]
async fn a_discard_releases_its_key_and_so_does_a_parked_record_that_goes_through() {
    let job = Job::new(1).await;
    let output = job.kafka.topic("out", 1).await;
    let is_early = std::sync::atomic::AtomicBool::new(true);
    let flow =
        flow(&job).try_map(move |it| match *it == "b0" && is_early.swap(false, std::sync::atomic::Ordering::Relaxed) {
            true => Err(Failure::not_ready("early")),
            false => Ok(it.into_value()),
        });
    job.send(messages("a0! a1 b0 b1 c0")).await;
    let handle = job.spawn(flow.produce(&output, text()).keep_key_order().parking_lot([Duration::from_secs(1)])).await;
    assert_output(&job, &output, "c0 b0 b1").await;
    assert_eq!(act(&job, Verb::Discard).await, 1);
    assert_output(&job, &output, "c0 b0 b1 a1").await;
    until_free(&handle).await;
}

#[tokio::test]
async fn turning_it_off_lets_the_followers_run_and_strands_none() {
    let job = Job::new(1).await;
    let output = job.kafka.topic("out", 1).await;
    job.send(messages("a0! a1 a2! a3")).await;
    let handle = job.spawn(flow(&job).produce(&output, text()).keep_key_order()).await;
    job.wait_committed(0, 4).await;
    handle.shutdown().await.unwrap();

    job.send(messages("a4")).await;
    let handle = job.spawn(flow(&job).produce(&output, text())).await;
    assert_output(&job, &output, "a1 a3 a4").await;
    until_free(&handle).await;
    job.kafka.wait_for(&job.dlq, 2).await;
    assert_eq!(redrive(&job).await, 2);
    assert_output(&job, &output, "a1 a3 a4 a0 a2").await;
}

#[tokio::test]
async fn unlike_sources_block_their_own_keys_and_one_can_grow_without_losing_a_follower() {
    let job = Job::new(1).await;
    let (other, output) = (job.kafka.topic("refunds", 2).await, job.kafka.topic("out", 1).await);
    let start = async || {
        let flow = Pipeline::group(&job.group)
            .consume([&job.topic, &other], text())
            .try_map(|it| judge(&it).map(|()| it.into_value()));
        flow.produce(&output, text()).keep_key_order().spawn(job.config()).await
    };
    let handle = start().await.unwrap();
    job.send(messages("a0! a1")).await;
    job.wait_committed(0, 2).await;
    job.kafka.send(&other, messages("a7")).await;
    assert_output(&job, &output, "a7").await;
    handle.shutdown().await.unwrap();

    add_partitions(job.kafka.client(), &job.topic, 2).await.unwrap();
    for (end, count) in [("klamm-blocked.changelog", 2), ("deferred", 4), ("dlq", 2), ("retry", 2)] {
        let topic = format!("{}.{}.{end}", job.topic, job.group);
        let advice = format!("--alter --topic {topic} --partitions {count}");
        eventually(&advice, async || start().await.unwrap_err().to_string().contains(&advice)).await;
        add_partitions(job.kafka.client(), &topic, count).await.unwrap();
        eventually("the partitions", async || job.kafka.partitions(&topic).await == count).await;
    }
    let _handle = start().await.unwrap();
    redrive(&job).await;
    assert_output(&job, &output, "a7 a0! a1").await;
}
