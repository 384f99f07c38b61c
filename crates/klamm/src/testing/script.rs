//! The logs of a driver: the records and rows that the test has sent so far.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::batch::{BatchBuilder, BatchHeader, Compression, RawBatch};
use klamm_client::cluster::{Partition, Topic};
use klamm_client::fetch::{Control, Event};
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::watch;
use klamm_dlq::{Finished, Topics};
use tokio::time::Instant;
use uuid::Uuid;

use crate::Record;
use crate::assignment::Assigned;
use crate::partition::{Log, Logs};

#[derive(Clone)]
pub(super) struct Script {
    lines: Arc<watch::Sender<BTreeMap<TopicPartition, Vec<Line>>>>,
    /// The topic of each `lookup`. Each has one partition.
    tables: Arc<[Arc<str>]>,
    /// How many rows they have taken in, together.
    rows_taken: Arc<watch::Sender<usize>>,
}

/// A record as a batch of its own, with what a batch cannot say.
struct Line {
    batch: RawBatch,
    redrives: u32,
    attempt: u32,
}

struct Reading {
    script: Script,
    partition: TopicPartition,
    next: usize,
    /// For a table, how many rows it has reported as taken.
    taken: Option<usize>,
}

impl Script {
    pub fn new(tables: impl Iterator<Item = Arc<str>>) -> Self {
        Self { lines: Arc::default(), tables: tables.collect(), rows_taken: Arc::default() }
    }

    /// Gives the record's offset.
    pub fn append(&self, partition: &TopicPartition, record: &Record<Option<Vec<u8>>>) -> i64 {
        let base_offset = self.end(partition);
        let raw = record.meta.raw();
        let mut builder = BatchBuilder::new();
        builder.push(raw.timestamp, raw.key, record.as_deref(), raw.headers);
        let batch = builder.finish(Compression::None);
        let header = BatchHeader { base_offset, ..batch.header() };
        let batch = batch.with_header(header);
        let line = Line { batch, redrives: record.redrives(), attempt: record.attempt() };
        self.lines.send_modify(|lines| lines.entry(partition.clone()).or_default().push(line));
        base_offset
    }

    pub fn is_table(&self, topic: &str) -> bool {
        self.tables.iter().any(|table| **table == *topic)
    }

    pub async fn until_rows_taken(&self) {
        let rows: i64 = self.tables.iter().map(|table| self.end(&TopicPartition::new(table.clone(), 0))).sum();
        drop(self.rows_taken.subscribe().wait_for(|taken| *taken as i64 >= rows).await);
    }

    fn end(&self, partition: &TopicPartition) -> i64 {
        self.lines.borrow().get(partition).map_or(0, |lines| lines.len() as i64)
    }

    fn reading(&self, partition: &TopicPartition, from: i64, taken: Option<usize>) -> Box<dyn Log> {
        Box::new(Reading { script: self.clone(), partition: partition.clone(), next: from as usize, taken })
    }
}

impl Logs for Script {
    fn open(&self, assigned: &Assigned, start: Position) -> Box<dyn Log> {
        self.reading(&assigned.partition, start.offset, None)
    }

    fn read(&self, partition: &TopicPartition, _: Uuid, from: i64, _: Option<i64>) -> Box<dyn Log> {
        self.reading(partition, from, self.is_table(&partition.topic).then_some(0))
    }

    fn ends<'a>(&'a self, partitions: &'a [TopicPartition]) -> BoxFuture<'a, klamm_client::error::Result<Vec<i64>>> {
        Box::pin(ready(Ok(partitions.iter().map(|partition| self.end(partition)).collect())))
    }

    fn ended_before(&self, partition: &TopicPartition, _: Option<Control>, offset: i64) -> Option<Instant> {
        (offset >= self.end(partition)).then(Instant::now)
    }

    fn trim(&self, _: &TopicPartition, _: i64) -> BoxFuture<'_, klamm_client::error::Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        let partitions = vec![Partition { leader: -1, leader_epoch: -1, replicas: Vec::new() }];
        self.is_table(name).then(|| Arc::new(Topic { name: name.into(), id: Uuid::nil(), partitions }))
    }

    fn finished<'a>(&'a self, _: &Assigned, _: &Topics, _: Range<i64>) -> BoxFuture<'a, klamm_dlq::Result<Finished>> {
        Box::pin(ready(Ok(Finished::default())))
    }
}

impl Reading {
    fn line<R>(&self, offset: usize, read: impl FnOnce(&Line) -> R) -> Option<R> {
        self.script.lines.borrow().get(&self.partition)?.get(offset).map(read)
    }
}

impl Log for Reading {
    fn next(&mut self) -> BoxFuture<'_, Event> {
        // A table asks for a row only when it has taken in the last.
        if let Some(before) = self.taken.as_mut().map(|taken| std::mem::replace(taken, self.next)) {
            self.script.rows_taken.send_modify(|taken| *taken += self.next - before);
        }
        Box::pin(async {
            let mut lines = self.script.lines.subscribe();
            loop {
                match self.try_next() {
                    Some(event) => return event,
                    None => drop(lines.changed().await),
                }
            }
        })
    }

    fn try_next(&mut self) -> Option<Event> {
        let batch = self.line(self.next, |line| line.batch.clone())?;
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
        self.line(offset as usize, |line| (line.redrives, line.attempt)).unwrap_or((0, 1))
    }
}
