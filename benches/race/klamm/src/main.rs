//! klamm, on its default settings.

#[path = "../../rust/src/handler.rs"]
#[expect(dead_code, reason = "the peers use the rest")]
mod handler;
mod relay;
#[path = "../../rust/src/sales.rs"]
mod sales;

use std::time::Duration;

use klamm::prelude::*;

use crate::handler::{Payment, Tally, env};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(not(feature = "mimalloc"))]
#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

#[tokio::main]
async fn main() -> Result<(), klamm::Error> {
    if let Ok(work) = std::env::var("RACE_WORK") {
        return if work.starts_with("publish") {
            relay::publish(work == "publish-live").await
        } else {
            relay::relay(&work).await
        };
    }
    let tally: &'static Tally = Box::leak(Box::new(Tally::from_env()));
    let flow = Pipeline::group(env("RACE_GROUP")).consume(env("RACE_TOPIC"), avro::<Payment>());
    let argument = std::env::args().nth(1);
    if std::env::var("RACE_REST").is_ok() {
        return flow.for_each(async |_| Failure::check_status(503)).run(Config::from_env()?).await;
    }

    let mut pipeline = flow.for_each(async move |payment| {
        tally.handle(payment.partition(), payment.offset(), &payment, || payment.header("sent-ns"));
        Ok(())
    });
    if argument.as_deref() == Some("--metrics") {
        pipeline = pipeline.serve_metrics(([127, 0, 0, 1], 0).into());
    }
    let pause = Duration::from_millis(if env("RACE_LATENCY") == "1" { 100 } else { 5 });
    let done = async {
        while !tally.done() {
            tokio::time::sleep(pause).await;
        }
    };
    pipeline.run_until(Config::from_env()?, done).await?;
    tally.report();
    Ok(())
}
