//! One DLQ: what broke, when, and what can be done about it.

use axum::Form;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use klamm_dlq::State;
use maud::{Markup, html};

use super::frame::{NOW_AND_THEN, Page, SOON};
use super::parts::{DONE, SEARCH, action, ago, cut, expiry, icon, line, meter, time_left, unread};
use super::{Answer, Shared, activity, chart, filters, indexer, letters, overview, queue_path};
use crate::dlq::OPEN_STATES;
use crate::serve::index::Index;
use crate::serve::indexer::Status;
use crate::serve::query::{FILTERS, Fields, Query};
use crate::serve::report::{COLOURS, Report};
use crate::serve::{Console, now_ms};
use crate::term::{self, age, count};

/// The groups that are shown until a person asks for all.
const SHOWN_GROUPS: usize = 8;

/// Enough letters to show whether a fix works.
const TRIAL: u64 = 10;

/// A pass that has taken this long is waiting for a broker.
const STALE_MS: i64 = 30_000;

/// What the parts of the page are made from.
pub struct View<'a> {
    pub dlq: &'a str,
    pub path: &'a str,
    pub fields: &'a Fields,
    pub query: &'a Query,
    pub index: &'a Index,
    pub report: &'a Report,
}

impl View<'_> {
    pub fn can_redrive(&self) -> bool {
        self.query.state.is_some_and(|state| OPEN_STATES.contains(&state))
    }

    pub fn can_discard(&self) -> bool {
        self.query.state == Some(State::Pending)
    }

    pub fn preview_link(&self, fields: &Fields, verb: &str) -> String {
        fields.with("verb", verb).link(&format!("{}/preview", self.path))
    }
}

pub async fn show(console: Shared, Path(dlq): Path<String>, Form(fields): Form<Fields>) -> Answer {
    let (whole, path, query) = (indexer(&console, &dlq, None)?, queue_path(&dlq), Query::new(&fields));
    let search = query.as_ref().ok().and_then(|query| query.error.as_deref());
    let (status, whole) = (indexer(&console, &dlq, search)?.recent().await, whole.status());
    let top = html! { (heading(&dlq, &whole)) (notices(&console, &dlq, &status)) };
    let form = filters::form(whole.index.as_deref(), &path, &fields);

    let (query, index) = match (&query, &status.index) {
        (Ok(query), Some(index)) => (query, index),
        (Err(why), _) => {
            let page = Page::new(&dlq, html! { (top) (form) p.notice.bad role="alert" { (line(why)) } });
            return Ok((StatusCode::BAD_REQUEST, page.render(Some(&console))).into_response());
        }
        (_, None) => {
            let doing = if search.is_some() { "Searching every letter" } else { "Reading the letters" };
            let page = Page::new(&dlq, html! { (top) @if search.is_some() { (form) } (unread(doing, &status)) });
            return Ok(page.live(SOON, "unread").render(Some(&console)));
        }
    };
    let report = Report::new(index, query, now_ms());
    let view = View { dlq: &dlq, path: &path, fields: &fields, query, index, report: &report };
    let table = letters::table(&console, &view).await;
    let body = html! {
        (top)
        (filters::tabs(&report.states, query, &path, &fields))
        (form)
        @if report.total == 0 { (nothing(&view)) } @else {
            (actions(&view))
            (chart::arrivals(&report.arrivals, &path, &fields))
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
                    div { dt { "Expires in" } dd { (expiry(time_left(status))) } }
                }
            }
        }
    }
}

fn notices(console: &Console, dlq: &str, status: &Status) -> Markup {
    let is_stale = status.fault.is_some() || now_ms() - status.read_at > STALE_MS + console.queues.refresh_ms();
    html! {
        div #notices .stack data-live {
            @if let Some(index) = &status.index {
                @if is_stale {
                    p.notice.bad role="alert" {
                        b { "This is how the DLQ stood " (ago(status.read_at)) ". " }
                        (line(status.fault.as_deref().unwrap_or("The console is waiting for Kafka.")))
                    }
                }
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

fn is_filtered(fields: &Fields) -> bool {
    FILTERS.iter().any(|(name, _)| fields.get(name).is_some())
}

fn nothing(View { fields, query, .. }: &View<'_>) -> Markup {
    let state = query.state.map_or(String::new(), |state| format!("{state} "));
    html! {
        section.card.blank {
            @if is_filtered(fields) {
                (icon(SEARCH)) h2 { "No " (state) "letter matches" } p { "Remove a filter, or look under another state." }
            } @else if query.state == Some(State::Pending) {
                span.good { (icon(DONE)) } h2 { "Nothing is pending" } p { "New letters will appear here as they arrive." }
            } @else {
                (icon(SEARCH)) h2 { "No " (state) "letters" }
            }
        }
    }
}

fn actions(view: &View<'_>) -> Markup {
    let (fields, total) = (view.fields, view.report.total);
    let state = view.query.state.map_or(String::new(), |state| format!(" {state}"));
    html! {
        div #actions .actions data-live {
            p { b { (count(total)) } (state) @if total == 1 { " letter" } @else { " letters" } @if is_filtered(fields) { " with these filters" } }
            @if view.can_redrive() {
                @if total > TRIAL {
                    (action(&view.preview_link(&fields.with("limit", TRIAL), "redrive"), "", format_args!("Try {TRIAL} first")))
                }
                (action(&view.preview_link(fields, "redrive"), "primary", "Redrive all…"))
            }
            @if view.can_discard() { (action(&view.preview_link(fields, "discard"), "danger", "Discard all…")) }
        }
    }
}

fn groups(view: &View<'_>) -> Markup {
    let View { path, fields, index, report, .. } = view;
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
                            @if view.can_redrive() { (action(&view.preview_link(&own, "redrive"), "small", "Redrive…")) }
                            @if view.can_discard() { (action(&view.preview_link(&own, "discard"), "small danger", "Discard…")) }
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
