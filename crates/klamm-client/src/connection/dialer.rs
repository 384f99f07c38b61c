//! Opens connections: the socket, then the handshakes, under one deadline.

use std::sync::{Arc, OnceLock};

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::link::Link;
use super::shared::Shared;
use super::task::{Session, Task};
use super::{Connection, frame_limit, sasl, tls};
use crate::config::{Address, Config, Sasl};
use crate::error::{Error, ErrorKind, Result};

/// Callers past this many wait in `send`, where their frames are theirs to account for.
const MAX_QUEUED_CALLS: usize = 16;

pub(crate) struct Dialer {
    pub(crate) config: Config,
    pub(crate) sasl: Option<Sasl>,
    tls: Option<TlsConnector>,
    /// Notified when a connection fails under a request, which may mean that its broker has moved.
    pub(crate) trouble: Arc<Notify>,
}

impl Dialer {
    /// Reads certificates and credentials. Call it on the program's runtime, where the OAuth callback is to run.
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let tls = config.tls()?.map(|tls| Arc::new(tls).into());
        Ok(Self { config: config.clone(), sasl: config.sasl()?, tls, trouble: Arc::default() })
    }

    /// Must run on the I/O thread, since a socket belongs to the runtime that opened it.
    pub(crate) async fn open(&self, address: &Address, deadline: Instant) -> Result<Connection> {
        let (env, settings) = (self.config.env(), self.config.settings());
        let peer = format!("broker {}", address.to_string().escape_debug());
        let client_id = StrBytes::from_string(settings.client_id.clone());
        let mut stage = "";
        let opened = timeout_at(deadline, self.handshakes(address, client_id.clone(), &mut stage)).await;
        let late = |_| Error::new(ErrorKind::Network, format_args!("timed out {stage}"));
        let (link, renew_at) = opened.map_err(late).flatten().map_err(|error| error.about(&peer))?;

        let shared = Arc::new(Shared {
            peer,
            client_id,
            versions: link.versions.clone(),
            request_timeout: settings.request_timeout,
            max_idle: settings.max_idle,
            frame_limit: frame_limit(settings),
            idle_since: Mutex::new(Some(Instant::now())),
            failure: OnceLock::new(),
            trouble: self.trouble.clone(),
        });
        let (calls, inbox) = mpsc::channel(MAX_QUEUED_CALLS);
        let (alive, gone) = oneshot::channel();
        let session = self.sasl.clone().zip(renew_at).map(|(sasl, renew_at)| Session { sasl, renew_at });
        env.spawn_io(Task::new(link, shared.clone(), session, self.config.clone()).run(inbox, gone));
        Ok(Connection { calls, shared, _alive: Arc::new(alive) })
    }

    /// A socket ready for requests, and when its SASL session is to be renewed. `stage` completes "timed out …".
    async fn handshakes(
        &self,
        address: &Address,
        client_id: StrBytes,
        stage: &mut &'static str,
    ) -> Result<(Link, Option<Instant>)> {
        let env = self.config.env();
        *stage = "connecting";
        let unreachable = |error| Error::new(ErrorKind::Network, format_args!("unreachable: {error}"));
        let mut socket = env.connect(&address.host, address.port).await.map_err(unreachable)?;
        if let Some(tls) = &self.tls {
            *stage = "in the TLS handshake";
            socket = tls::secure(tls, &address.host, socket).await?;
        }
        *stage = "waiting for its first answer, so this may not be a Kafka port";
        let mut link = Link::greet(socket, client_id).await.map_err(|error| match (error.kind(), &self.tls) {
            (ErrorKind::Network, Some(_)) => error.adding(tls::CLIENT_CERTIFICATE),
            _ => error,
        })?;
        let Some(sasl) = &self.sasl else { return Ok((link, None)) };
        *stage = match sasl {
            Sasl::OAuthBearer(_) => {
                "authenticating, or waiting for a token from Config::oauth_token, the identity provider or AWS"
            }
            _ => "authenticating",
        };
        let renew_at = sasl::authenticate(&mut link, sasl, env).await?;
        Ok((link, renew_at))
    }
}
