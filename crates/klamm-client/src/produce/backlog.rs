//! One writer's records for one partition, in order.

use std::collections::VecDeque;

use super::outgoing::Outgoing;
use crate::batch::Packed;

/// Records are copied into chunks of this size, so that memory is taken and returned in steps, and never moved.
const CHUNK_BYTES: usize = 64 << 10;

/// No chunk is spent.
#[derive(Default)]
pub(super) struct Backlog(VecDeque<Chunk>);

struct Chunk {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// How many of the entries have been popped.
    popped: usize,
}

/// A record lies from where the one before it ends.
struct Entry {
    timestamp: i64,
    tag: i64,
    end: usize,
}

impl Chunk {
    fn live(&self) -> &[Entry] {
        &self.entries[self.popped..]
    }

    /// Where the first record that is not popped lies.
    fn start(&self) -> usize {
        self.entries[..self.popped].last().map_or(0, |entry| entry.end)
    }

    fn cost(&self) -> usize {
        size_of_val(self.live()) + self.bytes.len() - self.start()
    }

    fn records(&self) -> impl Iterator<Item = (&Entry, Packed<'_>)> {
        let mut start = self.start();
        self.live()
            .iter()
            .map(move |entry| (entry, Packed(&self.bytes[std::mem::replace(&mut start, entry.end)..entry.end])))
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies a record in, and returns the bytes that it costs.
    #[inline]
    pub(super) fn push(&mut self, record: &Outgoing<'_>, tag: i64) -> usize {
        let Outgoing { timestamp, key, value, headers, optional_headers } = *record;
        let fields =
            [key.unwrap_or_default(), value.unwrap_or_default(), headers.encoded(), optional_headers.encoded()];
        let most = Packed::OVERHEAD + fields.map(<[u8]>::len).iter().sum::<usize>();
        self.add(timestamp, tag, most, |out| Packed::write(out, key, value, headers, optional_headers))
    }

    /// `write` appends up to `most` bytes.
    #[inline]
    fn add(&mut self, timestamp: i64, tag: i64, most: usize, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let chunk = match self.0.back_mut() {
            Some(chunk) if chunk.bytes.len() + most <= CHUNK_BYTES && chunk.entries.len() < CHUNK_BYTES / 16 => chunk,
            // A backlog that has filled one chunk will fill the next.
            last => {
                let capacity = if last.is_some() {
                    CHUNK_BYTES.max(most)
                } else {
                    most.next_power_of_two().min(CHUNK_BYTES).max(most)
                };
                let entries = Vec::with_capacity(last.map_or(0, |last| last.entries.len() + last.entries.len() / 16));
                self.0.push_back_mut(Chunk { bytes: Vec::with_capacity(capacity), entries, popped: 0 })
            }
        };
        let start = chunk.bytes.len();
        write(&mut chunk.bytes);
        chunk.entries.push(Entry { timestamp, tag, end: chunk.bytes.len() });
        size_of::<Entry>() + chunk.bytes.len() - start
    }

    /// Removes the first `count` records, and returns the bytes that they cost. Chunks that are spent go to `kept`.
    pub(super) fn pop(&mut self, mut count: usize, mut kept: Option<&mut Self>) -> usize {
        let mut cost = 0;
        while count > 0
            && let Some(chunk) = self.0.front_mut()
        {
            let here = count.min(chunk.live().len());
            let before = chunk.cost();
            chunk.popped += here;
            cost += before - chunk.cost();
            count -= here;
            if let (Some(spent), Some(kept)) = (self.0.pop_front_if(|chunk| chunk.live().is_empty()), &mut kept) {
                kept.0.push_back(Chunk { popped: 0, ..spent });
            }
        }
        cost
    }

    /// Has the records back that were popped into `kept`.
    pub(super) fn restore(&mut self, mut kept: Self) {
        self.0.iter_mut().take(1).for_each(|first| first.popped = 0);
        kept.0.append(&mut self.0);
        *self = kept;
    }

    /// Takes out the records whose tag is `wanted`. Only a chunk that has others too is copied.
    pub(super) fn extract(&mut self, wanted: impl Fn(i64) -> bool) -> Self {
        let mut taken = Self::default();
        for chunk in std::mem::take(&mut self.0) {
            match chunk.live().iter().filter(|entry| wanted(entry.tag)).count() {
                0 => self.0.push_back(chunk),
                all if all == chunk.live().len() => taken.0.push_back(chunk),
                _ => chunk.records().for_each(|(entry, Packed(bytes))| {
                    let into = if wanted(entry.tag) { &mut taken } else { &mut *self };
                    into.add(entry.timestamp, entry.tag, bytes.len(), |out| out.extend_from_slice(bytes));
                }),
            }
        }
        taken
    }

    pub(super) fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// The bytes that all of its records cost.
    pub(super) fn cost(&self) -> usize {
        self.0.iter().map(Chunk::cost).sum()
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(Chunk::live).map(|entry| entry.tag)
    }

    #[inline]
    pub(super) fn last_tag(&self) -> Option<i64> {
        Some(self.0.back()?.entries.last()?.tag)
    }

    pub(super) fn lowest_tag(&self) -> Option<i64> {
        self.tags().min()
    }

    /// Each with its timestamp.
    pub(super) fn records(&self) -> impl Iterator<Item = (i64, Packed<'_>)> {
        self.0.iter().flat_map(Chunk::records).map(|(entry, packed)| (entry.timestamp, packed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, Compression};

    #[test]
    fn what_is_extracted_popped_and_restored_keeps_its_order_and_its_bytes() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sent: Vec<_> = (0..random.usize(1..60))
                .map(|_| (random.i64(0..20), random.bool().then(|| vec![random.u8(..); random.usize(..9000)])))
                .collect();
            let mut backlog = Backlog::default();
            let mut cost = 0;
            for (tag, value) in &sent {
                cost +=
                    backlog.push(&Outgoing { timestamp: *tag, value: value.as_deref(), ..Outgoing::default() }, *tag);
            }
            let read = |backlog: &Backlog| {
                let mut builder = BatchBuilder::new();
                backlog.records().for_each(|(timestamp, record)| builder.push_body(timestamp, record.body()));
                let batch = builder.finish(Compression::None).open(usize::MAX).unwrap();
                Vec::from_iter(batch.records().map(Result::unwrap).map(|it| (it.timestamp, it.value.map(Vec::from))))
            };
            let before = random.i64(0..22);
            let (early, late): (Vec<_>, Vec<_>) = sent.into_iter().partition(|(tag, _)| *tag < before);

            let mut taken = backlog.extract(|tag| tag < before);
            let mut kept = Backlog::default();
            let count = random.usize(..=early.len());
            let popped = taken.pop(count, Some(&mut kept));
            assert!(read(&taken) == early[count..] && read(&backlog) == late, "seed {seed}");
            assert_eq!(popped + taken.cost() + backlog.cost(), cost, "seed {seed}");
            taken.restore(kept);
            assert!(read(&taken) == early, "seed {seed}");
        }
    }
}
