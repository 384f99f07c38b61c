//! The jobs that have been confirmed since the console started.

use axum::response::Response;
use maud::{Markup, html};

use super::frame::{NOW_AND_THEN, Page};
use super::job::{badge, title};
use super::parts::{SEARCH, ago, cut, icon, meter};
use super::paths::job_path;
use crate::serve::state::{Console, Shared};
use crate::term::count;

pub async fn show(console: Shared) -> Response {
    let jobs = console.jobs.confirmed();
    let body = html! {
        header.title { div { h1 { "Activity" } p.hint { "Since this console started. Each letter's history has the lasting record." } } }
        @if jobs.is_empty() {
            section.card.blank { (icon(SEARCH)) h2 { "Nothing yet" } p { "Redrives, repairs and discards will appear here." } }
        } @else {
            section #jobs .card data-live { table.rows {
                thead { tr { th { "Job" } th { "Status" } th.right { "Written" } th.right { "Recovered" } th { "By" } th.right { "Started" } } }
                tbody { @for (job, progress) in &jobs { @if let Some(order) = &progress.order { tr {
                    td.name { a href=(job_path(&job.id)) { (title(job, progress)) } div.hint { (job.plan.dlq) } }
                    td { (badge(job, progress)) }
                    td.right data-label="Written" { (count(progress.written)) }
                    td.right data-label="Recovered" { @if progress.has_outcomes(&job.plan) { (count(progress.outcome.recovered)) } @else { "–" } }
                    td.wide {
                        (cut(order.signature.operator.as_deref().unwrap_or("–"), 60))
                        @if let Some(note) = &order.signature.note { div.hint { (cut(note, 120)) } }
                    }
                    td.right { (ago(order.at)) }
                } } } }
            } }
        }
    };
    Page::new("Activity", body).live(NOW_AND_THEN, jobs.is_empty()).render(Some(&console))
}

/// A line for each job that is under way, on one DLQ or on any.
pub fn under_way(console: &Console, dlq: Option<&str>) -> Markup {
    let mut jobs = console.jobs.confirmed();
    jobs.retain(|(job, progress)| progress.is_under_way() && dlq.is_none_or(|dlq| dlq == job.plan.dlq));
    html! {
        @for (job, progress) in &jobs {
            p.notice.reading {
                a href=(job_path(&job.id)) { (title(job, progress)) @if dlq.is_none() { " of " (job.plan.dlq) } }
                (meter("Written", (progress.written, progress.planned())))
                (badge(job, progress))
            }
        }
    }
}
