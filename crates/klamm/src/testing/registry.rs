//! A driver's schema registry, which knows schemas by id and takes any that an encoder brings.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use klamm_client::env::Http;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) fn serve(schemas: BTreeMap<u32, Value>) -> Http {
    let schemas = Mutex::new(schemas);
    Arc::new(move |request| {
        let schemas = &mut *schemas.lock();
        let id = request.uri().path().strip_prefix("/schemas/ids/").and_then(|id| id.parse().ok());
        let (status, body) = match (id.map(|id| schemas.get(&id)), serde_json::from_slice(request.body())) {
            (Some(Some(schema)), _) => (200, schema.clone()),
            (Some(None), _) => (404, json!({ "error_code": 40403, "message": "Schema not found" })),
            (None, Ok(schema)) => (200, register(schemas, schema)),
            (None, Err(_)) => {
                let message = "a driver has no subjects; give the encoder .schema(..), or use klamm-testkit";
                (404, json!({ "error_code": 40401, "message": message }))
            }
        };
        let response = http::Response::builder().status(status).body(Bytes::from(body.to_string()));
        Box::pin(std::future::ready(response.map_err(std::io::Error::other)))
    })
}

/// New ids lie far from those that a test makes up for an unknown schema.
fn register(schemas: &mut BTreeMap<u32, Value>, mut schema: Value) -> Value {
    let known = schemas.iter().find(|(_, known)| known["schema"] == schema["schema"]).map(|(id, _)| *id);
    let id = known.or_else(|| (1_000_000..).find(|id| !schemas.contains_key(id))).unwrap_or_default();
    schema["id"] = id.into();
    schemas.entry(id).or_insert_with(|| schema.clone());
    schema
}
