//! `group`, and what `doctor` says of a producer.

use serde_json::json;
use support::eventually;

use crate::common::{Desk, Ran, column, with_blocked_keys, with_totals};

async fn group(desk: &Desk, arguments: &str) -> Ran {
    desk.shell.run(&format!("klamm group {arguments} $IT")).await
}

async fn a_group_is_shown_and_is_moved_only_while_it_is_stopped(protocol: &str) {
    let desk = Desk::new(2).await;
    group(&desk, "show").await.says(1, &["no members and no commits"]);
    let now = desk.kafka.client().env().now_ms();
    desk.send([180, 90, 30, 0].map(|minutes| desk.good(0).with_timestamp(now - minutes * 60_000))).await;
    desk.send_good(1, 0..2).await;
    let config = desk.config().set("group.protocol", protocol).unwrap();
    let handle = desk.pipeline(|_| Ok(())).spawn(config).await.unwrap();
    desk.wait_committed(0, 4).await;
    desk.wait_committed(1, 2).await;
    handle.pause();
    desk.send_good(1, 2..5).await;
    eventually("the hold to show", async || {
        column(&group(&desk, "show --json").await.json(), "held") == ["operator"; 2]
    })
    .await;
    let shown = group(&desk, "show --json").await.json();
    assert_eq!([column(&shown, "committed"), column(&shown, "lag")], [[4, 2], [0, 3]].map(|it| it.map(|it| json!(it))));
    assert!(shown[0]["client"].is_string());
    group(&desk, "show").await.says(0, &["operator for", "Members: 1. Lag: 3."]);
    group(&desk, "reset --to-start --yes").await.says(1, &["has members (1)"]);
    group(&desk, "reset --to-start --dry-run").await.says(0, &["would be refused", "6 offsets again"]);
    handle.shutdown().await.unwrap();

    for (arguments, status, text) in [
        ("--to-end", 2, "--yes"),
        ("--yes", 2, "--to-time"),
        ("--to-start --to-end", 2, "cannot be used with"),
        ("--to-offset 5 --yes", 1, "from offset 0 to 4"),
        ("--to-start -p 2 --yes", 1, "no partition 2"),
        ("--to-end --dry-run", 0, "skips 3"),
    ] {
        group(&desk, &format!("reset {arguments}")).await.says(status, &[text]);
    }
    desk.shell
        .run(&format!("klamm group reset -g {} -t {} --to-start", desk.group, desk.retry))
        .await
        .says(1, &["own topics"]);
    assert_eq!([desk.committed(0).await, desk.committed(1).await], [4, 2]);

    for (arguments, offsets) in
        [("--to-start", [0, 0]), ("--to-end", [4, 5]), ("--to-offset 1 -p 1", [4, 1]), ("--to-time 1h -p 0", [2, 1])]
    {
        group(&desk, &format!("reset {arguments} --yes")).await.says(0, &["will handle"]);
        assert_eq!([desk.committed(0).await, desk.committed(1).await], offsets, "{arguments}");
    }
    desk.pipeline(|_| Ok(())).run_to_end(desk.config()).await.unwrap();
    assert_eq!([desk.calls.handled(0), desk.calls.handled(1)], [[0, 1, 2, 3, 2, 3], [0, 1, 1, 2, 3, 4]]);
}

#[tokio::test]
async fn a_classic_group_is_shown_and_moved() {
    a_group_is_shown_and_is_moved_only_while_it_is_stopped("classic").await;
}

#[tokio::test]
async fn a_kip848_group_is_shown_and_moved() {
    a_group_is_shown_and_is_moved_only_while_it_is_stopped("consumer").await;
}

#[tokio::test]
async fn a_reset_that_would_make_state_wrong_is_refused_until_the_remedy_is_applied() {
    let (desk, handle) = with_totals().await;
    handle.shutdown().await.unwrap();
    group(&desk, "reset --to-start --yes").await.says(1, &["counts, totals", "klamm state reset"]);
    desk.shell.run("klamm state reset --yes $IT").await.says(0, &[]);
    group(&desk, "reset --to-start --yes").await.says(0, &["5 offsets again"]);

    let (desk, handle) = with_blocked_keys().await;
    handle.shutdown().await.unwrap();
    group(&desk, "reset --to-start --dry-run").await.says(1, &["4 followers", "followers discard"]);
}

#[tokio::test]
async fn the_doctor_checks_a_producers_topics() {
    let desk = Desk::new(1).await;
    let ran = desk.shell.run(&format!("klamm doctor -X client.id=shop --publishes {},absent", desk.topic)).await;
    ran.says(4, &[&format!("may write {}", desk.topic), "absent", "start with shop-producer-", "Faults found: 1"]);
}
