//! Who waits to hear of each record, for a queue whose records are given up after a time. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::backlog::Backlog;
use super::slip::{Fate, Receipt, Slip, Undelivered, Unheard, Written};
use crate::error::{Error, ErrorKind};

/// What a record takes here, if it shares its run with one other.
pub(super) const RECEIPT_BYTES: usize = 160;

const RUN_RECORDS: i64 = u64::BITS as i64;
/// The deadlines of a run lie within this time, and the last counts for all.
const RUN_TIME: Duration = Duration::from_millis(10);

/// Records that follow one another in a backlog. Each has a bit in the masks.
struct Run {
    slip: Arc<Slip>,
    /// How many records had been queued with its first.
    number: u64,
    deadline: Instant,
    takes_deadlines_until: Instant,
    /// The bit of its last record.
    last: u64,
    /// Those that are in the backlog, and those that have yet to have their outcome.
    queued: u64,
    open: u64,
    /// Those in a batch that has its sequence, from which nothing can be taken out.
    sealed: u64,
    /// Those of which an earlier batch may have been appended.
    in_doubt: u64,
}

/// A record's tag is its run's key and its place there.
#[derive(Default)]
pub(super) struct Receipts {
    runs: Slab<Run>,
    pub queued: u64,
    pub written: u64,
    pub failed: u64,
    pub unheard: Unheard,
}

#[inline]
fn locate(tag: i64) -> (usize, u64) {
    ((tag / RUN_RECORDS) as usize, 1 << (tag % RUN_RECORDS))
}

/// Each run's key, with the mask of its records among these.
fn by_run(tags: impl Iterator<Item = i64>) -> impl Iterator<Item = (usize, u64)> {
    let mut places = tags.map(locate).peekable();
    std::iter::from_fn(move || {
        let (key, mut mask) = places.next()?;
        while let Some((_, bit)) = places.next_if(|(next, _)| *next == key) {
            mask |= bit;
        }
        Some((key, mask))
    })
}

impl Receipts {
    /// Gives the tag and the receipt of the record that goes behind the one tagged `before`.
    #[inline]
    pub fn add(&mut self, before: Option<i64>, deadline: Instant) -> (i64, Receipt) {
        self.queued += 1;
        let goes_on = |before: &i64| {
            let (key, bit) = locate(*before);
            let run = &self.runs[key];
            bit == run.last && bit << 1 != 0 && deadline <= run.takes_deadlines_until
        };
        let tag = match before.filter(goes_on) {
            Some(before) => before + 1,
            None => self.runs.insert(Run::new(self.queued, deadline)) as i64 * RUN_RECORDS,
        };
        let (key, bit) = locate(tag);
        let run = &mut self.runs[key];
        run.deadline = run.deadline.max(deadline);
        run.last = bit;
        run.queued |= bit;
        run.open |= bit;
        (tag, run.slip.receipt(bit))
    }

    pub fn seal(&mut self, tags: impl Iterator<Item = i64>) {
        by_run(tags).for_each(|(key, mask)| self.runs[key].sealed |= mask);
    }

    pub fn unseal(&mut self, backlog: &Backlog, is_in_doubt: bool) {
        for (key, _) in by_run(backlog.tags()) {
            let run = &mut self.runs[key];
            match std::mem::take(&mut run.sealed) {
                0 => return,
                sealed if is_in_doubt => run.in_doubt |= sealed,
                _ => {}
            }
        }
    }

    /// These records are at consecutive offsets from `first`'s.
    pub fn acknowledge(&mut self, tags: impl Iterator<Item = i64>, mut first: Written) {
        for (key, mask) in by_run(tags) {
            let run = &mut self.runs[key];
            self.written += u64::from((run.open & mask).count_ones());
            run.open &= !mask;
            run.slip.acknowledge(mask, first);
            first = first.after(mask);
            self.remove(key, mask);
        }
    }

    /// Tells the record's sender. It keeps its place here until it leaves its backlog.
    pub fn fail(&mut self, tag: i64, error: &Error, fate: Fate) {
        let (key, bit) = locate(tag);
        let run = &mut self.runs[key];
        if run.open & bit != 0 {
            run.open &= !bit;
            let is_in_doubt = run.in_doubt & bit != 0 || (run.sealed & bit != 0 && fate != Fate::Refused);
            let fate = if is_in_doubt { Fate::InDoubt } else { fate };
            self.failed += 1;
            run.slip.fail(bit, Undelivered { error: error.clone(), fate }, &self.unheard);
        }
    }

