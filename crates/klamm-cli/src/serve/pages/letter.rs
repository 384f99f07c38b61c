//! One letter: its error, payload, headers and history.

use std::sync::Arc;

use anyhow::Context;
use axum::extract::Path;
use axum::response::Response;
use klamm_client::batch::{Headers, RecordRef};
use klamm_dlq::{Action, Dlq, Event, Filter, Format, Letter, State};
use maud::{Markup, html};
use tokio::task::JoinSet;

use super::frame::{Page, SOON};
use super::parts::{action, ago, block, cut, line, moment, payload, state, unread};
use super::{Answer, Problem, Shared, indexer, letter_path, queue_path};
use crate::args::letter_id;
use crate::dlq::{OPEN_STATES, origin};
use crate::file::id;
use crate::payload::{Parts, Side, text_or_hex};
use crate::serve::Console;
use crate::serve::query::Fields;
use crate::serve::shown::Shown;

/// More headers, and more of each, than anyone reads.
const SHOWN_HEADERS: usize = 200;
const HEADER_BYTES: usize = 500;

pub struct Found {
    pub dlq: Dlq,
    pub letter: Letter,
}

impl Found {
    /// The inner error is the page to show until the index is there.
    pub async fn new(console: &Console, name: &str, id: &str) -> Result<Result<Self, Response>, Problem> {
        let (partition, offset) = letter_id(id).map_err(Problem::missing)?;
        let status = indexer(console, name, None)?.recent().await;
        let Some(index) = &status.index else {
            let page = Page::new(name, unread("Reading the letters", &status)).under(name, queue_path(name));
            return Ok(Err(page.live(SOON, "unread").render(Some(console))));
        };
        let dlq = index.dlq.through(&console.client);
        let letter = match index.row(partition, offset) {
            Some(row) => dlq.letters_at(&[(partition, offset, row.state)]).await?.pop(),
            // A duplicate, or a letter for which the index has no room. Its state takes a reading of the ledger.
            None => {
                let mut filter = Filter::default();
                filter.ids.insert((partition, offset));
                let mut scan = index.dlq.scan(filter);
                at_length(console, async move { scan.next().await }).await?
            }
        };
        let gone =
            || Problem::missing(format!("{name} has no letter {partition}:{offset}. Retention may have taken it."));
        Ok(Ok(Self { dlq, letter: letter.ok_or_else(gone)? }))
    }

    pub fn path(&self) -> String {
        letter_path(self.dlq.name(), self.letter.id().partition, self.letter.id().offset)
    }

    pub fn is_open(&self) -> bool {
        OPEN_STATES.contains(&self.letter.state())
    }

    /// The fields that select this letter alone.
    pub fn fields(&self) -> Fields {
        Fields::default().with("state", self.letter.state()).with("id", id(self.letter.id()))
    }

    /// The key or value, or what would take its place.
    pub async fn shown(&self, console: &Console, side: Side, bytes: Option<&[u8]>) -> Shown {
        let headers = self.letter.original_headers();
        let record = RecordRef { key: bytes, value: bytes, headers: headers.as_headers(), ..self.letter.record() };
        Shown::new(&mut console.payloads(), &Parts::new(&self.letter, record), side, bytes).await
    }
}

/// Runs a long read away from the thread that makes the pages. It ends if the browser goes away.
async fn at_length<T: Send + 'static>(
    console: &Console,
    read: impl Future<Output = klamm_dlq::Result<T>> + Send + 'static,
) -> Result<T, Problem> {
    let mut task = JoinSet::new();
    task.spawn_on(read, &console.workers);
    Ok(task.join_next().await.context("the read was not started")?.context("the read was cut short")??)
}

pub async fn show(console: Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let found = match Found::new(&console, &name, &id).await? {
        Ok(found) => found,
        Err(waiting) => return Ok(waiting),
    };
    let (letter, path, title) = (&found.letter, found.path(), format!("Letter {}", self::id(found.letter.id())));
    let key = found.shown(&console, Side::Key, letter.key()).await;
    let value = found.shown(&console, Side::Value, letter.value()).await;
    let preview = |verb| found.fields().with("verb", verb).link(&format!("{}/preview", queue_path(&name)));
    let body = html! {
        header.title {
            div { h1 { (title) " " (state(letter.state())) } p.hint { "Failed " (ago(letter.timestamp())) } }
            div.actions {
                @if found.is_open() {
                    (action(&preview("redrive"), "primary", "Redrive…"))
                    a.button href={ (path) "/repair" } { "Repair…" }
                }
                @if letter.state() == State::Pending { (action(&preview("discard"), "danger", "Discard…")) }
            }
        }
        div.columns {
            div.stack {
                (error(letter))
                (payload("Value", &value))
                (payload("Key", &key))
                section.card {
                    header { h2 { "Headers" } }
                    (headers(letter.original_headers().as_headers()))
                    details { summary { "As stored, with the failure's own" } (headers(letter.record().headers)) }
                }
            }
            div.stack {
                (facts(&name, letter))
                section.card {
                    header { h2 { "History" } }
                    div #history data-load={ (path) "/history" } { p.hint { a href={ (path) "/history" } { "Reading the ledger…" } } }
                }
            }
        }
    };
    Ok(Page::new(title, body).under(&name, queue_path(&name)).render(Some(&console)))
}

