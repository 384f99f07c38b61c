//! A scripted registry, and short ways to drive a decoder or an encoder against it.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::io;
use std::sync::Arc;

use klamm_schema::{Conventions, Registry, RegistryOptions, Value, Verdict, any_format};
use klamm_schema::{Decoder, Encoded, Encoder, Invalid, InvalidKind, Message, Output, Payload};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};

pub const NOT_FOUND: &str = r#"{"error_code": 40403, "message": "Schema not found"}"#;

pub enum Reply {
    Status(u16, String),
    Refuse,
    Hang,
}

type Rule = Box<dyn FnMut(&http::Request<bytes::Bytes>) -> Option<Reply> + Send>;

#[derive(Default)]
struct State {
    pages: BTreeMap<String, Json>,
    rule: Option<Rule>,
    calls: Vec<String>,
}

pub struct Mock {
    state: Arc<Mutex<State>>,
    pub registry: Registry,
}

pub fn options(urls: &[&str]) -> RegistryOptions {
    let tls = rustls::ClientConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(rustls::RootCertStore::empty());
    let urls = urls.iter().map(ToString::to_string).collect();
    RegistryOptions { urls, basic: None, bearer: None, tls: tls.with_no_client_auth(), http: None }
}

impl Mock {
    pub fn new() -> Self {
        Self::with_conventions(Conventions::default())
    }

    pub fn with(options: RegistryOptions) -> Self {
        Self::start(options, Conventions::default())
    }

    pub fn with_conventions(conventions: Conventions) -> Self {
        Self::start(options(&["http://registry.invalid/base/"]), conventions)
    }

    fn start(mut options: RegistryOptions, conventions: Conventions) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        options.http = Some(Arc::new(move |request| {
            let state = &mut *shared.lock();
            state.calls.push(format!("{} {}", request.method(), request.uri().path_and_query().unwrap()));
            let page = request.uri().path().strip_prefix("/base").and_then(|path| state.pages.get(path));
            let reply = state.rule.as_mut().and_then(|rule| rule(&request)).unwrap_or_else(|| match page {
                Some(page) => Reply::Status(200, page.to_string()),
                None => Reply::Status(404, NOT_FOUND.into()),
            });
            Box::pin(async move {
                match reply {
                    Reply::Status(status, body) => {
                        Ok(http::Response::builder().status(status).body(body.into()).unwrap())
                    }
                    Reply::Refuse => Err(io::ErrorKind::ConnectionRefused.into()),
                    Reply::Hang => std::future::pending().await,
                }
            })
        }));
        Self { state, registry: Registry::with(options, conventions).unwrap() }
    }

    /// A registry whose schema 1, the latest of `t-value`, is this.
    pub fn of(kind: &str, schema: impl Display) -> Self {
        let mock = Self::new();
        mock.add(1, kind, &schema);
        mock.page(
            "/subjects/t-value/versions/latest",
            json!({"id": 1, "schemaType": kind, "schema": schema.to_string()}),
        );
        mock
    }

    pub fn avro(schema: impl Display) -> Self {
        Self::of("AVRO", schema)
    }

    pub fn page(&self, path: &str, body: Json) {
        self.state.lock().pages.insert(path.into(), body);
    }

    pub fn add(&self, id: u32, kind: &str, schema: impl Display) {
        self.page(&format!("/schemas/ids/{id}"), json!({"schemaType": kind, "schema": schema.to_string()}));
    }

    /// Gives `t-value` these Avro schemas as its versions. The id of each is its version.
    pub fn versions(&self, schemas: &[Json]) {
        for (version, schema) in (1..).zip(schemas) {
            let page = json!({"id": version, "version": version, "schema": schema.to_string()});
            self.add(version, "AVRO", schema);
            self.page(&format!("/subjects/t-value/versions/{version}"), page.clone());
            self.page("/subjects/t-value/versions/latest", page);
        }
    }

    /// `body` as an operator is shown it.
    pub async fn show(&self, body: &[u8]) -> String {
        self.read(any_format(), body).await.good().to_string()
    }

    /// What becomes of `body` when an operator gives `json` for it.
    pub async fn repair(&self, body: &[u8], json: &str) -> Verdict<Vec<u8>> {
        let payload = framed(1, body);
        let value = Value::from_json_lossy(json).unwrap();
        let mut format = any_format();
        let mut into = Vec::new();
        let verdict = settle(|| format.rewrite(Payload::new(&self.message(&payload)), &value, &mut into)).await;
        verdict.map(|()| into.split_off(5))
    }

    pub fn rule(&self, rule: impl FnMut(&http::Request<bytes::Bytes>) -> Option<Reply> + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    pub fn calls(&self) -> Vec<String> {
        self.state.lock().calls.clone()
    }

    pub fn message<'a>(&'a self, value: &'a [u8]) -> Message<'a> {
        Message { topic: "t", key: None, value: Some(value), headers: &(), registry: Some(&self.registry) }
    }

    pub async fn decode<D: Decoder>(&self, decoder: &mut D, value: &[u8]) -> Verdict<D::Value> {
        judge(decoder, &self.message(value)).await
    }

    /// Decodes `body` as written under schema 1.
    pub async fn read<D: Decoder>(&self, mut decoder: D, body: &[u8]) -> Verdict<D::Value> {
        self.decode(&mut decoder, &framed(1, body)).await
    }

    pub async fn encode<T>(&self, mut encoder: impl Encoder<T>, value: &T) -> Verdict<Encoded> {
        let mut encoded = Encoded::default();
        settle(|| encoder.encode(value, &mut Output::new("t", Some(&self.registry), &mut encoded)))
            .await
            .map(|()| encoded)
    }

    /// Encodes under schema 1, and gives what follows the prefix.
    pub async fn write<T>(&self, encoder: impl Encoder<T>, value: &T) -> Verdict<Vec<u8>> {
        self.encode(encoder, value).await.map(|it| it.value().unwrap().strip_prefix(&[0, 0, 0, 0, 1]).unwrap().to_vec())
    }
}

