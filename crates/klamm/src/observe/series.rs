//! Keeps the recorder's handles, so that only the first write to a series builds its labels and describes it.

use std::collections::BTreeMap;

use metrics::{Counter, Gauge, Label, counter, describe_counter, describe_gauge, gauge};

/// A name and its help text.
type Metric = (&'static str, &'static str);
/// One more label, whose value comes from a closed set.
type Extra = Option<(&'static str, &'static str)>;

/// What the present recorder has been given, with that recorder's address: all the identity that the facade offers.
pub(super) struct Recorded<T>(Option<(usize, T)>);

impl<T> Default for Recorded<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Recorded<T> {
    /// A recorder that was installed since the last call gets every series anew, with the totals since the start.
    pub fn write(&mut self, new: impl FnOnce() -> T, write: impl FnOnce(&mut T)) {
        metrics::with_recorder(|recorder| {
            let address = std::ptr::from_ref(recorder).cast::<()>().addr();
            self.0.take_if(|(known, _)| *known != address);
            // Pinned, so that one installed during this call is not given some totals now and all of them later.
            metrics::with_local_recorder(recorder, || write(&mut self.0.get_or_insert_with(|| (address, new())).1));
        });
    }
}

/// The series that share their first labels.
///
/// A value that has not changed is written too. A recorder may evict an idle series, which would orphan its handle.
pub(super) struct Series {
    labels: Vec<Label>,
    /// Each with its last total, since counters take differences.
    counters: BTreeMap<(&'static str, Extra), (Counter, u64)>,
    gauges: BTreeMap<(&'static str, Extra), Gauge>,
}

impl Series {
    pub fn new(labels: &[(&'static str, &str)]) -> Self {
        let labels = labels.iter().map(|&(name, value)| Label::new(name, value.to_owned())).collect();
        Self { labels, counters: BTreeMap::new(), gauges: BTreeMap::new() }
    }

    /// Raises a counter to `total`.
    pub fn total(&mut self, (name, help): Metric, extra: Extra, total: u64) {
        let (counter, before) = self.counters.entry((name, extra)).or_insert_with(|| {
            describe_counter!(name, help);
            (counter!(name, joined(&self.labels, extra)), 0)
        });
        counter.increment(total.saturating_sub(*before));
        *before = total.max(*before);
    }

    /// Sets a gauge.
    pub fn level(&mut self, (name, help): Metric, extra: Extra, level: f64) {
        let gauge = self.gauges.entry((name, extra)).or_insert_with(|| {
            describe_gauge!(name, help);
            gauge!(name, joined(&self.labels, extra))
        });
        gauge.set(level);
    }
}

fn joined(labels: &[Label], extra: Extra) -> Vec<Label> {
    labels.iter().cloned().chain(extra.map(|(name, value)| Label::new(name, value))).collect()
}
