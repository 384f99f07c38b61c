//! A producer through outages, on the simulated cluster under paused time.

use std::time::Duration;

use futures_util::future::join_all;
use klamm::prelude::*;
use klamm::{ErrorKind, HoldReason, Producer};
use klamm_testkit::{Action, Api, Cluster, Message};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

async fn start(seed: u64, settings: &[(&str, u32)]) -> (Cluster, Producer) {
    let cluster = Cluster::builder().brokers(2).simulated(seed);
    cluster.create_topic("t", 2);
    let config = settings.iter().fold(cluster.config(), |config, (name, value)| config.set(name, value).unwrap());
    (cluster, Producer::connect(config).await.unwrap())
}

fn numbers(cluster: &Cluster, partition: i32) -> Vec<u32> {
    let records = cluster.records("t").into_iter().filter(|record| record.partition == partition);
    records.map(|record| record.text().unwrap().parse().unwrap()).collect()
}

/// Cuts, loses and refuses requests, and takes brokers and leaders away, for as long as it is polled.
async fn misbehave(cluster: &Cluster, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut dice = random.fork();
    let _rule = cluster.intercept(move |request| match (request.api(), dice.u8(..40)) {
        (Api::Produce | Api::EndTxn | Api::InitProducerId, 0) => Action::Cut,
        (Api::Produce | Api::EndTxn, 1 | 2) => Action::CutResponse,
        (Api::Produce | Api::EndTxn, 3) => Action::DelayResponse(SECOND * dice.u32(..8)),
        (Api::Produce, 4) => Action::Error(kafka_protocol::ResponseError::NotEnoughReplicas.code()),
        _ => Action::Pass,
    });
    loop {
        let broker = random.i32(1..=2);
        cluster.move_leader("t", random.i32(0..2), broker);
        sleep(SECOND * random.u32(1..10)).await;
        cluster.set_broker_up(broker, false);
        let _up = scopeguard::guard((), |()| cluster.set_broker_up(broker, true));
        sleep(SECOND * random.u32(..8)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_outcome_is_true_of_the_log_whatever_fails() {
    let mut kinds = Vec::new();
    for seed in 0..24 {
        let (cluster, producer) = start(seed, &[("delivery.timeout.ms", 4000)]).await;
        let topic = producer.topic("t", json::<u32>());
        topic.send(Record::new(0).with_partition(0)).await.unwrap();
        let sends = async {
            let mut deliveries = Vec::new();
            for number in 1..300 {
                deliveries.push(topic.enqueue(Record::new(number).with_partition(number as i32 % 2)).await.unwrap());
                sleep(SECOND / 5).await;
            }
            join_all(deliveries).await
        };
        let outcomes =
            tokio::select! { biased; outcomes = sends => outcomes, () = misbehave(&cluster, seed) => unreachable!() };
        sleep(60 * SECOND).await;

        let logs = [0, 1].map(|partition| numbers(&cluster, partition));
        assert!(logs.iter().all(|log| log.is_sorted_by(|one, next| one < next)), "seed {seed}: {logs:?}");
        for (number, outcome) in (1..).zip(outcomes) {
            let found = logs[number as usize % 2].iter().position(|it| *it == number).map(|offset| offset as i64);
            match outcome.map_err(|error| error.kind()).inspect_err(|kind| kinds.push(*kind)) {
                Ok(sent) => assert_eq!(found, Some(sent.offset), "seed {seed}: {number}"),
                Err(kind) => {
                    assert!(kind == ErrorKind::InDoubt || found.is_none(), "seed {seed}: {number} is {kind:?}")
                }
            }
        }
        assert_eq!((producer.status().pending, producer.status().buffered_bytes), (0, 0), "seed {seed}");
    }
    assert!(kinds.contains(&ErrorKind::Unsent) && kinds.contains(&ErrorKind::InDoubt));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_whole_or_absent_whatever_fails() {
    let mut failed = 0;
    for seed in 0..24 {
        let (cluster, producer) = start(seed, &[("delivery.timeout.ms", 8000)]).await;
        let topic = producer.topic("t", json::<u32>());
        let transfer = async |number: u32| {
            sleep(SECOND * number / 2).await;
            let mut transfer = producer.transaction().await?;
            for partition in 0..2 {
                transfer.send(&topic, Record::new(number).with_partition(partition)).await?;
            }
            transfer.commit().await
        };
        let all = join_all((0..100).map(transfer));
        let outcomes =
            tokio::select! { biased; outcomes = all => outcomes, () = misbehave(&cluster, seed) => unreachable!() };
        sleep(120 * SECOND).await;

        let logs = [0, 1].map(|partition| numbers(&cluster, partition));
        for (number, outcome) in (0..).zip(outcomes) {
            let [first, second] = logs.each_ref().map(|log| log.iter().filter(|it| **it == number).count());
            let allowed = match outcome.as_ref().map_err(klamm::Error::kind) {
                Ok(()) => 1..=1,
                Err(ErrorKind::InDoubt) => 0..=1,
                Err(_) => 0..=0,
            };
            assert!(first == second && allowed.contains(&first), "seed {seed}: {number} {outcome:?} {first} {second}");
            failed += usize::from(outcome.is_err());
        }
    }
    assert!((1..1200).contains(&failed), "{failed}");
}

#[tokio::test(start_paused = true)]
async fn the_buffer_is_bounded_and_no_send_outlasts_the_time_out() {
    let (cluster, producer) = start(1, &[("klamm.buffer.bytes", 1 << 20), ("delivery.timeout.ms", 10_000)]).await;
    let topic = producer.topic("t", text());
    topic.send(Record::new(String::new())).await.unwrap();
    (1..=2).for_each(|broker| cluster.set_broker_up(broker, false));
    let began = Instant::now();
    let sends = join_all((0..500).map(|_| topic.send(Record::new("x".repeat(10_000)))));
    let (outcomes, during) = tokio::join!(sends, async {
        sleep(9 * SECOND).await;
        producer.status()
    });
    assert!(outcomes.iter().all(Result::is_err) && began.elapsed() < 11 * SECOND, "{:?}", began.elapsed());
    assert!((1 << 20..(1 << 20) + 11_000).contains(&during.buffered_bytes) && during.fault.is_some(), "{during:?}");

    (1..=2).for_each(|broker| cluster.set_broker_up(broker, true));
    topic.send(Record::new(String::new())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_handler_whose_send_cannot_get_through_pauses_and_makes_no_letter() {
    let (cluster, producer) = start(1, &[]).await;
    cluster.send("t", [Message::new("v")]);
    let later = producer.topic("later", text());
    let pipeline =
        Pipeline::group("g").consume("t", text()).for_each(async move |it| Ok(later.send(it).await.map(drop)?));
    let handle = pipeline.spawn(cluster.config()).await.unwrap();
    sleep(1800 * SECOND).await;
    assert!(handle.status().partition("t", 0).unwrap().is_held(HoldReason::Overload));
    cluster.create_topic("later", 1);
    sleep(60 * SECOND).await;
    assert_eq!((cluster.records("later").len(), handle.status().counts.dead_lettered()), (1, 0));
}
