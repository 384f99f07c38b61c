//! One DLQ: what broke, when, and what can be done about it.

use axum::Form;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use klamm_dlq::State;
use maud::{Markup, html};

use super::found::indexer;
use super::frame::{NOW_AND_THEN, Page, SOON};
use super::parts::{DONE, SEARCH, action, ago, cut, expiry, icon, lag, line, meter, stored, time_left, unread};
use super::paths::queue_path;
use super::problem::Answer;
use super::view::View;
use super::{activity, chart, filters, letters, overview};
use crate::select::{expired, time_doubts, uncertain};
use crate::serve::indexer::Status;
use crate::serve::query::{Fields, Query};
use crate::serve::report::{COLOURS, Report};
use crate::serve::state::{Console, Shared};
use crate::serve::system::now_ms;
use crate::term::{self, age, count};

/// The groups that are shown until a person asks for all.
const SHOWN_GROUPS: usize = 8;

/// Enough letters to show whether a fix works.
const TRIAL: u64 = 10;

pub async fn show(console: Shared, Path(dlq): Path<String>, Form(fields): Form<Fields>) -> Answer {
    let whole = indexer(&console, &dlq)?.recent().await;
    let path = queue_path(&dlq);
    let query = match fields.get("limit") {
        Some(_) => Err("A page has no limit. To act on the oldest few, use the options of a preview.".into()),
        None => Query::new(&fields),
    };
    let search = query.as_ref().ok().and_then(|query| console.queues.search(&dlq, query, &whole));
    let status = match &search {
        Some(search) => search.recent().await,
        None => whole.clone(),
    };
    let doubts = query.as_ref().ok().zip(status.index.as_ref()).map(|(query, index)| {
        let (until, since) = query.undated(index, |state| query.has_state(state));
        time_doubts(until, since)
    });
    let top = html! { (heading(&dlq, &whole)) (notices(&console, &dlq, &status, &doubts.unwrap_or_default())) };
    let form = filters::form(whole.index.as_deref(), &path, &fields);

    let (query, index) = match (&query, &status.index) {
        (Ok(query), Some(index)) => (query, index),
        (Err(why), _) => {
            let page = Page::new(&dlq, html! { (top) (form) p.notice.bad role="alert" { (line(why)) } });
            return Ok(
                (StatusCode::BAD_REQUEST, page.live(NOW_AND_THEN, "refused").render(Some(&console))).into_response()
            );
        }
        (_, None) => {
            let doing = if search.is_some() { "Searching every letter" } else { "Reading the letters" };
            let page = Page::new(&dlq, html! { (top) @if search.is_some() { (form) } (unread(doing, &status)) });
            return Ok(page.live(SOON, "unread").render(Some(&console)));
        }
    };
    let report = Report::new(index, query, now_ms());
    let view = View { dlq: &dlq, path: &path, fields: &fields, query, index, report: &report };
    let table = letters::table(&console, &view, &status).await;
    let body = html! {
        (top)
        (filters::tabs(&report.states, query, &path, &fields))
        (form)
        @if report.total == 0 { (nothing(&view, &status)) } @else {
            (actions(&view))
            (chart::arrivals(&report.arrivals, &query.filter, &path, &fields))
            (groups(&view))
            (table)
        }
    };
    Ok(Page::new(&dlq, body).live(NOW_AND_THEN, report.total == 0).render(Some(&console)))
}

fn heading(dlq: &str, status: &Status) -> Markup {
    html! {
        header #heading .title data-live {
            div {
                h1 { (line(dlq)) }
                @if let Some(index) = &status.index { p.hint { (overview::owners(index)) } }
            }
            @if let Some(oldest) = status.index.as_ref().and_then(|index| index.pending().oldest) {
                dl.brief {
                    div { dt { "Oldest pending" } dd { (age(oldest)) } }
                    div { dt { "Stored" } dd { (count(stored(status))) } }
                    @if let left @ Some(_) = time_left(status) { div { dt { "Expires in" } dd { (expiry(left)) } } }
                }
            }
        }
    }
}

