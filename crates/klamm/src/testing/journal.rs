//! The sink of a driver, which notes what the partitions do.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::batch::RecordRef;
use klamm_client::error::Result;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Destination, Outgoing};
use klamm_client::watch;
use klamm_dlq::Follower;
use parking_lot::Mutex;

use super::outcome::Outcome;
use super::script::Script;
use crate::Record;
use crate::commit::{self, Cut, Queue, Sink};
use crate::record::{Meta, Place};

type Output = Vec<Record<Option<Vec<u8>>>>;

pub(super) struct Journal {
    script: Script,
    redacts: bool,
    outcomes: Mutex<BTreeMap<(TopicPartition, i64), Outcome>>,
    settled: watch::Sender<usize>,
    pub timers: Mutex<Vec<Outcome>>,
    output: Arc<Mutex<Output>>,
}

struct Page(Arc<Mutex<Output>>);

/// It keeps only deferred records, which the pipeline reads again.
struct Letters(Script);

impl Journal {
    pub fn new(script: &Script, redacts: bool) -> Self {
        let (outcomes, settled, timers, output) = Default::default();
        Self { script: script.clone(), redacts, outcomes, settled, timers, output }
    }

    pub async fn until_settled(&self, records: usize) {
        drop(self.settled.subscribe().wait_for(|settled| *settled >= records).await);
    }

    pub fn outcome(&self, place: &(TopicPartition, i64)) -> Option<Outcome> {
        self.outcomes.lock().get(place).cloned()
    }

    pub fn take_output(&self) -> Output {
        std::mem::take(&mut self.output.lock())
    }
}

impl Sink for Journal {
    fn look_up<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Destination>> {
        Box::pin(ready(Ok(Destination::detached(topic))))
    }

    fn letters(&self) -> Box<dyn Queue> {
        Box::new(Letters(self.script.clone()))
    }

    fn output(&self) -> Box<dyn Queue> {
        Box::new(Page(self.output.clone()))
    }

    fn has_topic(&self, _: &str) -> bool {
        true
    }

    fn store(&self, cuts: Vec<Cut>) -> BoxFuture<'_, Vec<Result<()>>> {
        Box::pin(ready(cuts.iter().map(|_| Ok(())).collect()))
    }

    fn note(&self, partition: &TopicPartition, offset: i64, outcome: commit::Outcome<'_>) {
        let outcome = match outcome {
            commit::Outcome::Handled => Outcome::Handled,
            commit::Outcome::Dropped => Outcome::Dropped,
            commit::Outcome::Parked => Outcome::Parked,
            commit::Outcome::Deferred => Outcome::Deferred,
            commit::Outcome::DeadLetter(reason, fault) => {
                Outcome::DeadLettered { reason: reason.as_str(), error: fault.describe(self.redacts) }
            }
        };
        if offset < 0 {
            return self.timers.lock().push(outcome);
        }
        let mut outcomes = self.outcomes.lock();
        outcomes.insert((partition.clone(), offset), outcome);
        self.settled.send_replace(outcomes.len());
    }
}

impl Queue for Letters {
    fn send(
        &self,
        topic: &Destination,
        partition: i32,
        &Outgoing { timestamp, key, value, headers, .. }: &Outgoing<'_>,
        _: i64,
    ) {
        if Follower::read(headers).is_some() {
            let raw = RecordRef { offset: 0, timestamp, append_time: false, key, value, headers };
            let record = Record::from_parts(value.map(<[u8]>::to_vec), Meta::owned(raw, Place::default()));
            topic.set_committed_end(
                partition,
                self.0.append(&TopicPartition::new(topic.name(), partition), &record) + 1,
            );
        }
    }
}

impl Queue for Page {
    fn send(
        &self,
        topic: &Destination,
        _: i32,
        &Outgoing { timestamp, key, value, headers, .. }: &Outgoing<'_>,
        _: i64,
    ) {
        let mut output = self.0.lock();
        let raw = RecordRef { offset: output.len() as i64, timestamp, append_time: false, key, value, headers };
        let meta = Meta::owned(raw, Place { topic: topic.name().into(), ..Place::default() });
        output.push(Record::from_parts(value.map(<[u8]>::to_vec), meta));
    }
}
