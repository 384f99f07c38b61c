//! What has become of one feed's records.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

/// In a flood, a feed logs one dead letter of each reason in this time, and the first of each cause.
const LOG_INTERVAL_MS: u64 = 10_000;
/// Past this many, the errors of one flood hold text that differs for each record.
const MAX_CAUSES: usize = 16;
/// Errors that agree this far have one cause.
const CAUSE_WORDS: usize = 8;
const CAUSE_BYTES: usize = 80;

/// Only the feed's own task writes here, so counting takes no atomic addition. The alignment gives it a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub handled: Counter,
    /// Those of `handled` whose output was then refused.
    pub refused: Counter,
    pub dropped: Counter,
    pub parked: Counter,
    pub deferred: Counter,
    pub expired: Counter,
    dead_letters: Mutex<BTreeMap<&'static str, Letters>>,
}

/// The dead letters of one reason.
#[derive(Default)]
struct Letters {
    count: u64,
    /// The count and the time at the last one that was logged.
    logged: Option<(u64, i64)>,
    /// The causes that were logged in this flood, and when its last letter came.
    causes: Vec<u64>,
    last_ms: i64,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.store(self.get() + count, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Counters {
    /// If this one should be logged, returns how many were not since the last that was.
    pub fn count_dead_letter(&self, reason: &'static str, error: &[u8], now_ms: i64) -> Option<u64> {
        let mut all = self.dead_letters.lock();
        let letters = all.entry(reason).or_default();
        letters.count += 1;
        if std::mem::replace(&mut letters.last_ms, now_ms).abs_diff(now_ms) >= LOG_INTERVAL_MS {
            letters.causes.clear();
        }
        let cause = cause_of(error);
        if letters.causes.len() < MAX_CAUSES && !letters.causes.contains(&cause) {
            letters.causes.push(cause);
        } else if letters.logged.is_some_and(|(_, at)| now_ms.abs_diff(at) < LOG_INTERVAL_MS) {
            return None;
        }
        let before = letters.logged.replace((letters.count, now_ms)).map_or(0, |(count, _)| count);
        Some(letters.count - before - 1)
    }

    pub fn dead_letters(&self) -> BTreeMap<&'static str, u64> {
        self.dead_letters.lock().iter().map(|(reason, letters)| (*reason, letters.count)).collect()
    }
}

/// A hash of an error's first words, without those that have a digit, as ids and amounts do.
fn cause_of(error: &[u8]) -> u64 {
    let (mut kept, mut hash, mut has_digit, mut words) = (0u64, 0u64, false, 0);
    for &byte in &error[..error.len().min(CAUSE_BYTES)] {
        if byte != b' ' {
            has_digit |= byte.is_ascii_digit();
            hash = hash.rotate_left(5) ^ u64::from(byte);
            continue;
        }
        kept = if has_digit { kept } else { hash };
        (hash, has_digit, words) = (kept, false, words + 1);
        if words == CAUSE_WORDS {
            break;
        }
    }
    if has_digit { kept } else { hash }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_letter_of_each_cause_is_logged_and_the_others_are_counted() {
        let counters = Counters::default();
        let count = |error: &str, now_ms| counters.count_dead_letter("rejected", error.as_bytes(), now_ms);
        let errors = ["no account a-1", "no account a-22", "amount must be positive", "no account a-3"];
        assert_eq!(errors.map(|error| count(error, 0)), [Some(0), None, Some(1), None]);
        assert_eq!(count("no account a-4", 10_000), Some(1));
    }
}
