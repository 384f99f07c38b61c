//! Several pipelines in one group, and a journal of what their handlers were given.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use klamm::Handle;
use klamm::prelude::*;
use parking_lot::Mutex;
use support::{Kafka, Message, Request, eventually, unique, within};
use tokio::sync::watch;
use tokio::time::sleep;

/// The shortest session that Kafka allows by default.
pub const SHORT_SESSION: (&str, &str) = ("session.timeout.ms", "6000");

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Classic,
    Kip848,
}

/// One call of a handler.
#[derive(Clone, Debug)]
pub struct Call {
    pub partition: i32,
    pub offset: i64,
    pub is_running: bool,
    /// It ran to its end and succeeded.
    pub is_handled: bool,
    /// Another call was running on its partition when it began.
    pub overlaps: bool,
}

pub struct Crew {
    pub kafka: Kafka,
    pub group: String,
    pub topic: String,
    pub partitions: i32,
    protocol: Protocol,
    journal: Arc<Mutex<Vec<Call>>>,
}

/// Marks a call as over, also when it is cancelled.
struct Running(Arc<Mutex<Vec<Call>>>, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock()[self.1].is_running = false;
    }
}

/// Handlers wait at it until it is opened.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub async fn pass(&self) {
        self.0.subscribe().wait_for(|&is_open| is_open).await.unwrap();
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }
}

impl Crew {
    pub async fn new(protocol: Protocol, partitions: i32) -> Self {
        let kafka = Kafka::get().await;
        let topic = kafka.topic("work", partitions).await;
        Self { kafka, group: unique("crew"), topic, partitions, protocol, journal: Arc::default() }
    }

    /// A member's name is its `client.id`.
    pub fn config(&self, member: &str, properties: &[(&str, &str)]) -> Config {
        let protocol = if self.protocol == Protocol::Classic { "classic" } else { "consumer" };
        let ours = [("client.id", member), ("group.protocol", protocol), ("heartbeat.interval.ms", "300")];
        ours.iter()
            .chain(properties)
            .fold(self.kafka.config(), |config, (name, value)| config.set(name, value).unwrap())
    }

    /// A pipeline whose handler is `act`, given the partition and the offset.
    pub fn pipeline<F: Future<Output = Result<(), Failure>> + Send + 'static>(
        &self,
        act: impl FnOnce(i32, i64) -> F + Clone + Send + Sync + 'static,
    ) -> Pipeline {
        let journal = self.journal.clone();
        Pipeline::group(&self.group).consume(&self.topic, bytes()).for_each(async move |record| {
            let (partition, offset) = (record.partition(), record.offset());
            let running = {
                let mut calls = journal.lock();
                let overlaps = calls.iter().any(|call| call.is_running && call.partition == partition);
                calls.push(Call { partition, offset, is_running: true, is_handled: false, overlaps });
                Running(journal.clone(), calls.len() - 1)
            };
            act(partition, offset).await?;
            journal.lock()[running.1].is_handled = true;
            Ok(())
        })
    }

    pub async fn try_start(&self, member: &str, properties: &[(&str, &str)]) -> Result<Handle, klamm::Error> {
        within("the start", self.pipeline(async |_, _| Ok(())).spawn(self.config(member, properties))).await
    }

    /// Starts a member whose handler succeeds at once.
    pub async fn start(&self, member: &str, properties: &[(&str, &str)]) -> Handle {
        self.try_start(member, properties).await.unwrap()
    }

    /// Writes `count` records to each of `partitions`.
    pub async fn send_to(&self, partitions: Range<i32>, count: usize) {
        let messages = partitions.flat_map(|partition| (0..count).map(move |_| Message::new(b"job").on(partition)));
        self.kafka.send(&self.topic, messages).await;
    }

    pub async fn send(&self, count: usize) {
        self.send_to(0..self.partitions, count).await;
    }

    /// Writes a record to each partition after each `gap`, until `work` ends. Returns how many each got, and the result.
    pub async fn with_traffic<T>(&self, gap: Duration, work: impl Future<Output = T>) -> (i64, T) {
        let is_over = AtomicBool::new(false);
        let traffic = async {
            let mut sent = 0;
            while !is_over.load(Ordering::Relaxed) {
                self.send(1).await;
                sent += 1;
                sleep(gap).await;
            }
            sent
        };
        let work = async {
            let result = work.await;
            is_over.store(true, Ordering::Relaxed);
            result
        };
        tokio::join!(traffic, work)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.journal.lock().clone()
    }

    pub fn running(&self) -> usize {
        self.journal.lock().iter().filter(|call| call.is_running).count()
    }

    /// The offsets that were handled on a partition, in the order of the calls.
    pub fn handled(&self, partition: i32) -> Vec<i64> {
        self.journal
            .lock()
            .iter()
            .filter(|call| call.partition == partition && call.is_handled)
            .map(|call| call.offset)
            .collect()
    }

    pub fn owned(&self, member: &Handle) -> BTreeSet<i32> {
        member.status().partitions.iter().filter(|it| it.topic == self.topic).map(|it| it.partition).collect()
    }

    /// Waits until these members own all partitions between them, evenly.
    pub async fn balanced(&self, members: &[&Handle]) {
        eventually("an even share for each member", async || {
            let shares: Vec<_> = members.iter().map(|member| self.owned(member)).collect();
            let mut all: Vec<_> = shares.iter().flatten().copied().collect();
            all.sort();
            all.into_iter().eq(0..self.partitions)
                && shares.iter().all(|it| it.len() >= self.partitions as usize / members.len())
        })
        .await;
    }

    pub async fn committed(&self, offset: i64) {
        for partition in 0..self.partitions {
            self.kafka.wait_committed(&self.group, &self.topic, partition, offset).await;
        }
    }

    /// Waits for the commits, then checks that each partition's records were handled once, in order, one at a time.
    pub async fn handled_once(&self, offsets: Range<i64>) {
        self.committed(offsets.end).await;
        for partition in 0..self.partitions {
            assert_eq!(self.handled(partition), Vec::from_iter(offsets.clone()), "partition {partition}");
        }
        let overlaps: Vec<_> = self.calls().into_iter().filter(|call| call.overlaps).collect();
        assert!(overlaps.is_empty(), "{overlaps:?}");
    }
}

/// Whether a request is one that `member` makes to its coordinator.
pub fn is_to_coordinator(request: &Request, member: &str) -> bool {
    request.client_id() == member && request.group().is_some()
}

pub async fn stop(members: impl IntoIterator<Item = Handle>) {
    for member in members {
        within("a clean stop", member.shutdown()).await.unwrap();
    }
}
