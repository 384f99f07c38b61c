//! What a `Handle` sees and sets: the open lanes, the totals, and the operator's orders.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::budget::Budget;
use klamm_client::env::Env;
use klamm_client::partition::TopicPartition;
use klamm_client::watch;
use klamm_dlq::Topics;
use klamm_schema::Registry;
use parking_lot::{Mutex, MutexGuard};

use crate::lane::Lane;
use crate::observe::Publisher;
use crate::observe::pending::Measured;
use crate::pipeline::Source;
use crate::throttle::Throttle;
use crate::{Counts, Error, Status};

/// Later ones outrank earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    Run,
    /// Let the calls in flight finish.
    Shutdown,
    /// Cancel them.
    Abort,
}

pub(crate) struct Board {
    pub group: String,
    pub order: watch::Sender<Order>,
    pub result: watch::Sender<Option<Result<(), Error>>>,
    #[cfg(feature = "serve-metrics")]
    pub server: Mutex<Option<Arc<crate::observe::Server>>>,
    env: Env,
    budget: Budget,
    throttle: Arc<Throttle>,
    registry: Option<Registry>,
    publisher: Mutex<Publisher>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub lanes: BTreeMap<TopicPartition, Arc<Lane>>,
    pub is_member: bool,
    pub is_stuck: bool,
    has_failed: bool,
    pub rebalances: u64,
    pub commit_failures: u64,
    /// The counts of closed lanes, by source topic.
    retired: BTreeMap<String, Counts>,
    /// By source topic.
    pub queues: BTreeMap<String, Measured>,
    all_paused: bool,
    /// Exceptions to `all_paused`. They outlast tenures, since an operator's pause must survive a rebalance.
    paused: BTreeMap<TopicPartition, bool>,
}

