//! One job, from its preview to its outcome.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use klamm_dlq::Outcome;
use maud::{Markup, html};

use super::frame::{NOW_AND_THEN, Page, SOON};
use super::parts::{SEARCH, action, ago, icon, lag, line, meter, number, ticks_key, tile, waiting};
use super::paths::{job_path, queue_path};
use super::problem::Answer;
use super::{Problem, preview};
use crate::select::UNPROTECTED;
use crate::serve::jobs::{Job, Order, Progress, Stage};
use crate::serve::query::Fields;
use crate::serve::state::{Console, Shared};
use crate::serve::system::now_ms;
use crate::term::{count, letters, span};

pub fn find(console: &Console, id: &str) -> Result<Arc<Job>, Problem> {
    console.jobs.get(id).ok_or_else(|| {
        Problem::missing("The console no longer has this job. Whatever it wrote is in each letter's history.")
    })
}

pub async fn show(console: Shared, Path(id): Path<String>) -> Answer {
    Ok(page(&console, &*find(&console, &id)?, None))
}

/// `refusal` says what is wrong with the form that was just sent.
pub fn page(console: &Console, job: &Job, refusal: Option<&str>) -> Response {
    let progress = job.progress();
    let plan = &job.plan;
    let back = plan.fields.link(&queue_path(&plan.dlq));
    let editor = plan.edit.as_ref().map(|edit| format!("{}&job={}", edit.editor, job.id));
    let title = match (&progress.order, progress.stage) {
        (Some(_), _) => title(job, &progress),
        (None, Stage::Ready) => title(job, &progress) + "?",
        (None, _) => format!("Preview of a {}", verb(job).to_lowercase()),
    };
    let status = console.queues.get(&plan.dlq).map(|indexer| indexer.status());
    let body = html! {
        div #notices .stack data-live data-came-from=(editor.as_ref().unwrap_or(&back)) {
            @if let Some(status) = status.filter(|_| progress.stage != Stage::Ended) { (lag(&status)) }
        }
        @if let Some(order) = &progress.order { (running(job, &progress, order, &title, &back, editor.as_deref())) } @else {
            header.title {
                div #heading data-live {
                    h1 { (title) }
                    p.hint { "This is a preview, made " (ago(job.made_at)) ". Nothing has been written." }
                }
                @if let Some(editor) = &editor { a.button href=(editor) { "Edit the repair" } }
            }
            @if let Some(why) = refusal { p.notice.bad role="alert" { (line(why)) } }
            (unconfirmed(console, job, &progress, &back))
        }
    };
    let is_busy = progress.stage == Stage::Previewing || progress.is_under_way();
    let page = Page::new(title, body).under(&plan.dlq, back).at(refusal.map(|_| job_path(&job.id)));
    page.live(if is_busy { SOON } else { NOW_AND_THEN }, progress.stage as u8).render(Some(console))
}

fn unconfirmed(console: &Console, job: &Job, progress: &Progress, back: &str) -> Markup {
    html! {
        @match (progress.stage, &progress.preview, &progress.fault) {
            (Stage::Ready, Some(found), _) => {
                @if job.typed.lock().get("unconfirmed").is_some() {
                    p.notice.warn role="alert" { "The options had changed, so nothing was written. This is the preview with them." }
                }
                (preview::findings(job, found))
                (preview::form(console, job, Some(found), back))
            }
            (Stage::Ended, found, fault) => {
                @if let Some(fault) = fault {
                    p.notice.bad role="alert" { b { "It cannot be done: " } (line(fault)) }
                } @else if let Some(found) = found.as_ref().filter(|found| found.tally.taken == 0) {
                    (preview::remarks(found))
                    section.card.blank { (icon(SEARCH)) h2 { "Nothing to " (verb(job).to_lowercase()) } a.button href=(back) { "Back to the queue" } }
                } @else {
                    p.notice.warn { "This preview is out of date. Preview again to go on." }
                }
                (preview::form(console, job, None, back))
            }
            _ => (waiting("Checking each letter", progress.checked)),
        }
    }
}

fn verb(job: &Job) -> &'static str {
    if job.plan.discards { "Discard" } else { "Redrive" }
}

pub fn title(job: &Job, progress: &Progress) -> String {
    let verb = if job.plan.edit.is_some() { "Repair and redrive" } else { verb(job) };
    format!("{verb} {}", letters(progress.planned()))
}

fn queued(job: &Job, progress: &Progress) -> u64 {
    let settled = progress.outcome.recovered + progress.outcome.failed_again;
    if progress.has_outcomes(&job.plan) { progress.written.saturating_sub(settled) } else { 0 }
}

fn nothing(job: &Job) -> &'static str {
    if job.plan.discards { "Nothing was discarded" } else { "Nothing was sent" }
}

pub fn badge(job: &Job, progress: &Progress) -> Markup {
    let is_short = progress.written < progress.planned();
    let (class, word) = match progress.stage {
        Stage::Locking => ("queued", "Taking the lock"),
        Stage::Writing => ("queued", "Running"),
        _ if progress.fault.is_some() => ("failed-again", "Failed"),
        _ if job.stop.is_cancelled() && is_short => ("pending", "Stopped"),
        _ if progress.written == 0 => ("pending", nothing(job)),
        Stage::Waiting => ("queued", "Waiting for the pipeline"),
        _ if queued(job, progress) > 0 => ("pending", "Not settled"),
        _ if progress.outcome.failed_again > 0 => ("failed-again", "Some failed again"),
        _ if is_short => ("pending", "Partly done"),
        _ => ("recovered", "Done"),
    };
    html! { span class={ "badge " (class) } role="status" { (word) } }
}

