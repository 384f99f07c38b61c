//! Carries a call to the registry's servers, within bounds of time and size.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Request, Response, Url};
use tokio::sync::Semaphore;

use super::answer::{self, Answer, Refusal};
use super::call::Call;

/// How long one URL has to answer in full before the next is tried.
const DEADLINE: Duration = Duration::from_secs(10);

/// Calls in flight. A flood of unknown ids must not become a flood of connections.
const MAX_CALLS: usize = 16;

/// A registry keeps each schema in one Kafka record, so a longer answer is not a schema.
const MAX_ANSWER: usize = 16 << 20;

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Stands in for the registry's HTTP server.
pub type Http =
    Arc<dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, io::Result<http::Response<Bytes>>> + Send + Sync>;

/// Gives a bearer token, or why there is none.
pub type Tokens = Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// Where the registry is, and how to be let in.
pub struct RegistryOptions {
    /// Base URLs of one registry, tried in turn. They may have a path.
    pub urls: Vec<String>,
    /// A user and password.
    pub basic: Option<(String, String)>,
    /// A token.
    pub bearer: Option<String>,
    /// For `https` URLs.
    pub tls: rustls::ClientConfig,
    /// Answers in place of the network.
    pub http: Option<Http>,
}

/// What a registry, or those who share it, expect beyond its API.
#[derive(Default)]
pub struct Conventions {
    /// Headers for each call.
    pub headers: Vec<(&'static str, String)>,
    /// Asked before each call, where tokens do not last.
    pub tokens: Option<Tokens>,
    /// The Java class in `key.subject.name.strategy`.
    pub key_strategy: Option<String>,
    /// The Java class in `value.subject.name.strategy`.
    pub value_strategy: Option<String>,
}

pub(super) struct Client {
    /// Base URLs, with no slash at the end.
    servers: Vec<String>,
    /// The server that answered last, so that one which hangs costs its deadline once.
    current: AtomicUsize,
    calls: Semaphore,
    network: reqwest::Client,
    headers: HeaderMap,
    tokens: Option<Tokens>,
    options: RegistryOptions,
}

impl Client {
    pub fn new(options: RegistryOptions, Conventions { headers, tokens, .. }: &Conventions) -> Result<Self, String> {
        if options.urls.is_empty() {
            return Err("no schema registry URL is set".to_owned());
        }
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(
                *name,
                HeaderValue::from_str(value).map_err(|_| format!("the header {name} must be printable"))?,
            );
        }
        let servers = options.urls.iter().map(|url| base_url(url)).collect::<Result<_, _>>()?;
        let network = reqwest::Client::builder().tls_backend_preconfigured(options.tls.clone()).build();
        let network =
            network.map_err(|error| format!("cannot set up the schema registry client: {}", chain(&error)))?;
        Ok(Self {
            servers,
            current: AtomicUsize::new(0),
            calls: Semaphore::new(MAX_CALLS),
            network,
            headers: map,
            tokens: tokens.clone(),
            options,
        })
    }

    /// As in Confluent's client, a server's own "not found" is an answer, and the next server is not asked.
    pub async fn call(&self, call: Call<'_>) -> Result<Answer, Refusal> {
        let _turn = self.calls.acquire().await;
        let first = self.current.load(Relaxed);
        let mut causes = Vec::new();
        let mut statuses = Vec::new();
        for index in (first..self.servers.len()).chain(0..first) {
            match self.call_one(&self.servers[index], call).await {
                Err(Refusal { not_found: None, status, cause }) => {
                    causes.push(cause);
                    statuses.push(status);
                }
                result => {
                    self.current.store(index, Relaxed);
                    return result;
                }
            }
        }
        causes.dedup();
        statuses.dedup();
        let status = if let [only] = statuses[..] { only } else { None };
        Err(Refusal { not_found: None, status, cause: causes.join("; ") })
    }

    async fn call_one(&self, server: &str, call: Call<'_>) -> Result<Answer, Refusal> {
        let request = call.request(&self.network, server).headers(self.headers.clone());
        let token = match &self.tokens {
            Some(ask) => Some(ask().await.map_err(|why| Refusal::from(&*format!("no token for the registry: {why}")))?),
            None => self.options.bearer.clone(),
        };
        let request = match (token, &self.options.basic) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some((user, password))) => request.basic_auth(user, Some(password)),
            (None, None) => request,
        };
        let request = request.build().map_err(|error| Refusal::from(&*chain(&error)))?;
        let origin = request.url().origin().ascii_serialization();
        let response = tokio::time::timeout(DEADLINE, self.exchange(request)).await;
        match response.unwrap_or_else(|_| Err(format!("no answer in {DEADLINE:?}"))) {
            Ok(response) => answer::read(&response, &origin),
            Err(cause) => Err(Refusal::from(&*format!("{origin}: {cause}"))),
        }
    }

    async fn exchange(&self, request: Request) -> Result<http::Response<Bytes>, String> {
        if let Some(http) = &self.options.http {
            return simulated(http, &request).await.map_err(|error| chain(&error));
        }
        // A server that wants a client certificate may just hang up, so the cause alone does not always say.
        let advice = match request.url().scheme() {
            "https" => {
                "check schema.registry.url, schema.registry.ssl.ca.location and schema.registry.ssl.keystore.location"
            }
            _ => "check schema.registry.url",
        };
        read(self.network.execute(request).await.map_err(|error| format!("{}; {advice}", chain(&error)))?).await
    }
}

fn base_url(url: &str) -> Result<String, String> {
    let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // The URL is not quoted, as it may hold a password.
    let url = url.ok_or("a schema registry URL must look like http://host:8081 or https://host/path")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn chain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

async fn read(mut response: Response) -> Result<http::Response<Bytes>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| chain(&error))? {
        if body.len() + chunk.len() > MAX_ANSWER {
            return Err(format!("the answer is longer than {MAX_ANSWER} bytes"));
        }
        body.extend_from_slice(&chunk);
    }
    let mut answer = http::Response::new(body.into());
    *answer.status_mut() = response.status();
    Ok(answer)
}

async fn simulated(http: &Http, request: &Request) -> io::Result<http::Response<Bytes>> {
    let body = Bytes::copy_from_slice(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let copy = http::Request::builder().method(request.method()).uri(request.url().as_str()).body(body);
    let mut copy = copy.map_err(io::Error::other)?;
    *copy.headers_mut() = request.headers().clone();
    http(copy).await
}
