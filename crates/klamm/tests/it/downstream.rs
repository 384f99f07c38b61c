//! A downstream on virtual time that sheds load, and a pipeline to load it with.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// What the downstream takes at one moment.
#[derive(Clone, Copy, Debug)]
pub enum Capacity {
    /// Calls a second, from a bucket that holds `burst` seconds of them.
    Rate {
        calls: f64,
        burst: f64,
    },
    /// Calls in each whole second.
    Window(usize),
    Concurrency(usize),
    Down,
    /// Everything but this partition's calls.
    WithoutShard(i32),
    /// Everything but this share of the calls, picked by chance.
    Flaky(f64),
    /// Everything but each call with this number.
    AllButEvery(usize),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub partitions: i32,
    /// Calls at once in each partition.
    pub calls: usize,
    /// Each capacity, with the second at which it begins.
    pub capacities: Vec<(u64, Capacity)>,
    /// An accepted call takes this many milliseconds, evenly spread. A refusal takes 1.
    pub latency: Range<u64>,
    pub retry_after: Option<Duration>,
    pub seconds: u64,
    /// Enough that no partition runs dry.
    pub records: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub second: f64,
    pub partition: i32,
    pub accepted: bool,
}

pub struct Calls(pub Vec<Call>);

impl Calls {
    pub fn within(&self, seconds: Range<u64>) -> impl Iterator<Item = &Call> {
        self.0.iter().filter(move |call| seconds.contains(&(call.second as u64)))
    }

    /// Accepted calls a second.
    pub fn goodput(&self, seconds: Range<u64>) -> f64 {
        self.within(seconds.clone()).filter(|call| call.accepted).count() as f64 / (seconds.end - seconds.start) as f64
    }

    pub fn refused_share(&self, seconds: Range<u64>) -> f64 {
        self.within(seconds.clone()).filter(|call| !call.accepted).count() as f64 / self.within(seconds).count() as f64
    }
}

pub struct Downstream {
    scenario: Scenario,
    start: Instant,
    state: Mutex<State>,
}

struct State {
    random: fastrand::Rng,
    tokens: f64,
    busy: usize,
    in_window: usize,
    calls: Vec<Call>,
}

impl Downstream {
    pub fn new(scenario: &Scenario) -> Arc<Self> {
        let random = fastrand::Rng::with_seed(scenario.seed);
        let state = Mutex::new(State { random, tokens: f64::MAX, busy: 0, in_window: 0, calls: Vec::new() });
        Arc::new(Self { scenario: scenario.clone(), start: Instant::now(), state })
    }

    pub async fn call(&self, partition: i32) -> bool {
        let latency = self.admit(partition);
        sleep(Duration::from_millis(latency.unwrap_or(1))).await;
        self.state.lock().busy -= usize::from(latency.is_some());
        latency.is_some()
    }

    fn admit(&self, partition: i32) -> Option<u64> {
        let (second, state) = (self.start.elapsed().as_secs_f64(), &mut *self.state.lock());
        let before = state.calls.last().map_or(0.0, |call| call.second);
        let accepted = match self.scenario.capacities.iter().rfind(|(from, _)| *from as f64 <= second)?.1 {
            Capacity::Rate { calls, burst } => {
                state.tokens = (state.tokens + (second - before) * calls).min((calls * burst).max(2.0));
                state.tokens >= 1.0
            }
            Capacity::Window(calls) => {
                state.in_window *= usize::from(before as u64 == second as u64);
                state.in_window < calls
            }
            Capacity::Concurrency(calls) => state.busy < calls,
            Capacity::Down => false,
            Capacity::WithoutShard(shard) => partition != shard,
            Capacity::Flaky(share) => state.random.f64() >= share,
            Capacity::AllButEvery(nth) => !(state.calls.len() + 1).is_multiple_of(nth),
        };
        state.calls.push(Call { second, partition, accepted });
        accepted.then(|| {
            (state.tokens, state.busy, state.in_window) = (state.tokens - 1.0, state.busy + 1, state.in_window + 1);
            state.random.u64(self.scenario.latency.clone())
        })
    }

    pub fn calls(&self) -> Calls {
        Calls(std::mem::take(&mut self.state.lock().calls))
    }
}

impl Scenario {
    /// The four ways in which each downstream is loaded: 12 and 200 partitions, with and without key ordering.
    pub const SHAPES: [(i32, usize); 4] = [(12, 1), (12, 16), (200, 1), (200, 16)];

    pub fn new(
        (partitions, calls): (i32, usize),
        capacities: &[(u64, Capacity)],
        seconds: u64,
        records: usize,
    ) -> Self {
        let (capacities, seed) = (capacities.to_vec(), partitions as u64 + calls as u64);
        Self { partitions, calls, capacities, latency: 10..31, retry_after: None, seconds, records, seed }
    }

    /// The calls that a pipeline makes. Overload must give no dead letter.
    pub async fn with_klamm(&self) -> Calls {
        let downstream = Downstream::new(self);
        let (called, retry_after) = (downstream.clone(), self.retry_after);
        let handler = async move |record: Record<Vec<u8>>| match (called.call(record.partition()).await, retry_after) {
            (true, _) => Ok(()),
            (false, None) => Err(Failure::overloaded("busy")),
            (false, Some(delay)) => Err(Failure::overloaded("busy").retry_after(delay)),
        };
        let pipeline = Pipeline::group("g").consume("t", bytes()).for_each(handler).ordered_by_key(self.calls);
        let mut driver = Driver::new(pipeline).patience(Duration::from_secs(self.seconds)).seed(self.seed);
        let mut random = fastrand::Rng::with_seed(self.seed);
        for n in 0..self.records {
            let key = random.u16(..1000).to_be_bytes();
            driver = driver.send(Record::new("").with_partition(n as i32 % self.partitions).with_key(key));
        }
        let outcomes = driver.run().await.expect("valid options").outcomes;
        assert!(!outcomes.iter().any(|outcome| matches!(outcome, Outcome::DeadLettered { .. })));
        downstream.calls()
    }
}
