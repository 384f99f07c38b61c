//! What a producer's clones share, and the task that outlives them until their records are written.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use klamm_client::admin::{Access, require};
use klamm_client::backoff::Backoff;
use klamm_client::budget::{Budget, Pool};
use klamm_client::cluster::Cluster;
use klamm_client::error::Error as ClientError;
use klamm_client::produce::{Destination, Producer, Publisher};
use klamm_dlq::check_name;
use klamm_schema::Registry;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::commits::Commits;
use crate::observe::ProducerMetrics;
use crate::registry::registry;
use crate::trace::Tracer;
use crate::{Config, Error, ErrorKind, ProducerStatus, last_resort};

const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
/// How long dropping the last clone waits for pending records, in case the process is about to end.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// A topic that has just been created takes a moment to reach every broker.
const NEW_TOPIC_WAIT: Duration = Duration::from_secs(1);
const LOOKUPS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

pub(super) struct Shared {
    pub cluster: Cluster,
    pub producer: Producer,
    pub publisher: Publisher,
    pub pool: Pool,
    pub registry: Option<Registry>,
    pub tracer: Tracer,
    pub commits: OnceCell<Commits>,
    /// The records that the publisher knows nothing of: those of transactions, and those that never reached it.
    pub written: AtomicU64,
    pub failed: AtomicU64,
    destinations: Mutex<BTreeMap<Arc<str>, Destination>>,
    is_closed: AtomicBool,
    metrics: Mutex<ProducerMetrics>,
}

/// The program's hold on a producer.
pub(super) struct Owner {
    shared: Arc<Shared>,
    /// Dropped to tell the task to finish.
    alive: Option<oneshot::Sender<()>>,
    /// Closes when the task has.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Owner {
    pub async fn connect(config: Config) -> Result<Self, Error> {
        let registry = registry(&config)?;
        let cluster = Cluster::connect(&config).await?;
        let budget = Budget::for_writing(config.settings().buffer_bytes);
        let producer = Producer::new(&cluster, &budget)?;
        producer.require_identity().await?;
        let shared = Arc::new(Shared {
            cluster,
            publisher: producer.publisher(),
            producer,
            pool: budget.outbound().clone(),
            registry,
            tracer: Tracer::new(None, &config.settings().client_id),
            commits: OnceCell::new(),
            written: 0.into(),
            failed: 0.into(),
            destinations: Mutex::default(),
            is_closed: false.into(),
            metrics: Mutex::default(),
        });
        let (alive, gone) = oneshot::channel();
        let (running, ended) = mpsc::channel();
        config.env().spawn_io(shared.clone().run(gone).map(move |()| drop(running)));
        Ok(Self { shared, alive: Some(alive), ended: Mutex::new(ended) })
    }
}

impl Deref for Owner {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.alive = None;
        let pending = || self.publisher.tally().pending;
        if pending() > 0 && !self.cluster.env().is_simulated() {
            let _ = self.ended.lock().recv_timeout(LAST_WAIT);
            if let pending @ 1.. = pending() {
                self.report(&format!(
                    "a producer was dropped with {pending} records pending; they are lost if the process ends"
                ));
            }
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, gone: oneshot::Receiver<()>) {
        let publishing = async {
            loop {
                self.publish_metrics();
                sleep(PUBLISH_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = self.publisher.run() => {}
            () = gone.then(|_| self.publisher.flush()) => {}
            () = publishing => {}
        }
        self.publish_metrics();
        if let Some((count, last)) = self.publisher.take_unheard() {
            self.report(&format!(
                "records that nobody awaited have failed: {count}; the last: {:?}",
                last.error.to_string()
            ));
        }
    }

    fn report(&self, line: &str) {
        tracing::error!("{line}");
        if !self.cluster.env().is_simulated() {
            last_resort::report(format_args!("{line}"));
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_closed.load(Relaxed) { Err(Error::new(ErrorKind::Unsent, "the producer is closed")) } else { Ok(()) }
    }

    /// When what begins now is given up.
    #[inline]
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.cluster.settings().delivery_timeout
    }

    pub fn late(&self, what: &str) -> Error {
        let limit = self.cluster.settings().delivery_timeout.as_millis();
        let cause = self.publisher.tally().fault.map(|fault| format!(": {fault}")).unwrap_or_default();
        Error::new(ErrorKind::Unsent, format!("{what} within delivery.timeout.ms={limit}{cause}"))
    }

    /// Waits for room in the buffer, behind those who came first.
    #[inline]
    pub async fn room(&self, deadline: Instant) -> Result<(), Error> {
        if !self.pool.is_open() {
            let room = Box::pin(timeout_at(deadline, self.pool.room()));
            room.await.map_err(|_| self.late("klamm.buffer.bytes had no room"))?;
        }
        Ok(())
    }

    /// A topic that is missing or forbidden fails at once, since no waiting is likely to mend that.
    pub async fn destination(&self, name: &Arc<str>, deadline: Instant) -> Result<Destination, Error> {
        if let Some(known) = self.destinations.lock().get(name) {
            return Ok(known.clone());
        }
        check_name(name).map_err(Error::config)?;
        let began = Instant::now();
        let mut failures = 0;
        loop {
            let found = timeout_at(deadline, self.look_up(name)).await;
            let error = match found.map_err(|_| self.late(&format!("{name} could not be looked up")))? {
                Ok(destination) => {
                    self.destinations.lock().insert(name.clone(), destination.clone());
                    return Ok(destination);
                }
                Err(error) => error,
            };
            failures += 1;
            let next = Instant::now() + self.cluster.env().jitter(LOOKUPS.after(failures));
            let limit = if error.is_unknown_topic() { deadline.min(began + NEW_TOPIC_WAIT) } else { deadline };
            if !error.is_retriable() || next >= limit {
                return Err(Error::new(ErrorKind::Unsent, error));
            }
            tokio::time::sleep_until(next).await;
        }
    }

    async fn look_up(&self, name: &str) -> Result<Destination, ClientError> {
        let destination = self.producer.topic(name).await?;
        require(&self.cluster, name, &[Access::Write]).await.map(|()| destination)
    }

    pub fn status(&self) -> ProducerStatus {
        let tally = self.publisher.tally();
        ProducerStatus {
            written: tally.written + self.written.load(Relaxed),
            failed: tally.failed + self.failed.load(Relaxed),
            pending: tally.pending,
            buffered_bytes: self.pool.used(),
            fault: tally.fault.map(|fault| fault.to_string()),
        }
    }

    pub fn publish_metrics(&self) {
        self.metrics.lock().publish(&self.cluster.settings().client_id, &self.status());
    }
}
