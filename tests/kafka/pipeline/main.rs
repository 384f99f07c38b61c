//! Whole pipelines on Apache Kafka, with other clients, real time and real processes.

mod clients;
mod crashes;
mod fleet;
mod outages;
mod processes;
mod upgrade;

use support::{Job, Kafka, unique};

const PARTITIONS: i32 = 6;

async fn job(kafka: Kafka) -> Job {
    Job::on(&kafka, &kafka.topic("payments", PARTITIONS).await, &unique("group"))
}
