//! What a test can have the registry do in place of its work.

use axum::response::{IntoResponse, Response};
use http::StatusCode;

/// A way for the registry to fail every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// The connection closes with no response.
    Unreachable,
    /// No response comes until the outage ends.
    Hang,
    /// The response has this HTTP status.
    Status(u16),
}

/// A response that stands in for the registry's own.
#[derive(Clone, Debug)]
pub struct Answer {
    status: u16,
    content_type: &'static str,
    body: String,
}

impl Answer {
    /// A response with the registry's JSON content type.
    pub fn json(status: u16, body: impl Into<String>) -> Self {
        Self { status, content_type: "application/vnd.schemaregistry.v1+json", body: body.into() }
    }

    /// A page, such as a proxy or the wrong server would give.
    pub fn html(status: u16, body: impl Into<String>) -> Self {
        Self { status, content_type: "text/html", body: body.into() }
    }

    pub(super) fn render(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("an HTTP status has three digits");
        (status, [("content-type", self.content_type)], self.body).into_response()
    }
}
