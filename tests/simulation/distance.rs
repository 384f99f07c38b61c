//! A cluster that is far away, where a start takes as long as its round trips.

use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm_client::env::{Dial, Env, Socket};
use klamm_testkit::{Cluster, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, sleep_until};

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
