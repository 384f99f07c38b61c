//! Reads a request.

use axum::http::header::{AsHeaderName, HeaderMap};

pub fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
