//! Counts what each record has left in Kafka, for a pipeline that must leave it exactly once.

use std::collections::BTreeMap;

use super::history::Place;
use super::{Guarantee, Violation};
use crate::Message;

#[derive(Default)]
pub(super) struct Traces(BTreeMap<Place, Trace>);

#[derive(Default)]
struct Trace {
    /// How often each output was written. The children of a `flat_map` differ.
    outputs: BTreeMap<Output, u32>,
    letters: u32,
    redrives: u32,
    /// How often each parked copy or `done` entry was written, by its topic and its count of redrives.
    entries: BTreeMap<(String, String), u32>,
}

/// A topic, a key and a value.
type Output = (String, Option<Vec<u8>>, Option<Vec<u8>>);

impl Traces {
    pub fn output(&mut self, origin: Place, topic: &str, Message { key, value, .. }: &Message) {
        let output = (topic.to_owned(), key.clone(), value.clone());
        *self.0.entry(origin).or_default().outputs.entry(output).or_default() += 1;
    }

    /// A dead letter, a copy or a ledger entry.
    pub fn entry(&mut self, origin: Place, topic: &str, message: &Message) {
        let trace = self.0.entry(origin).or_default();
        match message.header_text("dlq.action") {
            None => trace.letters += 1,
            Some("redrive") => trace.redrives += 1,
            Some("park" | "done") => {
                let redrives = message.header_text("dlq.redrives").unwrap_or_default();
                *trace.entries.entry((topic.to_owned(), redrives.to_owned())).or_default() += 1;
            }
            Some(_) => {}
        }
    }

    pub fn judge(&self) -> impl Iterator<Item = Violation> {
        self.0.iter().filter_map(|(&origin, Trace { outputs, letters, redrives, entries })| {
            let written = outputs.values().copied().max().unwrap_or(0);
            let detail = match entries.iter().find(|(_, count)| **count > 1) {
                Some(((topic, _), count)) => format!("has {count} times the same entry in {topic}"),
                None if written > 1 || written + letters > 1 + redrives => {
                    format!("has its output {written} times and {letters} dead letters, after {redrives} redrives")
                }
                None => return None,
            };
            Some(Violation::new(Guarantee::Once, origin, detail))
        })
    }
}
