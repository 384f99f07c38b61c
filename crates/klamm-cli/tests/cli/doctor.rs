//! `doctor`

use std::time::Duration;

use klamm::{Failure, HoldReason};
use klamm_dlq::Mode;
use klamm_testkit::Restriction;
use serde_json::Value;
use support::{Kafka, Message, Outage, eventually, unique};

use crate::common::{Desk, Ran, column};

async fn doctor(desk: &Desk, arguments: &str) -> Ran {
    desk.shell.run(&format!("klamm doctor $IT {arguments}")).await
}

/// The lines that are not `ok`. Each has a fix.
fn findings(ran: &Ran) -> Vec<Value> {
    let mut lines = ran.values();
    lines.retain(|line| line["status"] != "ok");
    assert!(lines.iter().all(|line| line["fix"].is_string()), "{lines:?}");
    lines
}

#[tokio::test]
async fn the_topics_that_a_pipeline_makes_are_sound() {
    let ran = doctor(&Desk::new(2).await, "--json").await.says(0, &[]);
    assert_eq!(findings(&ran), [(); 0].map(|()| Value::Null));
    let mut checks = column(&ran.values(), "check");
    checks.dedup();
    assert_eq!(
        checks,
        [
            "connection",
            "authentication",
            "registry",
            "writes",
            "topics",
            "settings",
            "acls",
            "transactions",
            "holds",
            "letters"
        ]
    );
}

#[tokio::test]
async fn each_bad_setting_comes_with_the_command_that_mends_it() {
    let desk = Desk::on(&Kafka::get().await, 2, Mode::Hold).await;
    desk.kafka.create(&desk.dlq, 2, &[("cleanup.policy", "compact"), ("max.message.bytes", "2000000")]).await;
    desk.kafka.create(&desk.retry, 1, &[("retention.ms", "3600000"), ("retention.bytes", "1000")]).await;
    let found = findings(&doctor(&desk, "--json").await.says(4, &["Faults found: 1"]));
    let fixes = [
        "cleanup.policy=delete",
        "retention.ms=-1,delete.retention.ms=2592000000",
        "max.message.bytes=1114124",
        "retention.ms=-1,delete.retention.ms=2592000000",
        "retention.bytes=-1",
        "--partitions 2",
    ];
    assert_eq!(column(&found, "status"), ["fault", "warn", "warn", "warn", "warn", "warn"]);
    assert!(found.iter().zip(fixes).all(|(line, fix)| line["fix"].as_str().unwrap().ends_with(fix)), "{found:?}");
}

