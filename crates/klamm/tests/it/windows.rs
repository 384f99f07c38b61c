//! Windows, against a model that keeps every record.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{Flow, Merges, Store, Window, Windows};

use crate::{Log, numbers, outcomes};

const MINUTE: Duration = Duration::from_secs(60);

/// A key, a start, an end, and the offsets of the window's records in order.
type Found = (u8, i64, i64, Vec<i64>);

fn gathering(windows: Windows<impl Merges<Vec<i64>>>) -> Flow<Window<Vec<i64>>> {
    numbers().window(Store::new("offsets", json::<Vec<i64>>()), windows, |offsets, record| {
        offsets.push(record.offset());
        if **record < 0 { Err(Failure::permanent("bad")) } else { Ok(()) }
    })
}

fn found(window: &Record<Window<Vec<i64>>>) -> Found {
    let mut offsets = window.value.clone();
    offsets.sort_unstable();
    (window.key().unwrap()[0], window.start, window.end, offsets)
}

fn driver(flow: Flow<Window<Vec<i64>>>) -> (Driver, Log<Found>) {
    let (log, seen) = Log::new();
    (Driver::new(flow.for_each(async move |window| log.accept(found(&window)))), seen)
}

fn at(time: i64) -> Record<&'static str> {
    Record::new("0").with_key([0]).with_timestamp(time)
}

fn hopping(records: &[(i64, u8, i64)], size: i64, advance: i64) -> Vec<Found> {
    let mut windows = BTreeMap::<_, Vec<_>>::new();
    for &(offset, key, time) in records {
        let starts = (0..=time).filter(|start| start % advance == 0 && time < start + size);
        starts.for_each(|start| windows.entry((key, start)).or_default().push(offset));
    }
    windows.into_iter().map(|((key, start), offsets)| (key, start, start + size, offsets)).collect()
}

fn sessions(records: &[(i64, u8, i64)], gap: i64) -> Vec<Found> {
    let mut records = records.to_vec();
    records.sort_by_key(|&(_, key, time)| (key, time));
    let session = |run: &[(i64, u8, i64)]| {
        let mut offsets = Vec::from_iter(run.iter().map(|record| record.0));
        offsets.sort_unstable();
        (run[0].1, run[0].2, run[run.len() - 1].2, offsets)
    };
    records.chunk_by(|one, next| one.1 == next.1 && next.2 - one.2 <= gap).map(session).collect()
}

