//! Watches and steers a running pipeline.

use std::fmt;
use std::sync::Arc;

use klamm_client::partition::TopicPartition;

use super::control::{Control, Order};
use crate::{Error, Status, Store, StoreReader, Summary};

/// Watches and steers a pipeline that was [spawned](crate::Pipeline::spawn). Dropping it leaves the pipeline running.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Control>);

impl Handle {
    /// A snapshot. It asks no broker, and works after the pipeline has ended too.
    pub fn status(&self) -> Status {
        self.0.monitor.status()
    }

    /// Reads one of the pipeline's stores, in the partitions that this process has. It asks no broker.
    ///
    /// ```
    /// # fn balance(handle: &klamm::Handle, totals: &klamm::Store<i64>) -> Result<i64, klamm::Error> {
    /// let cents = handle.store(totals).get("account-1")?.unwrap_or(0);
    /// # Ok(cents) }
    /// ```
    pub fn store<V: Clone + Send + 'static>(&self, store: &Store<V>) -> StoreReader<V> {
        let monitor = &self.0.monitor;
        StoreReader::new(store, monitor.stores().iter(), monitor.store_partitions)
    }

    /// Where [`serve_metrics`](crate::Pipeline::serve_metrics) listens, which tells the port that 0 became.
    #[cfg(feature = "serve-metrics")]
    pub fn metrics_address(&self) -> Option<std::net::SocketAddr> {
        self.0.server.lock().as_ref().map(|server| server.address)
    }

    /// Pauses every partition, also those assigned later. Calls in flight finish, and heartbeats go on.
    pub fn pause(&self) {
        self.0.set_paused(None, true);
    }

    /// Ends every pause made by hand and every [`retry_after`](crate::Failure::retry_after), lifts the slowing of dead
    /// letters after a long run of failed calls, and renews the allowance of
    /// [`max_dead_letters`](crate::Pipeline::max_dead_letters).
    pub fn resume(&self) {
        self.0.set_paused(None, false);
    }

    /// As [`pause`](Self::pause), for one partition whenever this process owns it.
    pub fn pause_partition(&self, topic: &str, partition: i32) {
        self.0.set_paused(Some(TopicPartition::new(topic, partition)), true);
    }

    /// As [`resume`](Self::resume), for one partition.
    pub fn resume_partition(&self, topic: &str, partition: i32) {
        self.0.set_paused(Some(TopicPartition::new(topic, partition)), false);
    }

    /// Dead-letters the record that a partition is held on, as `operator`. [`Hold::offset`](crate::Hold::offset) names it.
    ///
    /// With [`DeadLetters::hold`](crate::DeadLetters::hold) the record is passed over, and stays only in its topic.
    /// Returns false, and does nothing, if no partition of this process is held on that record.
    pub fn skip(&self, topic: &str, partition: i32, offset: i64) -> bool {
        let state = self.0.monitor.state();
        let view = state.views.get(&TopicPartition::new(topic, partition)).filter(|view| view.holds.waits_on(offset));
        view.inspect(|view| view.skip(offset, "skipped through the pipeline's handle".to_owned())).is_some()
    }

    /// Stops taking records, lets the calls in flight finish, commits and leaves the group, all within the
    /// [`shutdown_timeout`](crate::Pipeline::shutdown_timeout). Gives what [`join`](Self::join) does.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.0.give(Order::Shutdown);
        self.join().await
    }

    /// Waits until the pipeline has ended. `Ok` means that it committed all that it had handled.
    pub async fn join(&self) -> Result<(), Error> {
        let mut result = self.0.result.subscribe();
        result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone()).unwrap_or(Ok(()))
    }

    /// What a run to the end has done.
    pub(crate) fn summary(&self) -> Summary {
        let counts = self.status().counts;
        Summary {
            handled: counts.handled,
            dropped: counts.dropped,
            dead_lettered: counts.dead_lettered(),
            expired: counts.expired,
            waiting: counts.parked + *self.0.waiting.lock(),
        }
    }

    /// Cancels the pipeline's calls and stops it when the result is dropped.
    pub(crate) fn abort_on_drop(&self) -> impl Drop + use<> {
        scopeguard::guard(self.0.clone(), |control| control.give(Order::Abort))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("group", &self.0.monitor.group).finish_non_exhaustive()
    }
}
