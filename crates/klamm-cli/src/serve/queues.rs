//! The DLQs of the cluster, each with its indexer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use klamm_dlq::{Client, Filter};
use klamm_schema::Registry;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::indexer::{Indexer, Settings, Status};
use super::query::{Query, Search};

/// The index holds no error texts or payloads, so a search in them is an index of its own. Only the latest few are kept.
const MAX_SEARCHES: usize = 8;
const SEARCH_LASTS: Duration = Duration::from_secs(600);

pub struct Queues {
    settings: Settings,
    registry: Option<Registry>,
    /// Those that are shown whatever their names.
    named: Vec<String>,
    /// If there are any, the name of every other DLQ must contain one.
    only: Vec<String>,
    indexers: Mutex<BTreeMap<String, Arc<Indexer>>>,
    /// The last used is last.
    searches: Mutex<VecDeque<Searching>>,
    fault: Mutex<Option<String>>,
}

struct Searching {
    dlq: String,
    search: Search,
    indexer: Arc<Indexer>,
    used: Instant,
}

impl Queues {
    pub async fn start(
        settings: Settings,
        registry: Option<Registry>,
        named: Vec<String>,
        only: Vec<String>,
    ) -> Result<Arc<Self>> {
        let (indexers, searches, fault) = Default::default();
        let queues = Arc::new(Self { settings, registry, named, only, indexers, searches, fault });
        queues.discover().await?;
        queues.settings.workers.spawn(queues.clone().keep_up());
        Ok(queues)
    }

    async fn keep_up(self: Arc<Self>) {
        loop {
            sleep(self.settings.refresh).await;
            let found = self.discover().await;
            *self.fault.lock() = found.err().map(|error| error.to_string());
            self.searches.lock().retain(|search| search.used.elapsed() < SEARCH_LASTS);
        }
    }

    async fn discover(&self) -> Result<()> {
        let mut names = self.settings.client.dlqs().await?;
        names.retain(|name| self.only.is_empty() || self.only.iter().any(|part| name.contains(part)));
        names.extend(self.named.iter().cloned());
        let mut indexers = self.indexers.lock();
        indexers.retain(|name, _| names.contains(name));
        for name in names {
            let start = |name: &String| Arc::new(Indexer::start(&self.settings, name, Filter::default()));
            indexers.entry(name).or_insert_with_key(start);
        }
        Ok(())
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Indexer>> {
        self.indexers.lock().clone()
    }

    /// The connections for long reads.
    pub fn client(&self) -> &Client {
        &self.settings.client
    }

    /// Why the cluster's topics could not be listed.
    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    /// No other topic can be read.
    pub fn get(&self, dlq: &str) -> Option<Arc<Indexer>> {
        self.indexers.lock().get(dlq).cloned()
    }

    /// The indexer that answers `query`, unless the status of the whole DLQ does.
    pub fn search(&self, dlq: &str, query: &Query, whole: &Status) -> Option<Arc<Indexer>> {
        let search = query.search(whole.index.as_deref())?;
        let mut searches = self.searches.lock();
        let known = searches.iter().position(|known| known.dlq == dlq && known.search == search);
        let start = || Arc::new(Indexer::start(&self.settings, dlq, search.filter(self.registry.as_ref())));
        let indexer = known.and_then(|place| searches.remove(place)).map_or_else(start, |known| known.indexer);
        searches.push_back(Searching { dlq: dlq.into(), search, indexer: indexer.clone(), used: Instant::now() });
        if searches.len() > MAX_SEARCHES {
            searches.pop_front();
        }
        Some(indexer)
    }
}
