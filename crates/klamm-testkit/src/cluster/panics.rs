//! Fails a test whose pipeline panicked unnoticed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Message;
use crate::broker::Brokers;

pub(super) struct Panics {
    brokers: Arc<Brokers>,
    /// How far the test has read each partition. `None` if it expects panics.
    pub(super) seen: Mutex<Option<BTreeMap<(String, i32), i64>>>,
}

impl Panics {
    pub(super) fn new(brokers: Arc<Brokers>) -> Self {
        Self { brokers, seen: Mutex::new(Some(BTreeMap::new())) }
    }

    pub(super) fn note_read(&self, topic: &str, partition: i32, end: i64) {
        if let Some(seen) = &mut *self.seen.lock() {
            seen.insert((topic.to_owned(), partition), end);
        }
    }
}

impl Drop for Panics {
    fn drop(&mut self) {
        let Some(seen) = self.seen.get_mut().as_ref().filter(|_| !std::thread::panicking()) else { return };
        let topics = self.brokers.topics.lock();
        let unseen = topics.iter().find_map(|(name, topic)| {
            let mut letters = (0..).zip(&topic.partitions).flat_map(|(partition, log)| {
                let from = seen.get(&(name.to_owned(), partition)).map_or(log.start, |end| log.start.max(*end));
                // A topic's records are all letters or none is, and a source topic can be long.
                let messages = log.committed_from(from).map_while(move |batch| Message::unpack(partition, batch).ok());
                messages
                    .flatten()
                    .filter(move |it| it.offset >= from)
                    .take_while(|it| it.header_text("dlq.reason").is_some())
            });
            let letter = letters.find(|letter| letter.header_text("dlq.reason") == Some("panic"))?;
            Some(format!("{name}: {}", letter.header_text("dlq.error").unwrap_or("its message was redacted")))
        });
        drop(topics);
        if let Some(panic) = unseen {
            panic!(
                "a pipeline's code panicked, and left a dead letter in {panic}\nIf the test means it to, call `Cluster::expect_panics`."
            );
        }
    }
}