#[tokio::test(start_paused = true)]
async fn each_kind_gives_the_models_windows_once_on_disordered_input() {
    let mut late = 0;
    for seed in 0..180 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, grace) = (random.i64(1..40), random.i64(0..30));
        let advance = if seed % 3 == 0 { size } else { random.i64(1..=size) };
        let millis = |time: i64| Duration::from_millis(time as u64);
        let flow = match seed % 3 {
            0 => gathering(Windows::tumbling(millis(size)).grace(millis(grace))),
            1 => gathering(Windows::hopping(millis(size), millis(advance)).grace(millis(grace))),
            _ => gathering(
                Windows::session(millis(size), |all: &mut Vec<i64>, more| all.extend(more)).grace(millis(grace)),
            ),
        };
        let (log, seen) = Log::new();
        let mut driver = Driver::new(match seed / 3 % 2 {
            0 => flow.for_each(async move |window| log.accept(found(&window))),
            _ => flow
                .batch(5, Duration::ZERO)
                .for_each(async move |all| all.iter().try_for_each(|it| log.accept(found(it)))),
        });

        let mut counted = Vec::new();
        let mut expected = Vec::new();
        let mut closed = i64::MIN;
        for offset in 0..60 {
            let (key, time, is_bad) = (random.u8(..3), (offset * 6 - random.i64(0..50)).max(0), random.u8(..10) == 0);
            driver = driver.send(Record::new(if is_bad { "-1" } else { "0" }).with_key([key]).with_timestamp(time));
            let is_late = match seed % 3 {
                2 => {
                    let is_inside =
                        |it: &Found| it.0 == key && it.1 <= time && time <= it.2 + size && it.2 + size >= closed;
                    time < closed && !sessions(&counted, size).iter().any(is_inside)
                }
                _ => hopping(&[(offset, key, time)], size, advance).iter().any(|window| window.2 <= closed),
            };
            expected.push(if is_late {
                "late"
            } else if is_bad {
                "rejected"
            } else {
                "handled"
            });
            late += usize::from(is_late);
            if !is_late && !is_bad {
                counted.push((offset, key, time));
                closed = closed.max(time - grace);
            }
        }
        assert_eq!(outcomes(driver.advance(MINUTE)).await, expected, "seed {seed}");
        let mut seen = seen.entries();
        seen.sort();
        assert_eq!(
            seen,
            if seed % 3 == 2 { sessions(&counted, size) } else { hopping(&counted, size, advance) },
            "seed {seed}"
        );
    }
    assert!((500..5000).contains(&late), "{late} records were late");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_closes_the_windows_that_have_ended_unless_that_is_turned_off() {
    let run = async |windows: Windows, clock: i64, seconds| {
        let (driver, seen) = driver(gathering(windows));
        driver.clock(clock).send(at(1000)).advance(Duration::from_secs(seconds)).run().await.unwrap();
        seen.entries().len()
    };
    let windows = || Windows::tumbling(MINUTE);
    assert_eq!([run(windows(), 90_000, 29).await, run(windows(), 90_000, 30).await], [0, 1]);
    assert_eq!([run(windows(), 1000, 58).await, run(windows(), 1000, 59).await], [0, 1]);
    assert_eq!(run(windows().close_when_idle(None), 90_000, 86_400).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_from_the_far_future_closes_nothing() {
    for future in [86_400_000, i64::MAX / 4] {
        let (driver, seen) = driver(gathering(Windows::tumbling(MINUTE)));
        let driver = [0, 1, future, 2, 60_000].into_iter().fold(driver, |driver, time| driver.send(at(time)));
        assert_eq!(outcomes(driver).await, ["handled"; 5]);
        assert_eq!(seen.entries(), [(0, 0, 60_000, vec![0, 1, 3])]);
    }
}

#[tokio::test(start_paused = true)]
async fn results_come_early_if_asked_for_and_go_into_a_later_steps_windows() {
    let sum = |sum: &mut i64, cents: i64| {
        *sum += cents;
        Ok(())
    };
    let minutes = || {
        numbers().event_time(|time| **time).window(
            Store::new("minutes", json()),
            Windows::tumbling(MINUTE).early_results(),
            move |count, _| sum(count, 1),
        )
    };
    let send = |pipeline| {
        ["0", "1", "60000"].iter().fold(Driver::new(pipeline), |it, time| it.send(Record::new(time).with_key("a")))
    };
    let (log, seen) = Log::new();
    let report =
        send(minutes().for_each(async move |it| log.accept((it.start, it.value, it.is_final)))).run().await.unwrap();
    assert_eq!(seen.entries(), [(0, 1, false), (0, 2, false), (60_000, 1, false), (0, 2, true)]);
    assert_eq!(report.store(&Store::new("minutes", json::<i64>())).windows("a").unwrap()[0].start, 60_000);

    let hours = minutes().filter(|minute| minute.is_final).window(
        Store::new("hours", json()),
        Windows::tumbling(60 * MINUTE),
        move |count, minute| sum(count, minute.value),
    );
    let report = send(hours.map(|hour| hour.value).produce("out", json())).advance(2 * MINUTE).run().await.unwrap();
    assert_eq!((report.output.len(), report.output[0].as_deref()), (1, Some(&b"3"[..])));
    assert_eq!(report.timers, [Outcome::Handled, Outcome::Handled, Outcome::Handled]);
}
