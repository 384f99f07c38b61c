//! JSON records from a topic to a topic, and what exactly-once, state and the order of keys cost.
//!
//! ```text
//! KAFKA_BOOTSTRAP_SERVERS=localhost:9092 cargo bench --bench relay [-- PART [RECORDS]]
//! ```
//!
//! | Part | Measures |
//! |---|---|
//! | `rates` | A backlog, in each way |
//! | `delays` | The time from a record's write until a `read_committed` reader has its output |
//! | `restore` | A restore from the changelog and from snapshots, Kafka Streams' too, and the memory of a key |
//! | `blocked` | The memory of blocked keys, and the release of a key with many followers |
//!
//! Without that variable the broker is an embedded one, which says little about transactions.

mod blocked;
mod delays;
mod rates;
mod restore;
mod topics;
mod ways;
#[path = "../workload/mod.rs"]
#[expect(dead_code, reason = "only the payments are needed here")]
mod workload;

use support::Kafka;

#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let count = |default| arguments.get(1).map_or(Ok(default), |text| text.parse());
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] | ["rates", ..] => rates::run(&Kafka::get().await, count(2_000_000)?).await,
        ["delays", ..] => delays::run(&Kafka::get().await, count(20_000)?).await,
        ["restore", ..] => restore::run(&Kafka::real().await, count(10_000_000)?).await,
        ["blocked", ..] => blocked::run(&Kafka::real().await, count(100_000)?).await,
        ["member", brokers, source, dir] => restore::member(brokers, source, dir).await,
        _ => anyhow::bail!("the parts are rates, delays, restore and blocked"),
    }
}
