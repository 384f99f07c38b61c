//! The records of a topic between offsets known beforehand.
//!
//! On a pipeline's budget, a reader must not keep memory while it waits, since the pipeline would wait with it. So it
//! reads one partition at a time, drops each decompressed batch before it asks for the next, and pauses its feed
//! between batches, which lets the fetcher take back what is buffered. It never waits for room to decompress, since
//! those who fill that pool may be waiting for it.

mod ahead;
mod note;
mod open;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use klamm_client::batch::{Batch, RecordRef, Slot};
use klamm_client::error::{Error as KafkaError, ErrorKind};
use klamm_client::fetch::{Event, Feed};
use klamm_client::partition::{Position, TopicPartition};

use self::ahead::{Ahead, Item};
pub(crate) use self::note::{Note, Study};
use self::open::OpenBatch;
use crate::client::{Client, Extent, offsets_in};
use crate::error::{Error, Result};

/// Partitions read at once where order does not matter: enough to overlap fetches, and little memory.
const WIDTH: usize = 4;

/// Short partitions are opened together up to this many, or this many offsets. Each would otherwise cost a round trip.
const SHORT_WIDTH: usize = 64;
const SHORT_OFFSETS: u64 = 4_096;

/// Longer than an election and a request's time-out together, and than Java's default time-out of a transaction.
const STALL: Duration = Duration::from_secs(90);

/// The reason to pause a feed that nobody is waiting on.
const UNATTENDED: u32 = 1;

/// A record, and the batch that holds its bytes.
#[derive(Clone)]
pub(crate) struct Stored {
    pub partition: i32,
    batch: Arc<Batch>,
    slot: Slot,
}

impl Stored {
    pub fn record(&self) -> RecordRef<'_> {
        self.batch.record(&self.slot)
    }

    pub fn offset(&self) -> i64 {
        self.slot.offset
    }

    pub fn detached(&self) -> Self {
        let (batch, slot) = Batch::single(self.record());
        Self { partition: self.partition, batch: Arc::new(batch), slot }
    }
}

/// How partitions are interleaved. Each is always read in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    OldestFirst,
    Any,
}

/// A record may come with a note `N` that was made of it on another thread.
pub(crate) struct Reader<N = ()> {
    client: Client,
    extent: Extent,
    order: Order,
    unopened: VecDeque<usize>,
    partitions: Vec<Option<PartitionReader<N>>>,
    /// Partitions whose next record is not yet known.
    due: Vec<usize>,
    /// The timestamp of every other partition's next record.
    heads: BinaryHeap<Reverse<(i64, usize)>>,
    /// The offsets that each partition had left when it was last read, and their sum.
    left: Vec<u64>,
    remaining: u64,
    /// Offsets that retention removed before they were reached.
    pub lost: u64,
}

struct PartitionReader<N> {
    feed: Feed,
    ahead: Ahead<N>,
    open: Option<OpenBatch<N>>,
    head: Option<(Stored, Option<Note<N>>)>,
}

impl<N: Study> PartitionReader<N> {
    /// Cancel-safe.
    async fn next_item(&mut self, client: &Client) -> Item<N> {
        if !client.is_shared {
            return self.ahead.next(&mut self.feed, client).await;
        }
        let control = self.feed.control();
        let event = match self.feed.try_next() {
            Some(event) => event,
            None => {
                control.set_reason(UNATTENDED, false);
                self.feed.next().await
            }
        };
        control.set_reason(UNATTENDED, true);
        Item::Event(event)
    }
}

impl Reader {
    pub fn new(client: &Client, extent: Extent, order: Order) -> Self {
        Self::studying(client, extent, order)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Stored>> {
        Ok(self.next_studied().await?.map(|(stored, _)| stored))
    }
}

impl<N: Study> Reader<N> {
    pub fn studying(client: &Client, extent: Extent, order: Order) -> Self {
        Self {
            client: client.clone(),
            unopened: (0..extent.ranges.len()).filter(|index| !extent.ranges[*index].is_empty()).collect(),
            partitions: extent.ranges.iter().map(|_| None).collect(),
            left: extent.ranges.iter().map(offsets_in).collect(),
            remaining: extent.len(),
            extent,
            order,
            due: Vec::new(),
            heads: BinaryHeap::new(),
            lost: 0,
        }
    }

