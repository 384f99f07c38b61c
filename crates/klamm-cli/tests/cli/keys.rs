//! Blocked keys and their followers.

use serde_json::json;
use support::eventually;

use crate::common::{column, with_blocked_keys};

#[tokio::test]
async fn each_command_says_which_keys_wait_and_what_a_job_releases() {
    let (desk, _handle) = with_blocked_keys().await;
    desk.klamm("summary").await.says(0, &["Blocked: 3 keys", "with 4 followers"]);
    assert_eq!(desk.klamm("summary --json").await.one()["followers"], 3);
    desk.klamm("show --key a").await.says(0, &["its key, for", "with 2 followers"]);
    desk.klamm("keys").await.says(0, &["@0: rejected", "tenant acme: busy"]);
    assert_eq!(column(&desk.klamm("keys --json").await.json(), "followers"), [2, 1, 1]);
    desk.klamm("redrive --dry-run").await.says(0, &["This releases 3 followers of 2 keys, once"]);
    desk.klamm("discard --dry-run --key b").await.says(0, &["This releases 1 follower of 1 key, and"]);
    desk.shell.run("klamm doctor $IT").await.says(0, &["Blocked: 3 keys"]);
    desk.shell.run("klamm state reset $IT --store klamm-blocked --yes").await.says(1, &["4 followers would never run"]);

    desk.klamm("redrive --key a --yes --wait").await.says(0, &[]);
    eventually("the followers", async || desk.calls.handled(0) == [6, 0, 2, 5]).await;
    desk.klamm("discard --yes").await.says(0, &[]);
    eventually("the last follower", async || desk.calls.handled(0) == [6, 0, 2, 5, 4]).await;
}

#[tokio::test]
async fn followers_are_listed_exported_discarded_and_released() {
    let (desk, handle) = with_blocked_keys().await;
    desk.klamm("followers list --limit 1").await.says(0, &["[0]@2", "That is 1 of 4 followers of 3 keys"]);
    assert_eq!(column(&desk.klamm("followers export --key a").await.json(), "value"), ["1", "3"]);
    desk.klamm("followers discard --yes").await.says(2, &["--key or --tenant"]);
    let asked = desk.klamm("followers discard --key a --tenant acme --yes --json").await.one();
    assert_eq!(asked, json!({"keys": 2, "followers": 3, "dry_run": false}));
    eventually("the discard", async || column(&desk.klamm("keys --json").await.json(), "followers") == [0, 1]).await;
    desk.klamm("followers release --all --yes").await.says(0, &["to release 1 follower of 2 keys"]);
    eventually("the keys to be free", async || handle.status().blocked.unwrap().keys == 0).await;
    assert_eq!(desk.calls.handled(0), [6, 4]);
    assert_eq!(desk.states().await, ["pending", "pending"]);
}
