//! Cuts the outboxes, and hands the cut to the sink. It never waits for a handler.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::env::Env;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::{Outbox, Sink};

const BACKOFF: Duration = Duration::from_millis(250);

pub(crate) struct Committer {
    pub sink: Arc<dyn Sink>,
    pub interval: Duration,
    /// How many commits have failed.
    pub failures: Arc<AtomicU64>,
    group: String,
    env: Env,
    /// Held from the cut until the answer, so that an older cut never overwrites a newer one.
    turn: Mutex<()>,
}

impl Committer {
    pub fn new(sink: Arc<dyn Sink>, interval: Duration, group: &str, env: &Env) -> Self {
        Self {
            sink,
            interval,
            failures: Arc::default(),
            group: group.to_owned(),
            env: env.clone(),
            turn: Mutex::new(()),
        }
    }

    /// Commits the open outboxes at each interval. It never returns.
    pub async fn keep_committing(&self, open: impl Fn() -> Vec<Arc<Outbox>>) {
        loop {
            sleep(self.interval).await;
            self.commit(&open()).await;
        }
    }

    /// Tries until what has changed in these outboxes is stored.
    pub async fn insist(&self, outboxes: &[Arc<Outbox>]) {
        while !self.commit(outboxes).await {
            sleep(self.env.jitter(BACKOFF)).await;
        }
    }

    /// Says whether all that had changed is stored.
    async fn commit(&self, outboxes: &[Arc<Outbox>]) -> bool {
        let _turn = self.turn.lock().await;
        let now_ms = self.env.now_ms();
        let storable = outboxes.iter().filter(|outbox| self.sink.has_topic(&outbox.assigned.partition.topic));
        let (cut, commits): (Vec<_>, Vec<_>) =
            storable.filter_map(|outbox| Some((outbox, outbox.cut(now_ms)?))).unzip();
        if commits.is_empty() {
            return true;
        }
        let results = self.sink.store(commits.clone()).await;
        let mut failure = None;
        for ((outbox, commit), result) in cut.into_iter().zip(commits).zip(results) {
            match result {
                Ok(()) => outbox.note_stored(commit),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = &failure {
            self.failures.fetch_add(1, Relaxed);
            tracing::warn!(group = self.group, %error, "a commit failed");
        }
        failure.is_none()
    }
}
