//! The sink that keeps each record until its cut, and stores a cut's records and positions in one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use klamm_client::cluster::Cluster;
use klamm_client::error::{Error, ErrorKind, Result};
use klamm_client::group::{Commit, Member};
use klamm_client::produce::{Aborted, Destination, Outgoing, Part, Producer, Refusal, Staging, Stagings, Transactor};
use klamm_client::watch;
use klamm_dlq::transaction_metadata;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cut, Guard, Queue, Sink};
use crate::Transactions;

/// The histogram of how long transactions take.
pub(crate) const TRANSACTION_TIME: &str = "klamm_transaction_duration_seconds";
/// A topic on which the group refuses a commit is left out this long, since each try costs the others an abort.
const REST: Duration = Duration::from_secs(5);

pub(crate) struct ExactlyOnce {
    cluster: Cluster,
    member: Member,
    producer: Producer,
    stagings: Stagings,
    trouble: Arc<watch::Sender<Option<Error>>>,
    transactor: tokio::sync::Mutex<Transactor>,
    /// Until when each topic is left out.
    resting: Mutex<BTreeMap<Arc<str>, Instant>>,
    group: String,
    /// For a pipeline with state.
    pub guard: Option<Arc<Guard>>,
    pub counts: Arc<Mutex<Transactions>>,
}

impl ExactlyOnce {
    pub fn new(cluster: &Cluster, member: &Member, producer: Producer, transactor: Transactor, group: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            member: member.clone(),
            producer,
            stagings: transactor.stagings(),
            trouble: transactor.trouble(),
            transactor: transactor.into(),
            resting: Mutex::default(),
            group: group.to_owned(),
            guard: None,
            counts: Arc::default(),
        }
    }

    /// After an abort, the feeds that are not at fault go again at once.
    async fn commit(&self, cuts: Vec<Cut>) -> Vec<Result<()>> {
        let mut transactor = self.transactor.lock().await;
        let ended = || Err(Error::new(ErrorKind::Closed, "did not commit: the tenure has ended"));
        let mut results = vec![ended(); cuts.len()];
        if let Some(guard) = &self.guard
            && !guard.admits(&self.cluster, &cuts).await
        {
            return vec![Err(Error::new(ErrorKind::Config, "did not commit: the state would be wrong")); cuts.len()];
        }
        let mut left: Vec<usize> = (0..cuts.len()).collect();
        loop {
            left.retain(|index| self.holds(&cuts[*index]));
            if left.is_empty() {
                return results;
            }
            let token = self.cluster.env().random();
            let parts: Vec<_> = left.iter().map(|index| part(&cuts[*index], token)).collect();
            let began = Instant::now();
            let outcome = transactor.commit(&self.member, &parts).await;
            self.count(outcome.is_ok(), began.elapsed());
            match outcome {
                Err(Aborted { culprits, .. }) if !culprits.is_empty() => {
                    for (part, error) in culprits.into_iter().rev() {
                        let index = left.remove(part);
                        self.rest_unless_stopped(&cuts[index]);
                        results[index] = Err(error);
                    }
                }
                outcome => {
                    left.iter().for_each(|index| results[*index] = outcome.clone().map_err(|aborted| aborted.error));
                    return results;
                }
            }
        }
    }

    /// A feed whose writes failed keeps them out of the next cut by itself.
    fn rest_unless_stopped(&self, cut: &Cut) {
        if self.holds(cut) && !cut.stagings.iter().any(Staging::is_stopped) {
            self.resting.lock().insert(cut.commits[0].partition.topic.clone(), Instant::now() + REST);
        }
    }

    fn holds(&self, cut: &Cut) -> bool {
        cut.commits.iter().all(|commit| self.member.holds(commit.tenure))
    }

    fn count(&self, is_committed: bool, time: Duration) {
        let outcome = if is_committed { "committed" } else { "aborted" };
        metrics::histogram!(TRANSACTION_TIME, "group" => self.group.clone(), "outcome" => outcome).record(time);
        let counts = &mut *self.counts.lock();
        if is_committed {
            counts.committed += 1;
            counts.commit_time += time;
        } else {
            counts.aborted += 1;
            counts.abort_time += time;
        }
    }
}

fn part(Cut { commits, stagings, before }: &Cut, token: u64) -> Part {
    let marked = |commit: &Commit| Commit { metadata: transaction_metadata(&commit.metadata, token), ..commit.clone() };
    Part { stagings: stagings.clone(), before: *before, commits: commits.iter().map(marked).collect() }
}

impl Sink for ExactlyOnce {
    fn look_up<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Destination>> {
        Box::pin(self.producer.topic(topic))
    }

    fn letters(&self) -> Box<dyn Queue> {
        Box::new(self.stagings.staging(false))
    }

    fn output(&self) -> Box<dyn Queue> {
        Box::new(self.stagings.staging(true))
    }

    fn has_topic(&self, topic: &str) -> bool {
        self.cluster.cached(topic).is_some()
            && self.guard.as_ref().is_none_or(|guard| guard.trouble.borrow().is_none())
            && self.resting.lock().get(topic).is_none_or(|until| *until <= Instant::now())
    }

    fn store(&self, cuts: Vec<Cut>) -> BoxFuture<'_, Vec<Result<()>>> {
        Box::pin(self.commit(cuts))
    }

    fn quiet(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.transactor.lock().await) })
    }

    fn wanted(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stagings.wanted())
    }

    fn trouble(&self) -> Option<Arc<watch::Sender<Option<Error>>>> {
        Some(self.trouble.clone())
    }
}

impl Queue for Staging {
    fn send(&self, topic: &Destination, partition: i32, record: &Outgoing<'_>, offset: i64) {
        Staging::send(self, topic, partition, *record, offset);
    }

    fn staging(&self) -> Option<&Staging> {
        Some(self)
    }

    fn first_pending(&self) -> Option<i64> {
        self.lowest_pending()
    }

    fn has_room(&self) -> bool {
        Staging::has_room(self)
    }

    fn room(&self, before: i64) -> BoxFuture<'_, ()> {
        Box::pin(Staging::room(self, before))
    }

    fn flush(&self, before: i64) -> BoxFuture<'_, ()> {
        Box::pin(Staging::flush(self, before))
    }

    fn faulted(&self) -> BoxFuture<'_, Error> {
        Box::pin(Staging::faulted(self))
    }

    fn healed(&self) -> BoxFuture<'_, ()> {
        Box::pin(Staging::healed(self))
    }

    fn refused(&self) -> BoxFuture<'_, Refusal> {
        Box::pin(Staging::refused(self))
    }

    fn resolve(&self, refusal: Refusal, drops: bool) {
        Staging::resolve(self, refusal, drops);
    }
}
