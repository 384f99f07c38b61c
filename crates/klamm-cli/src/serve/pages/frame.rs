//! What surrounds every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::parts::line;
use crate::serve::state::Console;

/// How often a page asks for news, in milliseconds: while a person waits, and otherwise.
pub const SOON: u32 = 500;
pub const NOW_AND_THEN: u32 = 4000;

pub struct Page {
    title: String,
    body: Markup,
    trail: Vec<(String, String)>,
    refresh: Option<u32>,
    phase: String,
    address: Option<String>,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, trail: Vec::new(), refresh: None, phase: String::new(), address: None }
    }

    /// Adds a link to the way back.
    pub fn under(mut self, label: impl Into<String>, link: impl Into<String>) -> Self {
        self.trail.push((label.into(), link.into()));
        self
    }

    /// The script replaces the page when its `phase` changes, and otherwise only the parts marked `data-live`.
    pub fn live(self, refresh: u32, phase: impl ToString) -> Self {
        Self { refresh: Some(refresh), phase: phase.to_string(), ..self }
    }

    /// Where the answer to a form can be asked for again. The script puts that into the browser's history.
    pub fn at(self, address: Option<String>) -> Self {
        Self { address, ..self }
    }

    /// With no console, it says nothing of the cluster.
    pub fn render(self, console: Option<&Console>) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (line(&self.title)) " · klamm" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/console.css";
                    script type="module" src="/console.js" {}
                    @if self.refresh == Some(SOON) { noscript { meta http-equiv="refresh" content="2"; } }
                }
                body {
                    header.top {
                        a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "klamm" }
                        @if let Some(console) = console { (bar(console)) }
                    }
                    p #offline role="alert" hidden { "The console does not answer. What you see may be out of date." }
                    p #behind role="status" hidden {}
                    main data-refresh=[self.refresh] data-phase=(self.phase) data-address=[self.address] {
                        @if !self.trail.is_empty() {
                            nav.trail aria-label="Back to" {
                                a href="/" { "Queues" }
                                @for (label, link) in &self.trail { a href=(link) { (line(label)) } }
                            }
                        }
                        (self.body)
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

fn bar(console: &Console) -> Markup {
    let brokers = console.config.settings().bootstrap.join(", ");
    html! {
        nav aria-label="Main" { a href="/" { "Queues" } a href="/state" { "State" } a href="/jobs" { "Activity" } }
        span.cluster title=(brokers) { (brokers) }
        @if console.allows_writes {
            span.badge.writes { "Writes allowed" }
        } @else {
            span.badge title="Start the console with --allow-writes to redrive, repair and discard" { "Read-only" }
        }
        @if console.guard.token.is_some() { form method="post" action="/sign-out" { button.small { "Sign out" } } }
    }
}