fn error(letter: &Letter) -> Markup {
    let facts = letter.facts();
    html! {
        section.card.failure {
            header { h2 { "Error" } span.badge { (cut(facts.reason, 40)) } }
            @if facts.format == Format::Bare {
                p.hint {
                    "No header says why it failed. Kafka Connect says so with "
                    code { "errors.deadletterqueue.context.headers.enable=true" } "."
                }
            } @else if !facts.error.is_empty() { (block(&facts.error)) }
            @if let Some(kind) = facts.error_type { p.hint { "Type " code { (line(kind)) } } }
            @if let Some(trace) = facts.trace { details open[trace.lines().count() <= 5] { summary { "Causes" } (block(trace)) } }
        }
    }
}

fn facts(dlq: &str, letter: &Letter) -> Markup {
    let facts = letter.facts();
    let key =
        letter.key().and_then(|key| str::from_utf8(key).ok()).filter(|key| (1..HEADER_BYTES).contains(&key.len()));
    let written = facts.origin.as_ref().map(|origin| origin.timestamp).filter(|time| *time >= 0);
    html! {
        section.card {
            header { h2 { "Details" } span.hint { "Times are UTC." } }
            dl.facts {
                dt { "Origin" } dd { code { (line(&origin(letter))) } }
                @if let Some(group) = facts.group { dt { "Group" } dd { (line(group)) } }
                @if let Some(time) = written { dt { "Produced" } dd { (moment(time)) } }
                dt { "Failed" } dd { (moment(letter.timestamp())) }
                @if let Some(attempts) = facts.attempts { dt { "Attempts" } dd { (attempts) } }
                dt { "Redrives" } dd { (facts.redrives) @if facts.edited { ", with an edited payload" } }
                @if let Some(schema) = facts.schema_id { dt { "Schema id" } dd { (line(schema)) } }
                dt { "Written by" } dd { (facts.format.as_str()) }
            }
            @if let Some(key) = key {
                footer { a href=(Fields::default().with("state", "all").with("key", key).link(&queue_path(dlq))) { "All letters with this key" } }
            }
        }
    }
}

fn headers(headers: Headers<'_>) -> Markup {
    let text = |bytes| cut(&text_or_hex(bytes, HEADER_BYTES / 2), HEADER_BYTES);
    html! {
        @if headers.is_empty() { p.hint { "The record had none." } } @else {
            dl.facts.headers { @for (name, value) in headers.iter().take(SHOWN_HEADERS) { dt { (text(Some(name))) } dd { (text(value)) } } }
            @if headers.len() > SHOWN_HEADERS { p.hint { "And " (headers.len() - SHOWN_HEADERS) " more." } }
        }
    }
}

/// A page of its own, since it may take a reading of the whole DLQ. The script puts it into the letter's.
pub async fn history(console: Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let found = match Found::new(&console, &name, &id).await? {
        Ok(found) => Arc::new(found),
        Err(waiting) => return Ok(waiting),
    };
    let (own, client) = (found.clone(), console.queues.client().clone());
    let events = at_length(&console, async move { own.dlq.through(&client).quick_history(&own.letter).await }).await?;
    let body = html! {
        section.card {
            header { h1 { "History" } }
            div #history { ol.history { @for event in &events { (step(&name, event)) } } }
        }
    };
    Ok(Page::new("History", body).under(&name, queue_path(&name)).under(id, found.path()).render(Some(&console)))
}

fn step(dlq: &str, event: &Event) -> Markup {
    let (class, verb) = match event.action {
        None => ("pending", "Failed"),
        Some(Action::Redrive) if event.edited => ("queued", "Redriven with an edited payload"),
        Some(Action::Redrive) => ("queued", "Redriven"),
        Some(Action::Done) => ("recovered", "Recovered"),
        Some(Action::Discard) => ("", "Discarded"),
        Some(Action::Sent) => ("", "Sent to another topic"),
        Some(Action::Skip) => ("", "Skipped"),
        Some(action) => ("", action.as_str()),
    };
    html! {
        li class=(class) {
            b { (verb) }
            @if let (None, Some(letter)) = (event.action, event.letter) {
                " as " a href=(letter_path(dlq, letter.partition, letter.offset)) { (id(letter)) }
            }
            @if let Some(operator) = &event.operator { " by " (line(operator)) }
            div.hint { (moment(event.time)) }
            @if !event.detail.is_empty() { div { (line(&event.detail)) } }
        }
    }
}
