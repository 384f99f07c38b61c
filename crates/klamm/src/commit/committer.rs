//! Cuts the outboxes, and hands the cut to the sink. It never waits for a handler, and no handler can hold it up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_client::env::Env;
use klamm_client::partition::TopicPartition;
use klamm_client::watch;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Outbox, Sink, cutting};

/// Between one caller's requests for a round.
const BACKOFF: Duration = Duration::from_millis(250);
/// After rounds that stored nothing, whoever asks.
const AFTER_FAILURES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

pub(crate) struct Committer {
    pub sink: Arc<dyn Sink>,
    pub interval: Duration,
    /// How many commits have failed.
    pub failures: Arc<AtomicU64>,
    group: String,
    env: Env,
    next: Mutex<Round>,
    asked: Notify,
    /// How many rounds have ended, and whether the last one stored all of its cut.
    ended: watch::Sender<(u64, bool)>,
}

/// The round that has yet to begin.
#[derive(Default)]
struct Round {
    number: u64,
    /// The outboxes that somebody waits for.
    asked: BTreeMap<TopicPartition, Arc<Outbox>>,
}

impl Committer {
    pub fn new(sink: Arc<dyn Sink>, interval: Duration, group: &str, env: &Env) -> Self {
        Self {
            sink,
            interval,
            failures: Arc::default(),
            group: group.to_owned(),
            env: env.clone(),
            next: Mutex::default(),
            asked: Notify::new(),
            ended: watch::Sender::new((0, true)),
        }
    }

    /// Commits the open outboxes at each interval, and sooner where somebody waits. It never returns.
    pub async fn keep_committing(&self, open: impl Fn() -> Vec<Arc<Outbox>>) {
        let mut began = Instant::now();
        let mut failures = 0u32;
        loop {
            let is_due = tokio::select! {
                biased;
                () = sleep_until(began + self.interval) => true,
                () = self.sink.wanted() => true,
                () = self.asked.notified() => false,
            };
            let Round { number, asked } = {
                let mut next = self.next.lock();
                let number = next.number + 1;
                std::mem::replace(&mut *next, Round { number, asked: BTreeMap::new() })
            };
            if is_due {
                began = Instant::now();
            }
            // What is asked for is open too.
            let outboxes = if is_due { open() } else { asked.into_values().collect() };
            let results = self.commit(&outboxes).await;
            self.ended.send_replace((number + 1, results.iter().all(|is_stored| *is_stored)));
            failures = if results.is_empty() || results.contains(&true) { 0 } else { failures.saturating_add(1) };
            if failures > 0 {
                sleep(self.env.jitter(AFTER_FAILURES.after(failures))).await;
            }
        }
    }

    /// Waits until no older cut is on its way, and what has changed in these outboxes is stored. Of a partition with
    /// state, they must be all.
    pub async fn insist(&self, outboxes: &[Arc<Outbox>]) {
        loop {
            let number = {
                let mut next = self.next.lock();
                next.asked.extend(outboxes.iter().map(|outbox| (outbox.assigned.partition.clone(), outbox.clone())));
                next.number
            };
            self.asked.notify_one();
            let mut ended = self.ended.subscribe();
            let was_whole = ended.wait_for(|(rounds, _)| *rounds > number).await.is_ok_and(|ended| ended.1);
            if cutting::cut(outboxes, &*self.sink, self.env.now_ms()).is_empty() {
                return;
            } else if !was_whole {
                sleep(self.env.jitter(BACKOFF)).await;
            }
        }
    }

    /// Says of each cut whether it is stored.
    async fn commit(&self, outboxes: &[Arc<Outbox>]) -> Vec<bool> {
        cutting::seal(outboxes).await;
        let due = cutting::cut(outboxes, &*self.sink, self.env.now_ms());
        if due.is_empty() {
            return Vec::new();
        }
        let results = self.sink.store(due.iter().map(|due| due.cut.clone()).collect()).await;
        if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
            self.failures.fetch_add(1, Relaxed);
            tracing::warn!(group = self.group, %error, "a commit failed");
        }
        due.into_iter().zip(&results).filter(|(_, result)| result.is_ok()).for_each(|(due, _)| due.note_stored());
        results.iter().map(Result::is_ok).collect()
    }
}
