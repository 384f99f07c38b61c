//! `start_at`, `run_to_end`, and the time of output.

use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{Route, Summary, Windows};
use klamm_dlq::{Client, Filter, Redrive, Signature, Target, Verb};
use support::{Job, Message, unique, within};

async fn run(job: &Job, pipeline: Pipeline) -> [u64; 3] {
    let Summary { handled, dead_lettered, waiting, .. } =
        within("the end", pipeline.run_to_end(job.config())).await.unwrap();
    [handled, dead_lettered, waiting]
}

async fn redrive(job: &Job) {
    let dlq = Client::connect(&job.config()).await.unwrap().open(Target::of(&job.topic, &job.group)).await.unwrap();
    let all = klamm_dlq::Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
    dlq.start(&all).await.unwrap().complete().await.unwrap();
}

fn now(job: &Job) -> i64 {
    job.kafka.client().env().now_ms()
}

#[tokio::test]
async fn a_run_goes_from_its_time_to_the_ends_at_its_start_and_the_next_from_its_commit() {
    let job = Job::new(3).await;
    let time = now(&job) - 60_000;
    job.send([-2, -1, 0, -3, 1].map(|after| job.good(0).with_timestamp(time + after))).await;
    job.send([job.garbage(), job.good(0).on(1).with_timestamp(time - 1)]).await;
    let writing = job.clone();
    let pipeline = job.flow().for_each(async move |payment| {
        writing.send_good(0, 0..1).await;
        writing.calls.note(&payment, Ok(()))
    });
    assert_eq!(run(&job, pipeline.start_at(time)).await, [3, 1, 0]);
    assert_eq!((job.calls.handled(0), job.committed(0).await, job.committed(1).await), (vec![2, 3, 4], 6, 1));

    assert_eq!(run(&job, job.pipeline(|_| Ok(())).start_at(0)).await, [3, 0, 0]);
    assert_eq!(run(&job, job.pipeline(|_| Ok(()))).await, [0, 0, 0]);
}

#[tokio::test]
async fn a_run_takes_redrives_and_counts_what_is_parked_and_its_last_batch_does_not_linger() {
    let job = Job::new(1).await;
    job.send_good(0, 0..5).await;
    let hour = Duration::from_secs(3600);
    let pipeline = || {
        let sorted = job.flow().try_map(|payment| match (payment.offset(), payment.redrives()) {
            (1, 0) => Err(Failure::permanent("no account")),
            (2 | 3, _) => Err(Failure::not_ready("no order yet")),
            _ => Ok(()),
        });
        sorted.batch(100, hour).for_each(async |_| Ok(())).parking_lot([hour])
    };
    assert_eq!(run(&job, pipeline()).await, [2, 1, 2]);
    redrive(&job).await;
    assert_eq!(run(&job, pipeline()).await, [1, 0, 2]);
}

#[tokio::test]
async fn a_run_ends_beside_a_member_that_does_not() {
    let job = Job::new(2).await;
    for partition in 0..2 {
        job.send_good(partition, 0..30).await;
    }
    let slow = || {
        let calls = job.calls.clone();
        job.flow().for_each(async move |payment| {
            tokio::time::sleep(Duration::from_millis(100)).await;
            calls.note(&payment, Ok(()))
        })
    };
    let other = job.spawn(slow()).await;
    run(&job, slow()).await;
    assert_eq!([job.committed(0).await, job.committed(1).await], [30, 30]);
    other.shutdown().await.unwrap();
}

#[tokio::test]
async fn under_transactions_a_run_drains_the_keys_that_a_redrive_frees_and_closes_its_windows() {
    let job = Job::new(1).await;
    let minute = (now(&job) / 60_000 - 5) * 60_000;
    let sale = |value: &str, key, time| Message::new(value).with_key(key).with_timestamp(time);
    job.send([sale("bad", "a", minute)].into_iter().chain(vec![sale("1", "a", minute); 500])).await;
    job.send([sale("1", "b", minute), sale("1", "b", minute + 60_000)]).await;
    let output = job.kafka.topic("counts", 1).await;
    let pipeline = || {
        let sales = Pipeline::group(&job.group).consume(&job.topic, text());
        let sales = sales.validate(|it| if **it == "bad" && it.redrives() == 0 { Err("no account") } else { Ok(()) });
        let minutes = Windows::tumbling(Duration::from_secs(60)).close_when_idle(None);
        let counts = sales.window(klamm::Store::new("counts", json::<i64>()), minutes, |count, _| {
            *count += 1;
            Ok(())
        });
        counts.map(|window| window.value).produce(&output, json::<i64>()).keep_key_order()
    };
    let counts = async |wanted| {
        Vec::from_iter(job.kafka.wait_for(&output, wanted).await.iter().map(|it| it.text().unwrap().to_owned()))
    };
    assert_eq!(run(&job, pipeline()).await[1..], [1, 500]);
    assert_eq!(counts(1).await, ["1"]);
    redrive(&job).await;
    assert_eq!(run(&job, pipeline()).await[1..], [0, 0]);
    assert_eq!(counts(2).await, ["1", "501"]);
}

#[tokio::test]
async fn output_keeps_its_time_or_is_given_one_and_a_time_that_is_refused_costs_one_letter() {
    let job = Job::new(1).await;
    let output = unique("copies");
    job.kafka.create(&output, 1, &[("message.timestamp.before.max.ms", "3600000")]).await;
    let time = now(&job) - 60_000;
    job.send([time, time - 7_200_000, time, time].map(|time| job.good(0).with_timestamp(time))).await;
    let topic = output.clone();
    let route = move |it: &Record<support::Payment>| match it.offset() {
        2 => Route::to(&topic).timestamp(time + 5),
        3 => Route::to(&topic).timestamp(-5),
        _ => Route::to(&topic),
    };
    assert_eq!(run(&job, job.flow().route(route, json()).keep_timestamps()).await, [2, 2, 0]);
    assert_eq!(Vec::from_iter(job.kafka.read(&output).await.iter().map(|it| it.timestamp)), [time, time + 5]);
}

#[tokio::test(start_paused = true)]
async fn a_driver_starts_at_a_time_and_keeps_times() {
    let pipeline = Pipeline::group("g").consume("t", text()).produce("out", text()).start_at(20).keep_timestamps();
    let driver =
        [10, 20, 15].into_iter().fold(Driver::new(pipeline), |it, time| it.send(Record::new("v").with_timestamp(time)));
    let report = driver.run().await.unwrap();
    assert_eq!(report.outcomes, [Outcome::Passed, Outcome::Handled, Outcome::Handled]);
    assert_eq!(Vec::from_iter(report.output.iter().map(Record::timestamp)), [20, 15]);
}
