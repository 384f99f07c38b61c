//! Calls to the registry, and the class of each answer.

use std::error::Error;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Request, Response, StatusCode, Url};
use reqwest_middleware::{Middleware, Next};
use schema_registry_converter::async_impl::schema_registry::{SrSettings, perform_sr_call};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RawRegisteredSchema, SrCall};
use serde_json::{Value as Json, json};
use tokio::sync::Semaphore;

use super::schema::{Encryption, LATEST};

/// How long one URL has to answer in full before the next is tried.
const DEADLINE: Duration = Duration::from_secs(10);

/// Calls in flight. A flood of unknown ids must not become a flood of connections.
const MAX_CALLS: usize = 16;

/// A registry keeps each schema in one Kafka record, so a longer answer is not a schema.
const MAX_ANSWER: usize = 16 << 20;

/// Of an error page, enough to recognise it.
const MAX_QUOTE: usize = 200;

const NO_SUCH_PATH: &str = "it answered 404 with no registry error code; check the URL's path";

const NOT_LET_IN: &str = "check basic.auth.user.info or bearer.auth.token, and their rights. On Confluent Cloud a token \
                          also needs bearer.auth.logical.cluster and bearer.auth.identity.pool.id";

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Stands in for the registry's HTTP server.
pub type Http =
    Arc<dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, io::Result<http::Response<Bytes>>> + Send + Sync>;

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
    /// The Java class in `key.subject.name.strategy`.
    pub key_strategy: Option<String>,
    /// The Java class in `value.subject.name.strategy`.
    pub value_strategy: Option<String>,
}

/// A call that gave a schema.
pub(super) struct Answer {
    pub schema: RawRegisteredSchema,
    pub encryption: Encryption,
}

/// A call that gave no schema.
pub(super) struct Refusal {
    /// The registry's own error code, if it answered 404 with one.
    pub not_found: Option<u32>,
    /// The status, if every server that was asked gave the same.
    pub status: Option<StatusCode>,
    pub cause: String,
}

impl From<&str> for Refusal {
    fn from(cause: &str) -> Self {
        Self { not_found: None, status: None, cause: cause.to_owned() }
    }
}

/// The converter's calls take no query and drop a schema's rules, so these pass to and from the middleware beside them.
struct Exchange {
    query: Option<(&'static str, String)>,
    status: OnceLock<StatusCode>,
    encryption: OnceLock<Encryption>,
}

tokio::task_local! {
    static EXCHANGE: Arc<Exchange>;
}

pub(super) struct Client {
    servers: Vec<SrSettings>,
    /// The server that answered last, so that one which hangs costs its deadline once.
    current: AtomicUsize,
    calls: Semaphore,
}

impl RegistryOptions {
    fn server(&self, url: &str, headers: &HeaderMap) -> Result<SrSettings, String> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // The URL is not quoted, as it may hold a password.
        let url = url.ok_or("a schema registry URL must look like http://host:8081 or https://host/path")?;
        let mut builder = SrSettings::new_builder(url.as_str().trim_end_matches('/').to_owned());
        if let Some((user, password)) = &self.basic {
            builder.set_basic_authorization(user, Some(password));
        }
        if let Some(token) = &self.bearer {
            builder.set_token_authorization(token);
        }
        builder.with_middleware(Transport(self.http.clone(), headers.clone()));
        let settings = builder.build_with(reqwest::Client::builder().tls_backend_preconfigured(self.tls.clone()));
        settings.map_err(|error| format!("cannot set up the schema registry client: {}", chain(&error)))
    }
}

