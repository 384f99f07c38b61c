//! `serve_metrics`: /metrics, /healthz, /readyz and /status.
//!
//! It runs on the I/O thread, so that it answers while user code blocks the program's runtime.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use klamm_client::env::Env;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::monitor::{Life, Monitor};
use crate::commit::TRANSACTION_TIME;
use crate::steps::LATENCY;
use crate::{Error, Status};

const LATENCY_BUCKETS: &[f64] =
    &[0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];
/// The recorder keeps each sample until it is scraped or tidied.
const UPKEEP: Duration = Duration::from_secs(5);

/// `None` if the program has a recorder of its own.
static RECORDER: LazyLock<Option<PrometheusHandle>> = LazyLock::new(|| {
    let [latency, transactions] = [LATENCY, TRANSACTION_TIME].map(|name| Matcher::Full(name.to_owned()));
    let builder = PrometheusBuilder::new().set_buckets_for_metric(latency, LATENCY_BUCKETS).ok()?;
    let recorder = builder.set_buckets_for_metric(transactions, LATENCY_BUCKETS).ok()?.install_recorder().ok()?;
    let tidied = recorder.clone();
    Env::default().spawn_io(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            tidied.run_upkeep();
        }
    });
    Some(recorder)
});

/// Pipelines that name one address share its listener.
static SERVERS: Mutex<BTreeMap<SocketAddr, Weak<Server>>> = Mutex::new(BTreeMap::new());

/// Listens until the last pipeline drops it.
pub(crate) struct Server {
    pub address: SocketAddr,
    pipelines: Pipelines,
    _stop: DropGuard,
}

#[derive(Clone, Default)]
struct Pipelines(Arc<Mutex<Vec<Weak<Monitor>>>>);

impl Server {
    pub fn at(address: SocketAddr) -> Result<Arc<Self>, Error> {
        let mut servers = SERVERS.lock();
        servers.retain(|_, server| server.strong_count() > 0);
        let server = match servers.get(&address).and_then(Weak::upgrade) {
            Some(server) => server,
            None => Arc::new(Self::listen(address)?),
        };
        servers.insert(server.address, Arc::downgrade(&server));
        Ok(server)
    }

    pub fn add(&self, monitor: &Arc<Monitor>) {
        self.pipelines.0.lock().push(Arc::downgrade(monitor));
    }

    fn listen(address: SocketAddr) -> Result<Self, Error> {
        let Some(recorder) = RECORDER.clone() else {
            return Err(Error::config(
                "`serve_metrics` needs to install a recorder, but the program has one; klamm's metrics go to that \
                 one, so leave `serve_metrics` out and serve health from `Handle::status`",
            ));
        };
        let refused = |error| Error::config(format!("`serve_metrics` could not listen on {address}: {error}"));
        let listener = std::net::TcpListener::bind(address).map_err(refused)?;
        listener.set_nonblocking(true).map_err(refused)?;
        let (address, pipelines) = (listener.local_addr().map_err(refused)?, Pipelines::default());

        let metrics = async move |State(pipelines): State<Pipelines>| {
            pipelines.running().iter().for_each(|monitor| monitor.publish());
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder.render())
        };
        let router = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async |State(all): State<Pipelines>| all.check("live", |status| status.live)))
            .route("/readyz", get(async |State(all): State<Pipelines>| all.check("ready", |status| status.ready)))
            .route(
                "/status",
                get(async |State(all): State<Pipelines>| Json(serde_json::json!({ "pipelines": all.statuses() }))),
            )
            .with_state(pipelines.clone());
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        Env::default().spawn_io(async move {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, router).with_graceful_shutdown(stopped).await
        });
        Ok(Self { address, pipelines, _stop: stop.drop_guard() })
    }
}

impl Pipelines {
    /// A pipeline that failed stays, so that it fails the checks. One that stopped cleanly goes.
    fn running(&self) -> Vec<Arc<Monitor>> {
        let mut monitors = self.0.lock();
        monitors.retain(|monitor| monitor.upgrade().is_some_and(|monitor| monitor.life() != Life::Stopped));
        monitors.iter().filter_map(Weak::upgrade).collect()
    }

    fn statuses(&self) -> Vec<Status> {
        self.running().iter().map(|monitor| monitor.status()).collect()
    }

    fn check(&self, word: &str, passes: fn(&Status) -> bool) -> impl IntoResponse + use<> {
        match self.statuses().iter().find(|status| !passes(status)) {
            Some(status) => (StatusCode::SERVICE_UNAVAILABLE, format!("group {:?} is not {word}\n", status.group)),
            None => (StatusCode::OK, format!("{word}\n")),
        }
    }
}
