//! The operator's orders to a pipeline, and how it ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::partition::TopicPartition;
use klamm_client::watch;
use parking_lot::Mutex;

use crate::Error;
use crate::observe::{Life, Monitor};
use crate::partition::View;

/// Later ones outrank earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Run,
    /// Let the calls in flight finish.
    Shutdown,
    /// Cancel them.
    Abort,
}

pub(super) struct Control {
    pub monitor: Arc<Monitor>,
    pub result: watch::Sender<Option<Result<(), Error>>>,
    /// What a run to the end has left for later, but for what it parked itself.
    pub waiting: Mutex<u64>,
    #[cfg(feature = "serve-metrics")]
    pub server: Mutex<Option<Arc<crate::observe::Server>>>,
    order: watch::Sender<Order>,
    pauses: Mutex<Pauses>,
}

/// They outlast tenures, since an operator's pause must survive a rebalance.
#[derive(Default)]
struct Pauses {
    all: bool,
    exceptions: BTreeMap<TopicPartition, bool>,
}

impl Control {
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor: Arc::new(monitor),
            result: watch::Sender::new(None),
            waiting: Mutex::default(),
            #[cfg(feature = "serve-metrics")]
            server: Mutex::default(),
            order: watch::Sender::new(Order::Run),
            pauses: Mutex::default(),
        }
    }

    /// Tells the pipeline to stop.
    pub fn give(&self, order: Order) {
        // The supervisor is on another thread, and a feed could take many more records before that has its turn.
        self.monitor.views().iter().for_each(|view| view.holds.close());
        self.monitor.reach(Life::Stopping);
        self.order.send_modify(|given| *given = order.max(*given));
    }

    pub async fn until(&self, order: Order) {
        drop(self.order.subscribe().wait_for(|given| *given >= order).await);
    }

    /// Shows a feed that has yet to take its first record.
    pub fn open(&self, view: &Arc<View>) {
        let pauses = self.pauses.lock();
        if pauses.exceptions.get(view.partition()).copied().unwrap_or(pauses.all) {
            view.pause();
        }
        self.monitor.open(view);
    }

    /// Pauses or resumes one partition, or with `None` all of them.
    pub fn set_paused(&self, partition: Option<TopicPartition>, paused: bool) {
        let mut pauses = self.pauses.lock();
        match &partition {
            Some(partition) => drop(pauses.exceptions.insert(partition.clone(), paused)),
            None => *pauses = Pauses { all: paused, exceptions: BTreeMap::new() },
        }
        for view in
            self.monitor.views().iter().filter(|view| partition.as_ref().is_none_or(|it| it == view.partition()))
        {
            if paused { view.pause() } else { view.resume() }
        }
    }

    pub fn end(&self, result: Result<(), Error>) {
        // One that failed keeps its listener, so that the health checks can say so.
        #[cfg(feature = "serve-metrics")]
        self.server.lock().take_if(|_| result.is_ok());
        self.monitor.reach(if result.is_ok() { Life::Stopped } else { Life::Failed });
        self.monitor.publish();
        self.result.send_replace(Some(result));
    }
}
