//! Writes one transaction's records, and finds out whose fault it is if they cannot be written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError::*;
use tokio::time::{Instant, sleep_until};

use super::calls::Failed;
use super::machine::{Identity, Version};
use super::part::Part;
use super::staging::{Blame, Staging, Stagings};
use crate::batch::Sequence;
use crate::engine::Native;
use crate::error::{Error, ErrorKind};
use crate::partition::TopicPartition;
use crate::produce::Producer;
use crate::produce::backlog::Backlog;
use crate::produce::batcher::Batcher;
use crate::produce::dispatcher::Dispatcher;
use crate::produce::queue::{Backlogs, Place, Queue, Source};

/// From the next version of Produce on, a broker takes the client to speak version 2 of the protocol.
const LAST_PRODUCE: i16 = 11;
/// How long everybody waits for a write whose error may pass, as when a leader moves.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Writing {
    producer: Producer,
    id: String,
    engine: Native,
    dispatcher: Dispatcher,
    /// The one that the dispatcher's sequences belong to.
    identity: Option<Identity>,
    loans: Vec<Loan>,
    sources: Vec<Source>,
    /// The offset after the last record that the open transaction has written to each place.
    ends: BTreeMap<Place, i64>,
}

/// What one staging has in the transaction.
struct Loan {
    part: usize,
    staging: Staging,
    before: i64,
    queue: Arc<Queue>,
    /// Whether it holds a record that could not be written before.
    is_probe: bool,
    blame: Option<Blame>,
}

impl Writing {
    pub fn new(producer: &Producer, id: &str) -> Self {
        let engine = Native::new(&producer.cluster);
        let dispatcher = Dispatcher::new(Batcher::new(&producer.cluster, &engine, &producer.task.pool, Some(id)));
        Self {
            producer: producer.clone(),
            id: id.to_owned(),
            engine,
            dispatcher,
            identity: None,
            loans: Vec::new(),
            sources: Vec::new(),
            ends: BTreeMap::new(),
        }
    }

