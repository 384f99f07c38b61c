//! Tests on Apache Kafka: logs that only it can make, and faults of a whole cluster.

mod control;
mod faults;
mod fetches;
mod logs;
mod quotas;
