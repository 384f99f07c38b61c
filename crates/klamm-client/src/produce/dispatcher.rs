//! Gathers the partitions' batches into requests. No I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::time::Instant;
use uuid::Uuid;

use super::Destination;
use super::batcher::{Batcher, wire_bytes};
use super::gathering::Gathering;
use super::identity::Identities;
use super::lazy_batch::LazyBatch;
use super::outlet::Outlet;
use super::queue::{Place, Source};
use crate::batch::Sequence;
use crate::cluster::Topic;
use crate::engine::{Target, Write};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::partition::TopicPartition;

/// A request is full at this many bytes before compression.
const REQUEST_BYTES: usize = 2 << 20;

/// A broker gets a further request only while those in flight are full, and never more than this many.
const MAX_IN_FLIGHT: usize = 3;
/// Requests that must fit before they are compressed are about half as large.
const MAX_IN_FLIGHT_HANDED_OVER: usize = 6;

#[derive(Default)]
pub(super) struct Request {
    pub broker: i32,
    pub batches: Vec<(Target, LazyBatch)>,
    pub places: Vec<Place>,
    bytes: usize,
    /// The most that its batches can take of it.
    wire_bytes: usize,
    ticket: u64,
    sent: Option<Instant>,
}

impl Request {
    /// Compresses its batches.
    pub async fn writes(&self, env: &Env) -> Vec<Write> {
        LazyBatch::compress_all(self.batches.iter().map(|(_, batch)| batch), env).await;
        self.batches
            .iter()
            .map(|(target, batch)| Write { target: target.clone(), batch: batch.raw().clone() })
            .collect()
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub requests: Vec<Request>,
    /// Whether a leader is unknown or in doubt.
    pub refresh: bool,
    pub deadline: Option<Instant>,
}

struct Known {
    destination: Destination,
    /// The last id that it had.
    id: Option<Uuid>,
    topic: Option<Arc<Topic>>,
}

pub(super) struct Dispatcher {
    pub identities: Identities,
    pub gathering: Gathering,
    batcher: Batcher,
    topics: Vec<Known>,
    /// An idle outlet stays, since it knows its sequence.
    outlets: BTreeMap<Place, Outlet>,
    /// The outlets that are not idle, the one served longest ago first.
    active: VecDeque<Place>,
    /// For each broker, the ticket of each request in flight and whether it is full.
    in_flight: BTreeMap<i32, Vec<(u64, bool)>>,
    tickets: u64,
    doubts: bool,
}

impl Dispatcher {
    pub(super) fn new(batcher: Batcher) -> Self {
        Self {
            identities: Identities::default(),
            gathering: Gathering::default(),
            batcher,
            topics: Vec::new(),
            outlets: BTreeMap::new(),
            active: VecDeque::new(),
            in_flight: BTreeMap::new(),
            tickets: 0,
            doubts: false,
        }
    }

    /// Takes in the destinations that are new to it, and says whether there were any.
    pub(super) fn register(&mut self, destinations: &[Destination]) -> bool {
        let new = &destinations[self.topics.len()..];
        self.topics.extend(new.iter().map(|new| Known { destination: new.clone(), id: None, topic: None }));
        !new.is_empty()
    }

    /// Takes in what the cluster says of each topic.
    pub(super) fn place(&mut self, describe: impl Fn(&str) -> Option<Arc<Topic>>) {
        let mut displaced = Vec::new();
        for (number, known) in self.topics.iter_mut().enumerate() {
            let topic = describe(known.destination.name());
            if topic == known.topic {
                continue;
            }
            known.topic = topic;
            let Some(topic) = &known.topic else { continue };
            let recreated = known.id.replace(topic.id).is_some_and(|id| id != topic.id);
            // Backlogs move before writers learn of the new count, so that no later record gets ahead of them.
            let count = topic.partitions.len() as i32;
            for (&(_, partition), outlet) in self.outlets.range_mut((number, 0)..=(number, i32::MAX)) {
                outlet.setbacks.hurry();
                if partition >= count && !self.batcher.is_transactional {
                    displaced
                        .extend(outlet.reset().into_iter().filter_map(|source| source.relocate(partition % count)));
                } else if recreated {
                    displaced.extend(outlet.reset());
                }
            }
            known.destination.update(topic);
        }
        self.active.retain(|place| !self.outlets[place].is_idle());
        displaced.into_iter().for_each(|source| self.enlist(source));
    }

    /// Between transactions: drops what was being written, and starts every sequence anew under this identity.
    pub(super) fn start_over(&mut self, identity: Sequence) {
        self.outlets.values_mut().for_each(Outlet::start_over);
        self.active.clear();
        self.in_flight.clear();
        self.identities.pin(identity);
    }

    pub(super) fn destination(&self, number: usize) -> &Destination {
        &self.topics[number].destination
    }

    pub(super) fn enlist(&mut self, source: Source) {
        let (number, partition) = source.place;
        let Some(Known { destination, .. }) = self.topics.get(number) else { return };
        // A transaction has named its partitions. One that is gone fails it, and the next finds another.
        if partition >= destination.partitions() && !self.batcher.is_transactional {
            let moved = source.relocate(partition % destination.partitions());
            return moved.into_iter().for_each(|source| self.enlist(source));
        }
        let new = || Outlet::new(destination, partition);
        let outlet = self.outlets.entry(source.place).or_insert_with(new);
        if outlet.is_idle() {
            self.active.push_back(source.place);
        }
        outlet.enlist(source);
    }

