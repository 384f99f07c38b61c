//! All DLQs at a glance.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::response::Response;
use klamm_dlq::Format;
use maud::{Markup, html};

use super::frame::{NOW_AND_THEN, Page, SOON};
use super::parts::{SEARCH, cut, expiry, icon, line, meter, stored, tile, time_left};
use super::paths::queue_path;
use super::{activity, chart};
use crate::select::{expired, uncertain};
use crate::serve::index::{Backlog, Index};
use crate::serve::indexer::Status;
use crate::serve::state::Shared;
use crate::term::{age, count};

/// The owners of a shared DLQ that are named.
const SHOWN_SOURCES: usize = 3;

struct Queue {
    name: String,
    status: Status,
    pending: Backlog,
}

pub async fn show(console: Shared) -> Response {
    let mut queues = Vec::new();
    for (name, indexer) in console.queues.all() {
        let status = indexer.status();
        let pending = status.index.as_ref().map(|index| index.pending()).unwrap_or_default();
        queues.push(Queue { name, pending: Backlog { count: pending.count + status.unread, ..pending }, status });
    }
    queues.sort_by_key(|queue| (Reverse(queue.pending.count), queue.status.fault.is_none()));
    let is_loading = queues.iter().any(|queue| queue.status.index.is_none() && queue.status.fault.is_none());
    let can_expire = queues.iter().any(|queue| time_left(&queue.status).is_some());
    let body = html! {
        header.title { div { h1 { "Dead letter queues" } } }
        div #notices .stack data-live {
            @if let Some(fault) = console.queues.fault() {
                p.notice.bad role="alert" { b { "Kafka does not answer, so these figures are old. " } (line(&fault)) }
            }
            (activity::under_way(&console, None))
        }
        @if queues.is_empty() {
            section.card.blank {
                (icon(SEARCH))
                h2 { "No DLQ was found" }
                p {
                    "A pipeline creates its own when it starts, and it will appear here. The console finds DLQs "
                    "by their usual names. Name any other with " code { "--dlq NAME" } "."
                }
            }
        } @else {
            (tiles(&queues))
            section #queues .card data-live {
                table.rows.queues {
                    thead { tr {
                        th { "Queue" } th.right { "Pending" } th { "Arrivals, 24 h" } th { "Most common error" }
                        th.right { "Oldest" } th.right { "Stored" } @if can_expire { th.right { "Expires in" } }
                    } }
                    tbody { @for queue in &queues { (row(queue, can_expire)) } }
                }
            }
        }
    };
    Page::new("Queues", body)
        .live(if is_loading { SOON } else { NOW_AND_THEN }, queues.is_empty())
        .render(Some(&console))
}

fn tiles(queues: &[Queue]) -> Markup {
    let all = queues.iter().fold(Backlog::default(), |all, queue| all.and(queue.pending));
    let waiting = queues.iter().filter(|queue| queue.pending.count > 0).count() as u64;
    let unknown = queues.iter().filter(|queue| queue.status.index.is_none() || queue.status.lag().is_some()).count();
    let oldest = queues.iter().filter_map(|queue| Some((queue.pending.oldest?, queue.name.as_str()))).min();
    let next = queues.iter().filter_map(|queue| Some((time_left(&queue.status)?, queue.name.as_str()))).min();
    let has_lost = queues.iter().any(|queue| queue.status.index.as_ref().is_some_and(|index| index.expired > 0));
    let verdict = match (unknown, all.count) {
        (0, 0) if has_lost => "but some have expired".into(),
        (0, 0) => "nothing needs you".into(),
        (0, _) => "nobody has acted on them".into(),
        (1, _) => "1 queue is not known yet".into(),
        _ => format!("{unknown} queues are not known yet"),
    };
    // A zero would be good news, which nobody can give yet.
    let known = |number| if number == 0 && unknown > 0 { "?".into() } else { count(number) };
    let pending =
        html! { span.bad[all.count > 0].good[all.count == 0 && unknown == 0 && !has_lost] { (known(all.count)) } };
    let longest = oldest.map_or_else(|| expiry(None), |(time, _)| html! { (age(time)) });
    html! {
        dl #tiles .tiles data-live {
            (tile("Pending letters", pending, verdict))
            (tile("Queues with letters", html! { (known(waiting)) }, format_args!("of {}", count(queues.len() as u64))))
            (tile("Oldest pending", longest, oldest.map_or("", |(_, name)| name)))
            @if let Some((left, name)) = next { (tile("Next expiry", expiry(Some(left)), name)) } @else {
                (tile("Stored letters", html! { (known(queues.iter().map(|queue| stored(&queue.status)).sum())) }, "closed ones too"))
            }
        }
    }
}

fn row(Queue { name, status, pending }: &Queue, can_expire: bool) -> Markup {
    let columns = 5 + u8::from(can_expire);
    html! {
        tr {
            td.name {
                a href=(queue_path(name)) { (line(name)) }
                @if let Some(index) = &status.index { div.hint { (owners(index)) } }
            }
            @match (&status.index, &status.fault) {
                (None, None) => td.wide colspan=(columns) { div.reading { "Reading…" (meter("Reading", status.progress)) } },
                (None, Some(fault)) => td.wide.bad colspan=(columns) { "Cannot be read: " (line(fault)) },
                (Some(index), _) => {
                    td.right.count {
                        @if pending.count > 0 { b { (count(pending.count)) } } @else { span.good { "0" } }
                    }
                    td.spark { (chart::sparkline(&index.glance)) }
                    td.wide {
                        @if let Some(fault) = status.lag() {
                            span.bad { "Out of date: " (cut(fault, 160)) }
                        } @else if let Some(kind) = index.glance.top_kind.map(|kind| &index.kinds[kind]) {
                            div.clip { span.badge { (cut(&kind.reason, 24)) } " " (cut(&kind.pattern, 160)) }
                        } @else if index.expired == 0 && pending.count == 0 { span.hint { "Nothing is pending" } }
                        @if index.expired > 0 { div.hint { (expired(index.expired)) } }
                        @if index.uncertain > 0 { div.hint { (uncertain(index.uncertain)) } }
                    }
                    td.right data-label="Oldest" { @if let Some(time) = pending.oldest { (age(time)) } @else { (expiry(None)) } }
                    td.right data-label="Stored" { (count(stored(status))) }
                    @if can_expire { td.right data-label="Expires in" { (expiry(time_left(status))) } }
                }
            }
        }
    }
}

/// Whose letters a DLQ holds, as in "payments → notifier".
pub fn owners(index: &Index) -> String {
    let mut names = BTreeSet::new();
    for source in &index.sources {
        let path: Vec<_> = [&*source.topic, &*source.group].into_iter().filter(|name| !name.is_empty()).collect();
        names.insert(match (source.format, path.join(" → ")) {
            (Format::Klamm, path) => path,
            (Format::Bare, _) => "letters with no headers".into(),
            (format, path) => format!("{path} ({})", format.as_str()),
        });
    }
    let more =
        if names.len() > SHOWN_SOURCES { format!(" and {} more", names.len() - SHOWN_SOURCES) } else { "".into() };
    names.iter().take(SHOWN_SOURCES).map(|name| cut(name, 120)).collect::<Vec<_>>().join(", ") + &more
}
