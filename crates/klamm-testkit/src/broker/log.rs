//! One partition: its batches, its leaders and its producers.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use klamm_client::batch::{BatchBuilder, BatchHeader, Compression, Headers, RawBatch, Sequence, split};

use crate::Message;

/// Kafka recognises a resend of any of a producer's last five batches.
const BATCHES_REMEMBERED: usize = 5;

pub(crate) struct Log {
    pub(crate) leader: i32,
    pub(crate) start: i64,
    pub(crate) end: i64,
    batches: VecDeque<RawBatch>,
    /// Where each leader epoch began; the epoch is the index.
    epochs: Vec<i64>,
    producers: BTreeMap<i64, Producer>,
    /// By producer id, the first offset of its open transaction, and the timestamp of its last write.
    pub(crate) open: BTreeMap<i64, (i64, i64)>,
    /// Each aborted transaction's producer id, and its offsets up to its marker.
    aborted: Vec<(i64, Range<i64>)>,
}

struct Producer {
    epoch: i16,
    recent: VecDeque<Written>,
}

struct Written {
    first: i32,
    next: i32,
    offset: i64,
}

impl Log {
    pub(crate) fn new(leader: i32) -> Self {
        Self {
            leader,
            start: 0,
            end: 0,
            batches: VecDeque::new(),
            epochs: vec![0],
            producers: BTreeMap::new(),
            open: BTreeMap::new(),
            aborted: Vec::new(),
        }
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.epochs.len() as i32 - 1
    }

    pub(crate) fn elect(&mut self, leader: i32) {
        self.leader = leader;
        self.epochs.push(self.end);
    }

