//! What a connection's handles share with its task.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::versions::Versions;
use crate::error::Error;

pub(super) struct Shared {
    pub(super) peer: String,
    pub(super) client_id: StrBytes,
    pub(super) versions: Versions,
    pub(super) request_timeout: Duration,
    pub(super) max_idle: Duration,
    pub(super) frame_limit: usize,
    pub(super) idle_since: Mutex<Option<Instant>>,
    pub(super) failure: OnceLock<Error>,
    pub(super) trouble: Arc<Notify>,
}
