//! A schema registry with Confluent's REST API.

mod faults;
mod routes;
mod schema;
mod store;

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use klamm_client::env::Http;
use klamm_client::watch;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::Service;

pub use self::faults::{Answer, Outage};
pub use self::schema::{Registered, Schema};
use self::store::Store;
use crate::listen::Port;
use crate::rule::{Rule, Rules};

/// Enough for any test to count, and a bound for a development cluster that runs for days.
const REQUESTS_KEPT: usize = 100_000;

/// A schema registry. It stores schemas as text, and checks no compatibility between versions.
#[derive(Clone)]
pub struct Registry {
    url: Arc<str>,
    server: Arc<Server>,
    _running: Arc<DropGuard>,
}

struct Server {
    store: Arc<Mutex<Store>>,
    router: Router,
    outage: watch::Sender<Option<Outage>>,
    rules: Rules<str, Answer>,
    required_headers: Mutex<Vec<(String, String)>>,
    requests: Mutex<VecDeque<String>>,
}

impl Registry {
    /// Starts an empty registry on a free loopback port. It stops when its last clone is dropped.
    pub fn start() -> io::Result<Self> {
        Self::listen(0)
    }

    pub(crate) fn listen(port: u16) -> io::Result<Self> {
        let (port, stop) = (Port::bind(port)?, CancellationToken::new());
        let registry = Self::new(&format!("http://127.0.0.1:{}", port.number()), stop.clone());
        let server = registry.server.clone();
        port.serve(stop, move |socket| {
            let server = server.clone();
            let service = hyper::service::service_fn(move |request| server.clone().answer(request.map(Body::new)));
            async {
                drop(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service).await)
            }
        });
        Ok(registry)
    }

    /// A registry that is reached only through the function that comes with it.
    pub(crate) fn simulated() -> (Self, Http) {
        let registry = Self::new("http://registry.invalid", CancellationToken::new());
        let server = registry.server.clone();
        let http: Http = Arc::new(move |request: Request<Bytes>| {
            let response = server.clone().answer(request.map(Body::from));
            Box::pin(async {
                let (head, body) = response.await?.into_parts();
                Ok(Response::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.map_err(io::Error::other)?))
            })
        });
        (registry, http)
    }

    fn new(url: &str, stop: CancellationToken) -> Self {
        let store = Arc::new(Mutex::default());
        let (router, outage) = (routes::router(store.clone()), watch::Sender::new(None));
        let server = Server {
            store,
            router,
            outage,
            rules: Rules::default(),
            required_headers: Mutex::default(),
            requests: Mutex::default(),
        };
        Self { url: url.into(), server: Arc::new(server), _running: Arc::new(stop.drop_guard()) }
    }

    /// The registry's base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Stores `schema`, unchecked, as the next version of `subject`. A schema that is already there keeps its place.
    pub fn register(&self, subject: &str, schema: Schema) -> Registered {
        self.server.store.lock().register(subject, schema.0).place
    }

    /// Hides a subject's versions from requests without `deleted=true`. Their ids are still served.
    ///
    /// # Panics
    /// If there is no such subject.
    #[track_caller]
    pub fn soft_delete(&self, subject: &str) {
        self.server.store.lock().delete(subject, None, false).expect("the subject exists");
    }

    /// Begins an outage, or ends it with `None`.
    pub fn set_outage(&self, outage: Option<Outage>) {
        self.server.outage.send_replace(outage);
    }

    /// Answers 401 to each request that lacks this header, as a hosted registry does.
    pub fn require_header(&self, name: impl Into<String>, value: impl Into<String>) {
        self.server.required_headers.lock().push((name.into(), value.into()));
    }

    /// Shows `rule` each request, as in `GET /schemas/ids/1?subject=payments-value`, and sends any answer that it gives.
    pub fn intercept(&self, rule: impl FnMut(&str) -> Option<Answer> + Send + 'static) -> Rule {
        self.server.rules.add(rule)
    }

    /// The latest 100,000 requests, oldest first, in the form that [`intercept`](Self::intercept) shows.
    pub fn requests(&self) -> Vec<String> {
        self.server.requests.lock().iter().cloned().collect()
    }
}

impl Server {
    fn admits(&self, headers: &HeaderMap) -> bool {
        self.required_headers.lock().iter().all(|(name, value)| headers.get(name).is_some_and(|given| given == value))
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> io::Result<Response<Body>> {
        let line = format!("{} {}", request.method(), request.uri().path_and_query().map_or("/", |path| path.as_str()));
        {
            let mut requests = self.requests.lock();
            if requests.len() == REQUESTS_KEPT {
                requests.pop_front();
            }
            requests.push_back(line.clone());
        }
        let mut outage = self.outage.subscribe();
        let outage = outage.wait_for(|outage| *outage != Some(Outage::Hang)).await.ok().and_then(|outage| *outage);
        let answer = match outage {
            Some(Outage::Status(status)) => {
                Some(Answer::json(status, format!(r#"{{"error_code":{status},"message":"Simulated outage"}}"#)))
            }
            Some(_) => return Err(io::ErrorKind::ConnectionRefused.into()),
            None if !self.admits(request.headers()) => {
                Some(Answer::json(401, r#"{"error_code":401,"message":"Unauthorized"}"#))
            }
            None => self.rules.ask(&line),
        };
        match answer {
            Some(answer) => Ok(answer.render()),
            None => self.router.clone().call(request).await.map_err(io::Error::other),
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("url", &self.url).finish_non_exhaustive()
    }
}