impl Board {
    pub fn new(source: &Source, env: Env, budget: Budget, throttle: Arc<Throttle>, registry: Option<Registry>) -> Self {
        let retired = source.topics.iter().map(|source| (source.to_string(), Counts::default())).collect();
        let state = Mutex::new(State { retired, ..State::default() });
        Self {
            group: source.group.clone(),
            order: watch::Sender::new(Order::Run),
            result: watch::Sender::new(None),
            #[cfg(feature = "serve-metrics")]
            server: Mutex::default(),
            env,
            budget,
            throttle,
            registry,
            publisher: Mutex::default(),
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Tells the pipeline to stop. The caller must not hold the state.
    pub fn give(&self, order: Order) {
        // The supervisor is on another thread, and a lane could take many more records before that has its turn.
        // No lock is held from one step to the next, since `status` reads the order and the holds under the state's.
        self.lanes().iter().for_each(|lane| lane.holds.close());
        self.order.send_modify(|given| *given = order.max(*given));
    }

    pub async fn until(&self, order: Order) {
        drop(self.order.subscribe().wait_for(|given| *given >= order).await);
    }

    pub fn lanes(&self) -> Vec<Arc<Lane>> {
        self.state().lanes.values().cloned().collect()
    }

    pub fn open(&self, lane: &Arc<Lane>) {
        let mut state = self.state();
        lane.set_paused(state.is_paused(&lane.partition));
        state.lanes.insert(lane.partition.clone(), lane.clone());
    }

    pub fn retire(&self, lane: &Lane) {
        let mut state = self.state();
        state.lanes.remove(&lane.partition);
        state.retired.entry(lane.source.name.to_string()).or_default().add(&lane.counts());
    }

    /// Pauses or resumes one partition, or with `None` all of them.
    pub fn set_paused(&self, partition: Option<TopicPartition>, paused: bool) {
        let mut state = self.state();
        match &partition {
            Some(partition) => drop(state.paused.insert(partition.clone(), paused)),
            None => (state.all_paused, state.paused) = (paused, BTreeMap::new()),
        }
        for lane in state.lanes.values().filter(|lane| partition.as_ref().is_none_or(|it| *it == lane.partition)) {
            lane.set_paused(paused);
            if !paused {
                lane.release();
            }
        }
    }

    /// The dead letters that this process has written for one source topic. It visits only that source's lanes.
    pub fn dead_lettered(&self, topics: &Topics) -> u64 {
        let state = self.state();
        let whole = |topic: &str| TopicPartition::new(topic, 0)..=TopicPartition::new(topic, i32::MAX);
        let lanes = topics.all().chain([topics.source()]).flat_map(|topic| state.lanes.range(whole(topic)));
        let open: u64 = lanes.flat_map(|(_, lane)| lane.progress.dead_letters().into_values()).sum();
        open + state.retired.get(topics.source()).map_or(0, Counts::dead_lettered)
    }

    /// Writes the status to the `metrics` facade.
    pub fn publish(&self) {
        // Taken first, so that an older status never follows a newer one.
        let mut publisher = self.publisher.lock();
        publisher.publish(&self.status());
    }

    /// Records how the pipeline ended.
    pub fn end(&self, result: Result<(), Error>) {
        // One that failed keeps its listener, so that the health checks can say so.
        #[cfg(feature = "serve-metrics")]
        self.server.lock().take_if(|_| result.is_ok());
        self.state().has_failed = result.is_err();
        self.publish();
        self.result.send_replace(Some(result));
    }

    pub fn status(&self) -> Status {
        let state = self.state();
        let (topics, mut counts) = (state.counts(), Counts::default());
        topics.values().for_each(|topic| counts.add(topic));
        let (concurrency_limit, rate_limit) = self.throttle.limits();
        let live = !state.is_stuck && !state.has_failed;
        let lookups = self.registry.iter().map(Registry::lookups);
        Status {
            group: self.group.clone(),
            live,
            ready: live && state.is_member && *self.order.borrow() == Order::Run,
            counts,
            topics,
            partitions: state.lanes.values().map(|lane| lane.status()).collect(),
            dead_letter_queues: state.queues.values().map(|queue| queue.status(self.env.now_ms())).collect(),
            rebalances: state.rebalances,
            commit_failures: state.commit_failures,
            registry_lookups: lookups
                .flat_map(|it| [("found", it.found), ("not-found", it.not_found), ("failed", it.failed)])
                .collect(),
            buffered_bytes: self.budget.used(),
            concurrency_limit,
            rate_limit,
        }
    }
}

impl State {
    /// By source topic.
    fn counts(&self) -> BTreeMap<String, Counts> {
        let mut topics = self.retired.clone();
        for lane in self.lanes.values() {
            if let Some(counts) = topics.get_mut(&*lane.source.name) {
                counts.add(&lane.counts());
            }
        }
        topics
    }

    fn is_paused(&self, partition: &TopicPartition) -> bool {
        self.paused.get(partition).copied().unwrap_or(self.all_paused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{lane, offline_runtime};
    use crate::{Pipeline, bytes};

    /// A board with an open lane on each of two source topics.
    fn board() -> (Board, [Arc<Lane>; 2]) {
        let pipeline = Pipeline::group("g").consume(["a", "b"], bytes()).for_each(async |_| Ok(()));
        let it = offline_runtime(pipeline, BTreeMap::new(), 0, Arc::default()).unwrap();
        let board = Board::new(&it.spec.source, it.env.clone(), it.budget.clone(), it.throttle.clone(), None);
        let lanes = ["a", "b"].map(|topic| lane(&it, &TopicPartition::new(topic, 0), 0));
        lanes.iter().for_each(|lane| board.open(lane));
        (board, lanes)
    }

    #[tokio::test]
    async fn an_order_to_stop_closes_the_lanes_before_the_supervisor_has_its_turn() {
        for order in [Order::Shutdown, Order::Abort] {
            let (board, lanes) = board();
            let are_stopped = || lanes.each_ref().map(|lane| lane.holds.any(u8::MAX));
            assert_eq!(are_stopped(), [false; 2]);
            board.give(order);
            assert_eq!(are_stopped(), [true; 2]);
        }
    }

    #[tokio::test]
    async fn dead_letters_count_for_their_own_source_and_outlast_their_lane() {
        let (board, lanes) = board();
        let counts = || lanes.each_ref().map(|lane| board.dead_lettered(&lane.source.topics));
        lanes[0].progress.count_dead_letter("rejected", b"", 0);
        lanes[0].progress.count_dead_letter("panic", b"", 0);
        assert_eq!(counts(), [2, 0]);
        board.retire(&lanes[0]);
        assert_eq!(counts(), [2, 0]);
    }
}