fn running(job: &Job, progress: &Progress, order: &Order, title: &str, back: &str, editor: Option<&str>) -> Markup {
    let Progress { stage, written, .. } = *progress;
    let Outcome { recovered, failed_again, .. } = progress.outcome;
    let plan = &job.plan;
    let planned = progress.planned();
    let queued = queued(job, progress);
    let done = if plan.discards { "Discarded" } else { "Redriven" };
    let rate = order.rate.unwrap_or(f64::MAX).min(written as f64 * 1000.0 / (now_ms() - order.at).max(1) as f64);
    let path = job_path(&job.id);
    let was_cut_short = written < planned && (progress.fault.is_some() || job.stop.is_cancelled());
    // What was ticked or edited has been used, so the browser may forget it.
    let ticks = plan.dlq_id.as_ref().filter(|_| plan.picked.is_some()).map(|id| ticks_key(id, &plan.fields));
    let used = plan.edit.as_ref().map(|edit| edit.draft_key.clone()).or(ticks).filter(|_| written > 0);
    html! {
        header.title {
            div #heading data-live data-forgets=[used] {
                h1 { (title) " " (badge(job, progress)) }
                p.hint {
                    "Started " (ago(order.at))
                    @if let Some(operator) = &order.signature.operator { " by " (line(operator)) }
                    @if let Some(to) = progress.preview.as_ref().and_then(|preview| preview.to.as_ref()) { ", to " (line(to)) }
                    @if let Some(rate) = order.rate { ", at most " (rate) " a second" }
                    @if let Some(note) = &order.signature.note { ": " (line(note)) }
                }
            }
            @if matches!(stage, Stage::Locking | Stage::Writing) { (action(&format!("{path}/stop"), "danger", "Stop")) } @else {
                div.actions {
                    @if let Some(editor) = editor.filter(|_| written == 0) { a.button href=(editor) { "Edit the repair" } }
                    @if was_cut_short {
                        (action(&format!("{path}/rest"), "primary", if written == 0 { "Preview again" } else { "Preview the rest" }))
                    }
                    a.button.primary[!was_cut_short] href=(back) { "Back to the queue" }
                }
            }
        }
        div #progress .stack data-live {
            (shortfall(job, progress))
            @if progress.is_unprotected && stage == Stage::Writing { p.notice.warn { (UNPROTECTED) } }
            section.card.gauge {
                (meter(done, (written, if stage == Stage::Locking { 0 } else { planned })))
                p {
                    b { (count(written)) " of " (count(planned)) } " " (done.to_lowercase())
                    @if stage == Stage::Writing && written > 0 {
                        span.hint { ", about " (span((planned.saturating_sub(written) as f64 / rate * 1000.0) as i64)) " left" }
                    }
                    @if progress.is_under_way() { span.hint { ". It goes on if you leave this page." } }
                }
            }
            @if progress.has_outcomes(plan) {
                dl.tiles {
                    (tile("Recovered", html! { span.good[recovered > 0] { (count(recovered)) } }, "the pipeline handled them"))
                    (tile("Failed again", html! { span.bad[failed_again > 0] { (count(failed_again)) } }, "each is a new pending letter"))
                    (tile("Queued", number(queued), "waiting for the pipeline"))
                }
            }
            @if let Some(fault) = &progress.outcome_fault { p.notice.bad role="alert" { b { "These counts may be old. " } (line(fault)) } }
            @if failed_again > 0 {
                p.notice.warn {
                    (letters(failed_again)) " failed again. "
                    a href=(Fields::default().with("order", "newest").link(&queue_path(&plan.dlq))) { "See why" }
                }
            }
            @if stage == Stage::Ended && queued > 0 {
                p.notice.warn { "The queued copies stay queued until the pipeline takes them. Is it running, and not paused?" }
            }
        }
    }
}

/// Why a job that has stopped writing wrote less than its preview showed.
fn shortfall(job: &Job, progress: &Progress) -> Markup {
    let Progress { written, unsure, .. } = *progress;
    let left = progress.rest.as_ref().map_or(0, |rest| rest.len() as u64);
    html! {
        @if let Some(fault) = &progress.fault {
            p.notice.bad role="alert" {
                b {
                    @match (written, unsure) {
                        (0, 0) => "Nothing was written: ",
                        (0, _) => "Kafka confirmed no write: ",
                        _ => { "It stopped after " (letters(written)) ": " }
                    }
                }
                (line(fault))
            }
            @if unsure > 0 {
                p.notice { "Up to " (letters(unsure)) " had been on the way. A new preview leaves out any that the ledger has." }
            }
        } @else if left > 0 && job.stop.is_cancelled() {
            p.notice { "Left alone: " (letters(left)) "." }
        } @else if left > 0 {
            p.notice.warn role="alert" {
                @if written == 0 { b { (nothing(job)) ". " } }
                "Left alone: " (letters(left)) " that somebody acted on, or that retention took, after the preview."
            }
        }
    }
}
