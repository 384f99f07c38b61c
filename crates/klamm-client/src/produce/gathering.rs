//! When a broker's next request waits for more records. No I/O.
//!
//! A broker pays about as much for a batch as for several hundred records in it. So a stream that is large, and that
//! nobody awaits record by record, goes in fewer requests. Anything else goes at once.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::budget::Pool;

/// From one request to the next. A broker that takes longer to answer is not waited for at all.
const INTERVAL: Duration = Duration::from_millis(20);
/// A request of this size shows a large stream, if more came meanwhile.
const LARGE_BYTES: usize = 32 << 10;
/// This much is worth a request.
const ENOUGH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Gathering {
    until: BTreeMap<i32, Instant>,
}

impl Gathering {
    /// A request of this size has been answered, and more has come for its partitions.
    pub fn begin(&mut self, broker: i32, sent: Instant, bytes: usize, pool: &Pool) {
        if bytes.min(pool.used()) >= LARGE_BYTES {
            self.until.insert(broker, sent + INTERVAL);
        }
    }

    pub fn end(&mut self) {
        self.until.clear();
    }

    /// Ends the waits that are over, and says when to look again if any is left.
    pub fn review(&mut self, now: Instant, pool: &Pool) -> Option<Instant> {
        let has_enough = pool.used() >= ENOUGH_BYTES.min(pool.capacity() / 3);
        self.until.retain(|_, until| *until > now && !has_enough);
        // Nothing tells the task when the pool fills.
        self.until.values().min().map(|until| (*until).min(now + INTERVAL / 5))
    }

    pub fn holds(&self, broker: i32) -> bool {
        self.until.contains_key(&broker)
    }
}
