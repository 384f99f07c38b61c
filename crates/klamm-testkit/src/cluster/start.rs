//! Starts a cluster on loopback or in memory.

use std::io;
use std::sync::{Arc, Weak};

use klamm_client::env::{Dial, Env, Socket};
use tokio_util::sync::CancellationToken;

use super::Cluster;
use crate::broker::Brokers;
use crate::listen::Port;
use crate::registry::Registry;

/// What a socket in memory holds before its writer waits: about a TCP send buffer.
const PIPE_BYTES: usize = 256 << 10;
/// What the first simulated broker advertises. Nothing listens there.
const SIMULATED_PORT: u16 = 9092;

impl Cluster {
    /// Starts one broker and a registry on free loopback ports.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// One broker and a registry in memory, which only [`config`](Self::config) reaches.
    ///
    /// They and their clients run on the caller's runtime, so `#[tokio::test(start_paused = true)]` skips every wait.
    /// `seed` decides each random choice.
    pub fn simulated(seed: u64) -> Self {
        Self::builder().simulated(seed)
    }

    /// For several brokers, or fixed ports.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

/// Options for a [`Cluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    brokers: u8,
    port: u16,
    registry_port: u16,
}

impl Builder {
    fn new() -> Self {
        Self { brokers: 1, port: 0, registry_port: 0 }
    }

    /// How many brokers to run, at least 1. Their ids count from 1, and a topic's leaders are spread over them.
    pub fn brokers(self, brokers: u8) -> Self {
        Self { brokers: brokers.max(1), ..self }
    }

    /// The first broker's port, in place of a free one. Further brokers take the ports after it.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The registry's port, in place of a free one.
    pub fn registry_port(self, registry_port: u16) -> Self {
        Self { registry_port, ..self }
    }

    /// Starts the cluster on 127.0.0.1.
    pub async fn start(self) -> io::Result<Cluster> {
        let bind = |index: u8| Port::bind(if self.port == 0 { 0 } else { self.port.saturating_add(index.into()) });
        let ports = (0..self.brokers).map(bind).collect::<io::Result<Vec<_>>>()?;
        let registry = Registry::listen(self.registry_port)?;
        let brokers = Arc::new(Brokers::new(Env::default(), ports.iter().map(Port::number).collect()));
        let stop = CancellationToken::new();
        for (id, port) in (1..).zip(ports) {
            let brokers = brokers.clone();
            port.serve(stop.clone(), move |socket| brokers.clone().serve(socket, id));
        }
        Ok(Cluster::new(brokers, registry, stop))
    }

    /// Makes the cluster in memory. See [`Cluster::simulated`].
    pub fn simulated(self, seed: u64) -> Cluster {
        let ((registry, http), stop) = (Registry::simulated(), CancellationToken::new());
        let ports = (SIMULATED_PORT..).take(self.brokers.into()).collect();
        let brokers =
            Arc::new_cyclic(|weak| Brokers::new(Env::simulated(seed, dial(weak.clone(), stop.clone()), http), ports));
        Cluster::new(brokers, registry, stop)
    }
}

fn dial(brokers: Weak<Brokers>, stop: CancellationToken) -> Dial {
    Arc::new(move |_host, port| {
        let id = i32::from(port) - i32::from(SIMULATED_PORT) + 1;
        let is_up = |brokers: &Arc<Brokers>| brokers.ports.contains(&port) && brokers.interceptor.is_reachable(id);
        let socket = brokers.upgrade().filter(is_up).map(|brokers| {
            let (client, server) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(stop.clone().run_until_cancelled_owned(brokers.serve(server, id)));
            Box::new(client) as Box<dyn Socket>
        });
        Box::pin(std::future::ready(socket.ok_or(io::ErrorKind::ConnectionRefused.into())))
    })
}
