//! `state`, and what other commands say of a pipeline with stores.

use serde_json::json;

use crate::common::{column, with_totals};

#[tokio::test]
async fn stores_are_listed_read_and_exported_while_the_group_runs() {
    let (desk, _handle) = with_totals().await;
    let state = async |arguments: &str| desk.shell.run(&format!("klamm state {arguments} $IT")).await;
    let stores = state("list --json").await.json();
    assert_eq!(
        [column(&stores, "store"), column(&stores, "keys")],
        [["counts", "totals"].map(Into::into), [json!(3), json!(3)]]
    );
    state("list --store totals --limit 2").await.says(0, &["0x0062", "There are more"]);
    state("get a").await.says(2, &["choose one of counts, totals"]);
    state("get --store total a").await.says(1, &["it has counts, totals"]);
    state("get --store totals c").await.says(4, &["totals has no key c"]);
    state("get --store counts 0x0062").await.says(0, &["2023-11-14T22:14:00.000Z to 2023-11-14T22:15:00.000Z"]);
    assert_eq!(state("get --store totals a --json").await.one(), json!({"partition": 0, "key": "a", "value": "7"}));
    let window = json!({"partition": 1, "key_base64": "AGI=", "value": "1", "start": 1_700_000_040_000i64, "end": 1_700_000_100_000i64});
    assert_eq!(state("export --store counts").await.json()[1], window);

    desk.klamm("redrive --dry-run").await.says(0, &["No redrive can cure 1 letter"]);
    state("reset --yes").await.says(1, &["members"]);
    assert_eq!(state("export --store totals").await.json().len(), 3);
}

#[tokio::test]
async fn the_doctor_finds_a_changelog_that_is_gone_and_a_reset_mends_that() {
    let (desk, handle) = with_totals().await;
    handle.shutdown().await.unwrap();
    let run = async |arguments: &str| desk.shell.run(&format!("klamm {arguments} $IT")).await;
    run("doctor").await.says(0, &["the changelogs of counts, totals are sound"]);
    run("doctor --store new --print").await.says(0, &["new.changelog", "cleanup.policy=compact"]);

    run("state reset --store totals --key a").await.says(2, &["--yes"]);
    run("state reset --store totals --key a --yes").await.says(0, &["Removed the values of a in totals: 1"]);
    run("state get --store totals a").await.says(4, &[]);

    desk.kafka.delete(&format!("{}.{}.counts.changelog", desk.topic, desk.group)).await;
    run("doctor").await.says(4, &["was deleted", "klamm state reset"]);
    run("state reset --store counts --dry-run").await.says(0, &["Would remove all of counts"]);
    run("state reset --store counts --yes").await.says(0, &[]);
    run("doctor").await.says(0, &["the changelogs of totals are sound"]);
}
