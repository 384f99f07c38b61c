//! A webhook sender for many tenants, in which one that is down, rate-limited or misconfigured delays no other.
//!
//! ```text
//! cargo run --example webhooks
//! ```
//!
//! Each tenant gets its events in order, and as if nothing had failed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use klamm::prelude::*;
use klamm_testkit::{Cluster, Message};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const TENANTS: usize = 200;
const EVENTS: usize = 10;

/// A record's key is its tenant.
fn sender(http: reqwest::Client, base: String) -> Pipeline {
    Pipeline::group("webhooks")
        .consume("events", text())
        .for_each(async move |event| {
            let tenant = String::from_utf8_lossy(event.key().unwrap_or_default());
            let request = http.post(&base).header("tenant", &*tenant).header("idempotency-key", event.id().to_string());
            deliver(request.body(event.to_string())).await.map_err(Failure::for_key)
        })
        .keep_key_order()
        .ordered_by_key(16)
}

async fn deliver(request: reqwest::RequestBuilder) -> Result<(), Failure> {
    let response = request.send().await?;
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Failure::check_status(response.status().as_u16()).map_err(|failure| match seconds {
        Some(seconds) => failure.retry_after(Duration::from_secs(seconds)),
        None => failure,
    })
}

/// The tenants' servers, all in one.
#[derive(Default)]
struct Tenants {
    is_mended: bool,
    received: BTreeMap<String, Vec<String>>,
}

async fn receive(
    State(tenants): State<Arc<Mutex<Tenants>>>,
    headers: HeaderMap,
    event: String,
) -> (StatusCode, HeaderMap) {
    let tenant = headers.get("tenant").and_then(|name| name.to_str().ok()).unwrap_or_default();
    let mut tenants = tenants.lock();
    match tenant {
        "t-7" if !tenants.is_mended => (StatusCode::SERVICE_UNAVAILABLE, HeaderMap::new()),
        "t-8" if !tenants.is_mended => {
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, 1.into())].into_iter().collect())
        }
        "t-9" if !tenants.is_mended => (StatusCode::NOT_FOUND, HeaderMap::new()),
        _ => {
            tenants.received.entry(tenant.to_owned()).or_default().push(event);
            (StatusCode::OK, HeaderMap::new())
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tenants = Arc::new(Mutex::new(Tenants::default()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let base = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().route("/", post(receive)).with_state(tenants.clone())).into_future(),
    );

    let cluster = Cluster::start().await?;
    cluster.create_topic("events", 2);
    let event = |number: usize| {
        let tenant = number % TENANTS;
        Message::new((number / TENANTS).to_string()).with_key(format!("t-{tenant}")).on(tenant as i32 % 2)
    };
    cluster.send("events", (0..TENANTS * EVENTS).map(event));

    let _ = rustls_graviola::default_provider().install_default();
    let began = Instant::now();
    let handle = sender(reqwest::Client::builder().no_proxy().build()?, base).spawn(cluster.config()).await?;
    let until_served = async |count: usize| {
        let wait = async {
            while tenants.lock().received.values().filter(|events| events.len() == EVENTS).count() < count {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(120), wait).await.context("some tenants did not get their events")
    };
    until_served(TENANTS - 3).await?;
    println!("{} tenants had all their events after {:.1?}. These wait:", TENANTS - 3, began.elapsed());
    for key in handle.status().blocked.map(|blocked| blocked.oldest).unwrap_or_default() {
        println!("  {}: {} ({}), {} events", key.key.unwrap_or_default(), key.cause, key.detail, key.followers);
    }

    tenants.lock().is_mended = true;
    while cluster.redrive("events", "webhooks").await == 0 {
        sleep(Duration::from_millis(100)).await;
    }
    until_served(TENANTS).await?;
    let expected: Vec<_> = (0..EVENTS).map(|number| number.to_string()).collect();
    ensure!(tenants.lock().received.values().all(|events| *events == expected), "some events came out of order");
    println!("After one redrive, each tenant has each event, in order.");
    Ok(handle.shutdown().await?)
}
