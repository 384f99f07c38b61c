//! The schema registry: one shared lookup per schema, and the rules for what an answer proves.

mod answer;
mod cache;
mod call;
mod fetch;
mod history;
mod http;
mod references;
mod schema;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::cache::{Cache, Known};
use self::fetch::Outcome;
use self::http::Client;
pub use self::http::{Conventions, Http, RegistryOptions};
pub(crate) use self::schema::{Format, Query, Reference, Schema, Supplied, Wanted};
use crate::Unavailable;

#[cfg(feature = "json-schema")]
pub(crate) use self::schema::contain_panic;

/// Lookups under way, past which none is started ahead of need.
const MAX_AHEAD: usize = 16_384;

/// A client of the schema registry. Clones share its cache, and its lookups end with the last of them.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    client: Arc<Client>,
    conventions: Conventions,
    state: Mutex<State>,
}

struct State {
    cache: Cache,
    flights: BTreeMap<Query, (Flight, AbortOnDropHandle<()>)>,
    lookups: Lookups,
}

/// A lookup. Its task holds the lock until it ends, and leaves the cause there if it failed.
///
/// Waiters get a lock in their order, where a `watch` would wake them at random and no seed could replay a run.
pub(crate) type Flight = Arc<RwLock<Option<Unavailable>>>;

/// Finished lookups, by outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lookups {
    /// The schema was fetched.
    pub found: u64,
    /// The registry confirmed that it has no such schema.
    pub not_found: u64,
    /// The registry could not say.
    pub failed: u64,
}

impl Registry {
    /// Checks the options. It makes no call.
    pub fn new(options: RegistryOptions) -> Result<Self, Unavailable> {
        Self::with(options, Conventions::default())
    }

    /// As [`new`](Self::new), for a registry with conventions of its own.
    pub fn with(options: RegistryOptions, conventions: Conventions) -> Result<Self, Unavailable> {
        let client = Arc::new(Client::new(options, &conventions).map_err(Unavailable::new)?);
        let state = State { cache: Cache::new(), flights: BTreeMap::new(), lookups: Lookups::default() };
        Ok(Self(Arc::new(Shared { client, conventions, state: Mutex::new(state) })))
    }

    /// The counts so far.
    pub fn lookups(&self) -> Lookups {
        self.0.state.lock().lookups
    }

    /// The Java class that names the subjects of keys, or of values.
    pub(crate) fn strategy(&self, is_key: bool) -> Option<&str> {
        let Conventions { key_strategy, value_strategy, .. } = &self.0.conventions;
        if is_key { key_strategy.as_deref() } else { value_strategy.as_deref() }
    }

    /// Starts a lookup that a later record will need.
    pub(crate) fn prefetch(&self, query: &Query) {
        if self.0.state.lock().flights.len() < MAX_AHEAD {
            drop(self.get(query));
        }
    }

    /// The schema, or `None` if there is no such id, or else the lookup to wait for.
    pub(crate) fn get(&self, query: &Query) -> Result<Option<Arc<Schema>>, Flight> {
        let mut state = self.0.state.lock();
        let was_missing = match state.cache.get(query, Instant::now()) {
            Known::Found(schema) => return Ok(Some(schema)),
            Known::Missing => return Ok(None),
            Known::Stale => true,
            Known::Nothing => false,
        };
        // A flight whose task died with its runtime is replaced.
        if let Some((flight, _)) = state.flights.get(query).filter(|(flight, _)| flight.try_read().is_err()) {
            return Err(flight.clone());
        }
        let flight = Flight::default();
        let mut failure = flight.clone().try_write_owned().expect("nobody else has the lock yet");
        let (shared, client, key) = (Arc::downgrade(&self.0), self.0.client.clone(), query.clone());
        let task = tokio::spawn(async move {
            let outcome = fetch::run(&client, &key, was_missing).await;
            let Some(shared) = shared.upgrade() else { return };
            let mut state = shared.state.lock();
            state.flights.remove(&key);
            let is_history = key.wanted == Wanted::History;
            state.cache.learn(key, &outcome, Instant::now());
            match outcome {
                Outcome::Found(_) => state.lookups.found += 1,
                Outcome::Missing if is_history => {}
                Outcome::Missing => state.lookups.not_found += 1,
                Outcome::Failed(cause) => {
                    state.lookups.failed += 1;
                    *failure = Some(cause);
                }
            }
        });
        state.flights.insert(query.clone(), (flight.clone(), AbortOnDropHandle::new(task)));
        Err(flight)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.lookups()).finish()
    }
}

/// The subject of a topic's keys or values under the default naming strategy.
pub(crate) fn topic_subject(topic: &str, is_key: bool) -> String {
    format!("{topic}-{}", if is_key { "key" } else { "value" })
}
