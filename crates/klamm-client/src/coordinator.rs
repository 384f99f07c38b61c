//! A connection to the coordinator of a group or of a transactional id, wherever that is now.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use tokio::sync::Mutex;

use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};

/// Numbered as FindCoordinator's key types are.
#[derive(Clone, Copy)]
enum Kind {
    Group = 0,
    Transaction = 1,
}

pub(crate) struct Link {
    pub cluster: Cluster,
    /// The group, or the transactional id.
    pub key: Arc<str>,
    kind: Kind,
    connection: Mutex<Option<Connection>>,
}

/// It connects on first use.
impl Link {
    pub fn to_group(cluster: &Cluster, group: &Arc<str>) -> Arc<Self> {
        Arc::new(Self::new(cluster, group, Kind::Group))
    }

    pub fn to_transaction(cluster: &Cluster, id: &Arc<str>) -> Self {
        Self::new(cluster, id, Kind::Transaction)
    }

    fn new(cluster: &Cluster, key: &Arc<str>, kind: Kind) -> Self {
        Self { cluster: cluster.clone(), key: key.clone(), kind, connection: Mutex::new(None) }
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
        let mut request = FindCoordinatorRequest::default().with_key_type(self.kind as i8);
        if any.version::<FindCoordinatorRequest>()? >= 4 {
            request.coordinator_keys = vec![self.key.to_string().into()];
        } else {
            request.key = self.key.to_string().into();
        }
        let response = any.send(&request).await?;
        let (code, host, port) = match response.coordinators.first() {
            Some(found) => (found.error_code, &found.host, found.port),
            None => (response.error_code, &response.host, response.port),
        };
        Error::check(code, format_args!("find {self}"))?;
        let port = u16::try_from(port)
            .map_err(|_| Error::new(ErrorKind::Protocol, format!("{self} is said to be on port {port}")))?;
        self.cluster.dial(host, port).await
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Group => "group",
            Kind::Transaction => "transactional id",
        };
        write!(f, "the coordinator of {kind} {}", self.key)
    }
}

/// Whether an answer says that the coordinator may be another broker now.
pub(crate) fn has_moved(code: ResponseError) -> bool {
    use ResponseError::*;
    matches!(code, NotCoordinator | CoordinatorNotAvailable | RequestTimedOut)
}
