//! Exactly once, as other clients see it.

use std::process::Stdio;

use klamm::prelude::*;
use support::{Action, Api, Job, Kafka, Message, eventually, stdout, unique};
use tokio::process::Command;

use crate::PARTITIONS;
use crate::fleet::{Fleet, is_bad, send_signal};

/// One line for each record, as librdkafka reads them.
async fn kcat(kafka: &Kafka, topic: &str, partition: i32, format: &str) -> Vec<String> {
    let mut command = Command::new("kcat");
    command.args(["-b", kafka.direct(), "-C", "-eq", "-X", "isolation.level=read_committed", "-t", topic]);
    stdout(command.args(["-p", &partition.to_string(), "-f", format])).await.lines().map(Into::into).collect()
}

#[tokio::test]
async fn librdkafka_reads_each_record_once_and_in_order_after_kills_and_a_freeze_past_the_session() {
    let mut fleet = Fleet::new().await;
    let copies = fleet.copies();
    fleet.job.kafka.create(&copies, PARTITIONS, &[]).await;
    let spawn = |fleet: &Fleet| fleet.command().arg("relay").env("KAFKA_SESSION_TIMEOUT_MS", "4000").spawn().unwrap();
    for _ in 0..2 {
        let mut process = spawn(&fleet);
        fleet.keep_busy(&process).await;
        process.kill().await.unwrap();
    }
    let frozen = spawn(&fleet);
    fleet.keep_busy(&frozen).await;
    send_signal(&frozen, "STOP").await;
    let heir = spawn(&fleet);
    fleet.keep_busy(&heir).await;
    send_signal(&frozen, "CONT").await;
    fleet.wait_shared([&frozen, &heir]).await;
    assert!(fleet.assert_nothing_lost().await > 0, "no record ran twice, so this shows nothing");

    let kafka = &fleet.job.kafka;
    let (bad, good): (Vec<_>, Vec<_>) = (0..fleet.end).partition(|offset| is_bad(*offset));
    for partition in 0..PARTITIONS {
        // A killed process may have left a transaction open.
        eventually("all output", async || kcat(kafka, &copies, partition, "%s\n").await.len() >= good.len()).await;
        assert!(kcat(kafka, &copies, partition, "%s\n").await.into_iter().eq(good.iter().map(i64::to_string)));
        eventually("all letters", async || kcat(kafka, &fleet.job.dlq, partition, "%o\n").await.len() >= bad.len())
            .await;
        assert_eq!(kcat(kafka, &fleet.job.dlq, partition, "%o\n").await.len(), bad.len());
    }
}

#[tokio::test]
async fn kafka_streams_reads_klamms_transactions_and_klamm_reads_its() {
    let kafka = Kafka::real().await;
    let mut topics = Vec::new();
    for name in ["first", "second", "third", "last"] {
        topics.push(kafka.topic(name, 1).await);
    }
    // Each reader meets aborted records: klamm's first commit of any is lost, and Streams fails once in the middle.
    let mut has_written = false;
    let mut cut = Some(Action::Cut);
    let _rule = kafka.intercept(move |request| {
        has_written |= request.api() == Api::Produce;
        cut.take_if(|_| has_written && request.api() == Api::EndTxn).unwrap_or(Action::Pass)
    });
    kafka.send(&topics[0], (0..200).map(|number: i32| Message::new(number.to_string()))).await;
    let relay = |from: &String, to: &String| {
        let job = Job::on(&kafka, from, &unique("group"));
        let pipeline = Pipeline::group(&job.group).consume(from, text()).produce(to, text()).exactly_once();
        async move { job.spawn(pipeline).await }
    };
    let _first = relay(&topics[0], &topics[1]).await;
    let _last = relay(&topics[2], &topics[3]).await;

    let streams = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/pipeline/streams");
    let jars = stdout(&mut Command::new(format!("{streams}/classpath"))).await;
    let state = tempfile::tempdir().unwrap();
    let mut java = Command::new("java");
    java.args(["-cp", jars.trim(), "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", &format!("{streams}/Relay.java")]);
    java.args([kafka.direct(), &unique("streams"), &topics[1], &topics[2], "100"]).arg(state.path());
    let _streams = java.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    kafka.wait_for(&topics[2], 1).await;
    let last = kafka.wait_for(&topics[3], 200).await;
    assert!(last.iter().map(|it| it.text().unwrap().to_owned()).eq((0..200).map(|number| number.to_string())));
    for written in &topics[1..3] {
        assert!(kafka.read_uncommitted(written).await.len() > 200, "{written} has no aborted record");
    }
}
