//! The task that makes the planner's requests.

use std::collections::BTreeSet;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::digest::digest;
use super::offsets;
use super::offsets::EpochEnd;
use super::planner::{Answers, Job};
use super::route::Kind;
use super::shared::Shared;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::error::Error;

pub(super) async fn run(
    cluster: Cluster,
    engine: Arc<dyn Engine>,
    shared: Arc<Shared>,
    mut gone: oneshot::Receiver<()>,
) {
    let pool = shared.planner.lock().pool.clone();
    let mut changes = cluster.changes();
    let (mut jobs, mut lookups) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut timer = pin!(sleep_until(Instant::now()));
    let mut gave_back = false;
    loop {
        let plan = {
            let mut planner = shared.planner.lock();
            if planner.has_newcomers {
                planner.place(|topic| cluster.cached(topic));
            }
            let mut plan = planner.plan(Instant::now());
            if plan.needs.is_some() || plan.is_overdrawn || pool.is_wanted() {
                planner.give_back();
                gave_back = true;
            }
            jobs.extend(plan.jobs.drain(..).map(|job| perform(&cluster, &*engine, job)));
            plan
        };
        if lookups.is_empty() && !plan.describe.is_empty() {
            lookups.push(describe(&cluster, plan.describe));
        }
        // An early wake-up costs less than moving the timer for each plan.
        if let Some(deadline) = plan.deadline.filter(|at| *at < timer.deadline() || timer.is_elapsed()) {
            timer.as_mut().reset(deadline);
        }
        let room = async {
            match plan.needs {
                Some(bytes) => pool.room_for(bytes).await,
                // Another fetcher may share the pool.
                None if !std::mem::take(&mut gave_back) => pool.wanted().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = &mut gone => return,
            Ok(()) = changes.changed() => shared.planner.lock().place(|topic| cluster.cached(topic)),
            Some((job, answers)) = jobs.next() => {
                let mut planner = shared.planner.lock();
                if !matches!(answers, Answers::Fetched(_)) {
                    planner.place(|topic| cluster.cached(topic));
                }
                planner.finish(job, answers, Instant::now());
            }
            Some(topics) = lookups.next() => {
                let mut planner = shared.planner.lock();
                planner.place(|topic| cluster.cached(topic));
                for (topic, error) in topics {
                    planner.described(&topic, error, Instant::now());
                }
            }
            () = shared.replan.notified() => {}
            () = room => {}
            () = &mut timer, if plan.deadline.is_some() => {}
        }
    }
}

async fn perform(cluster: &Cluster, engine: &dyn Engine, job: Job) -> (Job, Answers) {
    let positions = job.streams.iter().map(|(_, position)| *position);
    let (answers, astray) = match job.kind {
        Kind::Validate => {
            let asked: Vec<_> = job.fetch.reads.iter().zip(positions.clone().map(|position| position.epoch)).collect();
            let ends = offsets::epoch_ends(cluster, job.fetch.broker, &asked).await;
            let ends = ends.unwrap_or_else(|error| vec![Err(error); asked.len()]);
            let astray = ends.iter().zip(positions).any(|(end, at)| match end {
                Ok(EpochEnd::At(end)) => end.offset < at.offset,
                end => matches!(end, Ok(EpochEnd::Unknown)),
            });
            (Answers::EpochEnds(ends), astray)
        }
        Kind::Bounds => {
            let bounds = offsets::bounds(cluster, &job.fetch.reads).await;
            let outside = |(start, end): &(i64, i64), offset| !(start..=end).contains(&&offset);
            let astray =
                bounds.iter().zip(positions).any(|(log, at)| log.as_ref().is_ok_and(|log| outside(log, at.offset)));
            (Answers::Bounds(bounds), astray)
        }
        Kind::CatchUp | Kind::LongPoll | Kind::BriefPoll => {
            let fetched = engine.fetch(&job.fetch).await.into_iter().zip(positions);
            (Answers::Fetched(fetched.map(|(fetched, at)| fetched.map(|fetched| digest(fetched, at))).collect()), false)
        }
    };
    if astray {
        // These requests go by name, so a recreated topic looks truncated until its id is known.
        let _ = cluster.refresh().await;
    }
    (job, answers)
}

/// Asks about some topics, and says why each cannot be found, if it cannot.
async fn describe(cluster: &Cluster, topics: BTreeSet<Arc<str>>) -> Vec<(Arc<str>, Option<Error>)> {
    let refreshed = cluster.refresh().await;
    let mut described = Vec::new();
    for topic in topics {
        let error = match &refreshed {
            Ok(()) => cluster.topic(&topic).await.err(),
            Err(error) => Some(error.clone()),
        };
        described.push((topic, error));
    }
    described
}