    /// Gives up the backlog's records that are due by then, or all of them. It returns the bytes that this frees.
    pub fn give_up(&mut self, backlog: &mut Backlog, due: Option<Instant>, error: impl FnOnce() -> Error) -> usize {
        let is_due = |tag: &i64| due.is_none_or(|due| self.runs[locate(*tag).0].deadline <= due);
        let mut tags: BTreeSet<i64> = backlog.tags().take_while(is_due).collect();
        if tags.is_empty() {
            return 0;
        }
        let error = error();
        tags.iter().for_each(|tag| self.fail(*tag, &error, Fate::Unsent));
        tags.retain(|tag| self.runs[locate(*tag).0].sealed & locate(*tag).1 == 0);
        by_run(tags.iter().copied()).for_each(|(key, mask)| self.remove(key, mask));
        backlog.extract(|tag| tags.contains(&tag)).cost() + tags.len() * RECEIPT_BYTES
    }

    /// Whether each record up to the one with this number has had its outcome, and the rest of its run.
    pub fn has_settled<K>(&self, backlogs: &BTreeMap<K, Backlog>, number: u64) -> bool {
        backlogs.values().all(|backlog| {
            let mut runs = by_run(backlog.tags()).map(|(key, _)| &self.runs[key]);
            runs.find(|run| run.open != 0).is_none_or(|first| first.number > number)
        })
    }

    /// These records have left their backlog.
    fn remove(&mut self, key: usize, mask: u64) {
        let run = &mut self.runs[key];
        run.queued &= !mask;
        run.sealed &= !mask;
        if run.queued == 0 {
            self.runs.remove(key);
        }
    }
}

impl Run {
    fn new(number: u64, deadline: Instant) -> Self {
        let takes_deadlines_until = deadline + RUN_TIME;
        Self {
            slip: Arc::default(),
            number,
            deadline,
            takes_deadlines_until,
            last: 0,
            queued: 0,
            open: 0,
            sealed: 0,
            in_doubt: 0,
        }
    }
}

impl Drop for Receipts {
    fn drop(&mut self) {
        let error = Error::new(ErrorKind::Closed, "the producer's task has stopped");
        for key in Vec::from_iter(self.runs.iter().map(|(key, _)| key as i64)) {
            (0..RUN_RECORDS).for_each(|index| self.fail(key * RUN_RECORDS + index, &error, Fate::InDoubt));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::produce::Outgoing;

    #[test]
    fn each_record_hears_its_own_outcome_or_is_counted_as_unheard() {
        let start = Instant::now();
        let error = Error::new(ErrorKind::Network, "late");
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut receipts = Receipts::default();
            let mut backlog = Backlog::default();
            // Each record's receipt, and its outcome once it has one.
            let mut sent: Vec<(Option<Receipt>, Option<_>)> = Vec::new();
            let mut offset = 0;
            for round in 0..8 {
                let deadline = start + Duration::from_secs(round / 2);
                for _ in 0..random.usize(..150) {
                    let (tag, receipt) = receipts.add(backlog.last_tag(), deadline);
                    backlog.push(&Outgoing { timestamp: sent.len() as i64, ..Outgoing::default() }, tag);
                    sent.push((random.bool().then_some(receipt), None));
                }
                let queued = Vec::from_iter(backlog.records().map(|(number, _)| number as usize));
                let count = random.usize(..=queued.len());
                receipts.seal(backlog.tags().take(count));
                if random.u8(..3) == 0 {
                    receipts.give_up(&mut backlog, Some(deadline), || error.clone());
                    for (place, number) in queued.iter().enumerate() {
                        sent[*number].1 = Some(Err(if place < count { Fate::InDoubt } else { Fate::Unsent }));
                    }
                }
                receipts.acknowledge(backlog.tags().take(count), Written { partition: 0, offset });
                backlog.pop(count, None);
                for number in &queued[..count] {
                    sent[*number].1.get_or_insert(Ok(offset));
                    offset += 1;
                }
            }
            assert!(receipts.runs.len() <= backlog.tags().count(), "seed {seed}");
            let mut unheard = 0;
            for (receipt, expected) in sent {
                match receipt.filter(|_| random.bool()).map(FutureExt::now_or_never) {
                    Some(heard) => assert_eq!(
                        heard.map(|it| it.map(|it| it.offset).map_err(|it| it.fate)),
                        expected,
                        "seed {seed}"
                    ),
                    None => unheard += u64::from(matches!(expected, Some(Err(_)))),
                }
            }
            assert_eq!(receipts.unheard.lock().as_ref().map_or(0, |(count, _)| *count), unheard, "seed {seed}");
        }
    }
}
