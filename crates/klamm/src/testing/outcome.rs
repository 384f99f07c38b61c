//! What a driver reports.

use std::sync::Arc;

use crate::state::Stores;
use crate::{Record, Store, StoreReader};

/// What a [`Driver`](super::Driver) saw.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// One for each record, in the order sent.
    pub outcomes: Vec<Outcome>,
    /// What `produce` or `route` wrote, in order, with topic, key and headers. `None` is a tombstone.
    pub output: Vec<Record<Option<Vec<u8>>>>,
    /// One for each timer that fired and each window that closed, in that order.
    pub timers: Vec<Outcome>,
    pub(super) stores: Vec<Arc<Stores>>,
}

impl Report {
    /// Reads one of the pipeline's stores, as the run left it.
    pub fn store<V: Clone + Send + 'static>(&self, store: &Store<V>) -> StoreReader<V> {
        StoreReader::new(store, self.stores.iter(), self.stores.len())
    }
}

/// What became of one record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its ending succeeded.
    Handled,
    /// A filter or the decoder dropped it.
    Dropped,
    /// It became a dead letter.
    #[non_exhaustive]
    DeadLettered {
        /// Its `dlq.reason`.
        reason: &'static str,
        /// The start of its error.
        error: String,
    },
    /// It went to the parking lot, from where a driver does not bring it back.
    Parked,
    /// It waits for its key, under [`keep_key_order`](crate::Pipeline::keep_key_order).
    Deferred,
    /// [`offsets_from`](crate::Pipeline::offsets_from) or [`start_at`](crate::Pipeline::start_at) started its partition after it.
    Passed,
    /// Its partition was held on it, for this reason, when the driver's patience ended.
    Held(crate::HoldReason),
    /// It was waiting behind another record, or in a call, when the driver's patience ended.
    Waiting,
}
