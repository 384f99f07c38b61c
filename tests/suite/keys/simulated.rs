//! What takes minutes or hours, on the simulated cluster under paused time.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Handle, HoldReason, Store, Windows};
use klamm_testkit::{Action, Api, Cluster, Message};
use tokio::time::sleep;

use super::{judge, messages};

const SECOND: Duration = Duration::from_secs(1);
const DEFERRED: &str = "t.g.deferred";

fn flow() -> Flow<String> {
    Pipeline::group("g").consume("t", text()).try_map(|it| judge(&it).map(|()| it.trim_end_matches('!').to_owned()))
}

async fn start(flow: Flow<String>) -> (Cluster, Handle) {
    start_with(flow.produce("out", text())).await
}

async fn start_with(pipeline: Pipeline) -> (Cluster, Handle) {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 1);
    cluster.create_topic("out", 1);
    let config = cluster.config().set("fetch.max.wait.ms", 20_000).unwrap();
    let handle = pipeline.keep_key_order().spawn(config).await.unwrap();
    sleep(SECOND).await;
    (cluster, handle)
}

async fn send(cluster: &Cluster, values: &str, then: u32) {
    cluster.send("t", messages(values));
    sleep(then * SECOND).await;
}

fn output(cluster: &Cluster) -> String {
    Vec::from_iter(cluster.records("out").iter().map(|it| it.text().unwrap())).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_released_key_catches_up_under_the_throttle_while_its_live_records_keep_coming() {
    let (cluster, handle) = start_with(flow().produce("out", text()).rate_limit(100)).await;
    let values = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers.map(|number| format!("a{number}"))).join(" ");
    send(&cluster, &format!("a0! {}", values(1..500)), 1).await;
    cluster.redrive("t", "g").await;
    for number in 500..1000 {
        cluster.send("t", messages(&values(number..number + 1)));
        sleep(SECOND / 50).await;
        assert!(cluster.committed("g", "t", 0) > Some(i64::from(number) - 20));
    }
    sleep(2 * SECOND).await;
    send(&cluster, "a1000", 1).await;
    assert_eq!(output(&cluster), values(0..1001));
    assert_eq!((handle.status().blocked.unwrap().keys, handle.status().counts.handled), (0, 1001));
}

#[tokio::test(start_paused = true)]
async fn a_key_with_very_many_followers_starves_no_other_and_is_not_read_for_it() {
    let (cluster, handle) = start(flow()).await;
    send(&cluster, "a0!! b0! b1", 1).await;
    cluster.send("t", vec![Message::new("a").with_key("a"); 30_000]);
    send(&cluster, "b2 c0", 2).await;
    let requests = cluster.observe();
    cluster.redrive("t", "g").await;
    sleep(2 * SECOND).await;
    assert_eq!(output(&cluster), "c0 b0 b1 b2");
    assert_eq!(requests.count(|it| it.api() == Api::Fetch && it.offset(DEFERRED, 1).is_some()), 0);

    cluster.redrive("t", "g").await;
    sleep(5 * SECOND).await;
    assert_eq!((cluster.records("out").len(), handle.status().blocked.unwrap().keys), (30_005, 0));
}

#[tokio::test(start_paused = true)]
async fn the_deferred_topic_is_trimmed_up_to_the_oldest_follower_that_waits() {
    let (cluster, _handle) = start(flow()).await;
    send(&cluster, "a0! a1 a2", 1).await;
    send(&cluster, "b0!! b1", 1).await;
    cluster.redrive("t", "g").await;
    sleep(3600 * SECOND).await;
    assert_eq!(Vec::from_iter(cluster.records(DEFERRED).iter().map(|it| it.text())), [Some("b1")]);
    cluster.redrive("t", "g").await;
    sleep(150 * SECOND).await;
    assert_eq!((output(&cluster), cluster.records(DEFERRED)), ("a0 a1 a2 b0 b1".into(), vec![]));
}

