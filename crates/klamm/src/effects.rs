//! What an attempt has done so far. Nobody sees it until the record settles, and a failed attempt's is dropped whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::batch::Headers;
use klamm_client::produce::{Destination, Outgoing};

use crate::fault::Fault;
use crate::setback::Setback;
use crate::state::{AnyChanges, Settled};

/// A buffer that one large record made larger than this is not kept for the next.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Effects {
    /// The output topics that have been looked up, and the place of each by its name.
    topics: Vec<Destination>,
    places: BTreeMap<String, usize>,
    outputs: Vec<Output>,
    /// The key, value and headers of each output, one after another.
    bytes: Vec<u8>,
    /// One for each store.
    changes: Vec<Arc<dyn AnyChanges>>,
}

struct Output {
    topic: usize,
    source_partition: i32,
    lengths: [Option<usize>; 3],
    header_count: usize,
    /// Where the program chose one.
    timestamp: Option<i64>,
}

impl Effects {
    pub fn new(changes: Vec<Arc<dyn AnyChanges>>) -> Self {
        Self { changes, ..Self::default() }
    }

    /// What [`produce`](Self::produce) takes for this topic, if it has been looked up.
    pub fn topic(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }

    pub fn add_topic(&mut self, destination: Destination) {
        self.places.insert(destination.name().to_owned(), self.topics.len());
        self.topics.push(destination);
    }

    #[inline]
    pub fn produce(
        &mut self,
        topic: usize,
        source_partition: i32,
        record: Outgoing<'_>,
        timestamp: Option<i64>,
    ) -> Result<(), Setback> {
        if timestamp.is_some() {
            self.topics[topic].expect_chosen_times();
        }
        // If the broker were the one to refuse it, the partition's state would have to be restored.
        if !self.changes.is_empty()
            && let Some(limit) = self.topics[topic].exceeded_by(&record)
        {
            let name = self.topics[topic].name();
            return Err(Setback::Fault(Fault::Refused(format!(
                "its output is over {name}'s max.message.bytes={limit}"
            ))));
        }
        let mut append = |field: &[u8]| {
            // A copy of nothing is still a call.
            if !field.is_empty() {
                self.bytes.extend_from_slice(field);
            }
            field.len()
        };
        let lengths =
            [record.key.map(&mut append), record.value.map(&mut append), Some(append(record.headers.encoded()))];
        self.outputs.push(Output { topic, source_partition, lengths, header_count: record.headers.len(), timestamp });
        Ok(())
    }

    #[inline]
    pub fn has_outputs(&self) -> bool {
        !self.outputs.is_empty()
    }

    /// Each output with its topic and partition: its key's, or with no key its source's.
    pub fn outputs(&self, now_ms: i64) -> impl Iterator<Item = (&Destination, i32, Outgoing<'_>)> {
        let mut rest = &self.bytes[..];
        self.outputs.iter().map(move |output| {
            let [key, value, headers] = output.lengths.map(|length| rest.split_off(..length?));
            let headers = Headers::from_wire(output.header_count, headers.unwrap_or_default());
            let topic = &self.topics[output.topic];
            let partition = key.map_or(output.source_partition, |key| topic.partition_for(key));
            (
                topic,
                partition,
                Outgoing { timestamp: output.timestamp.unwrap_or(now_ms), key, value, headers, ..Outgoing::default() },
            )
        })
    }

    /// The steps of a batch's next member have run.
    pub fn mark_member(&self) {
        self.changes.iter().for_each(|changes| changes.mark());
    }

    /// Applies the first member's changes to the stores. Every record of its source before `passed` has settled.
    #[inline]
    pub fn apply_changes(&self, passed: i64) -> Settled {
        self.changes.iter().map(|changes| changes.apply(passed)).fold(Settled::default(), |all, one| Settled {
            is_counted: all.is_counted | one.is_counted,
            is_large: all.is_large | one.is_large,
        })
    }

    /// Drops the outputs, and the changes of all but the first so many members.
    pub fn cancel(&mut self, members: usize) {
        self.clear_outputs();
        self.changes.iter().for_each(|changes| changes.keep(members));
    }

    pub fn clear_outputs(&mut self) {
        self.outputs.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }
}
