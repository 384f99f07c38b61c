//! Times the calls of an ending, but not so many that the clock slows them.

use std::time::Duration;

use metrics::Histogram;
use tokio::time::Instant;

pub(crate) const LATENCY: &str = "klamm_handler_duration_seconds";
/// About one call is timed for each this much of their time, so every call that takes longer is.
const SAMPLE_EVERY: Duration = Duration::from_micros(100);
const MOST_SKIPPED: u128 = 255;

pub(crate) struct Latency {
    histogram: Histogram,
    skip: u8,
}

impl Latency {
    pub fn new(group: &str, topic: &str) -> Self {
        let histogram = metrics::histogram!(LATENCY, "group" => group.to_owned(), "topic" => topic.to_owned());
        Self { histogram, skip: 0 }
    }

    /// Whether the next call is to be timed.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.skip == 0
    }

    /// A call was made and not timed.
    #[inline]
    pub fn pass(&mut self) {
        self.skip = self.skip.saturating_sub(1);
    }

    #[inline]
    pub fn start(&mut self) -> Option<Instant> {
        let began = self.is_due().then(Instant::now);
        self.pass();
        began
    }

    pub fn stop(&mut self, start: Instant) {
        let time = start.elapsed();
        self.histogram.record(time);
        self.skip = (SAMPLE_EVERY.as_nanos() / time.as_nanos().max(1)).min(MOST_SKIPPED) as u8;
    }
}
