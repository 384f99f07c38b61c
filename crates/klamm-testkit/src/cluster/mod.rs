mod faults;
mod letters;
mod panics;
mod start;
mod topics;

use std::fmt;
use std::sync::Arc;

use klamm_client::config::Config;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::panics::Panics;
pub use self::start::Builder;
use crate::broker::{Brokers, HOST};
use crate::registry::Registry;

/// Brokers and a schema registry inside this process. They stop when the last clone is dropped.
///
/// Its methods act at once, with no request, so no interception or outage touches them. They are meant for tests, and
/// panic where Kafka would refuse: on a topic or partition that does not exist, for one.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) brokers: Arc<Brokers>,
    registry: Registry,
    bootstrap: Arc<str>,
    _running: Arc<DropGuard>,
    panics: Arc<Panics>,
}

impl Cluster {
    fn new(brokers: Arc<Brokers>, registry: Registry, stop: CancellationToken) -> Self {
        let addresses: Vec<_> = brokers.ports.iter().map(|port| format!("{HOST}:{port}")).collect();
        let panics = Arc::new(Panics::new(brokers.clone()));
        Self { brokers, registry, bootstrap: addresses.join(",").into(), _running: Arc::new(stop.drop_guard()), panics }
    }

    /// The `klamm::Config` that points a pipeline at these brokers and this registry.
    pub fn config(&self) -> Config {
        Config::new(self.bootstrap()).schema_registry(self.registry_url()).with_env(self.brokers.env.clone())
    }

    /// The value for another client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The registry.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The value for another client's `schema.registry.url`.
    pub fn registry_url(&self) -> &str {
        self.registry.url()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("bootstrap", &self.bootstrap).field("registry", &self.registry).finish()
    }
}
