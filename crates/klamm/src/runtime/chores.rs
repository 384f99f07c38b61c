//! What a pipeline does on the program's runtime beside its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use klamm_client::cluster::Cluster;
use klamm_dlq::Ledgers;
use tokio_util::sync::CancellationToken;

use super::handle::Handle;
use super::trimming::keep_trimming;
use crate::observe::Monitor;
use crate::observe::pending::keep_measuring;
use crate::partition::{Context, keep_loading};

/// This task is also how the supervisor learns that the user's runtime has shut down.
pub(super) fn spawn(context: Arc<Context>, handle: Handle, cluster: Cluster, ledgers: Ledgers) {
    let abort = handle.abort_on_drop();
    tokio::spawn(async move {
        let _abort = abort;
        tokio::select! {
            biased;
            () = context.throttle.keep_time() => {}
            () = tend_queues(&context, &handle.0.monitor, &cluster, &ledgers) => {}
            () = keep_loading(&context), if !context.spec.source.tables.is_empty() => {}
            _ = handle.join() => {}
        }
    });
}

/// Measures and trims the dead letters of each source, for as long as it is one. It never returns.
async fn tend_queues(context: &Context, monitor: &Arc<Monitor>, cluster: &Cluster, ledgers: &Ledgers) {
    let mut changes = context.consumed.subscribe();
    let mut tended = BTreeMap::<Arc<str>, _>::new();
    let mut chores = FuturesUnordered::new();
    loop {
        let sources = context.consumed.borrow().sources.clone();
        for (name, _) in tended.extract_if(.., |name, _| !sources.contains_key(name)) {
            monitor.forget_queue(&name);
        }
        for (name, source) in sources {
            tended.entry(name).or_insert_with(|| {
                let measuring =
                    keep_measuring(monitor.clone(), cluster.clone(), ledgers.clone(), source.topics.clone());
                let trimming = keep_trimming(monitor.clone(), ledgers.clone(), source.topics.clone());
                let stop = CancellationToken::new();
                chores.push(stop.clone().run_until_cancelled_owned(Box::pin(join(measuring, trimming))));
                stop.drop_guard()
            });
        }
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            Some(_) = chores.next() => {}
        }
    }
}
