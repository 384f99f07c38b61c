//! One page of a DLQ's letters. Only these are read from Kafka.

use klamm_dlq::{Letter, State};
use maud::{Markup, html};
use tokio::time::{Instant, timeout_at};

use super::found::{REGISTRY_PATIENCE, SILENT_REGISTRY, letters_at};
use super::parts::{cut, line, moment, state, ticks_key};
use super::paths::letter_path;
use super::view::View;
use crate::file::id;
use crate::payload::{Parts, Reading, Side, text_or_hex};
use crate::select::OPEN_STATES;
use crate::serve::indexer::Status;
use crate::serve::report;
use crate::serve::state::Console;
use crate::term::count;

const PAGE_LETTERS: u64 = 25;

/// More of a text than a cell has room for.
const CELL_BYTES: usize = 160;

pub async fn table(console: &Console, view: &View<'_>, status: &Status) -> Markup {
    let View { path, fields, index, query, report, .. } = view;
    let pages = report.total.div_ceil(PAGE_LETTERS).max(1);
    let page = fields.number("page").ok().flatten().unwrap_or(1).clamp(1, pages);
    let (skip, newest_first) = ((page - 1) * PAGE_LETTERS, fields.get("order") == Some("newest"));
    let rows = report::page(index, query, newest_first, skip as usize, PAGE_LETTERS as usize);
    let places: Vec<_> = rows.iter().map(|row| (row.partition, row.offset, row.state)).collect();
    let letters = match letters_at(&index.dlq.through(&console.client), &places, status).await {
        Ok(letters) => Ok(cells(console, letters).await),
        Err(problem) => Err(problem.1),
    };
    let turn = |label: &str, to: u64| {
        let link = (to != page && (1..=pages).contains(&to)).then(|| fields.with("page", to).link(path) + "#letters");
        html! { a.button.small href=[link] { (label) } }
    };
    let selected = |verb| view.preview_link(fields, verb) + "&selected=1";
    let can_tick = OPEN_STATES.iter().any(|state| view.shows(*state));
    let dlq_id = index.dlq.topic_id().to_string();
    let is_undated = index.sources.iter().any(|source| source.is_undated);
    html! {
        form #letters .card method="post" autocomplete="off" data-live data-ticks=[can_tick.then(|| ticks_key(&dlq_id, fields))] {
            input type="hidden" name="dlq_id" value=(dlq_id);
            header {
                h2 { "Letters" }
                a href={ (fields.with("order", if newest_first { "" } else { "newest" }).link(path)) "#letters" } {
                    @if newest_first { "Show oldest first" } @else { "Show newest first" }
                }
                @if can_tick { div.chosen {
                    span #ticked .hint role="status" {}
                    button #untick .small type="button" hidden { "Clear" }
                    button.small formaction=(selected("redrive")) { "Redrive selected…" }
                    @if view.shows(State::Pending) { button.small.danger formaction=(selected("discard")) { "Discard selected…" } }
                } }
            }
            @match &letters {
                Err(why) => p.notice.bad role="alert" { "The letters could not be read. " (line(why)) },
                Ok((letters, undecoded)) => {
                    @if let Some(why) = undecoded {
                        p.notice.warn role="status" { b { "Some payloads are shown as bytes only because their schema could not be had. " } (line(why)) }
                    }
                    table.rows.letters {
                        thead { tr {
                            @if can_tick { th.pick { input type="checkbox" data-all aria-label="Select this page"; } }
                            th.id { "Letter" } th.when { @if is_undated { "Record time, UTC" } @else { "Failed, UTC" } }
                            @if query.state().is_none() { th.id { "State" } }
                            th { "Error" } th.key { "Key" } th { "Value" }
                        } }
                        tbody { @for (letter, cells) in letters { (row(view, letter, cells, can_tick)) } }
                    }
                }
            }
            footer {
                span.hint { (count(skip + 1)) "–" (count(skip + rows.len() as u64)) " of " (count(report.total)) }
                nav aria-label="Pages" { (turn("First", 1)) (turn("Previous", page - 1)) (turn("Next", page + 1)) (turn("Last", pages)) }
            }
        }
    }
}

/// Each letter with its key and value, and why some of those could not be decoded for now.
async fn cells(console: &Console, letters: Vec<Letter>) -> (Vec<(Letter, Vec<String>)>, Option<String>) {
    let mut payloads = console.payloads();
    let deadline = Instant::now() + REGISTRY_PATIENCE;
    let mut rows = Vec::new();
    let mut undecoded = None;
    payloads.prefetch(&letters);
    for letter in letters {
        let mut cells = Vec::new();
        for side in [Side::Key, Side::Value] {
            let read = async {
                if let Reading::Unknown(_, why) = payloads.read(&Parts::new(&letter, letter.record()), side).await {
                    undecoded = Some(why);
                }
                payloads.brief(&letter, side, CELL_BYTES / 2).await
            };
            let text = timeout_at(deadline, read).await.unwrap_or_else(|_| {
                undecoded = Some(SILENT_REGISTRY.into());
                text_or_hex(side.of(letter.record()), CELL_BYTES / 2)
            });
            cells.push(cut(&text, CELL_BYTES));
        }
        rows.push((letter, cells));
    }
    (rows, undecoded)
}

fn row(view: &View<'_>, letter: &Letter, cells: &[String], can_tick: bool) -> Markup {
    let (place, facts) = (letter.id(), letter.facts());
    let error = cut(if facts.message().is_empty() { facts.reason } else { facts.message() }, CELL_BYTES);
    html! {
        tr {
            @if can_tick {
                td.pick {
                    @if OPEN_STATES.contains(&letter.state()) {
                        input type="checkbox" name="id" value=(id(place)) aria-label={ "Select " (id(place)) };
                    }
                }
            }
            td.id { a href=(letter_path(view.dlq, place.partition, place.offset)) { (id(place)) } }
            td.when { (moment(letter.timestamp())) }
            @if view.query.state().is_none() { td { (state(letter.state())) } }
            td.wide title=(error) { (error) }
            @for (cell, label) in cells.iter().zip(["Key", "Value"]) { td.wide data-label=(label) { code { (cell) } } }
        }
    }
}
