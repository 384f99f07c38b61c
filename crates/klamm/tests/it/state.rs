//! Stores, timers, `dedup` and `lookup`.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome, Report};
use klamm::{Flow, State, Store, Table};
use serde::{Deserialize, Serialize};

use crate::{Log, numbers, outcomes};

const MINUTE: Duration = Duration::from_secs(60);

fn totals() -> Store<i64> {
    Store::new("totals", json::<i64>())
}

fn add(cents: Record<i64>, state: &mut State<'_, i64>) -> Result<i64, Failure> {
    let total = state.get().copied().unwrap_or(0) + *cents;
    state.set(total);
    if total < 0 { Err(Failure::permanent("overdrawn")) } else { Ok(total) }
}

fn running() -> Flow<i64> {
    numbers().stateful(totals(), add)
}

fn of(key: &str, number: i64) -> Record<String> {
    Record::new(number.to_string()).with_key(key)
}

fn sending(driver: Driver, records: &[(&str, i64)]) -> Driver {
    records.iter().fold(driver, |driver, (key, number)| driver.send(of(key, *number)))
}

fn texts(report: &Report) -> Vec<&str> {
    report.output.iter().map(|record| str::from_utf8(record.as_deref().unwrap()).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn state_belongs_to_a_key_in_its_partition_and_a_record_with_no_key_is_a_letter() {
    let driver = sending(Driver::new(running().produce("out", json())), &[("a", 5), ("b", 1), ("a", -9), ("a", 2)]);
    let report = driver.send(Record::new("1")).send(of("a", 100).with_partition(1)).run().await.unwrap();
    assert!(matches!(&report.outcomes[2], Outcome::DeadLettered { error, .. } if error == "overdrawn"));
    assert!(matches!(&report.outcomes[4], Outcome::DeadLettered { error, .. } if error.contains("it has no key")));
    let read = |partition| report.store(&totals()).partition(partition).entries();
    assert_eq!([read(0), read(1)], [vec![(b"a".into(), 7), (b"b".into(), 1)], vec![(b"a".into(), 100)]]);
    assert_eq!(report.store(&totals()).get("c").unwrap(), None);
}

/// Each record changes two stores before it may fail, in any way and at any later place.
#[tokio::test(start_paused = true)]
async fn totals_equal_a_plain_sum_of_the_records_that_went_through_however_the_others_failed() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let records: Vec<(u8, u8)> = (0..60).map(|_| (b'a' + random.u8(..4), random.u8(..16))).collect();
        let fates = records.clone();
        let fail = move |offset: i64, attempt: u32, place: u8| match (
            fates[offset as usize].1.checked_sub(place * 3),
            attempt,
        ) {
            (Some(0), _) => Err(Failure::permanent("bad")),
            (Some(1), 1) => Err(Failure::transient("flaky")),
            (Some(2), 1) => Err(Failure::overloaded("busy")),
            _ => Ok(()),
        };
        let (in_step, in_ending) = (fail.clone(), fail);
        let (log, seen) = Log::new();
        let flow =
            numbers().dedup("seen", MINUTE, |number| **number).stateful(totals(), add).then(async move |total| {
                tokio::time::sleep(Duration::from_millis(total.offset() as u64 * 7 % 5)).await;
                in_step(total.offset(), total.attempt(), 0).map(|()| *total)
            });
        let take = move |totals: &[Record<i64>]| {
            totals.iter().try_for_each(|total| in_ending(total.offset(), total.attempt(), 1))?;
            totals.iter().try_for_each(|total| log.accept((total.offset(), **total)))
        };
        let pipeline = match seed % 3 {
            0 => flow.batch(7, Duration::ZERO).for_each(async move |batch| take(&batch)),
            calls => flow.for_each(async move |total| take(&[total])).ordered_by_key(calls as usize * 2 - 1),
        };

        // A key's numbers repeat, and no two keys share one.
        let number = |offset: usize, key: u8| i64::from(key) * 100 + offset as i64 % 9;
        let mut driver = Driver::new(pipeline).seed(seed);
        let (mut model, mut ids, mut expected) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (offset, &(key, fate)) in records.iter().enumerate() {
            driver = driver.send(Record::new(number(offset, key).to_string()).with_key([key]));
            if !ids.contains(&number(offset, key)) && fate != 0 && fate != 3 {
                ids.push(number(offset, key));
                let total = model.entry(vec![key]).or_default();
                *total += number(offset, key);
                expected.push((offset as i64, *total));
            }
        }
        let report = driver.run().await.unwrap();
        let mut seen = seen.entries();
        seen.sort_unstable();
        assert_eq!(seen, expected, "seed {seed}");
        assert_eq!(report.store(&totals()).entries(), Vec::from_iter(model), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn children_of_one_record_see_each_others_changes_and_fail_together() {
    let flow = numbers().flat_map(|number| [1, *number]).stateful(totals(), add);
    let report =
        sending(Driver::new(flow.produce("out", json())), &[("a", 2), ("a", -9), ("a", 3)]).run().await.unwrap();
    assert_eq!(texts(&report), ["1", "3", "4", "7"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_expires_by_the_wall_clock_and_by_the_times_of_records() {
    let store = || totals().expire_after(MINUTE);
    let driver = || Driver::new(numbers().stateful(store(), add).produce("out", json())).clock(0).send(of("a", 1));
    let report = driver().advance(MINUTE / 2).send(of("a", 1)).advance(MINUTE * 3 / 4).send(of("a", 1)).run().await;
    assert_eq!(texts(&report.unwrap()), ["1", "2", "3"]);
    assert_eq!(driver().advance(MINUTE).run().await.unwrap().store(&store()).entries(), []);
    let report = driver().send(of("a", 1).with_timestamp(60_001)).run().await.unwrap();
    assert_eq!(texts(&report), ["1", "1"]);
}

fn reminders() -> Flow<i64> {
    let set = |cents: Record<i64>, state: &mut State<'_, i64>| {
        if *cents == 0 {
            state.clear()
        } else {
            state.wake_at(cents.timestamp() + 60_000)
        }
        add(cents, state)
    };
    numbers().stateful_with_timer(totals(), set, |_, state| {
        let total = state.get().map(|total| -total);
        state.clear();
        Ok(total)
    })
}

#[tokio::test(start_paused = true)]
async fn a_timer_fires_once_at_its_time_unless_its_record_failed_or_it_was_cleared() {
    let driver = || {
        let driver = Driver::new(reminders().produce("out", json())).clock(0);
        sending(driver, &[("a", 5), ("b", -1), ("c", 3), ("c", 0)]).advance(MINUTE - Duration::from_millis(1))
    };
    assert_eq!(driver().run().await.unwrap().timers, []);
    let report = driver().advance(Duration::from_millis(1)).advance(10 * MINUTE).run().await.unwrap();
    assert_eq!((texts(&report), &report.timers[..]), (vec!["5", "3", "0", "-5"], &[Outcome::Handled][..]));
    assert_eq!((report.output[3].key(), report.output[3].headers().count()), (Some(&b"a"[..]), 0));
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_fails_is_tried_again_and_dead_lettered_and_its_changes_are_dropped() {
    let pipeline = reminders().for_each(async |total| match (*total, total.attempt()) {
        (-1, 1) => Err(Failure::transient("flaky")),
        (-2, _) => Err(Failure::permanent("bad")),
        _ => Ok(()),
    });
    let report = sending(Driver::new(pipeline).clock(0), &[("a", 1), ("b", 2)]).advance(MINUTE).run().await.unwrap();
    assert!(matches!(report.timers[..], [Outcome::Handled, Outcome::DeadLettered { reason: "rejected", .. }]));
    assert_eq!(report.store(&totals()).entries(), [(b"b".into(), 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_source_record_cannot_pass_for_a_timer_and_a_timer_needs_its_callback() {
    let forged = of("a", 5).with_header("klamm.timer", "totals");
    assert_eq!(
        texts(&Driver::new(reminders().produce("out", json())).clock(0).send(forged).run().await.unwrap()),
        ["5"]
    );
    let flow = numbers().stateful(totals(), |_, state| {
        state.wake_at(1);
        Ok(())
    });
    assert_eq!(outcomes(Driver::new(flow.for_each(async |_| Ok(()))).send(of("a", 1))).await, ["rejected"]);
}

#[tokio::test(start_paused = true)]
async fn dedup_forgets_an_id_after_its_time_and_needs_no_key() {
    let pipeline = numbers().dedup("seen", MINUTE, |number| **number).for_each(async |_| Ok(()));
    let send = |driver: Driver| driver.send(Record::new("1")).send(Record::new("1"));
    assert_eq!(outcomes(send(send(Driver::new(pipeline)).advance(MINUTE))).await, ["handled", "dropped"].repeat(2));
}

#[tokio::test(start_paused = true)]
async fn a_lookup_sees_todays_row_and_a_row_that_cannot_be_read_makes_a_letter() {
    let pipeline = || {
        let table = Table::new("rates", text(), json::<i64>());
        let join = |cents: Record<i64>, rate: Option<&i64>| Ok(*cents * rate.ok_or(Failure::permanent("no rate"))?);
        numbers().lookup(table, |it| String::from_utf8_lossy(it.key().unwrap()).into(), join).produce("out", json())
    };
    let driver = Driver::new(pipeline()).row("rates", "a", "2").row("rates", "c", "{");
    let report =
        sending(driver, &[("a", 5), ("b", 5), ("c", 5)]).row("rates", "a", "3").send(of("a", 5)).run().await.unwrap();
    assert_eq!(texts(&report), ["10", "15"]);
    assert!(matches!(&report.outcomes[1], Outcome::DeadLettered { error, .. } if error == "no rate"));
    assert!(matches!(&report.outcomes[2], Outcome::DeadLettered { error, .. } if error.contains("its row in rates")));
    assert!(Driver::new(pipeline()).row("other", "a", "1").run().await.unwrap_err().to_string().contains("other"));
}

#[tokio::test(start_paused = true)]
async fn sources_share_the_state_of_their_partitions_with_one_number() {
    let flow = Pipeline::group("g").consume(["credits", "debits"], json::<i64>()).stateful(totals(), add);
    let driver = Driver::new(flow.for_each(async |_| Ok(()))).send(of("a", 5).with_topic("credits")).advance(MINUTE);
    let report = driver.send(of("a", -2).with_topic("debits")).run().await.unwrap();
    assert_eq!(report.store(&totals()).get("a").unwrap(), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_its_format_cannot_write_makes_a_letter() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Small {
        number: i64,
    }
    let schema = r#"{"type": "record", "name": "Small", "fields": [{"name": "number", "type": "int"}]}"#;
    let store = Store::new("small", avro::<Small>().schema(schema).register());
    let flow = numbers().stateful(store.clone(), |number, state| {
        state.set(Small { number: *number });
        Ok(())
    });
    let report =
        sending(Driver::new(flow.for_each(async |_| Ok(()))), &[("a", 1), ("a", 1 << 40)]).run().await.unwrap();
    assert!(
        matches!(&report.outcomes[1], Outcome::DeadLettered { error, .. } if error.contains("the store small")),
        "{report:?}"
    );
    assert_eq!(report.store(&store).get("a").unwrap(), Some(Small { number: 1 }));
}

#[tokio::test(start_paused = true)]
async fn stores_that_cannot_work_are_refused_at_the_start() {
    let named = |name: &str| numbers().stateful(Store::new(name, json()), add);
    let flows = [
        (named("a.b"), "cannot name a store"),
        (named("klamm-a"), "klamm's own"),
        (running().stateful(totals(), add), "two steps"),
        (numbers().dedup("seen", Duration::ZERO, |_| 0), "would keep nothing"),
    ];
    for (flow, why) in flows {
        let error = Driver::new(flow.for_each(async |_| Ok(()))).run().await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
