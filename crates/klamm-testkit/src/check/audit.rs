use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::copies::Copies;
use super::history::Place;
use super::once::Traces;
use super::{History, Report};
use crate::broker::Brokers;
use crate::{Api, Cluster, Message, Request, Rule};

const POLL: Duration = Duration::from_millis(100);

type Origin = Box<dyn Fn(&Message) -> (i32, i64) + Send>;

/// Tells a [`History`] of each record, dead letter and commit at the moment that the embedded cluster gets it.
///
/// It knows dead letters, redriven copies and parked ones by their headers, so their topics may have any names.
#[must_use = "it watches only for as long as it is kept"]
pub struct Audit {
    cluster: Cluster,
    books: Arc<Mutex<Books>>,
    _watching: [Rule; 2],
}

struct Books {
    group: String,
    topic: String,
    history: History,
    outputs: BTreeMap<String, Origin>,
    /// How far each partition of each topic has been read.
    read: BTreeMap<String, Vec<i64>>,
    copies: BTreeMap<(String, i32), Copies>,
    /// Kept only for a pipeline that is exactly once.
    traces: Option<Traces>,
}

impl Cluster {
    /// Watches how `group` consumes `topic`. Call it before the pipeline starts.
    pub fn audit(&self, group: &str, topic: &str, history: &History) -> Audit {
        let (outputs, read, copies) = Default::default();
        let mut books = Books {
            group: group.into(),
            topic: topic.into(),
            history: history.clone(),
            outputs,
            read,
            copies,
            traces: None,
        };
        books.read(&self.brokers);
        let books = Arc::new(Mutex::new(books));
        let (for_writes, for_commits, brokers) = (books.clone(), books.clone(), self.brokers.clone());
        let writes = self.brokers.watchers.add(move |()| {
            for_writes.lock().read(&brokers);
            None
        });
        let commits = self.brokers.interceptor.observers.add(move |request| {
            for_commits.lock().observe(request);
            None
        });
        Audit { cluster: self.clone(), books, _watching: [writes, commits] }
    }
}

impl Audit {
    /// For a pipeline that ends in a topic: a record counts as handled once `topic` holds its output.
    ///
    /// `origin` gives the partition and offset in the source that an output was made from.
    pub fn output(self, topic: &str, origin: impl Fn(&Message) -> (i32, i64) + Send + 'static) -> Self {
        self.books.lock().outputs.insert(topic.into(), Box::new(origin));
        self
    }

    /// For a pipeline with `exactly_once`: no output, dead letter, parked copy or ledger entry may be there twice.
    ///
    /// Two outputs of one record are the same if their topic, key and value are.
    pub fn exactly_once(self) -> Self {
        self.books.lock().traces = Some(Traces::default());
        self
    }

    /// Waits up to `patience` for the group to commit every record and every copy, then judges the run so far.
    ///
    /// Call it when the faults have stopped.
    pub async fn report(&self, patience: Duration) -> Report {
        let caught_up = async {
            while !self.has_caught_up() {
                sleep(POLL).await;
            }
        };
        let _ = timeout(patience, caught_up).await;

        let books = self.books.lock();
        let committed = |topic: &str, partition| self.cluster.committed(&books.group, topic, partition).unwrap_or(0);
        for (partition, _) in books.source_ends() {
            books.history.committed(partition, committed(&books.topic, partition));
        }
        let mut report = books.history.report();
        for ((topic, partition), copies) in &books.copies {
            let name = format!("{topic}[{partition}]");
            report.violations.extend(copies.judge(&name, committed(topic, *partition), &books.history));
        }
        report.violations.extend(books.traces.iter().flat_map(Traces::judge));
        report
    }

    fn has_caught_up(&self) -> bool {
        let brokers = &*self.cluster.brokers;
        brokers.transactions.expire(brokers);
        // An open transaction hides what others have committed behind it.
        if brokers.topics.lock().iter().flat_map(|(_, topic)| &topic.partitions).any(|log| log.stable() < log.end) {
            return false;
        }
        let books = self.books.lock();
        let reached =
            |topic, partition, end| self.cluster.committed(&books.group, topic, partition).unwrap_or(0) >= end;
        books.source_ends().all(|(partition, end)| reached(&books.topic, partition, end))
            && books.copies.iter().all(|((topic, partition), copies)| reached(topic, *partition, copies.end()))
    }
}

impl Books {
    fn source_ends(&self) -> impl Iterator<Item = (i32, i64)> {
        (0..).zip(self.read.get(&self.topic).into_iter().flatten().copied())
    }

    /// Takes in the records that are new.
    fn read(&mut self, brokers: &Brokers) {
        for (name, topic) in brokers.topics.lock().iter() {
            let mut read = self.read.remove(name).unwrap_or_default();
            read.resize(topic.partitions.len(), 0);
            for ((partition, log), from) in (0..).zip(&topic.partitions).zip(&mut read) {
                log.messages_from(partition, log.start.max(*from)).for_each(|message| self.note(name, &message));
                *from = log.stable();
            }
            self.read.insert(name.into(), read);
        }
    }

    fn note(&mut self, topic: &str, message: &Message) {
        if topic == self.topic {
            self.history.sent(message.partition, message.offset, message.key.as_deref());
        } else if let Some((partition, offset)) = self.outputs.get(topic).map(|origin| origin(message)) {
            self.history.handled(partition, offset);
            self.traces.iter_mut().for_each(|traces| traces.output((partition, offset), topic, message));
        } else if let Some(origin) = self.origin(message) {
            self.traces.iter_mut().for_each(|traces| traces.entry(origin, topic, message));
            match message.header_text("dlq.action") {
                None => return self.history.dead_lettered(origin.0, origin.1),
                Some("park") => self.history.settled(origin),
                Some("redrive") => {}
                Some(_) => return,
            }
            self.copies.entry((topic.into(), message.partition)).or_default().add(
                message.offset,
                origin,
                &self.history,
            );
        }
    }

    /// The record that a dead letter, copy or marker is about, if it is of this group and topic.
    fn origin(&self, message: &Message) -> Option<Place> {
        let header = |name| message.header_text(name);
        if header("dlq.group")? != self.group || header("dlq.original.topic")? != self.topic {
            return None;
        }
        Some((header("dlq.original.partition")?.parse().ok()?, header("dlq.original.offset")?.parse().ok()?))
    }

    /// A transaction's offsets are not checked here, since they count only together with its records.
    fn observe(&mut self, request: &Request) {
        if request.api() != Api::OffsetCommit || request.group() != Some(&self.group) {
            return;
        }
        for (topic, partition, offset) in request.offsets() {
            if topic == self.topic {
                self.history.committing(partition, offset);
            } else if let Some(copies) = self.copies.get_mut(&(topic.into(), partition)) {
                copies.committing(offset, &self.history);
            }
        }
    }
}

impl fmt::Debug for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let books = self.books.lock();
        f.debug_struct("Audit").field("group", &books.group).field("topic", &books.topic).finish_non_exhaustive()
    }
}
