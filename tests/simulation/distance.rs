//! A cluster that is far away, where a start takes as long as its round trips.

use std::sync::Arc;
use std::time::Duration;

use klamm::Store;
use klamm::prelude::*;
use klamm_client::env::{Dial, Env, Socket};
use klamm_dlq::{Client, Target};
use klamm_testkit::{Cluster, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Delays bytes as a wire does: those behind them are not held up further.
async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let (wire, mut arrivals) = unbounded_channel();
    let send = async move {
        let mut bytes = Vec::new();
        while let Ok(1..) = from.read_buf(&mut bytes).await {
            let _ = wire.send((Instant::now() + ROUND_TRIP / 2, std::mem::take(&mut bytes)));
        }
    };
    let deliver = async {
        while let Some((due, bytes)) = arrivals.recv().await {
            sleep_until(due).await;
            let _ = to.write_all(&bytes).await;
        }
        let _ = to.shutdown().await;
    };
    tokio::join!(send, deliver);
}

fn from_afar(cluster: &Cluster) -> Config {
    let near = cluster.config().env().clone();
    let http = near.http().unwrap();
    let dial: Dial = Arc::new(move |host, port| {
        let near = near.clone();
        let host = host.to_owned();
        Box::pin(async move {
            sleep(ROUND_TRIP).await;
            let (answers, requests) = split(near.connect(&host, port).await?);
            let (client, end) = duplex(1 << 20);
            let (sent, received) = split(end);
            tokio::spawn(carry(sent, requests));
            tokio::spawn(carry(answers, received));
            Ok(Box::new(client) as Box<dyn Socket>)
        })
    });
    cluster.config().with_env(Env::simulated(1, dial, http))
}

#[tokio::test(start_paused = true)]
async fn a_restart_reaches_its_first_record_in_few_round_trips() {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 12);
    cluster.send("t", [Message::new("v")]);
    let (handled, mut times) = unbounded_channel();
    let pipeline = || {
        let handled = handled.clone();
        Pipeline::group("g").consume("t", text()).for_each(async move |_| {
            handled.send(Instant::now()).unwrap();
            Ok(())
        })
    };
    pipeline().run_to_end(cluster.config()).await.unwrap();
    times.recv().await;

    cluster.send("t", [Message::new("v")]);
    let began = Instant::now();
    let _running = pipeline().spawn(from_afar(&cluster)).await.unwrap();
    let round_trips = (times.recv().await.unwrap() - began).as_millis() / ROUND_TRIP.as_millis();
    assert!(round_trips <= 22, "{round_trips}");
}

async fn round_trips(work: impl Future) -> u128 {
    let began = Instant::now();
    timeout(Duration::from_secs(600), work).await.expect("it ends");
    began.elapsed().as_millis() / ROUND_TRIP.as_millis()
}

/// The round trips to count a letter in each partition, and to recover them all in a start after their redrive.
async fn recovery(partitions: i32, has_state: bool) -> [u128; 2] {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", partitions);
    cluster.create_topic("out", partitions);
    let pipeline = |is_fixed: bool| {
        let check = move |record: &Record<String>| if is_fixed || **record == "good" { Ok(()) } else { Err("bad") };
        let checked = Pipeline::group("g").consume("t", text()).validate(check);
        if !has_state {
            return checked.produce("out", text());
        }
        let stored = checked.stateful(Store::new("last", text()), |record, last| {
            last.set(record.to_string());
            Ok(record.into_value())
        });
        stored.produce("out", text()).exactly_once().keep_key_order()
    };
    let of_one_key = |partition: i32| {
        ["good", "bad", "good"].map(|value| Message::new(value).with_key(partition.to_string()).on(partition))
    };
    cluster.send("t", (0..partitions).flat_map(of_one_key));
    pipeline(false).run_to_end(cluster.config()).await.unwrap();

    let dlq = Client::connect(&from_afar(&cluster)).await.unwrap().open(Target::of("t", "g")).await.unwrap();
    let counting = round_trips(async { assert_eq!(dlq.pending().await.unwrap().count, partitions as u64) }).await;
    cluster.redrive("t", "g").await;
    let recovering = round_trips(async {
        let _running = pipeline(true).spawn(from_afar(&cluster)).await.unwrap();
        while cluster.records("out").len() < 3 * partitions as usize {
            sleep(ROUND_TRIP).await;
        }
    });
    [counting, recovering.await]
}

#[tokio::test(start_paused = true)]
async fn more_partitions_cost_a_recovery_few_more_round_trips() {
    for has_state in [false, true] {
        let narrow = recovery(4, has_state).await;
        let wide = recovery(100, has_state).await;
        assert!(narrow.iter().zip(wide).all(|(narrow, wide)| wide <= narrow + 5), "{narrow:?}, then {wide:?}");
    }
}
