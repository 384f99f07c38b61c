//! The task that makes the dispatcher's requests.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::batcher::Batcher;
use super::dispatcher::Dispatcher;
use super::writer::Mailbox;
use crate::budget::Pool;
use crate::cluster::Cluster;
use crate::engine::Engine;

pub(super) async fn run(
    cluster: Cluster,
    engine: Arc<dyn Engine>,
    pool: Pool,
    mailbox: Arc<Mailbox>,
    mut gone: oneshot::Receiver<()>,
) {
    let engine = &*engine;
    let env = cluster.env();
    let mut dispatcher = Dispatcher::new(Batcher::new(&cluster, engine, &pool, None));
    let mut changes = cluster.changes();
    let (mut requests, mut refreshes, mut identities) =
        (FuturesUnordered::new(), FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let (has_new_topics, sources) = {
            let mut mail = mailbox.mail.lock();
            mail.pinned.into_iter().for_each(|identity| dispatcher.identities.pin(identity));
            (dispatcher.register(&mail.destinations), std::mem::take(&mut mail.sources))
        };
        if has_new_topics {
            dispatcher.place(|topic| cluster.cached(topic));
        }
        sources.into_iter().for_each(|source| dispatcher.enlist(source));
        if mailbox.is_awaited.load(Relaxed) {
            dispatcher.gathering.end();
        }
        let plan = dispatcher.plan(Instant::now());
        if !plan.requests.is_empty() {
            mailbox.is_awaited.store(false, Relaxed);
        }
        requests.extend(plan.requests.into_iter().map(|request| async move {
            let outcomes = engine.produce(request.broker, &request.writes(env).await).await;
            (request, outcomes)
        }));
        if plan.refresh && refreshes.is_empty() {
            refreshes.push(cluster.refresh());
        }
        if dispatcher.identities.wanted && identities.is_empty() {
            identities.push(engine.identity());
        }
        tokio::select! {
            biased;
            _ = &mut gone => return,
            Ok(()) = changes.changed() => dispatcher.place(|topic| cluster.cached(topic)),
            Some((request, outcomes)) = requests.next() => dispatcher.finish(request, outcomes, Instant::now()),
            Some(identity) = identities.next() => dispatcher.identified(identity, Instant::now()),
            Some(_) = refreshes.next() => {}
            () = mailbox.arrived.notified() => {}
            () = async { sleep_until(plan.deadline.unwrap_or_else(Instant::now)).await }, if plan.deadline.is_some() => {}
        }
    }
}
