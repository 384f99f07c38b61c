//! The calls of the registry's REST API that klamm makes.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder};

use super::schema::{LATEST, Supplied};
use crate::SchemaId;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// Ids and versions are found even if they are soft-deleted, since old records still name them.
#[derive(Clone, Copy)]
pub(super) enum Call<'a> {
    /// The registry picks the context from the subject.
    ById {
        id: u32,
        subject: Option<&'a str>,
    },
    ByGuid(SchemaId),
    /// `version` may be [`LATEST`].
    Version {
        subject: &'a str,
        version: u32,
    },
    Find {
        subject: &'a str,
        schema: &'a Supplied,
    },
    Register {
        subject: &'a str,
        schema: &'a Supplied,
    },
}

impl<'a> Call<'a> {
    pub fn latest(subject: &'a str) -> Self {
        Self::Version { subject, version: LATEST }
    }

    pub fn request(self, client: &Client, base: &str) -> RequestBuilder {
        let of = |subject| format!("{base}/subjects/{}", utf8_percent_encode(subject, ESCAPED));
        let post = |url: String, Supplied { format, text, references }: &Supplied| {
            let body = serde_json::json!({ "schemaType": format.name(), "schema": &**text, "references": references });
            client.post(url).body(body.to_string()).header(CONTENT_TYPE, MEDIA_TYPE).header(ACCEPT, MEDIA_TYPE)
        };
        match self {
            Self::ById { id, subject } => {
                let mut query = form_urlencoded::Serializer::new(String::new());
                query.append_pair("deleted", "true").extend_pairs(subject.map(|subject| ("subject", subject)));
                client.get(format!("{base}/schemas/ids/{id}?{}", query.finish()))
            }
            Self::ByGuid(guid) => client.get(format!("{base}/schemas/guids/{guid}?deleted=true")),
            Self::Version { subject, version: LATEST } => client.get(format!("{}/versions/latest", of(subject))),
            Self::Version { subject, version } => {
                client.get(format!("{}/versions/{version}?deleted=true", of(subject)))
            }
            Self::Find { subject, schema } => post(format!("{}?deleted=false", of(subject)), schema),
            Self::Register { subject, schema } => post(format!("{}/versions", of(subject)), schema),
        }
    }
}
