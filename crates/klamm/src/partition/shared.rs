//! What all partitions of a pipeline share about its stores and tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::config::Settings;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::Destination;
use klamm_client::watch;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::commit::{Author, Guard};
use crate::state::{Memory, Site};
use crate::{HoldReason, StoreStatus};

/// A record's output is offered to the broker again after this long, in case the topic was mended.
const REFUSAL_LIFE: Duration = Duration::from_secs(60);

/// Where a pipeline's stores are kept.
#[derive(Default)]
pub(crate) struct Changelogs {
    /// One for all sources if steps have stores, and otherwise one for each if keys can be blocked.
    pub layouts: Mutex<Vec<Arc<Layout>>>,
    /// `None` where no topic can change, as in a test.
    pub guard: Option<Arc<Guard>>,
}

pub(crate) struct Layout {
    /// The topics that share the stores. The first one names the changelogs.
    pub sources: Vec<Arc<str>>,
    /// How many partitions each has.
    pub partitions: usize,
    /// One for each store.
    pub sites: Vec<Site>,
    pub deferred: Option<Destination>,
}

impl Changelogs {
    pub fn of(&self, source: &str) -> Option<Arc<Layout>> {
        self.layouts.lock().iter().find(|layout| layout.has(source)).cloned()
    }

    pub fn first(&self) -> Option<Arc<Layout>> {
        self.layouts.lock().first().cloned()
    }

    /// The pipeline no longer consumes this topic.
    pub fn forget(&self, source: &str) {
        self.layouts.lock().retain(|layout| !layout.has(source));
        self.guard.iter().for_each(|guard| guard.forget(source));
    }
}

impl Layout {
    fn has(&self, source: &str) -> bool {
        self.sources.iter().any(|topic| **topic == *source)
    }
}

pub(crate) struct SharedState {
    pub changelogs: Changelogs,
    pub memory: Arc<Memory>,
    pub dir: Option<PathBuf>,
    /// What the followers in memory take.
    pub(super) followers: Arc<Memory>,
    /// By the partition of the first source.
    pub(super) lessons: Mutex<BTreeMap<TopicPartition, Lessons>>,
    /// One for each table.
    pub tables: Arc<watch::Sender<Vec<TableState>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct TableState {
    pub size: StoreStatus,
    /// Why its rows cannot be trusted at present.
    pub hold: Option<(HoldReason, String)>,
}

/// What a partition has learned from the checkpoints that could not be stored, for when it runs their records again.
#[derive(Clone, Default)]
pub(super) struct Lessons {
    /// Some record set a value that cannot be written.
    pub checks_values: bool,
    /// The records whose output was refused, with why and when.
    refused: BTreeMap<Author, (String, Instant)>,
}

impl SharedState {
    pub fn new<'a>(changelogs: Changelogs, tables: impl Iterator<Item = &'a str>, settings: &Settings) -> Self {
        let unread = |topic: &str| TableState {
            size: StoreStatus { name: topic.to_owned(), ..StoreStatus::default() },
            hold: Some((HoldReason::Restore, format!("reading the table {topic}"))),
        };
        Self {
            changelogs,
            memory: Memory::new(settings.state_bytes),
            dir: settings.state_dir.clone(),
            followers: Memory::new(settings.buffer_bytes / 8),
            lessons: Mutex::default(),
            tables: Arc::new(watch::Sender::new(tables.map(unread).collect())),
        }
    }
}

impl Lessons {
    pub fn refuse(&mut self, author: Author, why: String) {
        self.refused.insert(author, (why, Instant::now()));
    }

    /// Those for a partition that starts now. Their time counts from the end of its restore, however long that takes.
    pub fn current(&mut self) -> Self {
        self.refused.retain(|_, (_, at)| at.elapsed() < REFUSAL_LIFE);
        self.clone()
    }

    /// When none of its refusals counts any more, for a partition that began to run at `began`.
    pub fn end(&self, began: Instant) -> Option<Instant> {
        (!self.refused.is_empty()).then(|| began + REFUSAL_LIFE)
    }

    pub fn refusal(&self, author: Author) -> Option<String> {
        self.refused.get(&author).map(|(why, _)| why.clone())
    }
}
