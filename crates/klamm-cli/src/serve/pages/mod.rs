//! The routes, and one file for each page.

mod actions;
mod activity;
mod chart;
mod filters;
mod found;
mod frame;
mod history;
mod job;
mod letter;
mod letters;
mod overview;
mod parts;
mod paths;
mod preview;
mod problem;
mod queue;
mod repair;
mod sign_in;
mod stores;
mod view;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

use self::problem::Problem;
use super::state::Console;
use super::{guard, metrics};

/// Far more than any form but a repair holds.
const FORM_BYTES: usize = 64 << 10;

/// A record of Kafka's usual largest size, laid out as JSON and encoded as a form.
const REPAIR_BYTES: usize = 8 << 20;

pub(super) fn router(console: Arc<Console>) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let repair = get(repair::form).post(repair::submit).layer(DefaultBodyLimit::max(REPAIR_BYTES));
    Router::new()
        .route("/", get(overview::show))
        .route("/dlqs/{dlq}", get(queue::show))
        .route("/dlqs/{dlq}/preview", post(actions::preview))
        .route("/dlqs/{dlq}/letters/{id}", get(letter::show))
        .route("/dlqs/{dlq}/letters/{id}/history", get(history::show))
        .route("/dlqs/{dlq}/letters/{id}/repair", repair)
        .route("/state", get(stores::list))
        .route("/state/{stem}/{store}", get(stores::show))
        .route("/jobs", get(activity::show))
        .route("/jobs/{id}", get(job::show))
        .route("/jobs/{id}/revise", post(actions::revise))
        .route("/jobs/{id}/confirm", post(actions::confirm))
        .route("/jobs/{id}/stop", post(actions::stop))
        .route("/jobs/{id}/rest", post(actions::rest))
        .route("/metrics", get(metrics::scrape))
        .fallback(async || Problem::missing("There is no such page."))
        .layer(from_fn_with_state(console.clone(), problem::explain))
        .layer(from_fn_with_state(console.clone(), sign_in::require))
        // The routes below need no token, since the page that asks for it uses them.
        .route("/sign-in", get(sign_in::form).post(sign_in::submit))
        .route("/sign-out", get(sign_in::form).post(sign_in::leave))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("../assets/console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")))
        .route("/forms.js", asset("text/javascript; charset=utf-8", include_str!("../assets/forms.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .layer(DefaultBodyLimit::max(FORM_BYTES))
        .layer(from_fn_with_state(console.guard.clone(), guard::check))
        .with_state(console)
}
