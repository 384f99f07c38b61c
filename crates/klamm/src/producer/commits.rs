//! Commits a producer's transactions. Those that wait at one time share one of Kafka's.

use std::sync::Arc;
use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_client::cluster::Cluster;
use klamm_client::env::Env;
use klamm_client::error::ErrorKind as ClientErrorKind;
use klamm_client::produce::{Aborted, Part, Producer, Staging, Stagings, Transactor, producer_id_prefix};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, ErrorKind};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

#[derive(Clone)]
pub(super) struct Commits {
    stagings: Stagings,
    /// Each request has records in the buffer, which bounds them.
    requests: mpsc::UnboundedSender<Request>,
}

struct Request {
    staging: Staging,
    stage: Arc<Mutex<Stage>>,
    reply: oneshot::Sender<Result<(), Error>>,
}

enum Stage {
    /// With why its last try aborted.
    Waiting(Option<String>),
    Committing,
    Withdrawn,
}

impl Commits {
    pub async fn start(cluster: &Cluster, producer: &Producer) -> Result<Self, Error> {
        let env = cluster.env();
        let id = format!("{}{:016x}", producer_id_prefix(cluster.settings()), env.random());
        let transactor =
            Transactor::start(producer, &id).await.map_err(|error| Error::new(ErrorKind::Unsent, error))?;
        let (requests, received) = mpsc::unbounded_channel();
        let stagings = transactor.stagings();
        env.spawn_io(run(transactor, received, env.clone()));
        Ok(Self { stagings, requests })
    }

    pub fn staging(&self) -> Staging {
        self.stagings.staging(true)
    }

    pub async fn commit(&self, staging: Staging, deadline: Instant) -> Result<(), Error> {
        let stage = Arc::new(Mutex::new(Stage::Waiting(None)));
        let (reply, mut outcome) = oneshot::channel();
        let _ = self.requests.send(Request { staging, stage: stage.clone(), reply });
        if let Ok(Ok(outcome)) = timeout_at(deadline, &mut outcome).await {
            return outcome;
        }
        let late = "the transaction did not commit within delivery.timeout.ms";
        Err(match std::mem::replace(&mut *stage.lock(), Stage::Withdrawn) {
            Stage::Waiting(None) => Error::new(ErrorKind::Unsent, late),
            Stage::Waiting(Some(cause)) => Error::new(ErrorKind::Unsent, format!("{late}: {cause}")),
            _ => Error::new(ErrorKind::InDoubt, format!("{late}; it may commit all the same")),
        })
    }
}

impl Request {
    /// False if its caller has stopped waiting.
    fn enter(&self, next: Stage) -> bool {
        let mut stage = self.stage.lock();
        let is_wanted = !matches!(*stage, Stage::Withdrawn) && !self.reply.is_closed();
        *stage = if is_wanted { next } else { Stage::Withdrawn };
        is_wanted
    }

    fn end(self, outcome: Result<(), Error>) {
        drop(self.staging);
        let _ = self.reply.send(outcome);
    }
}

async fn run(mut transactor: Transactor, mut received: mpsc::UnboundedReceiver<Request>, env: Env) {
    let mut requests = Vec::new();
    let mut failures = 0;
    while !requests.is_empty() || received.recv_many(&mut requests, 1).await > 0 {
        requests.extend(std::iter::from_fn(|| received.try_recv().ok()));
        requests.retain(|request| request.enter(Stage::Committing));
        if requests.is_empty() {
            continue;
        }
        let part = |request: &Request| Part { stagings: vec![request.staging.clone()], before: 1, commits: Vec::new() };
        let outcome = transactor.commit_records(&Vec::from_iter(requests.iter().map(part))).await;
        let last = match outcome {
            Ok(()) => Ok(()),
            Err(Aborted { error, .. }) if transactor.is_in_doubt() => {
                Err(Error::new(ErrorKind::InDoubt, format!("{error}; the transaction may have committed all the same")))
            }
            Err(Aborted { culprits, .. }) if !culprits.is_empty() => {
                for (index, error) in culprits.into_iter().rev() {
                    let request = requests.remove(index);
                    let kind = if request.staging.has_refusal() { ErrorKind::Refused } else { ErrorKind::Unsent };
                    request.end(Err(Error::new(kind, error)));
                }
                continue;
            }
            Err(Aborted { error, .. }) if error.kind() == ClientErrorKind::Authorization => {
                Err(Error::new(ErrorKind::Unsent, error))
            }
            Err(Aborted { error, .. }) => {
                requests.retain(|request| request.enter(Stage::Waiting(Some(error.to_string()))));
                failures += 1;
                sleep(env.jitter(RETRIES.after(failures))).await;
                continue;
            }
        };
        failures = 0;
        requests.drain(..).for_each(|request| request.end(last.clone()));
    }
}
