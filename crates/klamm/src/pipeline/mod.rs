//! The builder. Its result is a plain [`Spec`], which `run` and `spawn` hand to the runtime.

mod flow;
mod stateful;
mod topics;

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

pub use self::flow::{Batches, Flow, Group};
pub use self::topics::{Pattern, Topics, pattern};
use crate::spec::{OffsetsFrom, Spec};
use crate::{
    Config, DeadLetters, Error, Failure, FailureKind, Handle, LONGEST_WAIT, Moment, Retries, Summary, runtime,
};

/// A source, its steps and an ending, ready to run. Start with [`Pipeline::group`].
#[must_use = "a pipeline does nothing until it is run or spawned"]
pub struct Pipeline(pub(crate) Spec);

impl Pipeline {
    /// Commits output, dead letters, parked copies, ledger entries and offsets together, in Kafka transactions. A
    /// `read_committed` reader sees each once, in order.
    ///
    /// Steps and handlers can still run twice, and so can their calls to other systems. Java's readers also see aborted
    /// records, unless they set `isolation.level=read_committed`.
    pub fn exactly_once(self) -> Self {
        Self(Spec { exactly_once: true, ..self.0 })
    }

    /// Makes a key's later records wait behind its dead letter, while other keys go on. After one redrive, output and
    /// state are those of a run in which nothing failed. It implies [`exactly_once`](Self::exactly_once).
    ///
    /// They wait in the topic `{topic}.{group}.deferred`, and so they do behind a parked record and behind a failure
    /// [`for_key`](Failure::for_key).
    pub fn keep_key_order(self) -> Self {
        Self(Spec { keeps_key_order: true, ..self.0 })
    }

    /// Holds a partition that has this many blocked keys, by default 100,000. Redrives and probes go on.
    pub fn max_blocked_keys(self, keys: usize) -> Self {
        Self(Spec { max_blocked_keys: keys, ..self.0 })
    }

    /// Asks where each source partition starts, for a handler that stores `record.offset() + 1` in the same database
    /// transaction as its work. `None` leaves it to the group's commit.
    ///
    /// An error holds the partition, and it is asked again. A redriven record comes later, with its old offset:
    /// recognize a repeat of one by [`Record::id`](crate::Record::id).
    pub fn offsets_from<F, Fut>(self, stored: F) -> Self
    where
        F: FnOnce(String, i32) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<i64>, Failure>> + Send + 'static,
    {
        let ask: OffsetsFrom = Box::new(move |topic, partition| Box::pin(stored.clone()(topic, partition)));
        Self(Spec { offsets_from: Some(ask), ..self.0 })
    }

    /// Starts each source partition on which the group has no commit at its first record from this time on.
    ///
    /// To move a group that has commits, use `klamm group reset`.
    pub fn start_at(self, time: impl Moment) -> Self {
        Self(Spec { start_at: Some(time.millis()), ..self.0 })
    }

    /// Gives each output its source's timestamp, where it would have the time at which that settled.
    /// [`Route::timestamp`](crate::Route::timestamp) wins over it.
    pub fn keep_timestamps(self) -> Self {
        Self(Spec { keeps_timestamps: true, ..self.0 })
    }

    /// Chooses where bad records go. The default is [`DeadLetters::replayable`].
    pub fn dead_letters(mut self, dead_letters: DeadLetters) -> Self {
        self.0.policy.dead_letters = dead_letters;
        self
    }

    /// Chooses how transient failures are tried again.
    pub fn retries(mut self, retries: Retries) -> Self {
        self.0.policy.retries = retries;
        self
    }

