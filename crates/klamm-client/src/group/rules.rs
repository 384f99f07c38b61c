//! The terms of one membership.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Assignor, GroupProtocol};

/// How long a start may look for a coordinator that lets it in. It leaves room in the 15 s that a start may take.
pub(super) const START_LIMIT: Duration = Duration::from_secs(14);

/// What a member tells the coordinator about itself.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) group: Arc<str>,
    pub(super) topics: Vec<Arc<str>>,
    pub(super) protocol: GroupProtocol,
    pub(super) assignors: Vec<Assignor>,
    pub(super) remote_assignor: Option<String>,
    pub(super) instance_id: Option<String>,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) rebalance_timeout: Duration,
}