    /// Checks that `broker` leads, in the epoch that the client believes, if it names one.
    pub(crate) fn check_leader(&self, broker: i32, epoch: i32) -> Result<(), ResponseError> {
        match epoch {
            0.. if epoch < self.epoch() => Err(ResponseError::FencedLeaderEpoch),
            0.. if epoch > self.epoch() => Err(ResponseError::UnknownLeaderEpoch),
            _ if broker != self.leader => Err(ResponseError::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    /// The offset after the last that was written in `epoch`.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        let known = (0..=self.epoch()).contains(&epoch);
        known.then(|| self.epochs.get(epoch as usize + 1).copied().unwrap_or(self.end))
    }

    /// The epoch in which `offset` was or will be written.
    pub(crate) fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.partition_point(|&start| start <= offset) as i32 - 1
    }

    /// Appends a producer's batch, unless it is a resend, and returns its offset.
    pub(crate) fn produce(&mut self, batch: &RawBatch) -> Result<i64, ResponseError> {
        let sequence = batch.header().sequence;
        if sequence.producer_id >= 0 {
            let (first, epoch) = (sequence.first, sequence.producer_epoch);
            let next = first.wrapping_add(batch.count()) & i32::MAX;
            let producer = self.producers.entry(sequence.producer_id).or_insert(Producer { epoch, recent: [].into() });
            if epoch < producer.epoch {
                return Err(ResponseError::InvalidProducerEpoch);
            } else if epoch > producer.epoch {
                if first != 0 {
                    return Err(ResponseError::OutOfOrderSequenceNumber);
                }
                *producer = Producer { epoch, recent: [].into() };
            } else if let Some(earlier) = producer.recent.iter().find(|w| (w.first, w.next) == (first, next)) {
                return Ok(earlier.offset);
            } else if producer.recent.back().is_some_and(|last| last.next != first) {
                return Err(ResponseError::OutOfOrderSequenceNumber);
            }
            if producer.recent.len() == BATCHES_REMEMBERED {
                producer.recent.pop_front();
            }
            producer.recent.push_back(Written { first, next, offset: self.end });
        }
        if batch.header().transactional {
            self.open.entry(sequence.producer_id).or_insert((self.end, 0)).1 = batch.max_timestamp();
        }
        Ok(self.append(batch))
    }

    /// Ends a producer's transaction with a marker, after which no older epoch can write.
    pub(crate) fn mark(&mut self, producer_id: i64, epoch: i16, is_commit: bool, now_ms: i64) {
        if self.producers.get(&producer_id).is_none_or(|producer| producer.epoch < epoch) {
            self.producers.insert(producer_id, Producer { epoch, recent: [].into() });
        }
        if let Some((first, _)) = self.open.remove(&producer_id).filter(|_| !is_commit) {
            self.aborted.push((producer_id, first..self.end));
        }
        // The key is a version and the marker's type, and the value a version and the coordinator's epoch.
        let mut builder = BatchBuilder::new();
        builder.push(now_ms, Some(&[0, 0, 0, is_commit.into()]), Some(&[0; 6]), Headers::default());
        let marker = builder.finish(Compression::None);
        let sequence = Sequence { producer_id, producer_epoch: epoch, first: -1 };
        let header = BatchHeader { sequence, transactional: true, control: true, ..marker.header() };
        self.append(&marker.with_header(header));
    }

    /// The last stable offset: where the oldest open transaction begins.
    pub(crate) fn stable(&self) -> i64 {
        self.open.values().map(|(first, _)| *first).fold(self.end, i64::min).max(self.start)
    }

    /// The producer id and first offset of each aborted transaction that reaches `offset` or lies past it.
    pub(crate) fn aborted_from(&self, offset: i64) -> impl Iterator<Item = (i64, i64)> {
        let first = self.aborted.partition_point(|(_, offsets)| offsets.end < offset);
        self.aborted[first..].iter().map(|(producer_id, offsets)| (*producer_id, offsets.start))
    }

    /// The batches from `offset` on that a `read_committed` reader takes records from.
    pub(crate) fn committed_from(&self, offset: i64) -> impl Iterator<Item = &RawBatch> {
        let stable = self.stable();
        self.batches_from(offset).take_while(move |batch| batch.base_offset() < stable).filter(|batch| {
            let BatchHeader { sequence, base_offset, control, transactional, .. } = batch.header();
            let is_aborted = || {
                let mut later = self.aborted_from(base_offset);
                later.any(|(producer_id, first)| producer_id == sequence.producer_id && first <= base_offset)
            };
            !(control || (transactional && is_aborted()))
        })
    }

    /// Gives a batch its offset and epoch. The CRC covers neither, so a corrupt batch stays corrupt.
    pub(crate) fn append(&mut self, batch: &RawBatch) -> i64 {
        let mut bytes = BytesMut::from(&batch.bytes()[..]);
        bytes[..8].copy_from_slice(&self.end.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.epoch().to_be_bytes());
        self.batches.extend(split(bytes.freeze()).flatten());
        let end = self.end + (batch.next_offset() - batch.base_offset());
        std::mem::replace(&mut self.end, end)
    }

    /// The batch that holds `offset`, and those after it.
    pub(crate) fn batches_from(&self, offset: i64) -> impl Iterator<Item = &RawBatch> {
        self.batches.range(self.batches.partition_point(|batch| batch.next_offset() <= offset)..)
    }

    /// The committed records from `offset` on, as those of `partition`.
    pub(crate) fn messages_from(&self, partition: i32, offset: i64) -> impl Iterator<Item = Message> {
        let unpack = move |batch| Message::unpack(partition, batch).expect("the log holds sound batches");
        self.committed_from(offset).flat_map(unpack).filter(move |message| message.offset >= offset)
    }

    /// At most `limit` bytes from these offsets, which may end within a batch, as Kafka's do. A first batch over the limit is given whole
    /// if `at_least_one`, and else not at all.
    pub(crate) fn read(&self, offsets: Range<i64>, limit: usize, at_least_one: bool) -> Bytes {
        let mut records = BytesMut::new();
        for batch in
            self.batches_from(offsets.start).take_while(|it| it.base_offset() < offsets.end).map(RawBatch::bytes)
        {
            let room = limit - records.len();
            if batch.len() > room && records.is_empty() {
                return if at_least_one { batch.clone() } else { Bytes::new() };
            }
            records.extend_from_slice(&batch[..batch.len().min(room)]);
            if batch.len() >= room {
                break;
            }
        }
        records.freeze()
    }

    /// Moves the log start up to `before`, or to the end for -1.
    pub(crate) fn delete_records(&mut self, before: i64) -> Result<i64, ResponseError> {
        let before = if before == -1 { self.end } else { before };
        if !(0..=self.end).contains(&before) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        self.start = self.start.max(before);
        self.batches.retain(|batch| batch.next_offset() > before);
        Ok(self.start)
    }

    /// Loses every batch that reaches `offset`, as after the election of a replica that lagged.
    pub(crate) fn truncate(&mut self, offset: i64) {
        while let Some(lost) = self.batches.pop_back_if(|batch| batch.next_offset() > offset) {
            self.end = lost.base_offset();
        }
        self.start = self.start.min(self.end);
        self.open.retain(|_, (first, _)| *first < self.end);
        self.aborted.retain(|(_, offsets)| offsets.end < self.end);
        self.epochs.iter_mut().for_each(|start| *start = self.end.min(*start));
        self.producers.values_mut().for_each(|producer| producer.recent.retain(|written| written.offset < self.end));
        self.elect(self.leader);
    }
}