#[tokio::test(start_paused = true)]
async fn followers_that_somebody_has_deleted_are_reported_and_not_passed_over() {
    let (cluster, handle) = start(flow()).await;
    send(&cluster, "a0! a1", 1).await;
    send(&cluster, "a2", 1).await;
    cluster.delete_records(DEFERRED, 0, 1);
    cluster.redrive("t", "g").await;
    sleep(180 * SECOND).await;
    assert!(handle.status().partition("t", 0).unwrap().is_held(HoldReason::Blocked));
    send(&cluster, "b0", 1).await;
    assert_eq!(output(&cluster), "a0 b0");
}

#[tokio::test(start_paused = true)]
async fn a_blocked_keys_windows_stay_open_and_its_values_do_not_expire() {
    let counted = flow().stateful(Store::new("counts", json::<i64>()).expire_after(600 * SECOND), |_, count| {
        count.set(count.get().unwrap_or(&0) + 1);
        Ok(count.get().copied())
    });
    let windows =
        counted.window(Store::new("all", json::<Vec<i64>>()), Windows::tumbling(60 * SECOND), |all, count| {
            all.extend(**count);
            Ok(())
        });
    let (cluster, _handle) = start(windows.map(|window| format!("{:?}", window.value))).await;
    send(&cluster, "a0 a1! b0 a2", 60).await;
    send(&cluster, "a3", 3600).await;
    assert_eq!(output(&cluster), "[1]");
    cluster.redrive("t", "g").await;
    sleep(120 * SECOND).await;
    assert_eq!(output(&cluster), "[1] [1, 2, 3] [4]");
}

#[tokio::test(start_paused = true)]
async fn a_blocked_keys_timers_fire_between_its_followers_as_they_would_have() {
    let set = |it: Record<String>, state: &mut klamm::State<'_, String>| {
        state.set(it.to_string());
        state.wake_at(it.timestamp() + 60_000);
        Ok(it.into_value())
    };
    let wake = |_, state: &mut klamm::State<'_, String>| Ok(state.get().map(|last| format!("after-{last}")));
    let (cluster, _handle) = start(flow().stateful_with_timer(Store::new("last", text()), set, wake)).await;
    send(&cluster, "a0", 30).await;
    send(&cluster, "a1!", 100).await;
    send(&cluster, "a2", 30).await;
    send(&cluster, "a3", 600).await;
    cluster.redrive("t", "g").await;
    sleep(5 * SECOND).await;
    assert_eq!(output(&cluster), "a0 a1 after-a1 a2 a3 after-a3");
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_finds_no_room_blocks_its_key_before_it_waits() {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 1);
    cluster.create_topic("out", 1);
    let windows = Windows::tumbling(60 * SECOND).grace(Duration::ZERO).early_results();
    let pipeline = Pipeline::group("g")
        .consume("t", text())
        .event_time(|it| it[1..2].parse::<i64>().unwrap() * 60_000)
        .window(Store::new("last", text()), windows, |last, it| {
            *last = it.repeat(1000);
            Ok(())
        })
        .then(async |window| {
            // A checkpoint meanwhile takes all the room.
            sleep(if window.is_final { SECOND / 2 } else { Duration::ZERO }).await;
            match window.is_final && window.redrives() == 0 {
                true => Err(Failure::permanent("broken")),
                false => Ok(window.value[..2].to_owned()),
            }
        })
        .produce("out", text());
    let config = cluster.config().set("klamm.buffer.bytes", 8192).unwrap();
    let _handle = pipeline.keep_key_order().spawn(config).await.unwrap();
    send(&cluster, "a0", 2).await;
    let _slow = cluster.intercept(|it| if it.api() == Api::Produce { Action::Delay(SECOND) } else { Action::Pass });
    cluster.send("t", messages("b1"));
    sleep(SECOND / 4).await;
    send(&cluster, "a1", 20).await;
    assert_eq!((output(&cluster), cluster.records("t.g.dlq").len()), ("a0 b1".into(), 1));
}
