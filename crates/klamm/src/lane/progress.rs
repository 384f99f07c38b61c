//! How far a lane has come, and what became of its records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use klamm_client::partition::Position;
use parking_lot::Mutex;

/// In a flood, a lane logs one dead letter of each reason in this time, and the first of each cause.
const LOG_INTERVAL_MS: u64 = 10_000;
/// Past this many, the errors of one flood hold text that differs for each record.
const MAX_CAUSES: usize = 16;
/// Errors that agree this far have one cause.
const CAUSE_WORDS: usize = 8;
const CAUSE_BYTES: usize = 80;

/// Only the lane's own task writes here, so counting takes no atomic addition. The alignment gives it a cache line.
#[repr(align(128))]
pub(crate) struct Progress {
    /// Every record before this offset is settled, or will be when its copy or output is acknowledged.
    passed: AtomicI64,
    /// The leader epochs of the batches read, each with the offset at which it begins.
    epochs: Mutex<VecDeque<Position>>,
    pub handled: Counter,
    pub dropped: Counter,
    pub parked: Counter,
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

impl Progress {
    pub fn new(start: Position) -> Self {
        Self {
            passed: start.offset.into(),
            epochs: Mutex::new([Position { offset: i64::MIN, epoch: start.epoch }].into()),
            handled: Counter::default(),
            dropped: Counter::default(),
            parked: Counter::default(),
            expired: Counter::default(),
            dead_letters: Mutex::default(),
        }
    }

    /// Whoever sees the new offset also sees the writes that were queued before it.
    #[inline]
    pub fn pass(&self, offset: i64) {
        if offset > self.passed.load(Relaxed) {
            self.passed.store(offset, Release);
        }
    }

    pub fn passed(&self) -> i64 {
        self.passed.load(Acquire)
    }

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

    /// The records from `offset` on were written in this leader epoch.
    pub fn note_epoch(&self, offset: i64, epoch: i32) {
        let mut epochs = self.epochs.lock();
        if epochs.back().is_none_or(|last| last.epoch != epoch && last.offset < offset) {
            epochs.push_back(Position { offset, epoch });
        }
    }

    /// `offset`, with the epoch of the record before it.
    pub fn position(&self, offset: i64) -> Position {
        let epoch = self.epochs.lock().iter().rfind(|begins| begins.offset < offset).map_or(-1, |begins| begins.epoch);
        Position { offset, epoch }
    }

    /// No position before `offset` will be asked for again.
    pub fn forget_before(&self, offset: i64) {
        let mut epochs = self.epochs.lock();
        while epochs.get(1).is_some_and(|next| next.offset < offset) {
            epochs.pop_front();
        }
    }
}

/// A hash of an error's first words, without those that have a digit, as ids and amounts do.
fn cause_of(error: &[u8]) -> u64 {
    let mix = |hash: u64, byte: &u8| hash.rotate_left(5) ^ u64::from(*byte);
    let start = &error[..error.len().min(CAUSE_BYTES)];
    let words = start.split(|byte| *byte == b' ').take(CAUSE_WORDS).filter(|word| !word.iter().any(u8::is_ascii_digit));
    words.flatten().fold(0, mix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_letter_of_each_cause_is_logged_and_the_others_are_counted() {
        let progress = Progress::new(Position::at(0));
        let count = |error: &str, now_ms| progress.count_dead_letter("rejected", error.as_bytes(), now_ms);
        let errors = ["no account a-1", "no account a-22", "amount must be positive", "no account a-3"];
        assert_eq!(errors.map(|error| count(error, 0)), [Some(0), None, Some(1), None]);
        assert_eq!(count("no account a-4", 10_000), Some(1));
    }

    #[test]
    fn a_position_carries_the_epoch_of_the_record_before_it() {
        let progress = Progress::new(Position { offset: 10, epoch: 2 });
        progress.note_epoch(10, 3);
        progress.note_epoch(20, 5);
        progress.note_epoch(10, 3);
        let epochs = || [10, 11, 20, 21].map(|offset| progress.position(offset).epoch);
        assert_eq!(epochs(), [2, 3, 3, 5]);
        progress.forget_before(20);
        assert_eq!(epochs()[2..], [3, 5]);
    }
}