    /// Takes the parts' records, and says whether there are any.
    pub fn borrow(&mut self, parts: &[Part]) -> bool {
        let mut lent = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            lent.extend(part.stagings.iter().map(|staging| (index, staging, staging.lend(part.before))));
        }
        // After the records, so that it knows each of their topics.
        self.dispatcher.register(&self.producer.task.mailbox.mail.lock().destinations);
        self.dispatcher.place(|topic| self.producer.cluster.cached(topic));
        for (part, staging, (backlogs, is_probe)) in lent {
            if backlogs.is_empty() && !is_probe {
                continue;
            }
            // A topic that was made anew may have fewer partitions.
            let mut placed = Backlogs::new();
            for ((number, partition), backlog) in backlogs {
                let place = (number, partition % self.dispatcher.destination(number).partitions());
                placed.entry(place).or_default().append(backlog);
            }
            let (queue, sources) = Queue::borrowing(placed, staging.takes_refusals(), &self.producer.task.pool);
            self.sources.extend(sources);
            let before = parts[part].before;
            self.loans.push(Loan { part, staging: staging.clone(), before, queue, is_probe, blame: None });
        }
        !self.sources.is_empty()
    }

    pub fn partitions(&self) -> BTreeSet<TopicPartition> {
        let places: BTreeSet<_> = self.sources.iter().map(|source| source.place).collect();
        places.into_iter().map(|place| partition(&self.dispatcher, place)).collect()
    }

    /// Fails if any of these partitions has records.
    pub fn blame(&mut self, refused: &BTreeMap<TopicPartition, Error>) -> Result<(), Failed> {
        if refused.is_empty() {
            return Ok(());
        }
        for loan in &mut self.loans {
            let fault = |(place, backlog): (&Place, &Backlog)| {
                Some((backlog.lowest_tag()?, refused.get(&partition(&self.dispatcher, *place))?.clone()))
            };
            let first = loan.queue.read(|state| state.backlogs.iter().filter_map(fault).min_by_key(|(tag, _)| *tag));
            loan.blame = first.map(|(tag, error)| Blame::Fault(tag, error));
        }
        culprits(&self.loans)
    }

    /// Returns when every record is acknowledged, or as soon as one is known not to be.
    pub async fn write(&mut self, identity: Identity) -> Result<(), Failed> {
        let Self { producer: Producer { cluster, .. }, id, engine, dispatcher, loans, ends, .. } = self;
        if self.identity.replace(identity) != Some(identity) {
            dispatcher.start_over(Sequence {
                producer_id: identity.producer_id,
                producer_epoch: identity.epoch,
                first: 0,
            });
        }
        self.sources.drain(..).for_each(|source| dispatcher.enlist(source));
        let transaction = Some((id.as_str(), if identity.version == Version::One { LAST_PRODUCE } else { i16::MAX }));
        let patience = cluster.settings().transaction_timeout / 2;
        let deadline = Instant::now() + patience;
        let engine = &*engine;
        let env = cluster.env();
        let mut changes = cluster.changes();
        let mut requests = FuturesUnordered::new();
        let mut grace_ends = None;
        loop {
            let now = Instant::now();
            let plan = dispatcher.plan(now);
            if plan.refresh {
                // The next transaction needs the answer too, if this one fails.
                let refreshing = cluster.clone();
                cluster.env().spawn_io(async move { refreshing.refresh().await });
            }
            let mut is_failing = false;
            for loan in loans.iter_mut() {
                is_failing |= loan.judge(grace_ends.is_some_and(|end| end <= now))?;
            }
            grace_ends = is_failing.then(|| grace_ends.unwrap_or(now + GRACE));
            if now >= deadline {
                loans.iter_mut().for_each(|loan| loan.blame_delay(dispatcher, patience));
            }
            culprits(loans)?;
            if loans.iter().all(|loan| loan.queue.read(|state| state.backlogs.is_empty())) {
                return Ok(());
            }
            requests.extend(plan.requests.into_iter().map(|request| async move {
                let outcomes = engine.produce_in(transaction, request.broker, &request.writes(env).await).await;
                (request, outcomes)
            }));
            let wake_at = [plan.deadline, grace_ends].into_iter().flatten().fold(deadline, Instant::min);
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => dispatcher.place(|topic| cluster.cached(topic)),
                Some((request, outcomes)) = requests.next() => {
                    for ((place, (_, batch)), outcome) in request.places.iter().zip(&request.batches).zip(&outcomes) {
                        if let Ok(first @ 0..) = outcome {
                            ends.insert(*place, first.saturating_add(batch.count.into()));
                        }
                    }
                    dispatcher.finish(request, outcomes, Instant::now());
                }
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// The transaction that began at this time has committed.
    pub fn confirm(&mut self, stagings: &Stagings, began: Instant) {
        let was_quick = began.elapsed() < self.producer.cluster.settings().transaction_timeout / 8;
        for ((number, partition), end) in std::mem::take(&mut self.ends) {
            self.dispatcher.destination(number).set_committed_end(partition, end);
        }
        for loan in self.loans.drain(..) {
            loan.staging.confirm(&loan.queue.take(), loan.before, was_quick);
            if loan.is_probe {
                stagings.healed();
            }
        }
    }

    /// It has aborted.
    pub fn give_back(&mut self, stagings: &Stagings, began: Instant) {
        self.sources.clear();
        self.ends.clear();
        self.identity = None;
        for Loan { staging, before, queue, blame, .. } in self.loans.drain(..) {
            let blame = blame.map(|blame| match blame {
                Blame::Refused(_) => (blame, began),
                _ => (blame, stagings.next_probe(began.elapsed())),
            });
            staging.take_back(queue.take(), before, blame);
        }
    }
}

impl Loan {
    /// Takes the blame if a record of its own is past hope, and says whether one is failing.
    fn judge(&mut self, is_past_grace: bool) -> Result<bool, Error> {
        let (refusal, faults) = self.queue.read(|state| {
            let fault =
                |(place, error): (&Place, &Error)| Some((state.backlogs.get(place)?.lowest_tag()?, error.clone()));
            let refusal = state.refusals.values().min_by_key(|refusal| refusal.tag).cloned();
            (refusal, Vec::from_iter(state.faults.iter().filter_map(fault)))
        });
        let is_failing = !faults.is_empty();
        let is_hopeless = |(_, error): &(i64, Error)| is_past_grace || self.is_probe || !error.is_retriable();
        let hopeless: Vec<_> = faults.into_iter().filter(is_hopeless).collect();
        if let Some((_, error)) = hopeless.iter().find(|(_, error)| concerns_transaction(error)) {
            return if error.is_retriable() && !is_past_grace { Ok(true) } else { Err(error.clone()) };
        }
        let fault = hopeless.into_iter().min_by_key(|(tag, _)| *tag).map(|(tag, error)| Blame::Fault(tag, error));
        self.blame = refusal.map(Blame::Refused).or(fault);
        Ok(is_failing)
    }

    fn blame_delay(&mut self, dispatcher: &Dispatcher, patience: Duration) {
        let late = self.queue.read(|state| {
            state.backlogs.iter().filter_map(|(place, backlog)| Some((backlog.lowest_tag()?, *place))).min()
        });
        self.blame = self.blame.take().or(late.map(|(tag, place)| {
            let partition = partition(dispatcher, place);
            let message =
                format!("could not write to {partition} within {patience:.0?}, half of transaction.timeout.ms");
            Blame::Slow(tag, Error::new(ErrorKind::Network, message))
        }));
    }
}

fn culprits(loans: &[Loan]) -> Result<(), Failed> {
    let culprit = |loan: &Loan| match loan.blame.as_ref()? {
        Blame::Refused(refusal) => Some((loan.part, refusal.error.clone())),
        Blame::Fault(_, error) | Blame::Slow(_, error) => Some((loan.part, error.clone())),
    };
    Failed::check(loans.iter().filter_map(culprit).collect())
}

fn partition(dispatcher: &Dispatcher, (number, index): Place) -> TopicPartition {
    TopicPartition::new(dispatcher.destination(number).name(), index)
}

/// Whether a write's error says nothing about its record or its topic.
fn concerns_transaction(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            InvalidProducerEpoch
                | ProducerFenced
                | InvalidTxnState
                | InvalidProducerIdMapping
                | UnknownProducerId
                | OutOfOrderSequenceNumber
                | TransactionAbortable
                | TransactionalIdAuthorizationFailed
                | ConcurrentTransactions
        )
    )
}
