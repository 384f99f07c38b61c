//! The history of a letter's record. It is a page of its own, since it takes a reading of the ledger, and the script
//! puts it into the letter's.

use axum::extract::Path;
use klamm_dlq::{Action, Event};
use maud::{Markup, html};

use super::found::Found;
use super::frame::{NOW_AND_THEN, Page};
use super::parts::{block, headers, lag, line, moment};
use super::paths::{letter_path, queue_path};
use super::problem::Answer;
use crate::file::{differences, id, note};
use crate::serve::state::{Console, Shared};

pub async fn show(console: Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let found = match Found::new(&console, &name, &id).await? {
        Ok(found) => found,
        Err(waiting) => return Ok(waiting),
    };
    let mut steps = Vec::new();
    let mut has_problem = false;
    for event in found.history(&console).await? {
        steps.push(step(&name, &event, changes(&console, &found, &event, &mut has_problem).await));
    }
    // Without a version, the script asks again: a schema that could not be had may be there next time.
    let version = (!has_problem).then_some(found.index.changed_at);
    let body = html! {
        div #notices .stack data-live { (lag(&found.status)) }
        section.card {
            header { h1 { "History" } }
            div #history data-live data-version=[version] { ol.history { @for step in steps { (step) } } }
        }
    };
    let page = Page::new("History", body).under(&name, queue_path(&name)).under(id, found.path());
    Ok(page.live(NOW_AND_THEN, "history").render(Some(&console)))
}

async fn changes(console: &Console, found: &Found, event: &Event, has_problem: &mut bool) -> Vec<Markup> {
    let mut parts = Vec::new();
    for (label, side, record) in event.change.as_ref().map(differences).unwrap_or_default() {
        let part = match side {
            Some(side) => {
                let shown = found.shown_in(console, record, side).await;
                *has_problem |= shown.problem.is_some();
                html! { @if let Some(problem) = &shown.problem { p.hint { (line(problem)) } } (block(&shown.text)) }
            }
            None => headers(record.headers),
        };
        parts.push(html! { figure { figcaption.hint { (label) } (part) } });
    }
    parts
}

fn step(dlq: &str, event: &Event, changes: Vec<Markup>) -> Markup {
    let (class, verb) = match event.action {
        None => ("pending", "Failed"),
        Some(Action::Redrive) if event.edited => ("queued", "Redriven with an edited payload"),
        Some(Action::Redrive) => ("queued", "Redriven"),
        Some(Action::Done) => ("recovered", "Recovered"),
        Some(Action::Discard) => ("", "Discarded"),
        Some(Action::Sent) if event.edited => ("", "Sent with an edited payload"),
        Some(Action::Sent) => ("", "Sent"),
        Some(Action::Skip) => ("", "Skipped"),
        Some(action) => ("", action.as_str()),
    };
    html! {
        li class=(class) {
            b { (verb) }
            @if let (None, Some(letter)) = (event.action, event.letter) {
                " as " a href=(letter_path(dlq, letter.partition, letter.offset)) { (id(letter)) }
            }
            @if event.action == Some(Action::Sent) { " to " (line(event.to.as_deref().unwrap_or("another topic"))) }
            @if let Some(operator) = &event.operator { " by " (line(operator)) }
            div.hint { (moment(event.time)) }
            @if let Some(note) = note(event) { div { (line(note)) } }
            @for change in changes { (change) }
        }
    }
}
