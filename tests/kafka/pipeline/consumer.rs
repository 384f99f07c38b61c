//! A pipeline in a process of its own, for tests to signal and kill: `consumer TOPIC GROUP JOURNAL [OPTION ...]`.
//!
//! It appends a line with its process id, the partition and the offset to the journal for each payment that it handles.
//! A payment with the id `abort` aborts the process. The options are `quarantine`, and `by-key`, `batch` or `relay`, which
//! also copies each offset to `TOPIC.copies`, exactly once.

use std::fs::File;
use std::io::Write;
use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use klamm::prelude::*;
use support::Payment;

/// Keeps a backlog going for long enough to be interrupted.
const WORK: Duration = Duration::from_millis(2);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, topic, group, journal, options @ ..] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: consumer TOPIC GROUP JOURNAL [OPTION ...]");
    };
    let has = |option: &str| options.iter().any(|given| given == option);
    let journal = Arc::new(File::options().append(true).open(journal)?);
    let flow = Pipeline::group(group).consume(topic, avro::<Payment>());
    let pipeline = if has("batch") {
        flow.batch(10, WORK).for_each(async move |batch| handle(&journal, &batch).await)
    } else if has("relay") {
        let copies = format!("{topic}.copies");
        let offsets =
            flow.then(async move |payment| handle(&journal, from_ref(&payment)).await.map(|()| payment.offset()));
        offsets.route(move |_| klamm::Route::to(&copies).without_key(), json::<i64>()).exactly_once()
    } else {
        let calls = if has("by-key") { 4 } else { 1 };
        flow.for_each(async move |payment| handle(&journal, &[payment]).await).ordered_by_key(calls)
    };
    Ok(pipeline.quarantine_crashes(has("quarantine")).run(Config::from_env()?).await?)
}

async fn handle(mut journal: &File, payments: &[Record<Payment>]) -> Result<(), Failure> {
    tokio::time::sleep(WORK).await;
    for payment in payments {
        if payment.id == "abort" {
            std::process::abort();
        }
        // One write, so that the lines of two processes do not mix.
        let line = format!("{} {} {}\n", std::process::id(), payment.partition(), payment.offset());
        journal.write_all(line.as_bytes())?;
    }
    Ok(())
}
