//! The consumer's pipeline in a run with state. It fails last, after every change.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Store, Windows};
use support::Payment;

/// The variable that says `state` or `keys`.
pub const MODE: &str = "CHAOS_MODE";

/// A record's time is its offset.
pub const WINDOW_OFFSETS: i64 = 2000;

/// Where keys keep their order, a total shows that too.
pub fn add(keeps_order: bool, total: i64, cents: i64) -> i64 {
    (total * if keeps_order { 31 } else { 1 } + cents) % 1_000_000_007
}

/// Each record gives `early PARTITION OFFSET TOTAL`, and each window `final PARTITION START SUM`.
pub fn pipeline(
    flow: Flow<Payment>,
    output: &str,
    keeps_order: bool,
    overloaded: Arc<AtomicBool>,
    broken: Arc<AtomicBool>,
) -> Pipeline {
    let totals = flow.stateful(Store::new("totals", json::<i64>()), move |payment, total| {
        let new = add(keeps_order, total.get().copied().unwrap_or(0), payment.cents);
        total.set(new);
        Ok((payment.cents, new))
    });
    let windows = Windows::tumbling(Duration::from_millis(WINDOW_OFFSETS as u64)).close_when_idle(None).early_results();
    let sums =
        totals.event_time(Record::offset).window(Store::new("sums", json::<(i64, i64)>()), windows, |sum, it| {
            *sum = (sum.0 + it.0, it.1);
            Ok(())
        });
    let lines = sums.try_map(move |it| {
        let is_down = overloaded.load(Relaxed) && (!keeps_order || it.key().is_some_and(|key| key.ends_with(b"7")));
        let is_bad = it.offset() % if keeps_order { 2999 } else { 499 } == 7 && it.redrives() == 0;
        match it.value {
            _ if is_down => Err(Failure::overloaded("busy").for_key()),
            _ if is_bad && broken.load(Relaxed) => Err(Failure::permanent("broken")),
            (sum, _) if it.is_final => Ok(format!("final {} {} {sum}", it.partition(), it.start)),
            (_, total) => Ok(format!("early {} {} {total}", it.partition(), it.offset())),
        }
    });
    let pipeline = lines.produce(output, text());
    if keeps_order { pipeline.keep_key_order() } else { pipeline }
}
