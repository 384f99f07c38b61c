//! Keeps the views of a pipeline's open feeds and its totals, and makes its status from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::budget::Budget;
use klamm_client::env::Env;
use klamm_client::partition::TopicPartition;
use klamm_client::watch;
use klamm_dlq::stores::BlockCause;
use klamm_dlq::{Pending, Topics};
use klamm_schema::Registry;
use parking_lot::{Mutex, MutexGuard};

use super::publish::Publisher;
use crate::assignment::Consumed;
use crate::partition::{Context, TableState, View};
use crate::state::{Memory, Stores};
use crate::throttle::Throttle;
use crate::{BlockedKeys, Counts, DeadLetterQueue, StateStatus, Status, StoreStatus, Transactions};

/// `serve_metrics` also publishes at each scrape.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

/// It outlives the pipeline, and keeps none of its connections open.
pub(crate) struct Monitor {
    pub group: String,
    env: Env,
    budget: Budget,
    throttle: Arc<Throttle>,
    registry: Option<Registry>,
    commit_failures: Arc<AtomicU64>,
    transactions: Option<Arc<Mutex<Transactions>>>,
    memory: Arc<Memory>,
    store_names: Vec<Arc<str>>,
    has_blocked_store: bool,
    redacts: bool,
    /// How many partitions each store has, over all members.
    pub store_partitions: usize,
    tables: Arc<watch::Sender<Vec<TableState>>>,
    consumed: Arc<watch::Sender<Consumed>>,
    publisher: Mutex<Publisher>,
    state: Mutex<State>,
    opened: watch::Sender<()>,
}

/// Later ones outrank earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Life {
    #[default]
    Running,
    Stopping,
    Stopped,
    /// It is stuck, or has ended with an error.
    Failed,
}

#[derive(Default)]
pub(crate) struct State {
    pub views: BTreeMap<TopicPartition, Arc<View>>,
    pub is_member: bool,
    pub rebalances: u64,
    life: Life,
    /// The counts of closed feeds, by source topic.
    retired: BTreeMap<String, Counts>,
    /// By source topic.
    pub(super) queues: BTreeMap<String, Measured>,
}

/// The last look at one dead letter queue.
pub(super) struct Measured {
    pub dlq: String,
    pub pending: Option<Pending>,
    pub stored: Option<u64>,
    pub retention: Option<Duration>,
}