fn notices(console: &Console, dlq: &str, status: &Status, doubts: &[String]) -> Markup {
    html! {
        div #notices .stack data-live {
            (lag(status))
            @for doubt in doubts { p.notice.warn { (doubt) } }
            @if let Some(index) = &status.index {
                @if index.expired > 0 { p.notice.warn { (expired(index.expired)) } }
                @if index.uncertain > 0 { p.notice.warn { (uncertain(index.uncertain)) } }
                @if status.unread > 0 {
                    p.notice.warn {
                        b { "Up to " (term::letters(status.unread)) " more did not fit in the index. " }
                        "They appear as these are closed. A higher --max-letters shows them now."
                    }
                }
                @if index.dropped > 0 {
                    p.notice { "Not shown: " (term::letters(index.dropped)) " that somebody has acted on, to make room." }
                }
            }
            (activity::under_way(console, Some(dlq)))
        }
    }
}

fn nothing(View { fields, query, index, .. }: &View<'_>, status: &Status) -> Markup {
    let state = query.state().map_or(String::new(), |state| format!("{state} "));
    let is_all_well = index.expired == 0 && status.unread == 0 && status.lag().is_none();
    html! {
        section #nothing .card.blank data-live {
            @if fields.is_filtered() {
                (icon(SEARCH)) h2 { "No " (state) "letter matches" } p { "Remove a filter, or look under another state." }
            } @else if query.state() == Some(State::Pending) && is_all_well {
                span.good { (icon(DONE)) } h2 { "Nothing is pending" } p { "New letters will appear here as they arrive." }
            } @else {
                (icon(SEARCH)) h2 { "No " (state) "letters to show" }
            }
        }
    }
}

fn actions(view: &View<'_>) -> Markup {
    let View { fields, report, .. } = view;
    let total = report.total;
    let state = view.query.state().map_or(String::new(), |state| format!(" {state}"));
    html! {
        div #actions .actions data-live {
            p { b { (count(total)) } (state) @if total == 1 { " letter" } @else { " letters" } @if fields.is_filtered() { " with these filters" } }
            @if let Some(state) = view.bulk_state() {
                @let which = if report.count(state) == total { "all".into() } else { format!("the {} pending", count(report.count(state))) };
                @let redrive = view.bulk_link(fields, "redrive");
                @if report.count(state) > TRIAL { (action(&format!("{redrive}&limit={TRIAL}"), "", format_args!("Try {TRIAL} first"))) }
                (action(&redrive, "primary", format_args!("Redrive {which}…")))
                @if state == State::Pending { (action(&view.bulk_link(fields, "discard"), "danger", format_args!("Discard {which}…"))) }
            }
        }
    }
}

fn groups(view: &View<'_>) -> Markup {
    let View { path, fields, index, report, .. } = view;
    // A group's button must take the letters that its row counts.
    let state = view.bulk_state().filter(|state| report.count(*state) == report.total);
    let shown = if fields.get("error-groups").is_some() { usize::MAX } else { SHOWN_GROUPS };
    html! {
        section #groups .card data-live {
            header { h2 { "Error groups" } span.hint { "Ids and numbers are folded into #." } }
            table.rows.groups {
                thead { tr {
                    th.right { "Letters" } th { "Error" } th { "Reason" } th { "Schema" }
                    th.right { "First" } th.right { "Last" } th { span.unseen { "Actions" } }
                } }
                tbody { @for (place, group) in report.groups.iter().enumerate().take(shown) {
                    @let kind = &index.kinds[group.kind];
                    @let own = fields.with("error-group", &kind.id);
                    tr class={ "c" (place.min(COLOURS)) } {
                        td.right.count { b { (count(group.count)) } (meter("Share", (group.count, report.total))) }
                        td.name { a href=(own.link(path)) {
                            @if kind.pattern.is_empty() { "No error is recorded" } @else { (line(&kind.pattern)) }
                        } }
                        td { span.badge { (cut(&kind.reason, 24)) } }
                        td data-label="Schema" { (cut(kind.schema_id.as_deref().unwrap_or("–"), 40)) }
                        td.right data-label="First" { (ago(group.first)) }
                        td.right data-label="Last" { (ago(group.last)) }
                        td.buttons {
                            @if state.is_some() { (action(&view.bulk_link(&own, "redrive"), "small", "Redrive…")) }
                            @if state == Some(State::Pending) { (action(&view.bulk_link(&own, "discard"), "small danger", "Discard…")) }
                        }
                    }
                } }
            }
            @if report.groups.len() > shown {
                footer { a href=(fields.with("error-groups", "all").link(path)) { "Show all " (count(report.groups.len() as u64)) " groups" } }
            }
        }
    }
}
