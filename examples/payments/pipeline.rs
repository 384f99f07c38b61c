//! Payments from Kafka to a bank. Some are corrupt, some are refused, and for a while the bank is overloaded.
//!
//! ```text
//! cargo run --example payments
//! ```
//!
//! It brings its own broker and schema registry. With `KAFKA_BOOTSTRAP_SERVERS` set, it uses that cluster instead.

mod bank;
mod stage;
mod tally;
mod traffic;

use klamm::prelude::*;

use crate::bank::Bank;
use crate::stage::Stage;

/// musl's own allocator is many times slower.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

#[derive(serde::Deserialize, serde::Serialize)]
struct Payment {
    id: String,
    cents: i64,
}

/// All that a real service would write. The rest of this example plays the world around it.
fn pipeline(topic: &str, group: &str, bank: Bank) -> Pipeline {
    Pipeline::group(group)
        // Bytes that are not a payment go to the dead letter queue, and the partition moves on.
        .consume(topic, avro::<Payment>())
        // So does a payment that breaks a rule.
        .validate(|payment| if payment.cents > 0 { Ok(()) } else { Err("amount must be positive") })
        // A 429 pauses the partition until the bank recovers. Nothing is dead-lettered for it.
        .for_each(async move |payment| Failure::check_status(bank.post(&payment).await))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let stage = Stage::set().await?;
    let bank = Bank::default();

    let running = pipeline(&stage.topic, &stage.group, bank.clone()).spawn(stage.config.clone()).await?;
    tokio::try_join!(traffic::send(&stage), stage.watch(&running))?;
    running.shutdown().await?;

    tally::check(&stage, &bank, &running.status()).await
}