    /// Gives a kind to errors that came through `?`. `None` leaves the choice to klamm.
    pub fn classify(
        self,
        classify: impl Fn(&(dyn StdError + 'static)) -> Option<FailureKind> + Send + Sync + 'static,
    ) -> Self {
        Self(Spec { classify: Some(Box::new(classify)), ..self.0 })
    }

    /// Limits each call, by default to 30 s. A call past it is cancelled and counts as overload.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Spec { timeout: timeout.min(LONGEST_WAIT), ..self.0 })
    }

    /// Makes at most this many calls a second, evenly spaced, over all partitions in this process. A batch is one call.
    pub fn rate_limit(self, calls_per_second: impl Into<f64>) -> Self {
        Self(Spec { rate_limit: Some(calls_per_second.into()), ..self.0 })
    }

    /// Allows up to `calls` at once within a partition. Records with one key stay in order, as do those with none.
    pub fn ordered_by_key(self, calls: usize) -> Self {
        Self(Spec { calls_per_partition: calls, ..self.0 })
    }

    /// Sets aside records that are [not ready](crate::Failure::not_ready): for the first delay, then the next, and last as
    /// a dead letter. A parked record gives up its order. Delays are whole seconds.
    pub fn parking_lot(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.0.policy.parking_lot = delays.into_iter().collect();
        self
    }

    /// Holds a partition instead of writing more than `count` dead letters for it within any `window`.
    ///
    /// The hold ends when its record passes, when the window has room again, or on [`Handle::resume`] or [`Handle::skip`].
    /// It replaces the default, which slows a partition after a long run of failed calls.
    pub fn max_dead_letters(mut self, count: usize, window: Duration) -> Self {
        self.0.policy.max_dead_letters = Some((count, window));
        self
    }

    /// Finds a record that keeps killing the process, and dead-letters it as `crash`. It takes four deaths.
    pub fn quarantine_crashes(self, on: bool) -> Self {
        Self(Spec { quarantine_crashes: on, ..self.0 })
    }

    /// Keeps the text of records' errors and panics out of dead letters, logs and status. The reason and the error's
    /// type remain.
    pub fn redact_errors(self, on: bool) -> Self {
        Self(Spec { redact_errors: on, ..self.0 })
    }

    /// Allows `produce` or `route` to write to a topic that this pipeline consumes. Your filters must end the loop.
    pub fn allow_output_to_source(self, on: bool) -> Self {
        Self(Spec { output_to_source: on, ..self.0 })
    }

    /// Limits a shutdown, and the handing over of partitions in a rebalance; by default to 25 s.
    ///
    /// Calls in flight get the first 70% of it, and are then cancelled. The rest is for writes and the commit.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self(Spec { shutdown_timeout: timeout.min(LONGEST_WAIT), ..self.0 })
    }

    /// Serves `/metrics`, `/healthz`, `/readyz` and `/status` over HTTP, with no authentication.
    ///
    /// It installs the process's `metrics` recorder. Pipelines that name one address share its listener.
    #[cfg(feature = "serve-metrics")]
    pub fn serve_metrics(self, address: std::net::SocketAddr) -> Self {
        Self(Spec { metrics_address: Some(address), ..self.0 })
    }

    /// Runs until SIGINT or SIGTERM, then shuts down.
    pub async fn run(self, config: Config) -> Result<(), Error> {
        self.run_until(config, runtime::termination()?).await
    }

    /// Runs until `stop` resolves, then shuts down.
    ///
    /// Dropping this future cancels the calls in flight, and commits what had settled in the background.
    pub async fn run_until(self, config: Config, stop: impl Future) -> Result<(), Error> {
        let mut stop = std::pin::pin!(stop);
        let handle = tokio::select! {
            biased;
            started = self.spawn(config) => started?,
            _ = &mut stop => return Ok(()),
        };
        let _abort = handle.abort_on_drop();
        tokio::select! {
            biased;
            ended = handle.join() => return ended,
            _ = stop => {}
        }
        handle.shutdown().await
    }

    /// Runs until the group has settled the records that its topics had at the start, then commits and returns.
    ///
    /// Redriven records count, and parked ones that are due. A pause or a hold makes it wait, so give it a time-out if
    /// it must end. Dropping this future cancels the calls in flight, and commits what had settled in the background.
    pub async fn run_to_end(self, config: Config) -> Result<Summary, Error> {
        let handle = Self(Spec { runs_to_end: true, ..self.0 }).spawn(config).await?;
        let _abort = handle.abort_on_drop();
        handle.join().await.map(|()| handle.summary())
    }

    /// Connects, checks the topics, joins the group, and goes on in the background on the current tokio runtime.
    pub async fn spawn(self, config: Config) -> Result<Handle, Error> {
        Box::pin(runtime::start(self.0, config)).await
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source.describe(f.debug_struct("Pipeline"))
    }
}
