//! Reading partitions: few requests for many partitions, within the byte budget.
//!
//! A [`Feed`] is one reader's queue. The planner decides what to ask each broker, with no I/O; one task does the asking.

mod digest;
mod driver;
mod event;
mod offsets;
mod planner;
mod queue;
mod route;
mod shared;
mod stream;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

pub use self::event::Event;
use self::planner::{Planner, Traffic};
use self::queue::Item;
use self::shared::Shared;
use crate::batch;
use crate::budget::Budget;
use crate::cluster::{Cluster, Purpose};
use crate::engine::{self, Engine, Target};
use crate::error::Result;
use crate::partition::{Position, TopicPartition};

/// Opens feeds. Its task ends when it and every feed are dropped.
#[derive(Clone)]
pub struct Fetcher {
    cluster: Cluster,
    engine: Arc<dyn Engine>,
    shared: Arc<Shared>,
    _alive: Arc<oneshot::Sender<()>>,
}

impl Fetcher {
    /// A fetcher on the engine that the settings name.
    pub fn new(cluster: &Cluster, budget: &Budget) -> Result<Self> {
        let engine = engine::select(cluster)?;
        let planner = Planner::new(cluster.env(), cluster.settings(), budget.fetched(), engine.shares_fetches());
        let shared = Arc::new(Shared { planner: Mutex::new(planner), replan: Notify::new() });
        let (alive, gone) = oneshot::channel();
        cluster.env().spawn_io(driver::run(cluster.clone(), engine.clone(), shared.clone(), gone));
        Ok(Self { cluster: cluster.clone(), engine, shared, _alive: Arc::new(alive) })
    }

    /// Begins to connect to the leaders of these partitions, for their offsets and their records, while the caller
    /// finds out where to start.
    pub fn connect_ahead(&self, partitions: &[TopicPartition]) {
        let leader = |it: &TopicPartition| {
            Some(self.cluster.cached(&it.topic)?.partitions.get(usize::try_from(it.partition).ok()?)?.leader)
        };
        for broker in BTreeSet::from_iter(partitions.iter().filter_map(leader).filter(|broker| *broker >= 0)) {
            let cluster = self.cluster.clone();
            let engine = self.engine.clone();
            self.cluster.env().spawn_io(async move {
                drop(tokio::join!(biased; cluster.connection(broker, Purpose::Admin), engine.connect(broker)));
            });
        }
    }

    /// Starts to fetch a partition of the topic with this id. A nil id stands for whichever topic has the name now.
    pub fn open(&self, partition: TopicPartition, topic_id: Uuid, position: Position) -> Feed {
        self.open_feed(Target { partition, topic_id }, position, Traffic::Usual)
    }

    /// As [`open`](Self::open), for a partition that seldom gets a record. It is polled apart from the others, since a
    /// broker looks at every partition of a poll before it answers for any. Only its committed records are read.
    pub fn open_quiet(&self, partition: TopicPartition, topic_id: Uuid, position: Position) -> Feed {
        self.open_feed(Target { partition, topic_id }, position, Traffic::Rare)
    }

    /// As [`open`](Self::open), for offsets that the partition is known to have reached. Nothing is fetched past them,
    /// and what retention takes meanwhile is [`Event::Lost`], whatever `klamm.hold.on.data.loss` says.
    ///
    /// It reads only committed records, shares no request with endless feeds, and gets a batch at a time even while they fill the pool.
    pub fn open_range(&self, partition: TopicPartition, topic_id: Uuid, offsets: Range<i64>) -> Feed {
        self.open_feed(Target { partition, topic_id }, Position::at(offsets.start), Traffic::Until(offsets.end))
    }

    fn open_feed(&self, target: Target, position: Position, traffic: Traffic) -> Feed {
        let news = Arc::new(Notify::new());
        let id = self.shared.planner.lock().open(target, position, traffic, news.clone(), Instant::now());
        self.shared.replan.notify_one();
        Feed { fetcher: self.clone(), id, news, run: Bytes::new() }
    }
}

/// One partition being read. Dropping it ends the fetching and returns its buffer.
pub struct Feed {
    fetcher: Fetcher,
    id: u64,
    news: Arc<Notify>,
    /// The rest of a run of small batches.
    run: Bytes,
}

impl Feed {
    /// Waits for the next event. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.try_next() {
                return event;
            }
            self.news.notified().await;
        }
    }

    /// The next event, if one is here.
    pub fn try_next(&mut self) -> Option<Event> {
        loop {
            if let Ok(Some(batch)) = batch::take(&mut self.run) {
                if self.run.is_empty() {
                    // An empty slice would still keep the batch's memory alive.
                    self.run = Bytes::new();
                }
                return Some(Event::Batch(batch));
            }
            let (item, refill) = self.fetcher.shared.planner.lock().pop(self.id)?;
            if refill {
                self.fetcher.shared.replan.notify_one();
            }
            match item {
                Item::Run(run) => self.run = run,
                Item::Event(event) => return Some(event),
            }
        }
    }

    /// Drops what is buffered and goes on from `position`.
    pub fn rewind(&mut self, position: Position) {
        self.run = Bytes::new();
        self.fetcher.shared.change(self.id, |stream| {
            stream.rewind(position);
            true
        });
    }

    /// A handle that pauses and watches this feed from elsewhere.
    pub fn control(&self) -> Control {
        Control { shared: self.fetcher.shared.clone(), id: self.id }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.fetcher.shared.planner.lock().close(self.id);
    }
}

/// Pauses and watches a [`Feed`]. It does nothing once that is dropped.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Shared>,
    id: u64,
}

impl Control {
    /// Sets or clears the reasons in the mask `bit`. No fetch names the partition while any is set.
    pub fn set_reason(&self, bit: u32, on: bool) {
        self.shared.change(self.id, |stream| stream.set_reason(bit, on));
    }

    /// The oldest offset that the partition keeps, as last heard.
    pub fn log_start(&self) -> Option<i64> {
        self.shared.planner.lock().stream(self.id)?.log_start
    }

    /// A time at which the partition had no record from `offset` on, if the last fetch showed that.
    pub fn ended_before(&self, offset: i64) -> Option<Instant> {
        self.shared.planner.lock().stream(self.id)?.ended.filter(|(end, _)| *end <= offset).map(|(_, at)| at)
    }

    /// The end of what may be read, as last heard. It stays fresh while the feed is paused.
    pub fn end(&self) -> Option<i64> {
        self.shared.planner.lock().stream(self.id)?.end
    }
}

#[cfg(test)]
mod tests;