#[tokio::test]
async fn missing_topics_are_printed_and_not_created() {
    let desk = Desk::on(&Kafka::get().await, 3, Mode::Hold).await;
    doctor(&desk, "").await.says(0, &["is missing; the pipeline can create it"]);
    doctor(&desk, "-X klamm.create.topics=false").await.says(4, &["Faults found: 2"]);
    let commands = doctor(&desk, "--print --parking-lot 5m").await.says(0, &["--partitions 3", ".parked.300s"]).out;
    assert_eq!(commands.lines().filter(|line| line.starts_with("kafka-topics --bootstrap-server ")).count(), 3);
    let terraform = doctor(&desk, "--print terraform --informational").await.says(0, &[]).out;
    let words = terraform.split_whitespace().collect::<Vec<_>>().join(" ");
    let start = format!(
        r#"resource "kafka_topic" "topic_{}" {{ name = "{}" partitions = 3"#,
        desk.dlq.replace('.', "_"),
        desk.dlq
    );
    assert!(words.starts_with(&start) && words.contains(r#""retention.ms" = "-1""#), "{terraform}");
    assert!(!terraform.contains(&desk.retry) && !desk.kafka.exists(&desk.dlq).await);
}

#[tokio::test]
async fn a_missing_source_a_refusing_registry_and_a_dead_broker_are_faults() {
    let desk = Desk::new(1).await;
    desk.shell.run("klamm doctor -t absent -g g").await.says(4, &["fault  topics", "check --topic"]);
    desk.kafka.registry().set_outage(Some(Outage::Status(401)));
    desk.kafka.set_reachable(false);
    let ran = doctor(&desk, "--json").await.says(4, &["401"]);
    assert_eq!(column(&findings(&ran), "check"), ["connection", "registry"]);
}

/// Runs it until the pipeline has committed what it has to say.
async fn doctor_until(desk: &Desk, words: &str) -> Ran {
    eventually(words, async || doctor(desk, "").await.out.contains(words)).await;
    doctor(desk, "").await
}

#[tokio::test]
async fn a_dlq_that_is_deleted_under_a_running_pipeline_is_a_fault() {
    let desk = Desk::new(1).await;
    let handle = desk.start().await;
    desk.kafka.delete(&desk.dlq).await;
    desk.send([desk.garbage()]).await;
    desk.wait_held(&handle, 0, HoldReason::Dlq).await;
    doctor_until(&desk, ": dlq").await.says(4, &["fault  topics", "although the group has run", "fault  holds"]);
}

#[tokio::test]
async fn a_long_wait_that_the_downstream_asked_for_is_a_fault_until_a_skip_ends_it() {
    let desk = Desk::new(1).await;
    desk.send_good(0, 0..2).await;
    let hour = Duration::from_secs(3600);
    let pipeline = desk.pipeline(move |payment| match payment.offset() {
        0 => Err(Failure::overloaded("busy").retry_after(hour)),
        _ => Ok(()),
    });
    desk.spawn(pipeline).await;
    doctor_until(&desk, "asked to wait, for 59m").await.says(4, &["fault  holds"]);
    desk.klamm("skip --partition 0 --offset 0 --note stuck --yes").await.says(0, &[]);
    desk.wait_committed(0, 2).await;
    doctor(&desk, "").await.says(0, &["no running pipeline reports", "1 pending, of 1 stored"]);
}

#[tokio::test]
async fn expiry_is_spoken_of_only_where_letters_can_expire() {
    let kept = doctor(&Desk::with(1, 3).await, "").await.says(0, &["3 pending, of 3 stored; the oldest is 1h00m old"]);
    assert!(!kept.out.contains("expire"), "{}", kept.out);

    let desk = Desk::on(&Kafka::get().await, 1, Mode::Hold).await;
    desk.kafka.create(&desk.dlq, 1, &[("retention.ms", "4500000"), ("max.message.bytes", "2000000")]).await;
    desk.fill(0..3).await;
    doctor(&desk, "--informational").await.says(4, &["may expire while it is pending", "may expire in 14m"]);
    let asked = doctor(&desk, "--informational --expire-after 75m").await.says(4, &["may expire in 14m"]);
    assert!(!asked.out.contains("while it is pending"), "{}", asked.out);
}

#[tokio::test]
async fn a_refused_producer_id_is_a_fault_that_names_the_right() {
    let desk = Desk::on(&Kafka::brokers(1).await, 1, Mode::Replayable).await;
    desk.kafka.embedded().unwrap().restrict(Restriction::NoProducerIds);
    doctor(&desk, "-X klamm.engine=native").await.says(4, &["fault  writes", "WriteDataIdempotently"]);
}

#[tokio::test]
async fn the_transactional_id_of_a_pipeline_is_checked_once_it_is_or_is_to_be_exactly_once() {
    let desk = Desk::on(&Kafka::brokers(1).await, 1, Mode::Replayable).await;
    let native = "-X klamm.engine=native";
    let may = format!("starts with {}-", desk.group);
    assert!(!doctor(&desk, native).await.says(0, &["none hangs"]).out.contains(&may));
    doctor(&desk, &format!("{native} --exactly-once")).await.says(0, &[&may]);

    let config = desk.config().set("klamm.engine", "native").unwrap();
    let handle = desk.pipeline(|_| Ok(())).exactly_once().spawn(config).await.unwrap();
    desk.send_good(0, 0..1).await;
    desk.wait_committed(0, 1).await;
    handle.shutdown().await.unwrap();
    desk.kafka.embedded().unwrap().restrict(Restriction::NoTransactionalIds);
    let grant = format!("--operation Write --transactional-id {}- --resource-pattern-type prefixed", desk.group);
    let for_redrives = format!("--operation Write --transactional-id {}.redrive", desk.dlq);
    doctor(&desk, native).await.says(4, &["fault  transactions", &grant, "warn   transactions", &for_redrives]);
}

#[tokio::test]
async fn a_transaction_that_hangs_in_the_output_is_a_fault_with_the_command_that_aborts_it() {
    let desk = Desk::new(1).await;
    let output = desk.kafka.topic("receipts", 2).await;
    let arguments = format!("-X klamm.engine=native --output {output}");
    desk.kafka.send(&output, [Message::new("before").on(1)]).await;
    let mut hanging = desk.kafka.transaction(&unique("hanging")).await;
    hanging.send(&output, Message::new("an hour ago").on(1).with_timestamp(desk.epoch)).await;
    let abort = format!("abort --topic {output} --partition 1 --start-offset 1");
    doctor(&desk, &arguments).await.says(4, &["has written nothing for 1h00m", &abort]);
    assert_eq!(hanging.end(false).await, 0);
    eventually("its marker", async || doctor(&desk, &arguments).await.out.contains("none hangs")).await;
}
