//! Watches the requests on their way to a broker, and makes them fail.

mod action;
mod backend;
mod observer;
mod refuse;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use klamm_client::env::Socket;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::action::Action;
pub use self::backend::Backend;
pub use self::observer::Observer;
pub use self::request::{Api, Request};
use crate::frame;
use crate::rule::{Rule, Rules};

/// Stands between clients and the brokers of one cluster.
#[derive(Default)]
pub struct Interceptor {
    pub(crate) observers: Rules<Request, ()>,
    rules: Rules<Request, Action>,
    /// Learnt from Metadata responses, since newer requests name a topic by its id.
    names: Mutex<BTreeMap<Uuid, Arc<str>>>,
    /// By broker; cancelled and replaced to cut its connections.
    lines: Mutex<BTreeMap<i32, CancellationToken>>,
    down: Mutex<BTreeSet<i32>>,
}

impl Interceptor {
    /// Asks `rule` about each request.
    pub fn intercept(&self, mut rule: impl FnMut(&Request) -> Action + Send + 'static) -> Rule {
        self.rules.add(move |request| Some(rule(request)).filter(|action| !matches!(action, Action::Pass)))
    }

    /// Keeps each request.
    pub fn observe(&self) -> Observer {
        Observer::new(&self.observers)
    }

    /// Closes every open connection.
    pub fn cut_connections(&self) {
        std::mem::take(&mut *self.lines.lock()).values().for_each(CancellationToken::cancel);
    }

    /// A broker that is not reachable closes its connections, and each new one at once.
    pub fn set_reachable(&self, broker: i32, reachable: bool) {
        if reachable {
            self.down.lock().remove(&broker);
        } else {
            self.down.lock().insert(broker);
            self.lines.lock().remove(&broker).inspect(|line| line.cancel());
        }
    }

    /// Whether `broker` takes connections.
    pub(crate) fn is_reachable(&self, broker: i32) -> bool {
        !self.down.lock().contains(&broker)
    }

    /// Serves one connection to `broker`: one request at a time and in order, as Kafka does.
    pub async fn serve(&self, mut socket: impl Socket, broker: i32, mut backend: impl Backend) {
        let line = self.lines.lock().entry(broker).or_default().clone();
        let requests = async {
            while self.is_reachable(broker) {
                let frame = frame::read(&mut socket).await?;
                let request = Request::parse(frame, broker, &self.names.lock())?;
                self.observers.ask(&request);
                let action = self.rules.ask(&request).unwrap_or(Action::Pass);
                if !self.act(action, &request, &mut socket, &mut backend).await? {
                    break;
                }
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            () = line.cancelled() => {}
            result = requests => match result {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(broker, %error, "closed a connection after a request that cannot be served");
                }
                _ => {}
            },
        }
    }

    /// Returns whether the connection goes on.
    async fn act(
        &self,
        action: Action,
        request: &Request,
        socket: &mut impl Socket,
        backend: &mut impl Backend,
    ) -> io::Result<bool> {
        let response = match action {
            Action::Pass => backend.call(request).await?,
            Action::Delay(delay) => {
                sleep(delay).await;
                backend.call(request).await?
            }
            Action::Wait(until) => {
                until.await;
                backend.call(request).await?
            }
            Action::DelayResponse(delay) => {
                let response = backend.call(request).await?;
                sleep(delay).await;
                response
            }
            Action::DropRequest => return go_silent(socket).await,
            Action::DropResponse => {
                backend.call(request).await?;
                return go_silent(socket).await;
            }
            Action::Cut => return Ok(false),
            Action::CutResponse => return backend.call(request).await.map(|_| false),
            Action::Error(code) => Some(refuse::request(request, code)?),
            Action::TopicError(topic, code) => refuse::topic(request, &topic, code, backend).await?,
            Action::Replace(other) => backend.call(&other).await?,
            Action::Rewrite(rewrite) => backend.call(request).await?.map(rewrite).transpose()?,
            Action::Respond(bytes) => return socket.write_all(&bytes).await.map(|()| true),
        };
        if let Some(response) = response {
            if request.api() == Api::Metadata {
                self.learn_names(response.clone(), request.version());
            }
            frame::write(socket, &response).await?;
        }
        Ok(true)
    }

    fn learn_names(&self, response: Bytes, version: i16) {
        let learn = |metadata: &mut MetadataResponse| {
            let named = metadata.topics.iter().filter_map(|t| Some((t.topic_id, t.name.as_ref()?.as_str().into())));
            self.names.lock().extend(named);
        };
        // A response that a test has mangled on purpose teaches nothing.
        frame::edit_response(response, version, learn).ok();
    }
}

/// Responses come in order, so after a lost one the connection can answer nothing more.
async fn go_silent(socket: &mut impl Socket) -> io::Result<bool> {
    tokio::io::copy(socket, &mut tokio::io::sink()).await.map(|_| false)
}
