//! A page in place of the one that was asked for.

use axum::Extension;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;

use super::frame::{NOW_AND_THEN, Page};
use super::parts::{ALERT, icon, line};
use crate::serve::request::header;
use crate::serve::state::Shared;

pub type Answer = Result<Response, Problem>;

#[derive(Clone)]
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn bad(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn missing(why: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, why.into())
    }

    pub fn kafka(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_GATEWAY, why.into())
    }
}

impl From<klamm_dlq::Error> for Problem {
    fn from(error: klamm_dlq::Error) -> Self {
        Self::kafka(error.to_string())
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

/// [`explain`] makes the page, since that depends on the request.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Extension(self.clone()), self.1).into_response()
    }
}

/// Whether a link leads to this console. To a browser, `//name` and `/\name` are other sites.
pub fn is_own(path: &str) -> bool {
    path.starts_with('/') && !path[1..].starts_with(['/', '\\']) && path.bytes().all(|c| c.is_ascii_graphic())
}

/// The page that a form was sent from.
pub fn referrer(headers: &HeaderMap) -> Option<String> {
    let address: Uri = header(headers, header::REFERER)?.parse().ok()?;
    Some(address.path_and_query()?.to_string()).filter(|path| is_own(path))
}

pub async fn explain(console: Shared, request: Request, next: Next) -> Response {
    let is_form = request.method() == Method::POST;
    let back = referrer(request.headers()).filter(|_| is_form);
    let mut response = next.run(request).await;
    let status = response.status();
    let why = match (response.extensions_mut().remove(), status) {
        (Some(Problem(_, why)), _) => why,
        (_, StatusCode::METHOD_NOT_ALLOWED) => "This address belongs to a form, and is no page.".into(),
        (_, StatusCode::PAYLOAD_TOO_LARGE) => "The form holds more than the console takes.".into(),
        _ => return response,
    };
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::BAD_GATEWAY => "Kafka could not be read",
        _ => "Nothing was done",
    };
    let body = html! {
        section #problem .card.blank data-live role="alert" {
            (icon(ALERT))
            h1 { (title) }
            p { (line(&why)) }
            div.actions {
                // The script knows where a job that is gone came from.
                a.button.primary data-way-back href=[&back] hidden[back.is_none()] { "Go back" }
                a.button href="/" { "All queues" }
            }
        }
    };
    let page = Page::new(title, body);
    // A page may come back by itself. A form is not sent again, so its answer stands for the page that it came from.
    let page = if is_form { page.at(back) } else { page.live(NOW_AND_THEN, "problem") };
    (status, page.render(Some(&console))).into_response()
}
