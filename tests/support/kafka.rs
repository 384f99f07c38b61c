//! The cluster that a test runs on.

use std::sync::Arc;

use klamm_client::cluster::Cluster as Client;
use klamm_client::config::Config;
use klamm_testkit::proxy::{CancellationToken, DropGuard};
use klamm_testkit::{Action, Cluster, Observer, Registry, Request, Rule};
use tracing_subscriber::EnvFilter;

use crate::Payments;
use crate::proxy::Proxy;
use crate::topics::retry;

/// One test's view of a cluster: through a proxy of its own, and with a registry of its own.
#[derive(Clone)]
pub struct Kafka {
    embedded: Option<Cluster>,
    registry: Registry,
    client: Client,
    direct: String,
    bootstrap: String,
    proxy: Arc<Proxy>,
    _running: Arc<DropGuard>,
}

/// Whether `KLAMM_ENGINE` selects the rskafka engine.
pub fn is_rskafka() -> bool {
    engine() == "rskafka"
}

fn engine() -> String {
    std::env::var("KLAMM_ENGINE").unwrap_or("native".into())
}

/// A topic or group name that no other test or run has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

impl Kafka {
    /// The cluster at `KAFKA_BOOTSTRAP_SERVERS`, or else a new embedded one.
    pub async fn get() -> Self {
        match std::env::var("KAFKA_BOOTSTRAP_SERVERS") {
            Ok(bootstrap) => Self::at(&bootstrap).await,
            Err(_) => Self::brokers(1).await,
        }
    }

    /// The cluster at `KAFKA_BOOTSTRAP_SERVERS`, which must be set.
    pub async fn real() -> Self {
        Self::at(&std::env::var("KAFKA_BOOTSTRAP_SERVERS").expect("tests/kafka/run sets KAFKA_BOOTSTRAP_SERVERS")).await
    }

    /// A new embedded cluster, whatever the environment says.
    pub async fn brokers(count: u8) -> Self {
        let cluster = Cluster::builder().brokers(count).start().await.unwrap();
        // These tests read their letters over the wire.
        cluster.expect_panics();
        Self::connect(cluster.bootstrap(), cluster.registry().clone(), Some(cluster.clone())).await
    }

    /// The cluster at these plaintext addresses.
    pub async fn at(bootstrap: &str) -> Self {
        Self::connect(bootstrap, Registry::start().unwrap(), None).await
    }

    async fn connect(direct: &str, registry: Registry, embedded: Option<Cluster>) -> Self {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off"));
        tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init().ok();
        let config = Config::new(direct).set("client.id", "support").unwrap();
        let client = retry("a connection", || Client::connect(&config)).await;
        let stop = CancellationToken::new();
        let proxy = Proxy::new(stop.clone());
        let ports = client.brokers().into_iter().map(|(id, address)| proxy.port_for(id, &address.host, address.port));
        let bootstrap = ports.map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
        Self {
            embedded,
            registry,
            client,
            direct: direct.into(),
            bootstrap,
            proxy,
            _running: Arc::new(stop.drop_guard()),
        }
    }

    /// For the code under test: through the proxy, with the registry, on the engine that `KLAMM_ENGINE` names.
    pub fn config(&self) -> Config {
        Config::new(&self.bootstrap).schema_registry(self.registry.url()).set("klamm.engine", engine()).unwrap()
    }

    /// The proxy's addresses.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The brokers' own addresses.
    pub fn direct(&self) -> &str {
        &self.direct
    }

    /// A client that bypasses the proxy, as all helpers do.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The embedded cluster, unless this is Apache Kafka.
    pub fn embedded(&self) -> Option<&Cluster> {
        self.embedded.as_ref()
    }

    /// This test's registry.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Registers the payment schema for `topic`.
    pub fn payments(&self, topic: &str) -> Payments {
        Payments::register(&self.registry, topic)
    }

    /// Asks `rule` about each request that passes the proxy, for as long as the result is kept.
    pub fn intercept(&self, rule: impl FnMut(&Request) -> Action + Send + 'static) -> Rule {
        self.proxy.interceptor.intercept(rule)
    }

    /// Records each request that reaches the proxy, for as long as the result is kept.
    pub fn observe(&self) -> Observer {
        self.proxy.interceptor.observe()
    }

    /// Closes every connection through the proxy.
    pub fn cut_connections(&self) {
        self.proxy.interceptor.cut_connections();
    }

    /// While unreachable, the proxy closes every connection at once.
    pub fn set_reachable(&self, reachable: bool) {
        self.proxy.brokers().into_iter().for_each(|broker| self.proxy.interceptor.set_reachable(broker, reachable));
    }
}
