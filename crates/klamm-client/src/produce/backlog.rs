//! One writer's unacknowledged records for one partition, in order.

use std::collections::VecDeque;

use super::outgoing::Outgoing;
use crate::batch::Headers;

/// Records are copied into chunks of this size, so that memory is taken and returned in steps, and never moved.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Backlog(VecDeque<Chunk>);

struct Chunk {
    bytes: Vec<u8>,
    entries: VecDeque<Entry>,
}

/// A record's key, value, headers and optional headers lie one after another from `start`.
struct Entry {
    timestamp: i64,
    tag: i64,
    start: usize,
    lengths: [Option<usize>; 4],
    header_counts: [u32; 2],
}

impl Entry {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.lengths.iter().flatten().sum::<usize>()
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
        let lengths = fields.map(|field| field.map(<[u8]>::len));
        let size: usize = lengths.iter().flatten().sum();
        let chunk = match self.0.back_mut() {
            Some(chunk) if chunk.bytes.len() + size <= CHUNK_BYTES => chunk,
            // A backlog that has filled one chunk will fill the next.
            last => {
                let capacity = if last.is_some() { CHUNK_BYTES.max(size) } else { size };
                self.0.push_back_mut(Chunk { bytes: Vec::with_capacity(capacity), entries: VecDeque::new() })
            }
        };
        let header_counts = [record.headers.len() as u32, record.optional_headers.len() as u32];
        let entry = Entry { timestamp: record.timestamp, tag, start: chunk.bytes.len(), lengths, header_counts };
        fields.into_iter().flatten().for_each(|field| chunk.bytes.extend_from_slice(field));
        chunk.entries.push_back_mut(entry).cost()
    }

    /// Removes the first `count` records, and returns the bytes that they cost.
    pub(super) fn pop(&mut self, mut count: usize) -> usize {
        let mut cost = 0;
        while count > 0
            && let Some(chunk) = self.0.front_mut()
        {
            let here = count.min(chunk.entries.len());
            cost += chunk.entries.drain(..here).map(|entry| entry.cost()).sum::<usize>();
            count -= here;
            self.0.pop_front_if(|chunk| chunk.entries.is_empty());
        }
        cost
    }

    pub(super) fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    pub(super) fn first_tag(&self) -> Option<i64> {
        Some(self.0.front()?.entries.front()?.tag)
    }

    pub(super) fn lowest_tag(&self) -> Option<i64> {
        self.0.iter().flat_map(|chunk| &chunk.entries).map(|entry| entry.tag).min()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Outgoing<'_>> {
        self.0.iter().flat_map(|chunk| {
            chunk.entries.iter().map(|entry| {
                let mut rest = &chunk.bytes[entry.start..];
                let [key, value, required, optional] = entry.lengths.map(|length| rest.split_off(..length?));
                let [headers, optional_headers] =
                    [(entry.header_counts[0], required), (entry.header_counts[1], optional)]
                        .map(|(count, encoded)| Headers::from_wire(count as usize, encoded.unwrap_or_default()));
                Outgoing { timestamp: entry.timestamp, key, value, headers, optional_headers }
            })
        })
    }
}
