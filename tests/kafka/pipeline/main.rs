//! Whole pipelines on Apache Kafka, with other clients, real time and real processes.

mod clients;
mod crashes;
mod database;
mod fleet;
mod once;
mod outages;
mod processes;
#[path = "../../downstreams/tests/outages/server.rs"]
#[expect(dead_code, reason = "only Postgres is needed here")]
mod server;
mod upgrade;
mod windows;

use support::{DEADLINE, Job, Kafka, unique};

const PARTITIONS: i32 = 6;

async fn job(kafka: Kafka) -> Job {
    Job::on(&kafka, &kafka.topic("payments", PARTITIONS).await, &unique("group"))
}
