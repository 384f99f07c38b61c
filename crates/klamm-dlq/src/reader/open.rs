//! A decompressed batch, and what has been learnt of its records ahead of their turn.

use std::iter::Enumerate;
use std::sync::Arc;
use std::vec::IntoIter;

use klamm_client::batch::{Batch, Cursor, RawBatch, Slot};
use klamm_client::budget::{Lease, Pool};
use klamm_client::error::Result;

use super::note::{Note, Study};

/// Notes can be larger than their records, so a batch's further ones get none.
const MOST_NOTES: usize = 8192;

pub(super) struct OpenBatch<N> {
    pub batch: Arc<Batch>,
    pub next_offset: i64,
    /// The records before the cursor that have yet to be taken, each with the index of its note.
    studied: Enumerate<IntoIter<Slot>>,
    notes: Arc<Vec<N>>,
    cursor: Cursor,
    pub lease: Lease,
}

impl<N: Study> OpenBatch<N> {
    pub fn new(raw: &RawBatch, limit: usize, pool: &Pool) -> Result<Self> {
        let batch = raw.open(limit)?;
        Ok(Self {
            next_offset: raw.next_offset(),
            studied: Default::default(),
            notes: Arc::default(),
            cursor: batch.cursor(),
            lease: pool.charge(batch.size()),
            batch: Arc::new(batch),
        })
    }

    /// It stops before a malformed record, which [`next`](Self::next) reports in its turn.
    pub fn studied(mut self) -> Self {
        let count = self.cursor.left().min(MOST_NOTES);
        let mut slots = Vec::with_capacity(count);
        let mut notes = Vec::with_capacity(count);
        while notes.len() < MOST_NOTES
            && let Some(slot) = self.batch.next_whole(&mut self.cursor)
        {
            notes.push(N::of(self.batch.record(&slot), notes.last()));
            slots.push(slot);
        }
        // By what was reserved, since a malformed batch may declare more records than it has.
        self.lease.grow(count * (size_of::<Slot>() + size_of::<N>()));
        Self { studied: slots.into_iter().enumerate(), notes: Arc::new(notes), ..self }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<(Slot, Option<Note<N>>)>> {
        match self.studied.next() {
            Some((index, slot)) => Ok(Some((slot, Some(Note { all: self.notes.clone(), index })))),
            None => Ok(self.batch.next(&mut self.cursor).transpose()?.map(|slot| (slot, None))),
        }
    }
}

#[cfg(test)]
mod tests {
    use klamm_client::batch::{BatchBuilder, Compression, HEADER_BYTES, Headers, RecordRef, split};
    use klamm_client::budget::Budget;

    use super::*;

    impl Study for i64 {
        fn of(record: RecordRef<'_>, _: Option<&Self>) -> Self {
            record.timestamp
        }
    }

    #[test]
    fn each_record_comes_once_with_its_own_note_or_past_the_limit_with_none() {
        let count = MOST_NOTES as i64 + 3;
        let mut builder = BatchBuilder::new();
        (0..count).for_each(|time| builder.push(time, None, None, Headers::default()));
        let budget = Budget::new(1 << 20);
        let open = OpenBatch::<i64>::new(&builder.finish(Compression::Lz4), usize::MAX, budget.opened()).unwrap();
        let mut open = open.studied();
        assert!(budget.used() > open.batch.size() + MOST_NOTES * size_of::<Slot>());

        let taken = Vec::from_iter(
            std::iter::from_fn(|| open.next().unwrap()).map(|(slot, note)| (slot.offset, note.map(|it| *it))),
        );
        assert_eq!(taken, Vec::from_iter((0..count).map(|it| (it, (it < MOST_NOTES as i64).then_some(it)))));
    }

    #[test]
    fn a_batch_that_declares_records_which_it_lacks_is_charged_for_their_notes_and_fails_in_its_turn() {
        let mut builder = BatchBuilder::new();
        builder.push(7, None, None, Headers::default());
        let mut bytes = builder.finish(Compression::None).bytes().to_vec();
        bytes[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&1000_i32.to_be_bytes());
        let raw = split(bytes.into()).next().unwrap().unwrap();
        let raw = raw.clone().with_header(raw.header());
        let budget = Budget::new(1 << 20);
        let mut open = OpenBatch::<i64>::new(&raw, usize::MAX, budget.opened()).unwrap().studied();
        assert_eq!(budget.used(), open.batch.size() + 1000 * (size_of::<Slot>() + size_of::<i64>()));
        assert_eq!(open.next().unwrap().and_then(|(_, note)| note).map(|it| *it), Some(7));
        assert!(open.next().err().unwrap().to_string().contains("record 2 of 1000 is malformed"));
    }
}