impl Client {
    pub fn new(options: RegistryOptions, headers: &[(&'static str, String)]) -> Result<Self, String> {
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
        let servers = options.urls.iter().map(|url| options.server(url, &map)).collect::<Result<_, _>>()?;
        Ok(Self { servers, current: AtomicUsize::new(0), calls: Semaphore::new(MAX_CALLS) })
    }

    /// As in Confluent's client, a server's own "not found" is an answer, and the next server is not asked.
    pub async fn call(&self, call: SrCall<'_>, query: Option<(&'static str, String)>) -> Result<Answer, Refusal> {
        let _turn = self.calls.acquire().await;
        let first = self.current.load(Relaxed);
        let mut causes = Vec::new();
        let mut statuses = Vec::new();
        for index in (first..self.servers.len()).chain(0..first) {
            let exchange =
                Arc::new(Exchange { query: query.clone(), status: OnceLock::new(), encryption: OnceLock::new() });
            let result = EXCHANGE.scope(exchange.clone(), perform_sr_call(&self.servers[index], call)).await;
            match result.map_err(|error| refusal(&error, exchange.status.get().copied())) {
                Err(Refusal { not_found: None, status, cause }) => {
                    causes.push(cause);
                    statuses.push(status);
                }
                result => {
                    self.current.store(index, Relaxed);
                    let encryption = exchange.encryption.get().copied().unwrap_or(Encryption::Nothing);
                    return result.map(|schema| Answer { schema, encryption });
                }
            }
        }
        causes.dedup();
        statuses.dedup();
        let status = if let [only] = statuses[..] { only } else { None };
        Err(Refusal { not_found: None, status, cause: causes.join("; ") })
    }

    /// A version of a subject, whose name is escaped, even if it is soft-deleted.
    pub async fn version(&self, subject: &str, version: u32) -> Result<Answer, Refusal> {
        match version {
            LATEST => self.call(SrCall::GetLatest(subject), None).await,
            _ => {
                self.call(SrCall::GetBySubjectAndVersion(subject, version), Some(("deleted", "true".to_owned()))).await
            }
        }
    }
}

fn refusal(error: &SRCError, status: Option<StatusCode>) -> Refusal {
    let source = error.source();
    let (not_found, cause) = match source.and_then(|source| source.downcast_ref::<RawError>()) {
        Some(RawError { error_code: code @ 40400..=40499, message, .. }) => {
            (Some(*code), format!("{} (error {code})", quote(message)))
        }
        Some(_) => (None, NO_SUCH_PATH.to_owned()),
        None if error.retriable => (None, source.map(chain).unwrap_or_default()),
        None => (None, "its answer is not a schema; check the URL".to_owned()),
    };
    Refusal { not_found, status, cause }
}

fn chain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

/// Adds the query and headers, bounds the answer in time and size, and lets only success and 404 through to the converter.
struct Transport(Option<Http>, HeaderMap);

#[async_trait::async_trait]
impl Middleware for Transport {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let beside = EXCHANGE.get();
        if let Some((name, value)) = &beside.query {
            request.url_mut().query_pairs_mut().append_pair(name, value);
        }
        request.headers_mut().extend(self.1.clone());
        let origin = request.url().origin().ascii_serialization();
        // A server that wants a client certificate may just hang up, so the cause alone does not always say.
        let advice = match request.url().scheme() {
            "https" => {
                "check schema.registry.url, schema.registry.ssl.ca.location and schema.registry.ssl.keystore.location"
            }
            _ => "check schema.registry.url",
        };
        let exchange = async {
            match &self.0 {
                Some(http) => simulated(http, &request).await.map_err(|error| chain(&error)),
                None => {
                    read(next.run(request, extensions).await.map_err(|error| format!("{}; {advice}", chain(&error)))?)
                        .await
                }
            }
        };
        let fail = |cause: &dyn fmt::Display| {
            reqwest_middleware::Error::middleware(io::Error::other(format!("{origin}: {cause}")))
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await;
        let answer =
            answer.map_err(|_| fail(&format_args!("no answer in {DEADLINE:?}")))?.map_err(|cause| fail(&cause))?;
        beside.status.get_or_init(|| answer.status());
        match answer.status() {
            status if status.is_success() => Ok(answer.map(|body| digest(body, &beside)).into()),
            StatusCode::NOT_FOUND => Ok(answer.into()),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(fail(&format_args!("{status}; {NOT_LET_IN}")))
            }
            status => Err(fail(&format_args!("{status}: {}", quote(&String::from_utf8_lossy(answer.body()))))),
        }
    }
}

/// Takes the rules from an answer, and leaves what the converter can parse. It has no place for the version -1.
fn digest(body: Bytes, beside: &Exchange) -> Bytes {
    let Ok(mut answer @ Json::Object(_)) = serde_json::from_slice(&body) else { return body };
    beside.encryption.get_or_init(|| Encryption::of(&answer));
    answer["metadata"] = Json::Null;
    for reference in answer["references"].as_array_mut().into_iter().flatten() {
        let version = if reference["version"] == -1 { &LATEST.into() } else { &reference["version"] };
        *reference = json!({"name": reference["name"], "subject": reference["subject"], "version": version});
    }
    answer.to_string().into()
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
