//! What takes minutes or hours, on the simulated cluster under paused time.

use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use klamm::prelude::*;
use klamm::{Flow, Handle, HoldReason, Retries};
use klamm_testkit::{Action, Api, Cluster, Message, Restriction};
use support::Downstream;
use tokio::time::sleep;

use super::transactions;

const SECOND: Duration = Duration::from_secs(1);

fn flow() -> Flow<String> {
    Pipeline::group("g").consume("t", text())
}

async fn start(pipeline: Pipeline, settings: &[(&str, u32)]) -> (Cluster, Handle) {
    let cluster = Cluster::builder().brokers(2).simulated(1);
    cluster.create_topic("t", 2);
    cluster.create_topic("out", 2);
    let config = cluster.config().set("fetch.max.wait.ms", 20_000).unwrap();
    let config = settings.iter().fold(config, |config, (name, value)| config.set(name, value).unwrap());
    let handle = pipeline.exactly_once().spawn(config).await.unwrap();
    sleep(SECOND).await;
    (cluster, handle)
}

fn written(cluster: &Cluster, partition: i32) -> usize {
    cluster.records("out").iter().filter(|record| record.partition == partition).count()
}

#[tokio::test(start_paused = true)]
async fn an_overload_of_an_hour_aborts_nothing_and_stalls_no_reader() {
    let downstream = Downstream::overloaded();
    let called = downstream.clone();
    let step = move |it: Record<String>| if *it == "slow" { called.call() } else { Ok(()) }.map(|()| it.into_value());
    let (cluster, handle) = start(flow().try_map(step).produce("out", text()), &[]).await;
    cluster.send("t", ["before", "slow", "after"].map(Message::new));
    for round in 1..=6 {
        sleep(600 * SECOND).await;
        cluster.send("t", [Message::new("v").on(1)]);
        // The throttle has seen nothing but refusals, so the call waits for its turn to probe.
        sleep(15 * SECOND).await;
        assert_eq!([written(&cluster, 0), written(&cluster, 1)], [1, round]);
    }
    downstream.recover();
    sleep(30 * SECOND).await;
    assert_eq!((written(&cluster, 0), transactions(&handle).aborted, handle.status().rebalances), (3, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_idle_pipeline_sends_no_transaction() {
    let (cluster, handle) = start(flow().produce("out", text()), &[]).await;
    cluster.send("t", [Message::new("v")]);
    sleep(SECOND).await;
    let before = transactions(&handle);
    sleep(120 * SECOND).await;
    assert_eq!((written(&cluster, 0), transactions(&handle)), (1, before));
}

#[tokio::test(start_paused = true)]
async fn a_consumers_commit_interval_is_not_latency_and_that_of_streams_is() {
    let (cluster, _handle) = start(flow().produce("out", text()), &[("auto.commit.interval.ms", 5000)]).await;
    cluster.send("t", [Message::new("v")]);
    sleep(SECOND / 8).await;
    assert_eq!(written(&cluster, 0), 1);

    let (cluster, _handle) = start(flow().produce("out", text()), &[("commit.interval.ms", 5000)]).await;
    cluster.send("t", [Message::new("v")]);
    sleep(3 * SECOND).await;
    assert_eq!(written(&cluster, 0), 0);
    sleep(2 * SECOND).await;
    assert_eq!(written(&cluster, 0), 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_finalized_version_is_followed_between_transactions() {
    let (cluster, handle) = start(flow().produce("out", text()), &[]).await;
    let requests = cluster.observe();
    for _ in 0..2 {
        cluster.send("t", [Message::new("v")]);
        sleep(SECOND).await;
        cluster.restrict(Restriction::TransactionVersion1);
        sleep(60 * SECOND).await;
    }
    let calls = requests.requests().into_iter().filter(|it| matches!(it.api(), Api::InitProducerId | Api::EndTxn));
    let calls: Vec<_> = calls.map(|it| (it.api(), it.version())).collect();
    assert_eq!(calls, [(Api::EndTxn, 5), (Api::InitProducerId, 5), (Api::EndTxn, 4)]);
    assert_eq!((written(&cluster, 0), transactions(&handle).aborted), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_output_behind_a_failing_key_leaves_room_for_other_partitions() {
    let step = |it: Record<String>| match it.key() {
        Some(b"bad") => Err(Failure::transient("no")),
        _ => Ok(it.repeat(1000)),
    };
    let output = |_: &Record<String>| klamm::Route::to("out").without_key();
    let pipeline = flow().try_map(step).route(output, text()).ordered_by_key(4).retries(Retries::forever());
    let (cluster, handle) = start(pipeline, &[("klamm.buffer.bytes", 1 << 20)]).await;
    cluster.send("t", [Message::new("v").with_key("bad")]);
    cluster.send("t", (0..2000).map(|number| Message::new("v").with_key(number.to_string())));
    sleep(10 * SECOND).await;
    assert!(handle.status().buffered_bytes < 1 << 20);

    let before = transactions(&handle).committed;
    cluster.send("t", vec![Message::new("v").on(1); 1000]);
    sleep(5 * SECOND).await;
    assert_eq!([written(&cluster, 0), written(&cluster, 1)], [0, 1000]);
    assert!(transactions(&handle).committed - before < 50, "{:?}", transactions(&handle));
    assert!(handle.skip("t", 0, 0));
    sleep(5 * SECOND).await;
    assert_eq!(written(&cluster, 0), 2000);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_holds_the_partition_does_not_wait_for_room_that_an_earlier_record_must_make() {
    let step = async |it: Record<String>| {
        sleep(it.parse::<u32>()? * SECOND).await;
        match (it.key(), it.attempt()) {
            (Some(b"refused"), 1) => Err(Failure::overloaded("busy")),
            _ => Ok(it.repeat(1000)),
        }
    };
    let output = |_: &Record<String>| klamm::Route::to("out").without_key();
    let pipeline = flow().then(step).route(output, text()).ordered_by_key(3);
    let (cluster, _handle) = start(pipeline, &[("klamm.buffer.bytes", 16 << 10)]).await;
    let records = [("slow", "2"), ("slow", "0")].into_iter().chain([("quick", "0"); 8]).chain([("refused", "1")]);
    cluster.send("t", records.map(|(key, seconds)| Message::new(seconds).with_key(key)));
    sleep(60 * SECOND).await;
    assert_eq!(written(&cluster, 0), 11);
}

#[tokio::test(start_paused = true)]
async fn brokers_too_slow_for_one_whole_transaction_get_smaller_ones() {
    let noise = |_| std::iter::repeat_with(fastrand::alphanumeric).take(10_000).collect::<String>();
    let (cluster, handle) = start(flow().map(noise).produce("out", text()), &[("max.request.size", 50_000)]).await;
    // 50 kB a second, as under a quota.
    let _quota = cluster.intercept(|request| match request.decode::<ProduceRequest>() {
        Some(_) => Action::DelayResponse(Duration::from_micros(20 * request.frame().len() as u64)),
        None => Action::Pass,
    });
    cluster.send("t", vec![Message::new("v"); 100]);
    sleep(300 * SECOND).await;
    assert!(written(&cluster, 0) == 100 && transactions(&handle).aborted > 0, "{:?}", handle.status());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_gone_holds_only_the_partitions_that_write_to_it() {
    let (cluster, handle) = start(flow().produce("out", text()), &[]).await;
    cluster.move_leader("t", 1, 1);
    cluster.set_broker_up(2, false);
    cluster.send("t", [Message::new("v").on(1)]);
    sleep(10 * SECOND).await;
    for round in 1..=20 {
        cluster.send("t", [Message::new("v")]);
        sleep(SECOND).await;
        assert_eq!(written(&cluster, 0), round);
        assert!(handle.status().partition("t", 1).unwrap().is_held(HoldReason::Output));
    }
    cluster.set_broker_up(2, true);
    sleep(30 * SECOND).await;
    assert_eq!([written(&cluster, 0), written(&cluster, 1)], [20, 1]);
}
