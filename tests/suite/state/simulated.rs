//! What takes minutes or hours, on the simulated cluster under paused time.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Handle, HoldReason, Windows};
use klamm_client::batch::{Compression, RawBatch, split};
use klamm_testkit::{Action, Api, Cluster, Message};
use support::Downstream;
use tokio::time::sleep;

use super::{add, booking, totals};

const SECOND: Duration = Duration::from_secs(1);
const CHANGELOG: &str = "t.g.totals.changelog";

fn amounts() -> Flow<i64> {
    Pipeline::group("g").consume("t", json())
}

fn running() -> Pipeline {
    amounts().stateful(totals(), add).produce("out", json())
}

fn cluster() -> Cluster {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 2);
    cluster.create_topic("out", 1);
    cluster
}

async fn start(cluster: &Cluster, pipeline: Pipeline, settings: &[(&str, &str)]) -> Handle {
    let config = settings.iter().fold(cluster.config(), |config, (name, value)| config.set(name, value).unwrap());
    let handle = pipeline.spawn(config).await.unwrap();
    sleep(5 * SECOND).await;
    handle
}

fn fill(cluster: &Cluster, keys: std::ops::Range<u32>) {
    cluster.send("t", keys.map(|key| booking(&key.to_string(), 1)));
}

fn hold(handle: &Handle, reason: HoldReason) -> Option<String> {
    let status = handle.status();
    status.partition("t", 0)?.holds.iter().find(|hold| hold.reason == reason).map(|hold| hold.detail.clone())
}

#[tokio::test(start_paused = true)]
async fn a_restore_shows_its_progress_within_the_budget_and_other_partitions_run() {
    let cluster = cluster();
    let settings = [("klamm.buffer.bytes", "262144"), ("compression.type", "none")];
    fill(&cluster, 0..20_000);
    start(&cluster, running(), &settings).await.shutdown().await.unwrap();
    assert_eq!(cluster.committed("g", "t", 0), Some(20_000));

    let slow =
        cluster.intercept(|request| match request.api() == Api::Fetch && request.offset(CHANGELOG, 0) > Some(0) {
            true => Action::Delay(SECOND),
            false => Action::Pass,
        });
    cluster.send("t", [booking("a", 1).on(1)]);
    let handle = start(&cluster, running(), &settings).await;
    assert!(hold(&handle, HoldReason::Restore).unwrap().contains(" offsets"), "{:?}", handle.status());
    assert!(handle.status().buffered_bytes <= 262_144 && cluster.committed("g", "t", 1) == Some(1));
    drop(slow);
    sleep(10 * SECOND).await;
    assert_eq!((hold(&handle, HoldReason::Restore), handle.store(&totals()).entries().len()), (None, 20_001));
}

#[tokio::test(start_paused = true)]
async fn past_its_limit_a_partition_is_held_and_so_is_its_restore() {
    let cluster = cluster();
    let small = [("klamm.state.bytes", "65536")];
    let handle = start(&cluster, running(), &small).await;
    for round in 0..10 {
        fill(&cluster, round * 500..round * 500 + 500);
        sleep(SECOND).await;
    }
    assert!(hold(&handle, HoldReason::State).unwrap().contains("klamm.state.bytes=65536"));
    assert!(cluster.committed("g", "t", 0) < Some(2000));
    handle.shutdown().await.unwrap();

    let handle = start(&cluster, running(), &small).await;
    assert!(hold(&handle, HoldReason::State).is_some() && handle.status().state.unwrap().bytes < 65_536);
    handle.shutdown().await.unwrap();
    assert_eq!(start(&cluster, running(), &[]).await.store(&totals()).entries().len(), 5000);
}

#[tokio::test(start_paused = true)]
async fn a_changelog_that_has_lost_records_or_its_policy_holds_the_partition() {
    let cluster = cluster();
    fill(&cluster, 0..10);
    let handle = start(&cluster, running(), &[]).await;
    cluster.set_topic_config(CHANGELOG, "cleanup.policy", "delete");
    sleep(90 * SECOND).await;
    assert!(hold(&handle, HoldReason::State).unwrap().contains("cleanup.policy=compact"));
    cluster.set_topic_config(CHANGELOG, "cleanup.policy", "compact");
    sleep(90 * SECOND).await;
    assert_eq!(hold(&handle, HoldReason::State), None);
    handle.shutdown().await.unwrap();

    cluster.delete_records(CHANGELOG, 0, 4);
    let handle = start(&cluster, running(), &[]).await;
    assert!(hold(&handle, HoldReason::State).unwrap().contains("it has 6 keys, and had 10"));
}

#[tokio::test(start_paused = true)]
async fn no_window_closes_while_its_partition_is_held() {
    let cluster = cluster();
    let downstream = Downstream::overloaded();
    let called = downstream.clone();
    let flow = amounts().try_map(move |cents| if *cents == 2 { called.call() } else { Ok(()) }.map(|()| *cents));
    let sums = flow.window(totals(), Windows::tumbling(60 * SECOND), |sum, cents| {
        *sum += **cents;
        Ok(())
    });
    cluster.send("t", [1, 2, 4].map(|cents| booking("a", cents)));
    let _handle = start(&cluster, sums.map(|window| window.value).produce("out", json()), &[]).await;
    sleep(600 * SECOND).await;
    assert_eq!(cluster.records("out"), []);
    downstream.recover();
    sleep(60 * SECOND).await;
    assert_eq!(Vec::from_iter(cluster.records("out").iter().map(|it| it.text())), [Some("7")]);
}

#[tokio::test(start_paused = true)]
async fn what_expires_leaves_the_memory_and_the_changelog() {
    let cluster = cluster();
    fill(&cluster, 0..3);
    let handle =
        start(&cluster, amounts().stateful(totals().expire_after(60 * SECOND), add).produce("out", json()), &[]).await;
    sleep(75 * SECOND).await;
    assert_eq!(
        Vec::from_iter(cluster.records(CHANGELOG).iter().map(|it| it.value.is_some())),
        [true, true, true, false, false, false]
    );
    assert_eq!(handle.status().state.unwrap().bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_the_first_version_opens() {
    let cluster = cluster();
    cluster.send("t", [booking("a", 5), booking("b", 7)]);
    let dir = tempfile::tempdir().unwrap();
    let settings = [("klamm.state.dir", dir.path().to_str().unwrap())];
    start(&cluster, running(), &settings).await.shutdown().await.unwrap();

    let path = dir.path().join(format!("{CHANGELOG}-0.snapshot"));
    let id =
        klamm_client::cluster::Cluster::connect(&cluster.config()).await.unwrap().topic(CHANGELOG).await.unwrap().id;
    let for_this_changelog = |batch: RawBatch| match Message::unpack(0, &batch).unwrap()[0].text() {
        Some(title) if title.starts_with("klamm") => {
            let title = Message::new(title.replace("015b4857625a9156dd3e252b8cf7b561", &id.simple().to_string()));
            Message::pack([title], 0, Compression::None)[0].1.bytes().clone()
        }
        _ => batch.bytes().clone(),
    };
    let batches = split(include_bytes!("first.snapshot")[..].into()).map(Result::unwrap);
    std::fs::write(path, Vec::from_iter(batches.flat_map(for_this_changelog))).unwrap();
    cluster.delete_records(CHANGELOG, 0, 2);
    let handle = start(&cluster, running(), &settings).await;
    assert_eq!(handle.store(&totals()).entries(), [(b"a".into(), 5), (b"b".into(), 7)]);
}
