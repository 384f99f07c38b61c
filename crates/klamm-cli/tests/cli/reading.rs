//! `topics`, `summary`, `list`, `show` and `tail`.

use klamm::Failure;
use klamm_dlq::Reason::{Exhausted, Rejected, Undecodable};
use serde_json::json;
use support::{Message, Outage, eventually, unique};

use crate::common::{Desk, column};

/// Six letters of three kinds, in two partitions.
async fn mixed() -> Desk {
    let desk = Desk::new(2).await;
    desk.fill(0..3).await;
    desk.post([
        desk.letter(3, desk.good(3), Exhausted, "the bank answered 500"),
        desk.letter(4, Message::new([0xff, 1]).with_key("k"), Undecodable, "no magic byte"),
        desk.letter(5, Message::new("plain text"), Undecodable, "no magic byte"),
    ])
    .await;
    desk
}

#[tokio::test]
async fn topics_finds_each_kind_of_name_with_its_pending_count_age_and_time_left() {
    let (desk, stem) = (Desk::with(2, 5).await, unique("other"));
    desk.klamm("discard --id 0:0 --yes").await.says(0, &["Discarded 1 letter"]);
    let line = desk.shell.run(&format!("klamm dlq topics --json {}", desk.topic)).await.one();
    assert_eq!((&line["stored"], &line["expires_in_seconds"]), (&json!(5), &json!(null)));
    desk.keep_for_30_days().await;
    let line = desk.shell.run(&format!("klamm dlq topics --json {}", desk.topic)).await.one();
    assert_eq!((&line["dlq"], &line["pending"]), (&json!(desk.dlq), &json!(4)));
    let (age, left) = (line["oldest_age_seconds"].as_i64().unwrap(), line["expires_in_seconds"].as_i64().unwrap());
    assert!(age >= 3599 && (30 * 86_400 - age - left).abs() <= 2, "{line}");
    desk.shell.run(&format!("klamm dlq topics {}", desk.topic)).await.says(0, &["PENDING", "  4  ", "1h0", "29d22h"]);

    let names = ["-dlq", "-dlt", ".DLT", ".Dlq", ".dlq.ledger", "dlq"].map(|end| format!("{stem}{end}"));
    for name in &names {
        desk.kafka.create(name, 1, &[]).await;
    }
    let lines = desk.shell.run(&format!("klamm dlq topics --json {stem}")).await.json();
    assert_eq!(column(&lines, "dlq"), names[..4]);
    assert_eq!(column(&lines, "pending"), [0; 4]);
}

#[tokio::test]
async fn summary_groups_by_reason_pattern_and_schema() {
    let desk = mixed().await;
    let (groups, id) = (desk.klamm("summary --json").await.json(), desk.payments.registered.id);
    let time = |number| format!("{:.3}", jiff::Timestamp::from_millisecond(desk.epoch + number).unwrap());
    let largest = json!({
        "count": 3, "reason": "rejected", "pattern": "no route for payment #", "schema_id": id,
        "first_seen": time(0), "last_seen": time(2), "example_id": "0:0", "example_error": "no route for payment p-0",
    });
    assert_eq!(groups[0], largest);
    assert_eq!(column(&groups[1..], "pattern"), ["no magic byte", "the bank answered #"]);
    assert_eq!(column(&groups[1..], "schema_id"), [json!(null), json!(id)]);
    desk.klamm("summary").await.says(0, &["6 pending", "no route for payment #", "e.g. 0:0"]);
    desk.klamm("discard --reason undecodable --yes").await.says(0, &["Discarded 2 letters"]);
    desk.klamm("summary --state all").await.says(0, &["4 pending, 2 discarded"]);
}

