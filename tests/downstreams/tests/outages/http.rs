//! reqwest, in two versions, hyper and tower.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use klamm::{Failure, FailureKind};
use reqwest::dns::{Name, Resolve, Resolving};

use crate::server::{answering, scripted, unused_port};
use crate::{assert_kind, assert_outage};

const TIMEOUT: Duration = Duration::from_millis(300);

/// What the system's resolver says of a name that it does not know. The tests ask no name server.
struct NoSuchName;

impl Resolve for NoSuchName {
    fn resolve(&self, _: Name) -> Resolving {
        let error = std::io::Error::other("failed to lookup address information: Name or service not known");
        Box::pin(async { Err(error.into()) })
    }
}

async fn get(url: &str, timeout: Duration) -> reqwest::Error {
    let provider = Arc::new(rustls_graviola::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let client = reqwest::Client::builder().no_proxy().use_preconfigured_tls(tls).dns_resolver(Arc::new(NoSuchName));
    let client = client.timeout(timeout).build().unwrap();
    async { client.get(url).send().await?.error_for_status()?.json::<i64>().await }.await.unwrap_err()
}

async fn get_old(url: &str, timeout: Duration) -> reqwest_old::Error {
    let client = reqwest_old::Client::builder().no_proxy().timeout(timeout).build().unwrap();
    async { client.get(url).send().await?.error_for_status()?.text().await }.await.unwrap_err()
}

/// Servers that close before they answer, within a body of known length, and within a chunked one.
async fn breaking() -> [SocketAddr; 3] {
    let answers = [
        "",
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n1",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n1\r\n",
    ];
    let [a, b, c] = answers.map(|answer| scripted(Some(answer.to_owned())));
    [a.await, b.await, c.await]
}

#[tokio::test]
async fn reqwest_sees_a_server_that_refuses_breaks_off_or_sheds_load() {
    let refusing = unused_port();
    let mut servers = [&breaking().await[..], &[refusing.local_addr().unwrap()]].concat();
    for status in [429, 502, 503, 504] {
        servers.push(answering(status, "", "").await);
    }
    for url in servers.iter().map(|address| format!("http://{address}/")) {
        assert_outage(async || get(&url, crate::DEADLINE).await).await;
        assert_outage(async || get_old(&url, crate::DEADLINE).await).await;
    }
}

#[tokio::test]
async fn reqwest_sees_its_own_time_out() {
    let url = format!("http://{}/", scripted(None).await);
    assert_outage(async || get(&url, TIMEOUT).await).await;
    assert_outage(async || get_old(&url, TIMEOUT).await).await;
}

#[tokio::test]
async fn reqwest_sees_a_name_that_does_not_resolve_and_a_handshake_that_is_cut() {
    let cut = format!("https://{}/", scripted(Some(String::new())).await);
    for url in ["http://bank.invalid/", &cut] {
        assert_outage(async || get(url, crate::DEADLINE).await).await;
    }
}

#[tokio::test]
async fn what_a_record_can_cause_is_no_outage() {
    let servers = [answering(400, "", "").await, answering(500, "", "").await, answering(200, "", "[503").await];
    for url in servers.iter().map(|address| format!("http://{address}/")).chain(["not a URL".to_owned()]) {
        assert_kind(FailureKind::Transient, async || get(&url, crate::DEADLINE).await).await;
    }
}

#[tokio::test]
async fn a_failed_call_shows_no_secret_of_its_url() {
    let url = format!("http://me:SECRET@{}/pay?api_key=SECRET", answering(400, "", "").await);
    for failure in [Failure::from(get(&url, crate::DEADLINE).await), get_old(&url, crate::DEADLINE).await.into()] {
        let printed = format!("{failure} {failure:?}");
        assert!(printed.contains("/pay") && !printed.contains("SECRET"), "{printed}");
    }
}

#[tokio::test]
async fn hyper_sees_a_server_that_refuses_or_breaks_off() {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let get = async |address: SocketAddr| client.get(format!("http://{address}/").parse().unwrap()).await;
    let refusing = unused_port();
    let [silent, cut @ ..] = breaking().await;
    for address in [refusing.local_addr().unwrap(), silent] {
        assert_outage(async || get(address).await.unwrap_err()).await;
    }
    for address in cut {
        assert_outage(async || get(address).await.unwrap().collect().await.unwrap_err()).await;
    }
}

#[test]
fn towers_time_out_and_load_shedding_are_overload() {
    let failures =
        [Failure::from(tower::timeout::error::Elapsed::new()), tower::load_shed::error::Overloaded::new().into()];
    assert_eq!(failures.map(|failure| failure.kind()), [FailureKind::Overloaded; 2]);
}