    pub(super) fn plan(&mut self, now: Instant) -> Plan {
        let deadline = self.gathering.review(now, &self.batcher.pool);
        let mut plan = Plan { refresh: std::mem::take(&mut self.doubts), deadline, ..Plan::default() };
        let mut forming: BTreeMap<i32, Request> = BTreeMap::new();
        let mut served = BTreeSet::new();
        let most = if self.batcher.hands_over(self.batcher.codec) { MAX_IN_FLIGHT_HANDED_OVER } else { MAX_IN_FLIGHT };
        for &place in &self.active {
            let Some(outlet) = self.outlets.get_mut(&place) else { continue };
            if outlet.ready_at(now) == Some(now) {
                match leader(&self.topics[place.0], &outlet.partition) {
                    Err(error) => {
                        outlet.fail(&error, &self.batcher, now);
                        plan.refresh = true;
                    }
                    Ok((broker, _)) if self.gathering.holds(broker) => {}
                    Ok((broker, topic_id)) => {
                        let in_flight = self.in_flight.entry(broker).or_default();
                        let may_send = |in_flight: &[(u64, bool)]| {
                            in_flight.len() < most && in_flight.iter().all(|(_, full)| *full)
                        };
                        let batch = may_send(in_flight)
                            .then(|| outlet.batch(&self.batcher, &mut self.identities, now))
                            .flatten();
                        let wire = batch.as_ref().map_or(0, |batch| wire_bytes(&outlet.partition, batch.most_bytes()));
                        if let Some(request) = forming.get(&broker)
                            && request.wire_bytes + wire > self.batcher.request_room()
                        {
                            in_flight.push((request.ticket, true));
                            plan.requests.extend(forming.remove(&broker));
                        }
                        if let Some(batch) = batch.filter(|_| may_send(in_flight)) {
                            self.tickets += 1;
                            let ticket = self.tickets;
                            let new = || Request { broker, ticket, sent: Some(now), ..Request::default() };
                            let request = forming.entry(broker).or_insert_with(new);
                            let target = Target { partition: outlet.partition.clone(), topic_id };
                            request.bytes += batch.plain_bytes;
                            request.wire_bytes += wire;
                            request.batches.push((target, batch));
                            request.places.push(place);
                            outlet.awaits = Some(request.ticket);
                            served.insert(place);
                            if request.bytes >= REQUEST_BYTES {
                                in_flight.push((request.ticket, true));
                                plan.requests.extend(forming.remove(&broker));
                            }
                        }
                    }
                }
            }
            plan.deadline = plan.deadline.into_iter().chain(outlet.ready_at(now).filter(|at| *at > now)).min();
        }
        for (broker, request) in forming {
            self.in_flight.entry(broker).or_default().push((request.ticket, false));
            plan.requests.push(request);
        }
        self.active.retain(|place| !served.contains(place) && !self.outlets[place].is_idle());
        self.active.extend(served);
        plan
    }

    pub(super) fn finish(&mut self, request: Request, outcomes: Vec<Result<i64>>, now: Instant) {
        self.in_flight.entry(request.broker).or_default().retain(|(ticket, _)| *ticket != request.ticket);
        // They would count as records that have come meanwhile.
        drop(request.batches);
        let mut has_more = false;
        for (place, outcome) in request.places.iter().zip(outcomes) {
            let Some(outlet) = self.outlets.get_mut(place) else { continue };
            if outlet.awaits.take_if(|ticket| *ticket == request.ticket).is_some() {
                self.doubts |= outcome.as_ref().is_err_and(Error::is_retriable);
                let is_written = outcome.is_ok();
                outlet.answered(outcome, self.identities.is_pinned(), &mut self.batcher, now);
                has_more |= is_written && outlet.has_news();
            }
        }
        if let Some(sent) = request.sent.filter(|_| has_more && !self.batcher.is_transactional) {
            self.gathering.begin(request.broker, sent, request.bytes, &self.batcher.pool);
        }
        self.active.retain(|place| !self.outlets[place].is_idle());
    }

    /// The answer to a request for a new identity.
    pub(super) fn identified(&mut self, identity: Result<Sequence>, now: Instant) {
        match identity {
            Ok(identity) => self.identities.learn(identity),
            Err(error) => {
                for place in &self.active {
                    let Some(outlet) = self.outlets.get_mut(place) else { continue };
                    if !matches!(outlet.numbering.next(&mut self.identities), Ok(Some(_))) {
                        outlet.fail(&error, &self.batcher, now);
                    }
                }
                self.identities.wanted = false;
                self.active.retain(|place| !self.outlets[place].is_idle());
            }
        }
    }
}

fn leader(known: &Known, partition: &TopicPartition) -> Result<(i32, Uuid)> {
    let found =
        known.topic.as_ref().and_then(|topic| Some((topic.partitions.get(partition.partition as usize)?, topic.id)));
    let doing = format_args!("write to {partition}");
    match found {
        Some((found, id)) if found.leader >= 0 => Ok((found.leader, id)),
        Some(_) => Err(Error::broker(ResponseError::LeaderNotAvailable, doing)),
        None => Err(Error::broker(ResponseError::UnknownTopicOrPartition, doing).adding("create the topic again")),
    }
}
