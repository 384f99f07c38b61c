//! One connection to one broker.

mod dialer;
mod frame;
mod guard;
mod link;
mod sasl;
mod shared;
mod task;
mod throttle;
mod tls;
mod versions;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::{HeaderVersion, Request};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::dialer::Dialer;
pub use self::guard::decode;
use self::shared::Shared;
use self::task::{Call, Caller};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};

/// However small the byte budget, a large cluster's metadata and one batch of Kafka's usual largest must fit.
const MIN_FRAME_LIMIT: usize = 16 << 20;

/// A handle to the task that owns the socket. The socket closes when the last clone is dropped.
///
/// Calls are cancel-safe: a request is written whole or not at all. The broker answers them in order.
#[derive(Clone)]
pub struct Connection {
    calls: mpsc::Sender<Call>,
    shared: Arc<Shared>,
    _alive: Arc<oneshot::Sender<()>>,
}

impl Connection {
    /// The version that [`send`](Self::send) will use. Build the request for it.
    pub fn version<R: Request>(&self) -> Result<i16> {
        self.shared.versions.pick::<R>().map_err(|error| error.about(&self.shared.peer))
    }

    /// Sends a request and awaits its answer, for `request.timeout.ms` from when its turn comes.
    pub async fn send<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.send_waiting(request, Duration::ZERO).await
    }

    /// Sends a request that the broker may hold for `extra`, such as a long poll or a join.
    pub async fn send_waiting<R: Request>(&self, request: &R, extra: Duration) -> Result<R::Response> {
        self.send_as(request, self.version::<R>()?, extra).await
    }

    /// Sends a request in a version older than the newest that both sides speak.
    pub async fn send_as<R: Request>(&self, request: &R, version: i16, extra: Duration) -> Result<R::Response> {
        let frame = frame::encode(request, version, &self.shared.client_id)?;
        let (reply, answer) = oneshot::channel();
        let header_version = R::Response::header_version(version);
        let patience = self.shared.request_timeout + extra;
        let caller = Caller { key: R::KEY, version, header_version, patience, reply };
        self.calls.send(Call { frame, caller }).await.map_err(|_| self.failure())?;
        let mut body = answer.await.map_err(|_| self.failure())?;
        decode(&mut body, version).map_err(|error| error.about(&self.shared.peer))
    }

    /// Whether to open another: this one has failed, or was idle for so long that a load balancer may have forgotten it.
    pub fn is_closed(&self) -> bool {
        self.shared.failure.get().is_some()
            || self.calls.is_closed()
            || self.shared.idle_since.lock().is_some_and(|since| since.elapsed() > self.shared.max_idle)
    }

    fn failure(&self) -> Error {
        let stopped = || Error::new(ErrorKind::Network, "the connection was closed").about(&self.shared.peer);
        self.shared.failure.get().cloned().unwrap_or_else(stopped)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", self.shared.peer)
    }
}

/// The longest answer that is read, on either engine.
pub(crate) fn frame_limit(settings: &Settings) -> usize {
    settings.buffer_bytes.max(MIN_FRAME_LIMIT)
}
