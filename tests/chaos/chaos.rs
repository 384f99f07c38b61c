//! Consumer processes on Apache Kafka, under faults and at scale. `tests/chaos/run` starts this.

mod balance;
mod books;
mod consumer;
mod fleet;
mod once;
mod scale;
mod source;
mod storm;
mod witness;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

const PORT: u16 = 28092;
/// How long anything may take while there are no faults, such as a group to form or to catch up.
const PATIENCE: Duration = Duration::from_secs(300);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = |index: usize, default: u32| {
        let parse = |text: &String| text.parse().ok().filter(|n| *n > 0).with_context(|| format!("{text} is no count"));
        arguments.get(index).map_or(Ok(default), parse)
    };
    let has_passed = match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [mode @ ("chaos" | "once" | "state" | "keys"), ..] => {
            storm::run(number(1, 1_000_000)?, Duration::from_secs(number(2, 600)?.into()), mode).await?
        }
        ["scale", ..] => scale::run(number(1, 1000)?.try_into()?).await?,
        ["consume", topic, dir, work_ms] => return consumer::run(topic, dir.as_ref(), work_ms.parse()?).await,
        _ => bail!("run this through tests/chaos/run"),
    };
    ensure!(has_passed, "FAILED");
    println!("passed");
    Ok(())
}

/// Prints whether `bytes` are within `limit`, and returns that.
fn is_within(what: &str, bytes: usize, limit: usize) -> bool {
    let verdict = if bytes <= limit { "within" } else { "FAILED: over" };
    println!("{what}: {}, {verdict} the limit of {}", mib(bytes), mib(limit));
    bytes <= limit
}

fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
