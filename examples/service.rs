//! A whole service: it publishes from an HTTP handler, consumes, serves health and metrics, and stops cleanly.
//!
//! ```text
//! cargo run --example service
//! ```
//!
//! It runs on the embedded cluster, and is its own client. A real one passes `Config::from_env()?` and a signal to `serve`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use klamm::prelude::*;
use klamm::{ErrorKind, Handle, Producer, Sent, TopicProducer};
use klamm_testkit::Cluster;
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

#[derive(Deserialize, Serialize)]
struct Order {
    id: String,
    cents: i64,
}

/// What stands in for a database: the cents of each order, by its id.
type Invoices = Arc<Mutex<BTreeMap<String, i64>>>;

#[derive(Clone)]
struct App {
    orders: TopicProducer<Order>,
    billing: Handle,
}

async fn place(State(app): State<App>, Json(order): Json<Order>) -> Result<Json<Sent>, StatusCode> {
    let id = order.id.clone();
    app.orders.send(Record::new(order).with_key(id)).await.map(Json).map_err(|error| match error.kind() {
        ErrorKind::Refused => StatusCode::UNPROCESSABLE_ENTITY,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    })
}

fn health(is_well: bool) -> StatusCode {
    if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn serve(
    config: Config,
    listener: TcpListener,
    invoices: Invoices,
    stop: impl Future + Send + 'static,
) -> anyhow::Result<()> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    // No HTTP client waits for the default two minutes.
    let producer = Producer::connect(config.clone().set("delivery.timeout.ms", 10_000)?).await?;
    let billing = Pipeline::group("billing")
        .consume("orders", json::<Order>())
        .validate(|order| if order.cents > 0 { Ok(()) } else { Err("the amount must be positive") })
        .for_each(async move |order| {
            invoices.lock().insert(order.id.clone(), order.cents);
            Ok(())
        })
        .spawn(config)
        .await?;

    let router = Router::new()
        .route("/orders", post(place))
        .route("/healthz", get(async |State(app): State<App>| health(app.billing.status().live)))
        .route("/readyz", get(async |State(app): State<App>| health(app.billing.status().ready)))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(App { orders: producer.topic("orders", json()), billing: billing.clone() });
    let ended = billing.clone();
    let stop = async move {
        tokio::select! {
            _ = stop => {}
            _ = ended.join() => {}
        }
    };
    let served = axum::serve(listener, router).with_graceful_shutdown(stop).await;

    // Whatever may still send stops first, and the producer last.
    let stopped = billing.shutdown().await;
    producer.close().await?;
    stopped?;
    Ok(served?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create_topic("orders", 1);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let base = format!("http://{}", listener.local_addr()?);
    let invoices = Invoices::default();
    let (stop, stopped) = oneshot::channel::<()>();
    let service = tokio::spawn(serve(cluster.config(), listener, invoices.clone(), stopped));

    let _ = rustls_graviola::default_provider().install_default();
    let http = reqwest::Client::builder().no_proxy().build()?;
    for (id, cents) in [("o-1", 1250), ("o-2", -5), ("o-3", 990)] {
        let answer = http.post(format!("{base}/orders")).json(&Order { id: id.into(), cents }).send().await?;
        println!("POST /orders {id}: {}", answer.error_for_status()?.text().await?);
    }
    let page = async |path: &str| http.get(format!("{base}{path}")).send().await?.error_for_status()?.text().await;
    let wanted = [
        r#"klamm_producer_records_total{client="klamm",outcome="written"} 3"#,
        r#"klamm_records_total{group="billing",topic="orders",outcome="handled"} 2"#,
        r#"klamm_records_total{group="billing",topic="orders",outcome="dead-letter"} 1"#,
    ];
    let counted = async {
        while !page("/metrics").await.is_ok_and(|metrics| wanted.iter().all(|line| metrics.contains(line))) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), counted).await?;
    println!("GET /metrics\n  {}", wanted.join("\n  "));
    page("/readyz").await?;

    drop(stop);
    service.await??;
    ensure!(cluster.committed("billing", "orders", 0) == Some(3), "the stop did not commit");
    println!("Stopped, with all committed. Invoices: {:?}", invoices.lock());
    Ok(())
}
