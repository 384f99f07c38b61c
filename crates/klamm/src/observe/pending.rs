//! Counts a group's pending dead letters from its topics, so that the count is right after a restart or a redrive too.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::admin::topic_config;
use klamm_client::cluster::Cluster;
use klamm_dlq::{Backlog, Ledgers, Topics};
use tokio::time::{Instant, sleep};

use super::monitor::{Measured, Monitor};

/// Other members and operators change the count unseen, so it is measured this often.
const INTERVAL: Duration = Duration::from_secs(15);
/// It is measured sooner after this process has written dead letters to this queue.
const TICK: Duration = Duration::from_secs(1);
/// But not in a flood, when reading the letters back would compete with writing them.
const FLOOD: u64 = 1000;
/// A large queue is counted less often, so that it takes about a tenth of a core.
const REST_PER_WORK: u32 = 10;

/// One member of the group counts. It never returns.
pub(crate) async fn keep_measuring(monitor: Arc<Monitor>, cluster: Cluster, ledgers: Ledgers, topics: Topics) {
    let Some(dlq) = topics.dlq() else { return std::future::pending().await };
    let mut backlog = Backlog::new(&ledgers, &topics);
    let mut has_warned = false;
    loop {
        if !monitor.is_in_charge(topics.source()) {
            monitor.forget_queue(topics.source());
            backlog = Backlog::new(&ledgers, &topics);
            monitor.until_in_charge(topics.source()).await;
        }
        let written = monitor.dead_lettered(&topics);
        let start = Instant::now();
        let (pending, work) = timed(backlog.measure()).await;
        if let Err(error) = &pending
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!(group = monitor.group, dlq, %error, "could not count the pending dead letters");
        }
        // A user who may not describe the topic's configuration still gets the count.
        let config = topic_config(&cluster, dlq).await.unwrap_or_default();
        let retention = config.get("retention.ms").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        let source = topics.source().to_owned();
        let measured = Measured { dlq: dlq.to_owned(), pending: pending.ok(), stored: backlog.stored(), retention };
        monitor.state().queues.insert(source, measured);

        // The wait also lets the last letters reach the log.
        sleep((work * REST_PER_WORK).clamp(TICK, INTERVAL * 2)).await;
        let count_new = || monitor.dead_lettered(&topics).saturating_sub(written);
        let mut new = count_new();
        while start.elapsed() < INTERVAL && monitor.is_in_charge(topics.source()) {
            let is_news = new > 0;
            sleep(TICK).await;
            new = count_new();
            if is_news && new < FLOOD {
                break;
            }
        }
    }
}

/// The future's result, and the time that it worked rather than waited.
async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let (mut future, mut work) = (pin!(future), Duration::ZERO);
    let result = poll_fn(|cx| {
        let start = Instant::now();
        let poll = future.as_mut().poll(cx);
        work += start.elapsed();
        poll
    });
    (result.await, work)
}
