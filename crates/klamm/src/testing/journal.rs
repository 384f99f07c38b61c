//! Stands in for Kafka under a driver, and notes what the lanes do.

use std::collections::{BTreeMap, BTreeSet};

use klamm_client::batch::RecordRef;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::Outgoing;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Outcome;
use crate::Record;
use crate::lane::Lane;
use crate::record::{Meta, Place};

#[derive(Default)]
pub(crate) struct Journal {
    state: Mutex<State>,
    lane_done: Notify,
}

#[derive(Default)]
struct State {
    outcomes: BTreeMap<TopicPartition, BTreeMap<i64, Outcome>>,
    /// Topics that were looked up, which only output topics are.
    output_topics: BTreeSet<String>,
    output: Vec<Record<Option<Vec<u8>>>>,
    first_panic: Option<String>,
}

impl Journal {
    pub fn knows(&self, topic: &str) -> bool {
        self.state.lock().output_topics.contains(topic)
    }

    pub fn admit(&self, topic: &str) {
        self.state.lock().output_topics.insert(topic.to_owned());
    }

    pub fn write(&self, topic: &str, Outgoing { timestamp, key, value, headers, .. }: Outgoing<'_>) {
        let mut state = self.state.lock();
        if state.output_topics.contains(topic) {
            let raw =
                RecordRef { offset: state.output.len() as i64, timestamp, append_time: false, key, value, headers };
            let meta = Meta::owned(raw, Place { topic: topic.into(), ..Place::default() });
            state.output.push(Record { value: value.map(<[u8]>::to_vec), meta });
        }
    }

    pub fn settle(&self, lane: &Lane, offset: i64, outcome: Outcome) {
        let mut state = self.state.lock();
        let outcomes = state.outcomes.entry(lane.partition.clone()).or_default();
        outcomes.insert(offset, outcome);
        if outcomes.len() as i64 == lane.end {
            self.lane_done.notify_waiters();
        }
    }

    pub fn note_panic(&self, description: String) {
        self.state.lock().first_panic.get_or_insert(description);
    }

    pub fn first_panic(&self) -> Option<String> {
        self.state.lock().first_panic.clone()
    }

    pub async fn until_settled(&self, lane: &Lane) {
        loop {
            let lane_done = self.lane_done.notified();
            if self.state.lock().outcomes.get(&lane.partition).is_some_and(|all| all.len() as i64 == lane.end) {
                return;
            }
            lane_done.await;
        }
    }

    pub fn outcome(&self, partition: &TopicPartition, offset: i64) -> Option<Outcome> {
        self.state.lock().outcomes.get(partition)?.get(&offset).cloned()
    }

    pub fn output(&self) -> Vec<Record<Option<Vec<u8>>>> {
        std::mem::take(&mut self.state.lock().output)
    }
}