#[tokio::test]
async fn each_filter_selects_its_letters_oldest_first() {
    let desk = mixed().await;
    let (id, at) = (desk.payments.registered.id, |number| desk.epoch + number);
    let cases: [(&str, &[&str]); 13] = [
        ("", &["0:0", "1:0", "0:1", "1:1", "0:2", "1:2"]),
        ("--reason exhausted,Undecodable", &["1:1", "0:2", "1:2"]),
        ("--error 'BANK answered'", &["1:1"]),
        ("--error 'route for payment #'", &["0:0", "1:0", "0:1"]),
        (&format!("--schema-id {id} --reason exhausted"), &["1:1"]),
        ("--schema-id 999", &[]),
        ("--key a-2", &["0:1"]),
        (&format!("--since {} --until {}", at(2), at(4)), &["0:1", "1:1"]),
        ("--since 30m", &[]),
        ("--since 2h --limit 2", &["0:0", "1:0"]),
        ("--id 1:2 --id 0:1,7:0", &["0:1", "1:2"]),
        ("--state discarded", &[]),
        ("--limit 0", &[]),
    ];
    for (filters, expected) in cases {
        assert_eq!(desk.ids(filters).await, expected, "{filters}");
    }
    desk.klamm("list --reason rejcted").await.says(0, &["\"rejcted\"", "undecodable, unknown-schema"]);
}

#[tokio::test]
async fn list_shows_a_screenful_and_json_shows_all() {
    let desk = Desk::with(3, 260).await;
    let table = desk.klamm("list").await.says(0, &["oldest 50"]);
    assert_eq!(table.out.lines().count(), 51);
    assert!(table.out.lines().nth(5).unwrap().contains(&format!("{}[1]@1", desk.topic)), "{}", table.out);
    assert_eq!(desk.klamm("list --limit 250").await.out.lines().count(), 251);
    let lines = desk.klamm("list --json").await.json();
    assert_eq!(column(&lines, "original_offset"), (0..260).map(|number| number / 3).collect::<Vec<_>>());
    assert_eq!(lines[4]["value_decoded"], json!({"id": "p-4", "account": "a-4", "cents": 5}));
}