    /// The offsets not yet passed. It is asked for after each record, so it must not visit every partition.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Cancel-safe.
    pub async fn next_studied(&mut self) -> Result<Option<(Stored, Option<Note<N>>)>> {
        loop {
            self.open_partitions();
            let Some(&index) = self.due.last() else { break };
            match self.advance(index).await? {
                Some(timestamp) => self.heads.push(Reverse((timestamp, index))),
                None => self.partitions[index] = None,
            }
            let left = offsets_in(&self.extent.ranges[index]);
            self.remaining = self.remaining - std::mem::replace(&mut self.left[index], left) + left;
            self.due.pop();
        }
        let Some(Reverse((_, index))) = self.heads.pop() else { return Ok(None) };
        self.due.push(index);
        Ok(self.partitions[index].as_mut().and_then(|partition| partition.head.take()))
    }

    /// Takes back the record last given, and frees its batch, for a caller on a pipeline's budget who must first read
    /// something else.
    pub fn put_back(&mut self, stored: Stored) {
        let index = stored.partition as usize;
        self.extent.ranges[index].start = stored.offset();
        if let Some(partition) = &mut self.partitions[index] {
            partition.open = None;
            partition.feed.rewind(Position::at(stored.offset()));
        }
    }

    /// Whether to open one more partition, just after those with this many offsets together.
    fn has_room(&self, opened_offsets: u64) -> bool {
        let open = self.due.len() + self.heads.len();
        match self.order {
            Order::OldestFirst => true,
            Order::Any if self.client.is_shared => open == 0,
            Order::Any => open < WIDTH || (open < SHORT_WIDTH && (1..SHORT_OFFSETS).contains(&opened_offsets)),
        }
    }

    fn open_partitions(&mut self) {
        let mut offsets = 0;
        while self.has_room(offsets)
            && let Some(index) = self.unopened.pop_front()
        {
            offsets = self.left[index].saturating_add(offsets);
            let name = TopicPartition::new(self.extent.topic.clone(), index as i32);
            let feed = self.client.fetcher.open_range(name, self.extent.id, self.extent.ranges[index].clone());
            self.partitions[index] = Some(PartitionReader { feed, ahead: Ahead::new(), open: None, head: None });
            self.due.push(index);
        }
    }

    /// Finds a partition's next record and gives its timestamp. A partition ends when its position does, since the last offset
    /// may hold a marker, or nothing.
    async fn advance(&mut self, index: usize) -> Result<Option<i64>> {
        let (Some(partition), range) = (&mut self.partitions[index], &mut self.extent.ranges[index]) else {
            return Ok(None);
        };
        let name = || TopicPartition::new(self.extent.topic.clone(), index as i32);
        while !range.is_empty() {
            if let Some(open) = &mut partition.open {
                match open.next().map_err(|error| error.about(name()))? {
                    Some((slot, note)) if range.contains(&slot.offset) => {
                        range.start = slot.offset + 1;
                        partition.head =
                            Some((Stored { partition: index as i32, batch: open.batch.clone(), slot }, note));
                        return Ok(Some(open.batch.record(&slot).timestamp));
                    }
                    Some(_) => {}
                    None => {
                        range.start = range.start.max(open.next_offset);
                        partition.open = None;
                    }
                }
                continue;
            }
            let advice = "`klamm doctor` shows whether a transaction hangs there";
            let stalled =
                |_| KafkaError::new(ErrorKind::Network, format_args!("{} sends no records; {advice}", name()));
            let event = match tokio::time::timeout(STALL, partition.next_item(&self.client)).await.map_err(stalled)? {
                Item::Opened(open) => {
                    partition.open = Some(open.map_err(|error| error.about(name()))?);
                    continue;
                }
                Item::Event(event) => event,
            };
            match event {
                Event::Batch(raw) => {
                    let open = OpenBatch::new(&raw, self.client.batch_limit, self.client.budget.opened());
                    partition.open = Some(open.map_err(|error| error.about(name()))?);
                }
                Event::Advanced(position) => range.start = range.start.max(position.offset),
                Event::Lost { to, .. } => {
                    self.lost += (to.min(range.end) - range.start).max(0) as u64;
                    range.start = to;
                }
                Event::Fault(error) => return Err(error.into()),
                Event::Healed => {}
                Event::Truncated(_) | Event::Recreated => {
                    let name = name();
                    return Err(Error::Refused(format!("{name} was truncated or recreated as it was read; try again")));
                }
            }
        }
        Ok(None)
    }
}
