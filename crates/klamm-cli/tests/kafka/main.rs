//! The `klamm` command on Apache Kafka, with kcat, Kafka's own tools and a terminal. tests/kafka/run calls these.

#[path = "../common/mod.rs"]
mod common;
mod runbook;
mod secured;
mod terminal;
mod tools;

use klamm_dlq::Mode;
use support::Kafka;

use crate::common::Fate::{Late, Lost, Stored};
use crate::common::{Desk, redrive_with_kills};

async fn desk(partitions: i32) -> Desk {
    Desk::on(&Kafka::real().await, partitions, Mode::Replayable).await
}

#[tokio::test]
async fn a_redrive_killed_ten_times_over_100_000_letters_redrives_each_once() {
    let desk = desk(3).await;
    desk.fill(0..100_000).await;
    redrive_with_kills(&desk, 100_000, "", &[Stored, Late, Lost, Stored, Late, Late, Stored, Lost, Late, Stored]).await;
    desk.assert_each_redriven_once(100_000).await;
}
