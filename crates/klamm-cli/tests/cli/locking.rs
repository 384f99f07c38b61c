//! Runs that meet, freeze or die.

use klamm_dlq::Mode;
use klamm_testkit::Restriction;
use support::{Kafka, eventually};

use crate::common::{Desk, Fate, Running, redrive_with_kills};

/// A run that has written, and would go on for five minutes.
async fn slow_run(desk: &Desk) -> Running {
    let run = desk.begin("redrive --yes --rate 1");
    desk.kafka.wait_for(&desk.retry, 1).await;
    run
}

async fn second_runs_are_refused(partitions: i32) {
    let desk = Desk::with(partitions, 300).await;
    let first = slow_run(&desk).await;
    let (redrive, discard) = tokio::join!(desk.klamm("redrive --yes"), desk.klamm("discard --yes"));
    for refused in [redrive, discard] {
        refused.says(3, &["another run holds the lock"]);
    }
    desk.klamm("redrive --dry-run --limit 1").await.says(0, &["Would redrive 1 letter"]);
    let written = desk.entries("redrive").await.len();
    eventually("the first run to go on", async || desk.entries("redrive").await.len() > written).await;

    first.signal("INT").await;
    let ended = first.end().await;
    ended.says(130, &[&format!("Interrupted after {} letters", desk.entries("redrive").await.len())]);
    desk.klamm("redrive --yes").await.says(0, &["Redrove"]);
    desk.assert_each_redriven_once(300).await;
}

#[tokio::test]
async fn a_second_run_is_refused_and_the_first_goes_on_until_it_is_interrupted() {
    // With several partitions the rivals are given some, and with one they are given none.
    tokio::join!(second_runs_are_refused(1), second_runs_are_refused(4));
}

#[tokio::test]
async fn two_runs_that_start_together_redrive_each_letter_once() {
    let desk = Desk::with(3, 300).await;
    let runs = tokio::join!(desk.klamm("redrive --yes"), desk.klamm("redrive --yes"));
    assert!(matches!((runs.0.status, runs.1.status), (Some(0), Some(0 | 3)) | (Some(3), Some(0))), "{runs:?}");
    desk.assert_each_redriven_once(300).await;
}

#[tokio::test]
async fn a_run_that_was_frozen_and_lost_its_lock_writes_no_more() {
    let mut desk = Desk::with(2, 300).await;
    // Only an idempotent writer can be fenced in the middle of a write.
    desk.shell.set("KAFKA_KLAMM_ENGINE", "native");
    let frozen = slow_run(&desk).await;
    frozen.signal("STOP").await;
    desk.klamm("redrive --yes").await.says(0, &["Redrove"]);
    frozen.signal("CONT").await;
    frozen.end().await.says(1, &["stopped after"]);
    desk.assert_each_redriven_once(300).await;
}

async fn survives(mut desk: Desk, engine: &str, fates: &[Fate]) {
    desk.fill(0..400).await;
    desk.shell.set("KAFKA_KLAMM_ENGINE", engine);
    redrive_with_kills(&desk, 400, "", fates).await;
    desk.assert_each_redriven_once(400).await;
}

#[tokio::test]
async fn a_killed_run_is_simply_repeated_even_if_its_last_write_comes_late() {
    tokio::join!(
        survives(Desk::new(1).await, "native", &[Fate::Late, Fate::Stored]),
        survives(restricted(Restriction::NoTransactionalIds).await, "native", &[Fate::Late, Fate::Stored]),
        survives(Desk::new(1).await, "rskafka", &[Fate::Lost, Fate::Stored]),
    );
}

async fn restricted(restriction: Restriction) -> Desk {
    let kafka = Kafka::brokers(1).await;
    kafka.embedded().unwrap().restrict(restriction);
    Desk::on(&kafka, 1, Mode::Replayable).await
}

#[tokio::test]
async fn a_redrive_to_another_topic_sends_each_letter_once_however_it_is_killed() {
    let mut desk = Desk::with(1, 400).await;
    desk.shell.set("KAFKA_KLAMM_ENGINE", "native");
    let target = desk.kafka.topic("target", 1).await;
    redrive_with_kills(&desk, 400, &format!("--to {target}"), &[Fate::Late, Fate::Stored, Fate::Committed]).await;
    let sent = desk.kafka.wait_for(&target, 400).await;
    assert!(sent.into_iter().map(|it| it.value).eq(desk.dead_letters().await.into_iter().map(|it| it.value)));
    assert!(desk.kafka.read_uncommitted(&target).await.len() > 400, "no kill met a write");
}

#[tokio::test]
async fn without_transactions_it_still_sends_them_and_says_what_a_kill_would_do() {
    for restriction in [Restriction::NoTransactions, Restriction::NoTransactionalIds] {
        let desk = restricted(restriction).await;
        desk.fill(0..10).await;
        let target = desk.kafka.topic("target", 1).await;
        let ran = desk.klamm(&format!("redrive --yes --to {target}")).await;
        ran.says(0, &["Redrove 10 letters", "Transactions are not available"]);
        assert_eq!((desk.kafka.read(&target).await.len(), desk.entries("sent").await.len()), (10, 10));
    }
}
