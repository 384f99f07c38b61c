//! The part of Confluent's REST API that serializers and deserializers use.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Answer;
use super::schema::Definition;
use super::store::{Refusal, Store, Version};

type Shared = State<Arc<Mutex<Store>>>;
type Reply = Result<Response, Refusal>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    subject: String,
    deleted: String,
    permanent: String,
}

/// Python's client writes `True`.
fn is_set(flag: &str) -> bool {
    flag.eq_ignore_ascii_case("true")
}

pub(super) fn router(store: Arc<Mutex<Store>>) -> Router {
    Router::new()
        .route("/schemas/types", get(async || ok(json!(["AVRO", "JSON", "PROTOBUF"]))))
        .route("/schemas/ids/{id}", get(by_id))
        .route("/schemas/guids/{guid}", get(by_guid))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(find).delete(delete_subject))
        .route("/subjects/{subject}/versions", get(versions).post(register))
        .route("/subjects/{subject}/versions/{version}", get(version).delete(delete_version))
        .fallback(async || Refusal(404, "HTTP 404 Not Found".into()))
        .with_state(store)
}

async fn by_id(State(store): Shared, Path(id): Path<i32>, Query(options): Query<Options>) -> Reply {
    describe(store.lock().by_id(id, &options.subject)?)
}

async fn by_guid(State(store): Shared, Path(guid): Path<Uuid>) -> Reply {
    describe(store.lock().by_guid(guid)?)
}

async fn subjects(State(store): Shared, Query(options): Query<Options>) -> Reply {
    ok(json!(store.lock().subjects(is_set(&options.deleted))))
}

async fn versions(State(store): Shared, Path(subject): Path<String>, Query(options): Query<Options>) -> Reply {
    ok(store.lock().versions(&subject, is_set(&options.deleted))?.iter().map(|v| v.place.version).collect())
}

async fn version(State(store): Shared, Path(path): Path<(String, String)>, Query(options): Query<Options>) -> Reply {
    describe(store.lock().version(&path.0, version_number(&path.1)?, is_set(&options.deleted))?)
}

async fn find(State(store): Shared, Path(subject): Path<String>, Query(options): Query<Options>, body: Bytes) -> Reply {
    describe(store.lock().find(&subject, &parse(&body)?, is_set(&options.deleted))?)
}

async fn register(State(store): Shared, Path(subject): Path<String>, body: Bytes) -> Reply {
    let (schema, mut store) = (parse(&body)?, store.lock());
    for reference in schema.references() {
        let found = store.version(&reference.subject, Some(reference.version).filter(|&number| number != -1), false);
        found.map_err(|Refusal(_, cause)| Refusal(42201, format!("Invalid schema: {cause}")))?;
    }
    describe(&store.register(&subject, schema))
}

async fn delete_subject(State(store): Shared, Path(subject): Path<String>, Query(options): Query<Options>) -> Reply {
    ok(json!(store.lock().delete(&subject, None, is_set(&options.permanent))?))
}

async fn delete_version(
    State(store): Shared,
    Path(path): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Reply {
    let (mut store, permanent) = (store.lock(), is_set(&options.permanent));
    let number = store.version(&path.0, version_number(&path.1)?, permanent)?.place.version;
    store.delete(&path.0, Some(number), permanent)?;
    ok(json!(number))
}

fn version_number(text: &str) -> Result<Option<i32>, Refusal> {
    match text.parse() {
        _ if text == "latest" || text == "-1" => Ok(None),
        Ok(number @ 1..) => Ok(Some(number)),
        _ => Err(Refusal(42202, format!("The specified version '{text}' is not a valid version id."))),
    }
}

fn parse(body: &[u8]) -> Result<Definition, Refusal> {
    let schema: Definition = serde_json::from_slice(body).map_err(|error| Refusal(400, error.to_string()))?;
    if schema.is_well_formed() { Ok(schema) } else { Err(Refusal(42201, "Invalid schema: not JSON".into())) }
}

fn describe(version: &Version) -> Reply {
    let mut body = json!(version.schema);
    body["subject"] = json!(version.subject);
    body["version"] = json!(version.place.version);
    body["id"] = json!(version.place.id);
    body["guid"] = json!(Uuid::from_bytes(version.place.guid));
    ok(body)
}

fn ok(body: Value) -> Reply {
    Ok(Answer::json(200, body.to_string()).render())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = if self.0 < 1000 { self.0 } else { self.0 / 100 };
        Answer::json(status as u16, json!({ "error_code": self.0, "message": self.1 }).to_string()).render()
    }
}
