//! State through restarts, rebalances, redrives and refusals.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{ErrorKind, Store, Table, Windows};
use klamm_dlq::{Filter, Redrive, Signature, Target, Verb};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use support::{Action, Api, Message, eventually, unique};

use super::{Bank, add, booking, totals};

async fn redrive(bank: &Bank) {
    let dlq = bank.client().await.open(Target::of(&bank.topic, &bank.group)).await.unwrap();
    let job = klamm_dlq::Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
    assert_eq!(dlq.start(&job).await.unwrap().complete().await.unwrap().0.taken, 1);
}

#[tokio::test]
async fn a_restart_goes_on_with_the_totals_and_a_letter_is_redriven_into_them() {
    let bank = Bank::new(1).await;
    bank.run(&[], &[("a", 5), ("b", 1), ("a", -7), ("b", -1)]).await;
    let changelog = bank.kafka.read(&bank.changelog).await;
    let last =
        |key: &str| changelog.iter().rfind(|it| it.key.as_deref() == Some(key.as_bytes())).and_then(Message::text);
    assert_eq!([last("a"), last("b")], [Some("5"), None]);

    let handle = bank.start(&[]).await;
    bank.pass(0, &[("a", 10)]).await;
    redrive(&bank).await;
    bank.assert_output(&["5", "1", "0", "15", "8"]).await;
    let status = handle.status();
    assert!(status.transactions.is_some(), "state implies exactly_once");
    assert_eq!(status.state.unwrap().stores[0].keys, 1);
}

async fn state_moves(protocol: &str) {
    let bank = Bank::new(2).await;
    let other = bank.kafka.topic("refunds", 2).await;
    let start = async || {
        let flow = Pipeline::group(&bank.group).consume([&bank.topic, &other], json()).stateful(totals(), add);
        bank.try_start(flow.produce(&bank.output, json()), &[("group.protocol", protocol)]).await.unwrap()
    };
    let first = start().await;
    bank.pass(0, &[("a", 5)]).await;
    bank.pass(1, &[("b", 50)]).await;
    let second = start().await;
    let has_one = |handle: &klamm::Handle| handle.store(&totals()).partitions().len() == 1;
    eventually("the group to share", async || has_one(&first) && has_one(&second)).await;
    let answers = ["a", "b"].map(|key| second.store(&totals()).get(key).map_err(|error| error.kind()));
    assert!([[Ok(Some(5)), Err(ErrorKind::NotHere)], [Err(ErrorKind::NotHere), Ok(Some(50))]].contains(&answers));

    for (partition, key) in [(0, "a"), (1, "b")] {
        bank.kafka.send(&other, [booking(key, -1).on(partition)]).await;
        bank.kafka.wait_committed(&bank.group, &other, partition, 1).await;
    }
    first.shutdown().await.unwrap();
    bank.pass(0, &[("a", 2)]).await;
    bank.pass(1, &[("b", 2)]).await;
    bank.assert_output(&["5", "50", "4", "49", "6", "51"]).await;
}

#[tokio::test]
async fn state_moves_with_its_partition_of_each_source() {
    state_moves("classic").await;
}

#[tokio::test]
async fn so_it_does_under_kip848() {
    state_moves("consumer").await;
}

#[tokio::test]
async fn a_member_that_was_frozen_writes_no_state() {
    let bank = Bank::new(1).await;
    let sleeper = bank.start(&[("client.id", "sleeper"), ("session.timeout.ms", "6000")]).await;
    bank.pass(0, &[("a", 1)]).await;
    let (wake, woken) = tokio::sync::watch::channel(());
    let frozen = bank.kafka.intercept(move |request| {
        let mut woken = woken.clone();
        match request.api() {
            _ if request.client_id() != "sleeper" => Action::Pass,
            Api::Heartbeat | Api::JoinGroup => Action::DropRequest,
            Api::Produce => Action::Wait(Box::pin(async move { woken.changed().await.unwrap_or_default() })),
            _ => Action::Pass,
        }
    });
    bank.send([booking("a", 2)]).await;
    eventually("its total", async || sleeper.store(&totals()).get("a").is_ok_and(|total| total == Some(3))).await;
    let heir = bank.start(&[]).await;
    bank.pass(0, &[("a", 4)]).await;
    drop(wake);
    eventually("its abort", async || sleeper.status().transactions.unwrap().aborted > 0).await;
    drop(frozen);
    let _ = tokio::join!(sleeper.shutdown(), heir.shutdown());
    assert_eq!(bank.kafka.read(&bank.changelog).await.last().unwrap().text(), Some("7"));
    bank.assert_output(&["1", "3", "7"]).await;
}

#[tokio::test]
async fn open_windows_their_time_and_timers_outlast_a_restart_and_a_failed_result_is_redriven() {
    let bank = Bank::new(1).await;
    let start = async || {
        let windows = Windows::tumbling(Duration::from_secs(60)).close_when_idle(Duration::from_secs(2));
        let sums = bank.amounts().window(totals(), windows, |sum, cents| {
            *sum += **cents;
            Ok(())
        });
        let sums = sums.try_map(|it| {
            if it.value == 3 && it.redrives() == 0 { Err(Failure::permanent("no")) } else { Ok(it.value) }
        });
        bank.spawn(sums.produce(&bank.output, json())).await
    };
    let at = |seconds: i64, cents| booking("a", cents).with_timestamp(1_700_000_040_000 + seconds * 1000);
    bank.send([at(0, 1), at(1, 2), at(60, 4)]).await;
    let handle = start().await;
    bank.kafka.wait_for(&bank.dlq, 1).await;
    handle.shutdown().await.unwrap();

    let _handle = start().await;
    bank.assert_output(&["4"]).await;
    redrive(&bank).await;
    bank.assert_output(&["4", "3"]).await;
    bank.send([at(61, 8)]).await;
    assert_eq!(bank.kafka.wait_for(&bank.dlq, 2).await[1].header_text("dlq.reason"), Some("late"));
}

