//! The task that keeps metadata fresh: when asked, after trouble, and when it grows old.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::inner::Inner;
use crate::error::Result;

/// The least time between refreshes grows from the first to the second while they bring no news.
const MIN_GAP: Duration = Duration::from_millis(50);
const MAX_GAP: Duration = Duration::from_millis(500);

/// Requests further apart than this are not about the same trouble.
const CALM: Duration = Duration::from_secs(5);

/// After this many refreshes in a row with no news, ask another broker: this one may be cut off from the controller.
const FRUITLESS_BEFORE_MOVING: u32 = 20;

pub(super) type Waiter = oneshot::Sender<Result<()>>;

pub(super) async fn run(cluster: Arc<Inner>, mut requests: mpsc::Receiver<Waiter>, gone: oneshot::Receiver<()>) {
    let refreshing = async {
        let mut fruitless = 0;
        let mut last = Instant::now();
        loop {
            let config = &cluster.reach.dialer.config;
            let mut waiters = Vec::new();
            tokio::select! {
                biased;
                Some(waiter) = requests.recv() => waiters.push(waiter),
                () = cluster.reach.dialer.trouble.notified() => {}
                () = sleep(config.env().jitter(config.settings().metadata_max_age)) => fruitless = 0,
            }
            if last.elapsed() > CALM {
                fruitless = 0;
            }
            sleep_until(last + (MIN_GAP * (fruitless + 1)).min(MAX_GAP)).await;
            // Whoever asked before the request leaves shares its answer.
            waiters.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            let watched = cluster.reach.metadata.lock().watched();
            let result = cluster.describe(Some(&watched)).await.map(|(_, changed)| changed);
            last = Instant::now();
            fruitless = if matches!(result, Ok(true)) { 0 } else { fruitless + 1 };
            if fruitless % FRUITLESS_BEFORE_MOVING == 0 && fruitless > 0 && result.is_ok() {
                *cluster.any.lock() = Default::default();
            }
            for waiter in waiters {
                let _ = waiter.send(result.clone().map(drop));
            }
        }
    };
    tokio::select! {
        biased;
        _ = gone => {}
        () = refreshing => {}
    }
}
