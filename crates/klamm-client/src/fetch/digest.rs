//! Turns one partition's part of a fetch answer into queue entries: whole batches, less markers and aborted records.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use super::event::Event;
use super::queue::{Entry, Item};
use crate::batch::{self, RawBatch};
use crate::engine::Fetched;
use crate::error::{Error, Result};
use crate::partition::Position;

/// Batches smaller than this share an allocation, so that a topic of one-record batches costs little each.
const RUN_BYTES: usize = 8 << 10;

/// A marker holds one record of a few bytes.
const MARKER_BYTES: usize = 64 << 10;

/// After its version, a marker's key has its type.
const ABORT: [u8; 2] = [0, 0];

pub(super) struct Digest {
    pub entries: Vec<Entry>,
    pub next: Position,
    pub largest_batch: usize,
    pub log_start: Option<i64>,
    pub end: Option<i64>,
    pub hides_records: bool,
    pub referral: Option<i32>,
    /// Why the batch at `next` cannot be read.
    pub error: Option<Error>,
}

/// Batches are copied out, so that no reader, however slow, keeps the whole answer alive.
pub(super) fn digest(fetched: Fetched, position: Position) -> Digest {
    let Fetched { records, aborted, log_start, end, hides_records, referral } = fetched;
    let mut digest = Digest {
        entries: Vec::new(),
        next: position,
        largest_batch: 0,
        log_start,
        end,
        hides_records,
        referral,
        error: None,
    };
    let mut transactions = Transactions::new(aborted);
    let (mut run, mut run_from) = (0..0, position);
    for batch in batch::split(records.clone()) {
        let (batch, wanted) = match batch.and_then(|batch| Ok((transactions.admit(&batch)?, batch))) {
            Ok((wanted, batch)) => (batch, wanted),
            Err(error) => {
                digest.error = Some(error);
                break;
            }
        };
        let (size, after) =
            (batch.bytes().len(), Position { offset: batch.next_offset(), epoch: batch.leader_epoch() });
        let fresh = after.offset > digest.next.offset;
        digest.largest_batch = digest.largest_batch.max(size);
        if !(wanted && fresh) || run.len() + size > RUN_BYTES {
            digest.push_run(&records, &mut run, run_from);
        }
        if run.is_empty() {
            run_from = digest.next;
        }
        run.end += size;
        if wanted && fresh {
            digest.next = after;
            continue;
        }
        // Nobody will open this batch, and a flipped bit must not be why it is passed over.
        run.start = run.end;
        digest.error = batch.verify().err();
        if digest.error.is_some() {
            break;
        }
        if fresh {
            digest.advance(after);
        }
    }
    digest.push_run(&records, &mut run, run_from);
    digest
}

impl Digest {
    fn push_run(&mut self, records: &[u8], run: &mut Range<usize>, from: Position) {
        if run.start < run.end {
            self.entries.push(Entry { from, item: Item::Run(Bytes::copy_from_slice(&records[run.clone()])) });
            run.start = run.end;
        }
    }

    fn advance(&mut self, to: Position) {
        match self.entries.last_mut() {
            Some(Entry { item: Item::Event(Event::Advanced(last)), .. }) => *last = to,
            _ => self.entries.push(Entry { from: self.next, item: Item::Event(Event::Advanced(to)) }),
        }
        self.next = to;
    }
}

/// Follows the aborted transactions through one answer.
struct Transactions {
    /// First offset and producer id, the earliest last.
    coming: Vec<(i64, i64)>,
    aborting: BTreeSet<i64>,
}

impl Transactions {
    fn new(mut coming: Vec<(i64, i64)>) -> Self {
        coming.sort_unstable_by(|a, b| b.cmp(a));
        Self { coming, aborting: BTreeSet::new() }
    }

    /// Whether the batch holds records for a reader.
    fn admit(&mut self, batch: &RawBatch) -> Result<bool> {
        while let Some((_, producer)) = self.coming.pop_if(|(first, _)| *first < batch.next_offset()) {
            self.aborting.insert(producer);
        }
        let header = batch.header();
        let aborting = self.aborting.contains(&header.sequence.producer_id);
        if header.control && aborting && is_abort(batch)? {
            self.aborting.remove(&header.sequence.producer_id);
        }
        Ok(!(header.control || (header.transactional && aborting) || batch.count() == 0))
    }
}

fn is_abort(marker: &RawBatch) -> Result<bool> {
    let marker = marker.open(MARKER_BYTES)?;
    let record = marker.records().next().transpose()?;
    Ok(record.and_then(|record| record.key?.get(2..4)) == Some(&ABORT))
}
