//! One letter: its error, payload, headers and history.

use axum::extract::Path;
use klamm_dlq::{Format, Letter, State};
use maud::{Markup, html};

use super::found::Found;
use super::frame::{NOW_AND_THEN, Page};
use super::parts::{ago, block, cut, headers, lag, line, moment, payload, state};
use super::paths::queue_path;
use super::problem::Answer;
use crate::file::{compact, id, origin};
use crate::payload::{Side, text_or_hex};
use crate::serve::query::Fields;
use crate::serve::shown::Shown;
use crate::serve::state::Shared;
use crate::term::escape;

/// A longer key makes too long a link.
const KEY_BYTES: usize = 500;

pub async fn show(console: Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let found = match Found::new(&console, &name, &id).await? {
        Ok(found) => found,
        Err(waiting) => return Ok(waiting),
    };
    let (letter, path, title) = (&found.letter, found.path(), format!("Letter {}", self::id(found.letter.id())));
    let (key, value) = tokio::join!(
        found.shown(&console, Side::Key, letter.key()),
        found.shown(&console, Side::Value, letter.value())
    );
    let preview = |verb| {
        let fields = Fields::default().with("state", letter.state()).with("verb", verb).with("selected", 1);
        fields.link(&format!("{}/preview", queue_path(&name)))
    };
    let body = html! {
        div #notices .stack data-live { (lag(&found.status)) }
        header #heading .title data-live {
            div {
                h1 { (title) " " (state(letter.state())) }
                p.hint { @if letter.facts().is_undated { "Its record was produced " } @else { "Failed " } (ago(letter.timestamp())) }
            }
            form.actions method="post" {
                input type="hidden" name="id" value=(self::id(letter.id()));
                input type="hidden" name="dlq_id" value=(found.dlq.topic_id());
                @if found.is_open() {
                    button.primary formaction=(preview("redrive")) { "Redrive…" }
                    a.button href={ (path) "/repair" } { "Repair…" }
                }
                @if letter.state() == State::Pending { button.danger formaction=(preview("discard")) { "Discard…" } }
            }
        }
        div.columns {
            div.stack {
                (error(letter))
                div #payloads .stack data-live { (payload("Value", &value)) (payload("Key", &key)) }
                section.card {
                    header { h2 { "Headers" } }
                    (headers(letter.original_headers().as_headers()))
                    details { summary { "As stored, with the failure's own" } (headers(letter.record().headers)) }
                }
            }
            div.stack {
                (facts(&name, letter, &key))
                section.card {
                    header { h2 { "History" } }
                    div #history data-load={ (path) "/history" } data-version=(found.index.changed_at) {
                        p.hint { a href={ (path) "/history" } { "Reading the ledger…" } }
                    }
                }
            }
        }
    };
    // In a new topic of this name, the same address is another letter.
    Ok(Page::new(title, body)
        .under(&name, queue_path(&name))
        .live(NOW_AND_THEN, found.dlq.topic_id())
        .render(Some(&console)))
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

fn facts(dlq: &str, letter: &Letter, key: &Shown) -> Markup {
    let facts = letter.facts();
    let printed =
        |bytes| if key.is_json { compact(&key.text) } else { escape(&text_or_hex(Some(bytes), KEY_BYTES)).into() };
    let key = letter.key().filter(|key| key.len() < KEY_BYTES).map(printed);
    let written = facts.origin.as_ref().map(|origin| origin.timestamp).filter(|time| *time >= 0);
    html! {
        section.card {
            header { h2 { "Details" } span.hint { "Times are UTC." } }
            dl.facts {
                dt { "Origin" } dd { code { (line(&origin(letter))) } }
                @if let Some(group) = facts.group { dt { "Group" } dd { (line(group)) } }
                @if let Some(time) = written { dt { "Produced" } dd { (moment(time)) } }
                dt { "Failed" } dd { @if facts.is_undated { "At or after " } (moment(letter.timestamp())) }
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
