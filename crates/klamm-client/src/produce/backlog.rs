//! One writer's records for one partition, in order.

use std::collections::VecDeque;

use super::outgoing::Outgoing;
use crate::batch::Headers;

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

/// A record's key, value, headers and optional headers lie one after another from `start`.
struct Entry {
    timestamp: i64,
    tag: i64,
    start: usize,
    lengths: [Length; 4],
    header_counts: [u32; 2],
}

/// One more than a field's length, or `None` for a null field. It takes half the room of an `Option<usize>`.
type Length = Option<std::num::NonZeroUsize>;

impl Entry {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.lengths.iter().flatten().map(|length| length.get() - 1).sum::<usize>()
    }
}

impl Chunk {
    fn live(&self) -> &[Entry] {
        &self.entries[self.popped..]
    }

    fn record(&self, entry: &Entry) -> Outgoing<'_> {
        let mut rest = &self.bytes[entry.start..];
        let [key, value, required, optional] = entry.lengths.map(|length| rest.split_off(..length?.get() - 1));
        let [headers, optional_headers] = [(entry.header_counts[0], required), (entry.header_counts[1], optional)]
            .map(|(count, encoded)| Headers::from_wire(count as usize, encoded.unwrap_or_default()));
        Outgoing { timestamp: entry.timestamp, key, value, headers, optional_headers }
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies a record in, and returns the bytes that it costs.
    pub(super) fn push(&mut self, record: &Outgoing<'_>, tag: i64) -> usize {
        let fields =
            [record.key, record.value, Some(record.headers.encoded()), Some(record.optional_headers.encoded())];
        let size: usize = fields.iter().flatten().map(|field| field.len()).sum();
        let chunk = match self.0.back_mut() {
            Some(chunk) if chunk.bytes.len() + size <= CHUNK_BYTES && chunk.entries.len() < CHUNK_BYTES / 16 => chunk,
            // A backlog that has filled one chunk will fill the next.
            last => {
                let capacity = if last.is_some() { CHUNK_BYTES.max(size) } else { size };
                let entries = Vec::with_capacity(last.map_or(0, |last| last.entries.len()));
                self.0.push_back_mut(Chunk { bytes: Vec::with_capacity(capacity), entries, popped: 0 })
            }
        };
        let lengths = fields.map(|field| std::num::NonZeroUsize::new(field?.len() + 1));
        let header_counts = [record.headers.len() as u32, record.optional_headers.len() as u32];
        chunk.entries.push(Entry {
            timestamp: record.timestamp,
            tag,
            start: chunk.bytes.len(),
            lengths,
            header_counts,
        });
        fields.into_iter().flatten().for_each(|field| chunk.bytes.extend_from_slice(field));
        size_of::<Entry>() + size
    }

    /// Removes the first `count` records, and returns the bytes that they cost. Chunks that are spent go to `kept`.
    pub(super) fn pop(&mut self, mut count: usize, mut kept: Option<&mut Self>) -> usize {
        let mut cost = 0;
        while count > 0
            && let Some(chunk) = self.0.front_mut()
        {
            let here = count.min(chunk.live().len());
            cost += chunk.live()[..here].iter().map(Entry::cost).sum::<usize>();
            chunk.popped += here;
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
                _ => chunk.live().iter().for_each(|entry| {
                    if wanted(entry.tag) { &mut taken } else { &mut *self }.push(&chunk.record(entry), entry.tag);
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
        self.entries().map(Entry::cost).sum()
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = i64> {
        self.entries().map(|entry| entry.tag)
    }

    pub(super) fn lowest_tag(&self) -> Option<i64> {
        self.tags().min()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Outgoing<'_>> {
        self.0.iter().flat_map(|chunk| chunk.live().iter().map(|entry| chunk.record(entry)))
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(Chunk::live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let read = |it: &Backlog| Vec::from_iter(it.records().map(|it| (it.timestamp, it.value.map(Vec::from))));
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
