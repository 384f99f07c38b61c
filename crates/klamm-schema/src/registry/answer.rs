//! What the registry's response to a call says. No I/O.

use bytes::Bytes;
use reqwest::StatusCode;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::schema::{Encryption, LATEST, Reference};

/// Of an error page, enough to recognise it.
const MAX_QUOTE: usize = 200;

const NO_SUCH_PATH: &str = "it answered 404 with no registry error code; check the URL's path";

const NOT_LET_IN: &str = "check basic.auth.user.info or bearer.auth.token, and their rights. On Confluent Cloud a token \
                          also needs bearer.auth.logical.cluster and bearer.auth.identity.pool.id";

/// A call that gave a schema. Which fields it has depends on the call, and on the registry.
pub(super) struct Answer {
    pub schema: Registered,
    pub encryption: Encryption,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Registered {
    pub subject: Option<String>,
    pub version: Option<u32>,
    pub id: Option<u32>,
    pub guid: Option<String>,
    pub schema_type: Option<String>,
    #[serde(default, deserialize_with = "references")]
    pub references: Vec<Reference>,
    pub schema: Option<String>,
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

#[derive(Deserialize)]
struct ErrorBody {
    error_code: u32,
    message: String,
}

/// `origin` names the server, without any password.
pub(super) fn read(response: &http::Response<Bytes>, origin: &str) -> Result<Answer, Refusal> {
    let status = response.status();
    let body = response.body();
    let refusal = |cause: String| Refusal { not_found: None, status: Some(status), cause };
    match status {
        _ if status.is_success() => {
            parse(body).ok_or_else(|| refusal("its answer is not a schema; check the URL".into()))
        }
        StatusCode::NOT_FOUND => Err(match serde_json::from_slice(body) {
            Ok(ErrorBody { error_code: code @ 40400..=40499, message }) => {
                Refusal { not_found: Some(code), ..refusal(format!("{} (error {code})", quote(&message))) }
            }
            _ => refusal(NO_SUCH_PATH.into()),
        }),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(refusal(format!("{origin}: {status}; {NOT_LET_IN}"))),
        _ => Err(refusal(format!("{origin}: {status}: {}", quote(&String::from_utf8_lossy(body))))),
    }
}

fn parse(body: &[u8]) -> Option<Answer> {
    let json = serde_json::from_slice(body).ok().filter(Json::is_object)?;
    Some(Answer { schema: Registered::deserialize(&json).ok()?, encryption: Encryption::of(&json) })
}

fn references<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Reference>, D::Error> {
    #[derive(Deserialize)]
    struct Listed {
        name: String,
        subject: String,
        version: i64,
    }

    let reference = |Listed { name, subject, version }| {
        let version = if version == -1 { LATEST } else { version.try_into().map_err(D::Error::custom)? };
        Ok(Reference { name, subject, version })
    };
    Option::<Vec<Listed>>::deserialize(deserializer)?.into_iter().flatten().map(reference).collect()
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}
