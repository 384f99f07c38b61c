//! The command beside kcat and Kafka's own tools.

use klamm_dlq::Mode;
use support::{Kafka, eventually, tool};

use crate::common::{Desk, Shell};
use crate::desk;

/// Runs a `kafka-NAME ...` line that `doctor` printed.
pub async fn apply(command: &str) {
    let words: Vec<_> = command.split_whitespace().collect();
    tool(words[0].strip_prefix("kafka-").unwrap(), &words[1..]).await;
}

#[tokio::test]
async fn kcat_lists_writes_and_reads_the_sample_cluster_in_a_group() {
    let mut shell = Shell::new();
    let mut dev = shell.start("exec klamm dev --sample --topic notes --port 0 --registry-port 0 --json");
    let addresses: serde_json::Value = serde_json::from_str(&dev.line().await).unwrap();
    shell.set("B", addresses["brokers"].as_str().unwrap());
    shell.run("kcat -b $B -L").await.says(0, &["\"payments.notifier.dlq\" with 3 partitions"]);
    shell.run("kcat -b $B -C -t payments.notifier.dlq -e -f '%h\\n'").await.says(0, &["dlq.reason=exhausted"]);
    shell.run("echo hello | kcat -b $B -P -t notes").await.says(0, &[]);
    let read = shell.run("kcat -b $B -G readers -X auto.offset.reset=earliest -c 1 notes").await;
    assert_eq!(read.says(0, &[]).out, "hello\n");
}

#[tokio::test]
async fn a_dlq_that_ends_in_a_transaction_marker_is_read_to_its_end() {
    let mut desk = desk(1).await;
    desk.shell.set("KAFKA_KLAMM_ENGINE", "native");
    let (brokers, dlq, to) = (desk.kafka.direct(), &desk.dlq, &desk.topic);
    desk.shell
        .run(&format!("printf 'a\\nb\\n' | kcat -b {brokers} -P -t {dlq} -X transactional.id={dlq}"))
        .await
        .says(0, &[]);
    eventually("the marker", async || {
        desk.kafka.batches(dlq, 0).await.last().is_some_and(|last| last.header().control)
    })
    .await;
    eventually("the commit to show", async || desk.ids("").await == ["0:0", "0:1"]).await;
    desk.klamm(&format!("redrive --yes --to {to}")).await.says(0, &["Redrove 2 letters"]);
}

#[tokio::test]
async fn kafkas_own_tools_take_the_commands_that_doctor_prints() {
    let desk = Desk::on(&Kafka::real().await, 2, Mode::Hold).await;
    desk.kafka.create(&desk.dlq, 2, &[]).await;
    apply(&desk.shell.run("klamm doctor $IT --print").await.says(0, &[&desk.retry]).out).await;
    let fixes = async || {
        let lines = desk.shell.run("klamm doctor $IT --json").await.values();
        lines.iter().filter_map(|line| line["fix"].as_str().map(str::to_owned)).collect::<Vec<_>>()
    };
    eventually("the retry topic", async || desk.kafka.exists(&desk.retry).await).await;
    let [headroom, retention] = fixes().await.try_into().unwrap();
    tokio::join!(apply(&headroom), apply(&retention));
    eventually("a clean bill", async || fixes().await.is_empty()).await;
}
