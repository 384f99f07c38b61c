//! What an operator is told before acting, and what an auditor can learn afterwards.

use klamm::Failure;
use klamm_dlq::Reason::Rejected;
use serde_json::{Value, json};
use support::{Action, Api, Payment};

use crate::common::{Desk, column};

const REPAIR: &str = r#"{"id": "0:0", "value_decoded": {"id": "p-0", "account": "a-0", "cents": 250}}"#;

async fn history(desk: &Desk, id: &str) -> Vec<Value> {
    desk.klamm(&format!("show {id} --json")).await.one()["history"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_repair_has_its_value_before_and_after_wherever_it_went() {
    for is_sent in [false, true] {
        let desk = Desk::with(1, 1).await;
        std::fs::write(desk.shell.file("repair"), REPAIR).unwrap();
        let to = if is_sent { format!("--to {}", desk.topic) } else { String::new() };
        desk.klamm(&format!("redrive --yes --from-file repair --note mended {to}")).await.says(0, &["1 edited"]);
        let shown = desk.klamm("show 0:0").await.says(0, &["(mended)"]).out;
        let (before, after) = shown.split_once("Value before:").unwrap().1.split_once("Value after:").unwrap();
        assert!(
            before.contains("\"cents\": 1\n") && after.contains("\"cents\": 250") && !shown.contains("Key before"),
            "{shown}"
        );
        assert_eq!(shown.contains(&format!("(to {})", desk.topic)), is_sent);
        let step = &history(&desk, "0:0").await[1];
        assert_eq!([&step["before"], &step["after"]].map(|record| &record["value_decoded"]["cents"]), [1, 250]);
    }
}

#[tokio::test]
async fn a_later_redrive_of_a_repaired_record_is_no_second_repair() {
    let desk = Desk::with(1, 1).await;
    desk.spawn(desk.pipeline(|_| Err(Failure::permanent("closed")))).await;
    std::fs::write(desk.shell.file("repair"), REPAIR).unwrap();
    desk.klamm("redrive --yes --wait --from-file repair").await.says(4, &[]);
    desk.klamm("redrive --yes --wait").await.says(4, &[]);
    let repairs: Vec<_> = history(&desk, "0:2").await.iter().map(|step| step.get("after").is_some()).collect();
    assert_eq!(repairs, [false, true, false, false, false]);
}

#[tokio::test]
async fn an_export_can_keep_who_discarded_each_letter_and_why() {
    let desk = Desk::with(2, 1000).await;
    desk.klamm("discard --yes --limit 997 --operator Kim --note refunded").await.says(0, &[]);
    let lines = desk.klamm("export --history --state discarded").await.json();
    assert_eq!(lines.len(), 997);
    for line in &lines {
        let [failed, discarded] = &line["history"].as_array().unwrap()[..] else { panic!("{line}") };
        assert_eq!([&failed["letter"], &discarded["letter"]], [&line["id"]; 2]);
        assert_eq!(["event", "operator", "detail"].map(|name| &discarded[name]), ["discard", "Kim", "refunded"]);
    }
    assert_eq!(desk.klamm("export --history --key nobody").await.says(0, &[]).out, "");
    desk.klamm("export --history --output kept").await.says(0, &["Exported 3 letters"]);
    desk.klamm("redrive --yes --from-file kept").await.says(0, &["Redrove 3 letters to"]);
}

#[tokio::test]
async fn a_discard_has_a_name_even_where_no_variable_gives_one() {
    let desk = Desk::with(1, 2).await;
    for line in ["env -u USER klamm dlq discard", "USER= klamm dlq discard --operator ' '"] {
        desk.shell.run(&format!("{line} $IT --yes --limit 1")).await.says(0, &["but not why; add --note"]);
    }
    let name = desk.shell.run(r#"id -un 2>/dev/null || echo "uid $(id -u)""#).await.out;
    let names: Vec<_> =
        desk.entries("discard").await.iter().map(|it| it.header_text("dlq.operator").map(String::from)).collect();
    assert_eq!(names, [(); 2].map(|()| name.lines().last().map(String::from)));
}

#[tokio::test]
async fn a_note_or_name_is_kept_whole_or_refused() {
    let desk = Desk::with(1, 1).await;
    desk.send_good(0, 0..1).await;
    for command in ["discard", "redrive", "skip -p 0"] {
        let long = "済".repeat(431);
        desk.klamm(&format!("{command} --yes --note {long}")).await.says(2, &["the note", "by 90 characters"]);
        desk.klamm(&format!("{command} --yes --operator {long}")).await.says(2, &["the name has 1293 bytes"]);
    }
    desk.klamm(&format!("discard --yes --note {}", "済".repeat(341))).await.says(0, &[]);
    assert_eq!(column(&history(&desk, "0:0").await, "detail")[1..], ["済".repeat(341)]);
}

#[tokio::test]
async fn a_preview_says_that_copies_come_after_newer_records_and_that_a_repair_lost_its_schema() {
    let desk = Desk::with(1, 1).await;
    let order = ["follow newer records of their keys", "DeadLetters::hold()", "DeadLetters::informational()"];
    desk.klamm("redrive --dry-run").await.says(0, &order);
    desk.klamm("redrive").await.says(2, &order);
    let text = json!({"id": "0:0", "value": json!(Payment::new(0)).to_string()});
    std::fs::write(desk.shell.file("repair"), text.to_string()).unwrap();
    desk.klamm("redrive --dry-run --from-file repair").await.says(0, &["has lost its schema", "0 would decode now"]);
}

#[tokio::test]
async fn each_status_of_a_wait_has_one_meaning() {
    let desk = Desk::with(1, 5).await;
    let pipeline =
        desk.spawn(desk.pipeline(|it| if it.id == "p-0" { Ok(()) } else { Err(Failure::permanent("no")) })).await;
    desk.klamm("redrive --yes --wait --id 0:0").await.says(0, &["1 recovered"]);
    desk.klamm("redrive --yes --wait --id 0:1").await.says(4, &["1 failed again"]);
    desk.begin("redrive --yes --wait --id 0:2").hang_up().await.says(4, &[]);
    pipeline.shutdown().await.unwrap();
    desk.klamm("redrive --yes --wait --wait-timeout 1s --id 0:3").await.says(5, &["1 still queued"]);

    // The status 1 would tell a script that the copy was not written.
    let denied = kafka_protocol::ResponseError::TopicAuthorizationFailed.code();
    let mut has_written = false;
    let _rule = desk.kafka.intercept(move |request| {
        has_written |= request.api() == Api::Produce;
        if has_written && request.api() == Api::ListOffsets { Action::Error(denied) } else { Action::Pass }
    });
    let ran = desk.klamm("redrive --yes --wait --wait-timeout 1s --id 0:4 --json").await.says(5, &["cannot be read"]);
    assert_eq!(column(&ran.values(), "queued"), [1]);
}

#[tokio::test]
async fn a_history_keeps_causes_first_whatever_the_clocks_say() {
    let desk = Desk::new(1).await;
    let ahead = desk.epoch + 2 * 3_600_000 - 60_000;
    desk.post([desk.letter(0, desk.good(0), Rejected, "no").with_timestamp(ahead)]).await;
    desk.start().await;
    desk.klamm("redrive --yes --wait").await.says(0, &[]);
    assert_eq!(column(&history(&desk, "0:0").await, "event"), ["failed", "redrive", "done"]);
}