pub async fn settle<T>(mut attempt: impl FnMut() -> Verdict<T>) -> Verdict<T> {
    for _ in 0..4 {
        match attempt() {
            Verdict::Wait(wait) => wait.await,
            verdict => return verdict,
        }
    }
    panic!("one wait follows another");
}

pub async fn judge<D: Decoder>(decoder: &mut D, message: &Message<'_>) -> Verdict<D::Value> {
    settle(|| decoder.decode(Payload::new(message))).await
}

pub fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

/// An Avro long.
pub fn long(value: i64) -> Vec<u8> {
    let zigzag = ((value << 1) ^ (value >> 63)) as u64;
    let last = zigzag.max(1).ilog2() / 7;
    (0..=last).map(|index| (zigzag >> (7 * index)) as u8 & 0x7f | u8::from(index < last) << 7).collect()
}

/// An Avro string or bytes.
pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// An Avro record's schema, from an object's names and types.
pub fn record<const N: usize>(name: &str, fields: [(&str, Json); N]) -> Json {
    json!({"type": "record", "name": name, "fields": fields.map(|(name, kind)| json!({"name": name, "type": kind}))[..]})
}

pub trait Expect<T> {
    fn good(self) -> T;
    fn bad(self) -> Invalid;
    /// Its message, once its kind is checked.
    fn refused(self, kind: InvalidKind) -> String;
    fn held(self) -> String;
}

impl<T: Debug> Expect<T> for Verdict<T> {
    #[track_caller]
    fn good(self) -> T {
        let Verdict::Decoded(value) = self else { panic!("expected a value, got {self:?}") };
        value
    }

    #[track_caller]
    fn bad(self) -> Invalid {
        let Verdict::Invalid(invalid) = self else { panic!("expected an invalid payload, got {self:?}") };
        invalid
    }

    #[track_caller]
    fn refused(self, kind: InvalidKind) -> String {
        let invalid = self.bad();
        assert_eq!(invalid.kind(), kind, "{invalid}");
        invalid.to_string()
    }

    #[track_caller]
    fn held(self) -> String {
        let Verdict::Unavailable(cause) = self else { panic!("expected a hold, got {self:?}") };
        cause.to_string()
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}
