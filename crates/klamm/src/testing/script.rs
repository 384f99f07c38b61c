//! The logs of a driver: the records that the test has sent.

use std::collections::BTreeMap;
use std::future::{pending, ready};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::batch::{BatchBuilder, BatchHeader, Compression, RawBatch};
use klamm_client::cluster::Topic;
use klamm_client::fetch::{Control, Event};
use klamm_client::partition::{Position, TopicPartition};
use klamm_dlq::{Finished, Topics};

use crate::Record;
use crate::assignment::Assigned;
use crate::partition::{Log, Logs};

#[derive(Default)]
pub(super) struct Script(BTreeMap<TopicPartition, Vec<Line>>);

/// A record as a batch of its own, with what a batch cannot say.
#[derive(Clone)]
struct Line {
    batch: RawBatch,
    redrives: u32,
    attempt: u32,
}

struct Reading {
    lines: Vec<Line>,
    next: usize,
}

impl Script {
    /// Gives the record's offset.
    pub fn append(&mut self, partition: &TopicPartition, record: &Record<Option<Vec<u8>>>) -> i64 {
        let lines = self.0.entry(partition.clone()).or_default();
        let raw = record.meta.raw();
        let mut builder = BatchBuilder::new();
        builder.push(raw.timestamp, raw.key, record.as_deref(), raw.headers);
        let batch = builder.finish(Compression::None);
        let header = BatchHeader { base_offset: lines.len() as i64, ..batch.header() };
        lines.push(Line { batch: batch.with_header(header), redrives: record.redrives(), attempt: record.attempt() });
        lines.len() as i64 - 1
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.0.keys().cloned().collect()
    }
}

impl Logs for Script {
    fn open(&self, assigned: &Assigned, start: Position) -> Box<dyn Log> {
        Box::new(Reading {
            lines: self.0.get(&assigned.partition).cloned().unwrap_or_default(),
            next: start.offset as usize,
        })
    }

    fn topic(&self, _: &str) -> Option<Arc<Topic>> {
        None
    }

    fn finished<'a>(&'a self, _: &Assigned, _: &Topics, _: Range<i64>) -> BoxFuture<'a, klamm_dlq::Result<Finished>> {
        Box::pin(ready(Ok(Finished::default())))
    }
}

impl Log for Reading {
    fn next(&mut self) -> BoxFuture<'_, Event> {
        Box::pin(async {
            match self.try_next() {
                Some(event) => event,
                None => pending().await,
            }
        })
    }

    fn try_next(&mut self) -> Option<Event> {
        let batch = self.lines.get(self.next)?.batch.clone();
        self.next += 1;
        Some(Event::Batch(batch))
    }

    fn rewind(&mut self, to: Position) {
        self.next = to.offset as usize;
    }

    fn control(&self) -> Option<Control> {
        None
    }

    fn past(&self, offset: i64) -> (u32, u32) {
        self.lines.get(offset as usize).map_or((0, 1), |line| (line.redrives, line.attempt))
    }
}