impl Monitor {
    pub fn new(context: &Context, transactions: Option<Arc<Mutex<Transactions>>>) -> Self {
        let source = &context.spec.source;

        Self {
            group: source.group.clone(),
            env: context.env.clone(),
            budget: context.budget.clone(),
            throttle: context.throttle.clone(),
            registry: context.registry.clone(),
            commit_failures: context.committer.failures.clone(),
            transactions,
            memory: context.state.memory.clone(),
            store_names: source.stores.iter().map(|store| store.rules.name.clone()).collect(),
            store_partitions: context.state.changelogs.first().map_or(0, |layout| layout.partitions),
            has_blocked_store: context.spec.has_blocked_store(),
            redacts: context.spec.redact_errors,
            tables: context.state.tables.clone(),
            consumed: context.consumed.clone(),
            publisher: Mutex::default(),
            state: Mutex::default(),
            opened: watch::Sender::new(()),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn views(&self) -> Vec<Arc<View>> {
        self.state().views.values().cloned().collect()
    }

    /// One feed of each partition with state that this process has.
    fn stateful(&self) -> Vec<Arc<View>> {
        let mut seen = BTreeSet::new();
        let mut views = self.views();
        views.retain(|view| {
            !view.outbox.is_void() && view.stores.as_ref().is_some_and(|stores| seen.insert(Arc::as_ptr(stores)))
        });
        views
    }

    pub fn stores(&self) -> Vec<Arc<Stores>> {
        self.stateful().iter().filter_map(|view| view.stores.clone()).collect()
    }

    fn blocked_keys(&self) -> Option<BlockedKeys> {
        let causes = BlockCause::ALL.map(|cause| (cause.as_str(), 0)).into();
        let mut all = self.has_blocked_store.then_some(BlockedKeys { causes, ..BlockedKeys::default() })?;
        self.stateful()
            .iter()
            .filter_map(|view| view.keys.as_ref())
            .for_each(|keys| keys.add_to(&mut all, self.redacts));
        Some(all)
    }

    fn state_status(&self) -> Option<StateStatus> {
        let empty = |name: &Arc<str>| StoreStatus { name: name.to_string(), ..StoreStatus::default() };
        let mut stores: Vec<_> = self.store_names.iter().map(empty).collect();
        for partition in self.stores() {
            for (sum, shard) in stores.iter_mut().zip(&partition.shards) {
                sum.keys += shard.head().keys() as u64;
                sum.bytes += shard.head().bytes();
            }
        }
        let tables: Vec<_> = self.tables.borrow().iter().map(|table| table.size.clone()).collect();
        (!stores.is_empty() || !tables.is_empty()).then(|| StateStatus {
            bytes: self.memory.used(),
            limit: self.memory.limit,
            stores,
            tables,
        })
    }

    #[cfg(feature = "serve-metrics")]
    pub fn life(&self) -> Life {
        self.state().life
    }

    pub fn reach(&self, life: Life) {
        let mut state = self.state();
        state.life = state.life.max(life);
    }

    pub fn open(&self, view: &Arc<View>) {
        self.state().views.insert(view.partition().clone(), view.clone());
        self.opened.send_replace(());
    }

    pub fn retire(&self, view: &View) {
        let mut state = self.state();
        state.views.remove(view.partition());
        state.retired.entry(view.source.name.to_string()).or_default().add(&view.counts());
    }

    pub fn forget_queue(&self, source: &str) {
        self.state().queues.remove(source);
    }

    /// Whether this member does the work that one member does for a source topic's dead letters.
    pub fn is_in_charge(&self, source: &str) -> bool {
        self.state().views.contains_key(&TopicPartition::new(source, 0))
    }

    pub async fn until_in_charge(&self, source: &str) {
        let mut opened = self.opened.subscribe();
        while !self.is_in_charge(source) && opened.changed().await.is_ok() {}
    }

    /// The dead letters that this process has written for one source topic. It visits only that source's feeds.
    pub(super) fn dead_lettered(&self, topics: &Topics) -> u64 {
        let state = self.state();
        let whole = |topic: &str| TopicPartition::new(topic, 0)..=TopicPartition::new(topic, i32::MAX);
        let views = topics.all().chain([topics.source()]).flat_map(|topic| state.views.range(whole(topic)));
        let open: u64 = views.flat_map(|(_, view)| view.counters.dead_letters().into_values()).sum();
        open + state.retired.get(topics.source()).map_or(0, Counts::dead_lettered)
    }

    /// Writes the status to the `metrics` facade.
    pub fn publish(&self) {
        // Taken first, so that an older status never follows a newer one.
        let mut publisher = self.publisher.lock();
        publisher.publish(&self.status());
    }

    /// It never returns.
    pub async fn keep_publishing(&self) {
        loop {
            self.publish();
            tokio::time::sleep(PUBLISH_INTERVAL).await;
        }
    }

    pub fn status(&self) -> Status {
        let state_status = self.state_status();
        let blocked = self.blocked_keys();
        let state = self.state();
        let mut topics = state.retired.clone();
        let consumed = self.consumed.borrow();
        for source in consumed.sources.keys() {
            topics.entry(source.to_string()).or_default();
        }
        for view in state.views.values() {
            match topics.get_mut(&*view.source.name) {
                Some(counts) => counts.add(&view.counts()),
                None => drop(topics.insert(view.source.name.to_string(), view.counts())),
            }
        }
        let mut counts = Counts::default();
        topics.values().for_each(|topic| counts.add(topic));
        let (concurrency_limit, rate_limit) = self.throttle.limits();
        let lookups = self.registry.iter().map(Registry::lookups);
        Status {
            group: self.group.clone(),
            live: state.life != Life::Failed,
            ready: state.life == Life::Running && state.is_member,
            counts,
            topics,
            unread_topics: consumed.unread.clone(),
            partitions: state.views.values().map(|view| view.status()).collect(),
            dead_letter_queues: state
                .queues
                .iter()
                .map(|(source, queue)| queue.status(source, self.env.now_ms()))
                .collect(),
            rebalances: state.rebalances,
            commit_failures: self.commit_failures.load(Relaxed),
            transactions: self.transactions.as_ref().map(|counts| *counts.lock()),
            state: state_status,
            blocked,
            registry_lookups: lookups
                .flat_map(|it| [("found", it.found), ("not-found", it.not_found), ("failed", it.failed)])
                .collect(),
            buffered_bytes: self.budget.used(),
            concurrency_limit,
            rate_limit,
        }
    }
}

impl Measured {
    fn status(&self, source: &str, now_ms: i64) -> DeadLetterQueue {
        let age = |then: i64| Duration::from_millis(now_ms.saturating_sub(then).try_into().unwrap_or(0));
        DeadLetterQueue {
            topic: self.dlq.clone(),
            source: source.to_owned(),
            pending: self.pending.map(|pending| pending.count),
            oldest_age: self.pending.and_then(|pending| pending.oldest_ms).map(age),
            stored: self.stored,
            retention: self.retention,
        }
    }
}
