//! A connection to a group's coordinator, wherever that is now.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use tokio::sync::Mutex;

use super::wire::text;
use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Link {
    pub cluster: Cluster,
    pub group: Arc<str>,
    connection: Mutex<Option<Connection>>,
}

impl Link {
    /// Connects on first use.
    pub fn new(cluster: &Cluster, group: &Arc<str>) -> Arc<Self> {
        Arc::new(Self { cluster: cluster.clone(), group: group.clone(), connection: Mutex::new(None) })
    }

    pub async fn connection(&self) -> Result<Connection> {
        let mut slot = self.connection.lock().await;
        match &*slot {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(slot.insert(self.dial().await?).clone()),
        }
    }

    /// Makes the next call look for the coordinator again.
    pub async fn reset(&self) {
        *self.connection.lock().await = None;
    }

    async fn dial(&self) -> Result<Connection> {
        let any = self.cluster.any().await?;
        let mut request = FindCoordinatorRequest::default();
        if any.version::<FindCoordinatorRequest>()? >= 4 {
            request.coordinator_keys = vec![text(&self.group)];
        } else {
            request.key = text(&self.group);
        }
        let response = any.send(&request).await?;
        let (code, host, port) = match response.coordinators.first() {
            Some(found) => (found.error_code, &found.host, found.port),
            None => (response.error_code, &response.host, response.port),
        };
        Error::check(code, format_args!("find the coordinator of group {}", self.group))?;
        let port = u16::try_from(port).map_err(|_| {
            Error::new(
                ErrorKind::Protocol,
                format!("the coordinator of group {} is said to be on port {port}", self.group),
            )
        })?;
        self.cluster.dial(host, port).await
    }
}

/// Whether an answer says that the coordinator may be another broker now.
pub(super) fn has_moved(code: ResponseError) -> bool {
    use ResponseError::*;
    matches!(code, NotCoordinator | CoordinatorNotAvailable | RequestTimedOut)
}
