//! The console's state.

use std::sync::Arc;

use klamm_client::config::Config;
use klamm_dlq::Client;
use klamm_schema::Registry;
use tokio::runtime::Handle;

use super::guard::Guard;
use super::jobs::Jobs;
use super::queues::Queues;
use crate::payload::Payloads;

/// What every request works with.
pub struct Console {
    pub config: Config,
    /// For the letters on a page, which must not wait behind the reading of a whole DLQ.
    pub client: Client,
    pub registry: Option<Registry>,
    pub queues: Arc<Queues>,
    pub jobs: Jobs,
    pub workers: Handle,
    pub guard: Arc<Guard>,
    pub allows_writes: bool,
}

impl Console {
    pub fn payloads(&self) -> Payloads {
        Payloads::quiet(self.registry.clone())
    }
}

pub type Shared = axum::extract::State<Arc<Console>>;
