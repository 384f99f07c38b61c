//! The ledger's entries as the command and the pipeline write them. They outlive a release, so they may never change.

use support::{Message, eventually};

use crate::common::Desk;

/// The entry's headers, with a word in place of each value that differs from run to run.
fn headers(desk: &Desk, letter: &Message, entry: &Message) -> String {
    let dlq_id = entry.header_text("dlq.previous").and_then(|id| id.split(':').next()).unwrap_or("DLQ-ID");
    let source_id = letter.header_text("dlq.original.topic.id").unwrap();
    let line = |(name, value): &(String, Option<Vec<u8>>)| {
        let value = str::from_utf8(value.as_ref().unwrap()).unwrap();
        let is_time = value.len() == 24 && value.parse::<jiff::Timestamp>().is_ok();
        format!("{name}={}\n", if is_time { "TIME" } else { value })
    };
    let lines: String = entry.headers.iter().map(line).collect();
    let words = [(&*desk.topic, "TOPIC"), (&desk.group, "GROUP"), (source_id, "TOPIC-ID"), (dlq_id, "DLQ-ID")];
    let text = words.iter().fold(lines, |text, (value, word)| text.replace(value, word));
    text.replace(&desk.epoch.to_string(), "MS")
}

#[tokio::test]
async fn each_kind_of_entry_never_changes() {
    const START: &str = "dlq.version=1 dlq.group=GROUP dlq.retry.topic=TOPIC.GROUP.retry dlq.original.topic=TOPIC \
        dlq.original.topic.id=TOPIC-ID dlq.original.partition=0 dlq.original.offset=0 dlq.original.timestamp=MS \
        dlq.original.timestamp.type=CreateTime dlq.timestamp=TIME";
    const BY: &str = "dlq.operator=oncall dlq.note=why";
    let mut desk = Desk::with(1, 1).await;
    // rskafka sorts headers by name.
    desk.shell.set("KAFKA_KLAMM_ENGINE", "native");
    let elsewhere = desk.kafka.topic("elsewhere", 1).await;
    desk.send([desk.good(0).with_timestamp(desk.epoch)]).await;
    for command in ["skip -p 0", "discard", &format!("redrive --state all --to {elsewhere}"), "redrive --state all"] {
        desk.klamm(&format!("{command} --note why --yes")).await.says(0, &[]);
    }
    desk.pipeline(|_| Ok(())).spawn(desk.config().set("klamm.engine", "native").unwrap()).await.unwrap();
    eventually("the copy to succeed", async || desk.entries("done").await.len() == 1).await;

    let closes = |action, redrives| {
        format!("dlq.action={action} dlq.first.failure=TIME dlq.redrives={redrives} dlq.previous=DLQ-ID:0:0 {BY}")
    };
    let letter = desk.dead_letters().await.remove(0);
    let expected = [
        (format!("dlq.action=skip dlq.redrives=0 {BY}"), Message::tombstone()),
        (closes("discard", 0), Message::tombstone()),
        (format!("{} dlq.sent.to={elsewhere}", closes("sent", 0)), Message::tombstone()),
        (closes("redrive", 1), letter.clone()),
        ("dlq.action=done dlq.first.failure=TIME dlq.redrives=1 dlq.previous=DLQ-ID:0:0".into(), Message::tombstone()),
    ];
    let entries = desk.kafka.read(&desk.retry).await;
    assert_eq!(entries.len(), expected.len());
    for (entry, (rest, payload)) in entries.iter().zip(expected) {
        assert_eq!(headers(&desk, &letter, entry), format!("{START} {rest} ").replace(' ', "\n"));
        assert_eq!((&entry.key, &entry.value), (&payload.key, &payload.value));
    }
}