#[tokio::test]
async fn a_payload_is_decoded_else_text_else_hex_and_no_registry_is_no_failure() {
    let desk = mixed().await;
    desk.klamm("list").await.says(0, &[r#"{"id":"p-0","account":"a-0","cents":1}"#, "plain text", "0xff01"]);
    desk.klamm("show 0:0 0:2").await.says(0, &[r#""cents": 1"#, "ff 01"]);
    desk.kafka.registry().set_outage(Some(Outage::Status(503)));
    desk.klamm("list").await.says(0, &["are not decoded", "503", "0x00"]);
    desk.shell.run("SCHEMA_REGISTRY_URL= klamm dlq show $IT 0:0").await.says(0, &["--registry", "p-0"]);
}

#[tokio::test]
async fn show_tells_a_records_whole_history() {
    let desk = Desk::new(1).await;
    desk.send([desk.good(0).with_header("trace", Some(b"abc"))]).await;
    desk.spawn(desk.pipeline(|p| if p.redrives() < 2 { Err(Failure::permanent("closed")) } else { Ok(()) })).await;
    desk.kafka.wait_for(&desk.dlq, 1).await;
    desk.klamm("redrive --yes --wait --note first").await.says(4, &["0 recovered, 1 failed again"]);
    desk.klamm("discard --yes --note 'gave up' --operator lead").await.says(0, &[]);
    desk.klamm("redrive --state discarded --yes --wait").await.says(0, &["1 recovered, 0 failed again"]);
    assert_eq!(desk.states().await, ["failed-again", "recovered"]);

    for id in ["0:0", "0:1"] {
        let shown = desk.klamm(&format!("show {id} --json")).await.one();
        let history = shown["history"].as_array().unwrap();
        assert_eq!(column(history, "event"), ["failed", "redrive", "failed", "discard", "redrive", "done"]);
        assert_eq!(column(history, "letter"), ["0:0", "0:0", "0:1", "0:1", "0:1", "0:1"]);
    }
    let told = ["trace = abc", "redriven 0:0 by oncall (first)", "discarded 0:1 by lead (gave up)", "recovered 0:1"];
    desk.klamm("show 0:1").await.says(0, &told);
    desk.klamm("show 0:9").await.says(1, &["no letter 0:9"]);
}

#[tokio::test]
async fn tail_prints_only_new_letters_unless_it_starts_in_the_past() {
    let desk = Desk::with(2, 2).await;
    let mut tail = desk.begin("tail --json --limit 3");
    assert!(tail.remark().await.starts_with("Watching"));
    desk.fill(2..3).await;
    assert!(tail.line().await.starts_with(r#"{"id":"0:1""#));
    desk.fill(3..5).await;
    let mut ids = column(&tail.end().await.json(), "id");
    ids.sort_by_key(ToString::to_string);
    assert_eq!(ids, ["0:2", "1:1"]);
    assert_eq!(column(&desk.klamm("tail --json --since 2h --limit 2").await.json(), "id"), ["0:0", "1:0"]);
}

#[tokio::test]
async fn a_letter_written_twice_counts_once_and_is_redriven_once() {
    let desk = Desk::with(1, 2).await;
    desk.fill(0..3).await;
    desk.klamm("summary").await.says(0, &["3 pending", "2 letters written twice"]);
    desk.klamm("redrive --id 0:3 --yes").await.says(0, &["Redrove 1 letter"]);
    assert_eq!(desk.ids("").await, ["0:0", "0:4"]);
    desk.klamm("redrive --yes").await.says(0, &["Redrove 2 letters"]);
    assert_eq!(crate::common::places(&desk.entries("redrive").await), [(0, 1), (0, 0), (0, 2)]);
}

#[tokio::test]
async fn groups_that_share_a_dlq_are_told_apart_and_each_gets_its_own_copies() {
    let ours = Desk::with(1, 1).await;
    let theirs = Desk::on(&ours.kafka, 1, klamm_dlq::Mode::Replayable).await;
    ours.post([0, 1].map(|number| theirs.letter(number, theirs.good(number), Rejected, "no"))).await;
    ours.klamm("summary").await.says(0, &["1 pending", "2 letters of another topic or group"]);
    assert_eq!(ours.klamm("redrive --dry-run --json").await.one()["other_topic_or_group"], 2);
    ours.shell.run(&format!("klamm dlq redrive --dlq {} --yes", ours.dlq)).await.says(0, &["Redrove 3 letters"]);
    ours.assert_each_redriven_once(1).await;
    theirs.assert_each_redriven_once(2).await;
}

#[tokio::test]
async fn what_a_later_release_wrote_is_never_guessed_at() {
    let desk = Desk::new(1).await;
    let edited = |number, name: &str, value: &str| {
        let mut letter = desk.letter(number, desk.good(number), Rejected, "no");
        letter.headers.retain(|header| header.0 != name);
        letter.with_header(name, Some(value.as_bytes()))
    };
    desk.post([edited(0, "dlq.reason", "novel"), edited(1, "dlq.future", "x"), edited(2, "dlq.version", "2")]).await;
    assert_eq!(desk.ids("--reason novel").await, ["0:0"]);
    desk.klamm("redrive --yes").await.says(0, &["Redrove 2 letters", "1 letter that a later release wrote"]);
    desk.kafka.send(&desk.retry, [edited(2, "dlq.action", "archive")]).await;
    desk.klamm("list").await.says(1, &["dlq.action=\"archive\"", "offset 3", "upgrade"]);
}

#[tokio::test]
async fn a_letter_that_another_tool_copies_to_the_retry_topic_is_redriven() {
    let desk = Desk::with(1, 2).await;
    desk.kafka.send(&desk.retry, [desk.dead_letters().await.remove(1)]).await;
    assert_eq!(desk.states().await, ["pending", "queued"]);
    desk.start().await;
    eventually("the copy to succeed", async || desk.states().await == ["pending", "recovered"]).await;
}