#[tokio::test]
async fn output_that_the_broker_refuses_leaves_no_trace_in_the_totals_after_it() {
    let mut bank = Bank::new(1).await;
    bank.output = unique("compacted");
    bank.kafka.create(&bank.output, 1, &[("cleanup.policy", "compact")]).await;
    let output = bank.output.clone();
    let route = move |total: &Record<i64>| match total.offset() {
        1 => klamm::Route::to(&output).without_key(),
        offset => klamm::Route::to(&output).key(offset.to_string()),
    };
    bank.send([1, 10, 100].map(|cents| booking("a", cents))).await;
    let _handle = bank.spawn(bank.amounts().stateful(totals(), add).route(route, json())).await;
    bank.assert_output(&["1", "101"]).await;
    bank.kafka.wait_for(&bank.dlq, 1).await;
    assert_eq!(bank.reasons().await, [(1, "rejected".into())]);
}

#[tokio::test]
async fn a_value_too_large_for_the_changelog_costs_one_letter() {
    let bank = Bank::new(1).await;
    let flow = bank.amounts().stateful(Store::new("totals", text()), |length, state| {
        state.set(
            state.get().cloned().unwrap_or_default()
                + &String::from_iter((0..*length).map(|_| fastrand::alphanumeric())),
        );
        Ok(state.get().unwrap().len())
    });
    bank.send([1, 3 << 20, 2].map(|length| booking("a", length))).await;
    let _handle = bank.spawn(flow.produce(&bank.output, json())).await;
    bank.assert_output(&["1", "3"]).await;
    assert_eq!(bank.kafka.wait_for(&bank.dlq, 1).await[0].header_text("dlq.error.type"), Some("StateRefused"));
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Account")]
struct Before {
    cents: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Account")]
struct After {
    cents: i64,
    #[serde(default)]
    bookings: i64,
}

#[tokio::test]
async fn a_stores_type_gains_a_field_in_json_and_in_avro() {
    async fn deploy<V: Serialize + DeserializeOwned + Default + Send + 'static>(
        bank: &Bank,
        store: Store<V>,
        next: fn(&V) -> V,
    ) {
        let flow = bank.amounts().stateful(store, move |_, state| {
            state.set(next(state.get().unwrap_or(&V::default())));
            Ok(serde_json::to_string(&state.get())?)
        });
        let handle = bank.spawn(flow.produce(&bank.output, text())).await;
        bank.pass(0, &[("a", 1)]).await;
        handle.shutdown().await.unwrap();
    }
    let schema = |more: &str| {
        format!(r#"{{"type": "record", "name": "Account", "fields": [{{"name": "cents", "type": "long"}}{more}]}}"#)
    };
    let wider = schema(r#", {"name": "bookings", "type": "long", "default": 0}"#);
    let formats = [
        (Store::new("totals", json()), Store::new("totals", json())),
        (
            Store::new("totals", avro().schema(schema("")).register()),
            Store::new("totals", avro().schema(wider).register()),
        ),
    ];
    for (before, after) in formats {
        let bank = Bank::new(1).await;
        deploy(&bank, before, |it: &Before| Before { cents: it.cents + 5 }).await;
        deploy(&bank, after, |it: &After| After { cents: it.cents + 5, bookings: it.bookings + 1 }).await;
        bank.assert_output(&[r#"{"cents":5}"#, r#"{"cents":10,"bookings":1}"#]).await;
    }
}

#[tokio::test]
async fn a_table_is_read_whole_before_the_first_record_and_then_followed() {
    let bank = Bank::new(1).await;
    let rates = unique("rates");
    bank.kafka.create(&rates, 2, &[("cleanup.policy", "compact")]).await;
    let filler = (0..5000).map(|number| booking(&number.to_string(), 0).on(1));
    bank.kafka
        .send(&rates, filler.chain([booking("a", 2).on(1), booking("b", 7), Message::tombstone().with_key("b")]))
        .await;
    bank.send([booking("a", 5), booking("b", 5)]).await;
    let key = |it: &Record<i64>| String::from_utf8_lossy(it.key().unwrap()).into_owned();
    let flow = bank
        .amounts()
        .lookup(Table::new(&rates, text(), json::<i64>()), key, |cents, rate| Ok(*cents * rate.unwrap_or(&1)));
    let handle = bank.spawn(flow.produce(&bank.output, json())).await;
    bank.assert_output(&["10", "5"]).await;

    bank.kafka.send(&rates, [booking("b", 3)]).await;
    eventually("the row", async || handle.status().state.unwrap().tables[0].keys == 5002).await;
    bank.send([booking("b", 5)]).await;
    bank.assert_output(&["10", "5", "15"]).await;
}
