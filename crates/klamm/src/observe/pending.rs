//! Counts a group's pending dead letters from its topics, so that the count is right after a restart or a redrive too.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::admin::topic_config;
use klamm_client::cluster::Cluster;
use klamm_dlq::{Backlog, Ledgers, Pending, Topics};
use tokio::time::{Instant, sleep};

use crate::DeadLetterQueue;
use crate::runtime::Board;

/// Other members and operators change the count unseen, so it is measured this often.
const INTERVAL: Duration = Duration::from_secs(15);
/// It is measured sooner after this process has written dead letters to this queue.
const TICK: Duration = Duration::from_secs(1);
/// But not in a flood, when reading the letters back would compete with writing them.
const FLOOD: u64 = 1000;
/// A large queue is counted less often, so that it takes about a tenth of a core.
const REST_PER_WORK: u32 = 10;

/// The last look at one queue.
pub(crate) struct Measured {
    source: String,
    dlq: String,
    pending: Option<Pending>,
    stored: Option<u64>,
    retention: Option<Duration>,
}

impl Measured {
    pub fn status(&self, now_ms: i64) -> DeadLetterQueue {
        let age = |then: i64| Duration::from_millis(now_ms.saturating_sub(then).try_into().unwrap_or(0));
        DeadLetterQueue {
            topic: self.dlq.clone(),
            source: self.source.clone(),
            pending: self.pending.map(|pending| pending.count),
            oldest_age: self.pending.and_then(|pending| pending.oldest_ms).map(age),
            stored: self.stored,
            retention: self.retention,
        }
    }
}

/// It never returns.
pub(crate) async fn keep_measuring(board: Arc<Board>, cluster: Cluster, ledgers: Ledgers, topics: Topics) {
    let Some(dlq) = topics.dlq() else { return std::future::pending().await };
    let (mut backlog, mut has_warned) = (Backlog::new(&ledgers, &topics), false);
    loop {
        let (written, start) = (board.dead_lettered(&topics), Instant::now());
        let (pending, work) = timed(backlog.measure()).await;
        if let Err(error) = &pending
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!(group = board.group, dlq, %error, "could not count the pending dead letters");
        }
        // A user who may not describe the topic's configuration still gets the count.
        let config = topic_config(&cluster, dlq).await.unwrap_or_default();
        let retention = config.get("retention.ms").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        let source = topics.source().to_owned();
        let measured = Measured {
            source: source.clone(),
            dlq: dlq.to_owned(),
            pending: pending.ok(),
            stored: backlog.stored(),
            retention,
        };
        board.state().queues.insert(source, measured);

        // The wait also lets the last letters reach the log.
        sleep((work * REST_PER_WORK).clamp(TICK, INTERVAL * 2)).await;
        let count_new = || board.dead_lettered(&topics).saturating_sub(written);
        let mut new = count_new();
        while start.elapsed() < INTERVAL {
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
