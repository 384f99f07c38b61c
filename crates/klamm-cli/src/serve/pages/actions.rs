//! The forms that start, confirm and stop a job. Only [`confirm`] leads to a write.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Path, Query as FromLink};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use klamm_dlq::Signature;

use super::Problem;
use super::found::indexer;
use super::job::{find, page};
use super::paths::job_path;
use super::preview::{LEAST_RATE, known_operator};
use super::problem::Answer;
use crate::serve::jobs::{Job, Order, Preview, Stage};
use crate::serve::plan::{Options, Plan};
use crate::serve::query::Fields;
use crate::serve::state::{Console, Shared};
use crate::serve::system::now_ms;
use crate::serve::work;

pub fn start(console: &Arc<Console>, plan: Plan, typed: Fields) -> Answer {
    indexer(console, &plan.dlq)?;
    Ok(Redirect::to(&job_path(&work::start(console, plan, typed)?.id)).into_response())
}

fn show(job: &Job) -> Answer {
    Ok(Redirect::to(&job_path(&job.id)).into_response())
}

/// The same page, with what was typed and what is wrong with it.
fn refuse(console: &Console, job: &Job, why: &str) -> Answer {
    Ok((StatusCode::BAD_REQUEST, page(console, job, Some(why))).into_response())
}

pub async fn preview(
    console: Shared,
    Path(dlq): Path<String>,
    FromLink(link): FromLink<Fields>,
    Form(form): Form<Fields>,
) -> Answer {
    start(&console, Plan::new(&dlq, link, form).map_err(Problem::bad)?, Fields::default())
}

/// Previews the same letters with other options.
pub async fn revise(console: Shared, Path(id): Path<String>, Form(typed): Form<Fields>) -> Answer {
    preview_again(&console, &*find(&console, &id)?, typed)
}

fn preview_again(console: &Arc<Console>, job: &Job, typed: Fields) -> Answer {
    // A job that has been confirmed in another tab keeps its own form.
    let is_preview = job.progress().order.is_none();
    if is_preview {
        job.typed.lock().clone_from(&typed.filter(|name| name != "unconfirmed"));
    }
    let options = match Options::new(&typed) {
        Ok(options) => options,
        Err(why) => return refuse(console, job, &why),
    };
    if is_preview {
        job.stop.cancel();
    }
    start(console, Plan { options, ..job.plan.clone() }, typed)
}

/// Previews the letters that a job left unwritten.
pub async fn rest(console: Shared, Path(id): Path<String>) -> Answer {
    let job = find(&console, &id)?;
    let progress = job.progress();
    let Some((rest, preview)) = progress.rest.filter(|rest| !rest.is_empty()).zip(progress.preview) else {
        return show(&job);
    };
    let mut plan = Plan { dlq_id: Some(preview.dlq_id.clone()), ..job.plan.clone() };
    plan.pick_again(rest);
    let typed = job.typed.lock().filter(|name| name != "limit");
    start(&console, plan, typed)
}

pub async fn confirm(console: Shared, Path(id): Path<String>, Form(typed): Form<Fields>) -> Answer {
    if !console.allows_writes {
        return Err(Problem(StatusCode::FORBIDDEN, "This console is read-only. Start it with --allow-writes.".into()));
    }
    let job = find(&console, &id)?;
    let progress = job.progress();
    if progress.order.is_some() {
        return show(&job);
    }
    job.typed.lock().clone_from(&typed);
    let Some(preview) = progress.preview.filter(|_| progress.stage == Stage::Ready && !job.stop.is_cancelled()) else {
        return show(&job);
    };
    let has_options = Options::NAMES.iter().any(|name| typed.exact(name).is_some());
    if has_options && Options::new(&typed).ok().as_ref() != Some(&job.plan.options) {
        return preview_again(&console, &job, typed.also("unconfirmed", "1"));
    }
    match order(&console, &job, &preview, &typed) {
        Ok(order) => job.confirm(order),
        Err(why) => return refuse(&console, &job, &why),
    }
    show(&job)
}

fn order(console: &Console, job: &Job, preview: &Preview, typed: &Fields) -> Result<Order, String> {
    let rate = typed.number::<f64>("rate")?;
    if rate.is_some_and(|rate| !(rate >= LEAST_RATE && rate.is_finite())) {
        return Err(format!("The rate must be {LEAST_RATE} a second or more. Leave it empty for no limit."));
    }
    let [operator, note] = ["operator", "note"].map(|name| typed.get(name).map(str::to_owned));
    let operator = if typed.exact("operator").is_some() { operator } else { known_operator(console) };
    if job.plan.discards && note.is_none() {
        return Err("A discard needs a note, so that the next person knows why.".into());
    }
    if job.plan.needs_name() && operator.is_none() {
        return Err("A discard or a repair needs your name, so that the next person knows whom to ask.".into());
    }
    if preview.goes_by_record_time && typed.get("by-record-time").is_none() {
        return Err("Until cannot tell when these letters failed. Tick that it may go by their records' times.".into());
    }
    let signature = Signature::new(operator, note);
    signature.check().map_err(|error| format!("Nothing was written: {error}."))?;
    Ok(Order { rate, signature, at: now_ms() })
}

pub async fn stop(console: Shared, Path(id): Path<String>) -> Answer {
    let job = find(&console, &id)?;
    if !matches!(job.progress().stage, Stage::Waiting | Stage::Ended) {
        job.stop.cancel();
    }
    show(&job)
}
