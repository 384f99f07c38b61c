//! `skip`

use klamm::{Failure, HoldReason};
use serde_json::json;

use crate::common::Desk;

#[tokio::test]
async fn the_record_that_a_pipeline_is_held_on_becomes_a_letter_that_can_be_redriven() {
    let desk = Desk::new(2).await;
    desk.send_good(1, 0..3).await;
    let hangs = |p: &klamm::Record<support::Payment>| p.id == "p-1" && p.redrives() == 0;
    let handle =
        desk.spawn(desk.pipeline(move |p| if hangs(p) { Err(Failure::overloaded("hangs")) } else { Ok(()) })).await;
    desk.wait_held(&handle, 1, HoldReason::Overload).await;
    desk.wait_committed(1, 1).await;

    desk.klamm("skip -p 1 --dry-run").await.says(0, &["\"p-1\"", "Would ask", "[1]@1"]);
    desk.klamm("skip -p 1").await.says(2, &["--yes"]);
    assert_eq!(desk.kafka.read(&desk.retry).await, []);
    desk.klamm("skip -p 1 --note 'hangs the bank' --yes --wait").await.says(0, &["has moved past"]);
    desk.wait_committed(1, 3).await;
    assert_eq!((desk.calls.handled(1), desk.reasons().await), (vec![0, 2], vec![(1, "operator".into())]));
    desk.klamm("show").await.says(0, &["skipped by oncall (hangs the bank)"]);
    desk.klamm("redrive --yes --wait").await.says(0, &["1 recovered"]);
}

#[tokio::test]
async fn a_skip_that_can_reach_no_record_says_why() {
    let desk = Desk::new(1).await;
    desk.klamm("skip -p 0 --yes").await.says(1, &["held on nothing"]);
    desk.send_good(0, 0..1).await;
    desk.klamm("skip -p 4 --yes").await.says(1, &["the last partition is 0"]);
    desk.klamm("skip -p 0 --offset 5 --yes").await.says(1, &["no record at offset 5"]);
    desk.klamm("skip -p 0 --yes --retry-topic absent").await.says(1, &["absent does not exist"]);
    assert_eq!(desk.kafka.read(&desk.retry).await, []);
    desk.klamm("skip -p 0 --yes --wait --wait-timeout 1s").await.says(4, &["Is it running?"]);
}

#[tokio::test]
async fn the_report_of_a_wait_says_whether_the_group_moved_on() {
    let desk = Desk::new(1).await;
    desk.send_good(0, 0..1).await;
    let mut report = json!({"topic": desk.topic, "group": desk.group, "partition": 0, "offset": 0, "dry_run": true});
    assert_eq!(desk.klamm("skip -p 0 --dry-run --wait --json").await.one(), report);

    let ran = desk.klamm("skip -p 0 --yes --wait --wait-timeout 1s --json").await.says(4, &["The skip is written"]);
    (report["dry_run"], report["moved_on"]) = (json!(false), json!(false));
    assert_eq!(json!(ran.values()), json!([report]));
    assert_eq!(desk.entries("skip").await.len(), 1);

    let waiting = desk.begin("skip -p 0 --yes --wait --json");
    desk.kafka.wait_for(&desk.retry, 2).await;
    let _pipeline = desk.start().await;
    report["moved_on"] = json!(true);
    assert_eq!(waiting.end().await.one(), report);
}

#[tokio::test]
async fn a_skip_for_a_record_that_succeeds_changes_nothing() {
    let desk = Desk::new(1).await;
    desk.send_good(0, 0..2).await;
    desk.klamm("skip -p 0 --yes").await.says(0, &["Asked"]);
    desk.start().await;
    desk.wait_committed(0, 2).await;
    assert_eq!((desk.calls.handled(0), desk.dead_letters().await), (vec![0, 1], vec![]));
}
