//! The properties, typed.

use std::path::PathBuf;
use std::time::Duration;

use crate::batch::Compression;

use super::security::{Registry, Security};

/// Which implementation fetches and produces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// klamm's own.
    Native,
    /// The `rskafka` crate.
    Rskafka,
}

/// Where a group with no commit starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    /// At the oldest record kept.
    Earliest,
    /// Past the newest record.
    Latest,
}

/// How a group agrees on who owns what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    /// A member assigns.
    Classic,
    /// The broker assigns (KIP-848).
    Consumer,
}

/// How a classic group's leader shares out partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Moves few partitions, and stops only those.
    CooperativeSticky,
    /// Gives each member a range of each topic.
    Range,
    /// Deals partitions out in turn.
    RoundRobin,
}

/// What the properties say. Each field names its property.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// `bootstrap.servers`, each as `host:port`.
    pub bootstrap: Vec<String>,
    /// `client.id`
    pub client_id: String,
    /// `request.timeout.ms`
    pub request_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`
    pub connect_timeout: Duration,
    /// `connections.max.idle.ms`
    pub max_idle: Duration,
    /// `metadata.max.age.ms`
    pub metadata_max_age: Duration,
    /// `klamm.engine`
    pub engine: Engine,
    /// `klamm.buffer.bytes`
    pub buffer_bytes: usize,
    /// `klamm.create.topics`
    pub create_topics: bool,
    /// `klamm.state.bytes`
    pub state_bytes: usize,
    /// `klamm.state.dir`
    pub state_dir: Option<PathBuf>,
    /// `auto.commit.interval.ms`
    pub commit_interval: Duration,
    /// `commit.interval.ms`
    pub transaction_interval: Duration,
    /// `transaction.timeout.ms`
    pub transaction_timeout: Duration,
    /// `transactional.id`
    pub transactional_prefix: Option<String>,
    /// `auto.offset.reset`
    pub offset_reset: OffsetReset,
    /// `klamm.hold.on.data.loss`
    pub hold_on_data_loss: bool,
    /// `isolation.level`
    pub read_committed: bool,
    /// `fetch.max.wait.ms`
    pub fetch_max_wait: Duration,
    /// `fetch.max.bytes`
    pub fetch_max_bytes: usize,
    /// `max.partition.fetch.bytes`
    pub partition_fetch_bytes: usize,
    /// `compression.type`
    pub compression: Compression,
    /// `max.request.size`, if it was set.
    pub request_bytes: Option<usize>,
    /// `delivery.timeout.ms`
    pub delivery_timeout: Duration,
    /// `client.rack`
    pub rack: Option<String>,
    /// `group.protocol`
    pub group_protocol: GroupProtocol,
    /// `partition.assignment.strategy`, the preferred one first.
    pub assignors: Vec<Assignor>,
    /// `group.remote.assignor`
    pub remote_assignor: Option<String>,
    /// `group.instance.id`
    pub instance_id: Option<String>,
    /// `session.timeout.ms`
    pub session_timeout: Duration,
    /// `heartbeat.interval.ms`
    pub heartbeat_interval: Duration,
    /// `max.poll.interval.ms`
    pub rebalance_timeout: Duration,
    /// `security.protocol`, `ssl.*` and `sasl.*`
    pub security: Security,
    /// `schema.registry.*`. Read it through `Config::registry`.
    pub registry: Registry,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            client_id: "klamm".into(),
            request_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(10),
            // Azure's load balancers forget a connection after four idle minutes, and tell neither side.
            max_idle: Duration::from_secs(180),
            metadata_max_age: Duration::from_secs(30),
            engine: Engine::Native,
            buffer_bytes: 64 << 20,
            create_topics: true,
            state_bytes: 1 << 30,
            state_dir: None,
            commit_interval: Duration::from_secs(1),
            transaction_interval: Duration::from_millis(100),
            // A process that dies in a transaction keeps `read_committed` readers waiting this long.
            transaction_timeout: Duration::from_secs(10),
            transactional_prefix: None,
            offset_reset: OffsetReset::Earliest,
            hold_on_data_loss: false,
            read_committed: true,
            fetch_max_wait: Duration::from_millis(500),
            fetch_max_bytes: 8 << 20,
            partition_fetch_bytes: 1 << 20,
            compression: Compression::Lz4,
            request_bytes: None,
            delivery_timeout: Duration::from_secs(120),
            rack: None,
            group_protocol: GroupProtocol::Classic,
            assignors: vec![Assignor::CooperativeSticky, Assignor::Range],
            remote_assignor: None,
            instance_id: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            rebalance_timeout: Duration::from_secs(300),
            security: Security::default(),
            registry: Registry::default(),
        }
    }
}
