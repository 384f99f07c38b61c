//! One cached connection, reopened with back-off. Callers share each attempt.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, sleep_until};

use crate::backoff::Backoff;
use crate::connection::Connection;
use crate::env::Env;
use crate::error::Result;

/// Java's `reconnect.backoff.ms` and `reconnect.backoff.max.ms`.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

pub(super) type Attempt = Shared<BoxFuture<'static, Result<Connection>>>;

#[derive(Default)]
pub(super) struct Slot {
    last: Option<(Attempt, Instant)>,
    failures: u32,
}

impl Slot {
    pub(super) fn holding(connection: Connection) -> Self {
        let attempt = std::future::ready(Ok(connection)).boxed().shared();
        Self { last: Some((attempt, Instant::now())), failures: 0 }
    }

    /// The open connection, the attempt under way, or else a new attempt made by `open`.
    pub(super) fn get<F>(&mut self, env: &Env, open: impl FnOnce() -> F) -> Attempt
    where
        F: Future<Output = Result<Connection>> + Send + 'static,
    {
        let mut start = Instant::now();
        if let Some((attempt, started)) = &self.last {
            self.failures = match attempt.clone().now_or_never() {
                Some(Ok(connection)) if connection.is_closed() => 1,
                Some(Err(_)) => self.failures.saturating_add(1),
                Some(Ok(_)) | None => return attempt.clone(),
            };
            start = start.max(*started + env.jitter(BACKOFF.after(self.failures)));
        }
        let opening = open();
        let attempt = env.run_io(async move {
            if start > Instant::now() {
                sleep_until(start).await;
            }
            opening.await
        });
        let attempt = attempt.boxed().shared();
        self.last = Some((attempt.clone(), start));
        attempt
    }
}
