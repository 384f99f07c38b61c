//! Decides what to ask of each broker, and shares the budget among the feeds. No I/O.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::digest::Digest;
use super::offsets::EpochEnd;
use super::queue::Item;
use super::route::{Kind, Route, RouteKey};
use super::stream::{BOUNDS_INTERVAL, Step, Stream};
use crate::budget::{Lease, Pool};
use crate::cluster::Topic;
use crate::config::Settings;
use crate::engine::{Fetch, Target};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::partition::{Position, TopicPartition};

/// Empty polls are their own wait apart, within these bounds, so that a broker which does not wait cannot make us spin.
const MIN_POLL_GAP: Duration = Duration::from_millis(5);
const MAX_POLL_GAP: Duration = Duration::from_millis(100);

/// After a follower has failed a fetch, leaders are not told the rack for this long. They would only name it again.
const RACK_REST: Duration = Duration::from_secs(30);

/// Until a batch has come, a fetch asks for this much at most. The first record then waits for no megabytes behind it, and
/// its schema is looked up while they come.
const FIRST_FETCH_BYTES: usize = 128 << 10;

/// From here on, channels are for klamm's own topics, whose aborted records are never read, whatever `isolation.level` says.
const FIRST_RARE_CHANNEL: u64 = 1 << 31;

/// Feeds with an end have channels from here on, so that they neither wait for another feed's request nor move it.
const FIRST_BOUNDED_CHANNEL: u64 = 1 << 32;

/// How often a partition is expected to get records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Traffic {
    Usual,
    Rare,
    /// It has them already: the feed reads up to this offset, and no further.
    Until(i64),
}

/// A request to make.
pub(super) struct Job {
    pub kind: Kind,
    /// For every kind, this names the broker and the partitions.
    pub fetch: Fetch,
    /// The stream of each read, and its position.
    pub streams: Vec<(u64, Position)>,
    route: RouteKey,
    ticket: u64,
    sent: Instant,
    _reserved: Lease,
}

/// What came of a job, for each of its streams.
pub(super) enum Answers {
    Fetched(Vec<Result<Digest>>),
    EpochEnds(Vec<Result<EpochEnd>>),
    Bounds(Vec<Result<(i64, i64)>>),
}

#[derive(Default)]
pub(super) struct Plan {
    pub jobs: Vec<Job>,
    /// Topics whose leaders are unknown or in doubt.
    pub describe: BTreeSet<Arc<str>>,
    /// Plan again at this time, or once the pool has this many bytes free.
    pub deadline: Option<Instant>,
    pub needs: Option<usize>,
    /// Whether a fetch goes out although the pool has no room for it.
    pub is_overdrawn: bool,
}

pub(super) struct Planner {
    env: Env,
    settings: Settings,
    pub pool: Pool,
    shares_fetches: bool,
    streams: BTreeMap<u64, Stream>,
    /// The channels on which each partition has a stream.
    channels: BTreeMap<TopicPartition, BTreeSet<u64>>,
    /// Only routes with a request in flight.
    routes: BTreeMap<RouteKey, Route>,
    /// The source of ids, tickets and turns.
    counter: u64,
    /// The largest of the recent batches. To ask a partition for less would get nothing.
    batch_bytes: usize,
    /// Whether a fetch waits for the pool, which will then say when to plan.
    starved: bool,
    /// Whether a stream was opened since the topics were last looked at.
    pub has_newcomers: bool,
    doubted: BTreeSet<Arc<str>>,
    rack_rests_until: Option<Instant>,
}

impl Planner {
    pub(super) fn new(env: &Env, settings: &Settings, pool: &Pool, shares_fetches: bool) -> Self {
        Self {
            env: env.clone(),
            settings: settings.clone(),
            pool: pool.clone(),
            shares_fetches,
            streams: BTreeMap::new(),
            channels: BTreeMap::new(),
            routes: BTreeMap::new(),
            counter: 0,
            batch_bytes: 0,
            starved: false,
            has_newcomers: false,
            doubted: BTreeSet::new(),
            rack_rests_until: None,
        }
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub(super) fn open(
        &mut self,
        target: Target,
        position: Position,
        traffic: Traffic,
        news: Arc<Notify>,
        now: Instant,
    ) -> u64 {
        let id = self.count();
        let mut stream = Stream::new(target, position, &self.pool, news, now);
        // A request can name a partition only once, so a second feed of it takes another channel.
        let taken = self.channels.entry(stream.target.partition.clone()).or_default();
        let mut channels = match traffic {
            Traffic::Usual => 0..,
            Traffic::Rare => FIRST_RARE_CHANNEL..,
            Traffic::Until(end) => {
                stream.until = Some(end);
                FIRST_BOUNDED_CHANNEL..
            }
        };
        let shared = channels.find(|channel| !taken.contains(channel)).filter(|_| self.shares_fetches);
        stream.channel = shared.unwrap_or(id);
        taken.insert(stream.channel);
        self.streams.insert(id, stream);
        self.has_newcomers = true;
        id
    }

    pub(super) fn close(&mut self, id: u64) {
        let Some(Stream { target, channel, .. }) = self.streams.remove(&id) else { return };
        if let Entry::Occupied(mut taken) = self.channels.entry(target.partition) {
            taken.get_mut().remove(&channel);
            if taken.get().is_empty() {
                taken.remove();
            }
        }
    }

    pub(super) fn stream(&mut self, id: u64) -> Option<&mut Stream> {
        self.streams.get_mut(&id)
    }

    /// A stream's next item, and whether taking it makes a fetch possible.
    pub(super) fn pop(&mut self, id: u64) -> Option<(Item, bool)> {
        let stream = self.streams.get_mut(&id)?;
        let was_stocked = stream.queue.bytes() > stream.low_mark;
        let item = stream.pop()?;
        let ran_low = was_stocked && stream.queue.bytes() <= stream.low_mark && stream.awaits.is_none();
        let route = stream.broker().and_then(|broker| self.routes.get(&(broker, stream.channel)));
        let can_send = route.is_none_or(|route| route.fetch_for(stream.behind).is_some());
        Some((item, ran_low && can_send && !(self.starved && stream.behind)))
    }

    /// Takes in what the cluster says of each topic.
    pub(super) fn place(&mut self, topic: impl Fn(&str) -> Option<Arc<Topic>>) {
        self.has_newcomers = false;
        for stream in self.streams.values_mut() {
            stream.place(topic(&stream.target.partition.topic).as_deref());
        }
    }

    /// A topic was asked about, and placed. Its streams that still have no leader have failed.
    pub(super) fn described(&mut self, topic: &str, error: Option<Error>, now: Instant) {
        let adrift = |stream: &&mut Stream| stream.leader.is_none() && stream.step != Step::Dead;
        for stream in self.streams.values_mut().filter(adrift).filter(|s| &*s.target.partition.topic == topic) {
            let doing = format_args!("find the leader of {}", stream.target.partition);
            let error = error
                .clone()
                .or_else(|| stream.stale_metadata())
                .unwrap_or_else(|| Error::broker(ResponseError::LeaderNotAvailable, doing));
            stream.fail(error, now, &self.env);
        }
    }

    /// What one partition is asked for. A queue holds under twice that, so together they fill 3/4 of the pool at most.
    fn share(&self) -> usize {
        let hungry = self.streams.values().filter(|s| !s.is_paused() && (s.behind || s.queue.bytes() > 0));
        let mut brokers = BTreeSet::new();
        let hungry = hungry.inspect(|stream| brokers.extend(stream.broker())).count();
        // A broker has one such fetch in flight, so to be further ahead than that would only take memory.
        let in_flight = self.settings.fetch_max_bytes.saturating_mul(brokers.len().max(1));
        let fair = in_flight.min(self.pool.capacity() / 8 * 3) / hungry.max(1);
        fair.max(self.batch_bytes + self.batch_bytes / 8).min(self.settings.partition_fetch_bytes).max(1)
    }

    /// The pool is wanted. Paused feeds give back everything, and the others what is past their share.
    pub(super) fn give_back(&mut self) {
        let most = self.share() * 2;
        for stream in self.streams.values_mut() {
            if stream.is_paused() { stream.trim(0, 0) } else { stream.trim(most, 1) }
        }
    }

    pub(super) fn plan(&mut self, now: Instant) -> Plan {
        let mut plan = Plan { describe: std::mem::take(&mut self.doubted), ..Plan::default() };
        let share = self.share();
        let mut requests: Vec<_> = self.gather(share, now, &mut plan).into_iter().collect();
        // Whoever has waited longest goes first, within a request and among requests.
        requests.iter_mut().for_each(|(_, turns)| turns.sort_unstable());
        requests.sort_by_key(|((_, kind), turns)| (*kind, turns[0]));
        let routes: BTreeSet<_> = requests.iter().map(|((route, _), _)| route).chain(self.routes.keys()).collect();
        // Polls can stay out for long, so all together reserve only a quarter of the pool.
        let (capacity, poll_bytes) = (self.pool.capacity(), self.pool.capacity() / 8 / routes.len().max(1));
        for ((route, kind), turns) in requests {
            let limit = if self.batch_bytes == 0 { FIRST_FETCH_BYTES } else { usize::MAX };
            let wanted = self.settings.fetch_max_bytes.min(share.saturating_mul(turns.len())).min(limit);
            let (least, most) = match kind {
                Kind::Validate | Kind::Bounds => (0, 0),
                Kind::LongPoll | Kind::BriefPoll => (1, wanted.min(poll_bytes).min(share)),
                Kind::CatchUp => (wanted.min(capacity / 8).max(1), wanted.min(capacity / 4)),
            };
            let is_short = self.pool.free() < least || (least > 0 && plan.needs.is_some());
            if is_short && !self.may_overdraw(turns[0].1) {
                plan.needs.get_or_insert(least);
                continue;
            }
            plan.is_overdrawn |= is_short;
            // With nothing reserved, the broker sends one batch.
            let reserved = self.pool.charge(if is_short { 0 } else { most.min(self.pool.free()) });
            plan.jobs.push(self.job(route, kind, &turns, share, reserved, now));
        }
        self.starved = plan.needs.is_some();
        plan
    }

    /// Those who fill the pool may be waiting for a feed with an end to be read. So while the pool is full, such feeds
    /// take turns to fetch one batch beyond it.
    fn may_overdraw(&self, id: u64) -> bool {
        let has_turn = |stream: &Stream| {
            stream.until.is_some() && !stream.is_paused() && (stream.awaits.is_some() || stream.queue.bytes() > 0)
        };
        self.streams[&id].until.is_some() && !self.streams.values().any(has_turn)
    }

    /// The requests that are called for, each with the turn and id of the streams in it.
    fn gather(&mut self, share: usize, now: Instant, plan: &mut Plan) -> BTreeMap<(RouteKey, Kind), Vec<(u64, u64)>> {
        // A request is made once one stream needs it. Streams that would soon need it go along.
        let mut requests: BTreeMap<_, (bool, Vec<_>)> = BTreeMap::new();
        let mut wake_at = |at: Instant| plan.deadline = Some(plan.deadline.map_or(at, |deadline| deadline.min(at)));
        for (&id, stream) in &mut self.streams {
            stream.low_mark = share / 2;
            if stream.step == Step::Dead || stream.has_ended() || (stream.awaits.is_some() && !stream.polls_briefly) {
                continue;
            }
            if let Some(at) = stream.setbacks.waits_until(now).or(stream.rests_until.filter(|at| *at > now)) {
                wake_at(at);
                continue;
            }
            stream.replica.take_if(|(_, until)| *until <= now && stream.awaits.is_none());
            let Some(broker) = stream.broker() else {
                plan.describe.insert(stream.target.partition.topic.clone());
                continue;
            };
            let key = (broker, stream.channel);
            let route = self.routes.get(&key).copied().unwrap_or_default();
            let buffered = stream.queue.bytes();
            let mut join = |kind, needed: bool| {
                if !route.is_busy(kind) {
                    let (request_needed, turns) = requests.entry((key, kind)).or_default();
                    *request_needed |= needed;
                    turns.push((stream.served, id));
                }
            };
            match stream.step {
                _ if stream.awaits.is_some() => {
                    if !stream.is_paused() {
                        join(Kind::LongPoll, false);
                    }
                }
                Step::Locate | Step::Reset => join(Kind::Bounds, true),
                Step::Validate if !stream.is_paused() => join(Kind::Validate, true),
                _ => {
                    if !stream.is_paused()
                        && buffered < share
                        && let Some(kind) = route.fetch_for(stream.behind)
                    {
                        join(kind, kind != Kind::CatchUp || buffered <= stream.low_mark);
                    }
                    if stream.bounds_due <= now + BOUNDS_INTERVAL / 2 {
                        join(Kind::Bounds, stream.bounds_due <= now);
                    }
                    if stream.bounds_due > now {
                        wake_at(stream.bounds_due);
                    }
                }
            }
        }
        requests.into_iter().filter(|(_, (needed, _))| *needed).map(|(key, (_, turns))| (key, turns)).collect()
    }

    fn job(
        &mut self,
        route: RouteKey,
        kind: Kind,
        turns: &[(u64, u64)],
        share: usize,
        reserved: Lease,
        now: Instant,
    ) -> Job {
        let ticket = self.count();
        self.routes.entry(route).or_default().set_busy(kind, true);
        let (mut reads, mut streams) = (Vec::with_capacity(turns.len()), Vec::with_capacity(turns.len()));
        for (_, id) in turns {
            let Some(stream) = self.streams.get_mut(id) else { continue };
            if kind == Kind::Bounds {
                stream.bounds_due = now + BOUNDS_INTERVAL;
            }
            if kind != Kind::Bounds || matches!(stream.step, Step::Locate | Step::Reset) {
                (stream.awaits, stream.polls_briefly) = (Some(ticket), kind == Kind::BriefPoll);
            }
            reads.push(stream.read());
            streams.push((*id, stream.position));
        }
        let (max_bytes, wait) = (reserved.bytes().max(1), kind.wait(self.settings.fetch_max_wait));
        let is_committed = self.settings.read_committed || route.1 >= FIRST_RARE_CHANNEL;
        // What klamm keeps for itself is read from leaders, since it must be read to its true end.
        let may_be_referred = route.1 < FIRST_RARE_CHANNEL && self.rack_rests_until.is_none_or(|until| until <= now);
        let rack = self.settings.rack.clone().filter(|_| may_be_referred);
        let series = (kind == Kind::LongPoll).then_some(route.1);
        let fetch =
            Fetch { broker: route.0, reads, max_bytes, partition_bytes: share, wait, is_committed, rack, series };
        Job { kind, fetch, streams, route, ticket, sent: now, _reserved: reserved }
    }

    pub(super) fn finish(&mut self, job: Job, answers: Answers, now: Instant) {
        let Job { kind, fetch, streams, route, ticket, sent, _reserved: reserved } = job;
        drop(reserved);
        self.routes.entry(route).or_default().set_busy(kind, false);
        self.routes.retain(|_, route| *route != Route::default());
        let ids = streams.into_iter().map(|(id, _)| id);
        match answers {
            Answers::Fetched(digests) => {
                let largest = digests.iter().flatten().map(|digest| digest.largest_batch).max().unwrap_or(0);
                if largest > 0 {
                    self.batch_bytes = largest.max(self.batch_bytes - self.batch_bytes / 8);
                }
                let empty = digests.iter().all(|digest| digest.as_ref().is_ok_and(|digest| digest.entries.is_empty()));
                let gap = fetch.wait.clamp(MIN_POLL_GAP, MAX_POLL_GAP);
                let rest = empty.then(|| if kind == Kind::CatchUp { sent } else { sent + gap });
                ids.zip(digests).for_each(|(id, digest)| self.fetched(id, ticket, digest, rest, now));
            }
            Answers::EpochEnds(ends) => {
                for (id, end) in ids.zip(ends) {
                    let Some(stream) = claim(&mut self.streams, id, ticket) else { continue };
                    match end {
                        Ok(end) => stream.validated(end),
                        Err(error) => {
                            self.doubted.insert(stream.target.partition.topic.clone());
                            stream.fail(error, now, &self.env);
                        }
                    }
                }
            }
            Answers::Bounds(bounds) => {
                for (id, bounds) in ids.zip(bounds) {
                    if let (Some(stream), Ok((start, end))) = (self.streams.get_mut(&id), &bounds) {
                        stream.bounded(Some(*start), Some(*end), now);
                        stream.confirm_end(*end, sent);
                    }
                    match (claim(&mut self.streams, id, ticket), bounds) {
                        (Some(stream), Ok((start, end))) => stream.located(start, end, &self.settings, now, &self.env),
                        (Some(stream), Err(error)) => stream.fail(error, now, &self.env),
                        (None, _) => {}
                    }
                }
            }
        }
    }

    /// `rest` is set when the whole answer was empty.
    fn fetched(&mut self, id: u64, ticket: u64, digest: Result<Digest>, rest: Option<Instant>, now: Instant) {
        let turn = self.count();
        let Some(stream) = claim(&mut self.streams, id, ticket) else { return };
        match digest {
            Ok(Digest { referral: Some(replica), .. })
                if stream.broker() != Some(replica) && stream.replica.is_none() =>
            {
                stream.replica = Some((replica, now + self.settings.metadata_max_age));
                stream.behind = true;
            }
            // What a follower says of offsets proves nothing, so its leader is asked again.
            Err(error) if stream.replica.take().is_some() => {
                if self.rack_rests_until.replace(now + RACK_REST).is_none_or(|until| until <= now) {
                    tracing::warn!(%error, "a replica in this rack failed, so its partitions are read from their leaders for a while");
                }
                stream.fail(error.about("the replica that replica.selector.class chose").passing(), now, &self.env);
            }
            Ok(digest) => {
                if !digest.entries.is_empty() {
                    stream.served = turn;
                }
                stream.fetched(digest, now, &self.env);
                // Whatever its end says, a broker that sent nothing at all has nothing for us now.
                stream.behind &= rest.is_none();
                stream.rests_until = rest;
            }
            Err(error) => {
                if error.is_retriable() {
                    self.doubted.insert(stream.target.partition.topic.clone());
                }
                stream.refused(error, now, &self.env);
            }
        }
    }
}

/// The stream, if it still awaits this answer.
fn claim(streams: &mut BTreeMap<u64, Stream>, id: u64, ticket: u64) -> Option<&mut Stream> {
    let stream = streams.get_mut(&id)?;
    stream.awaits.take_if(|awaited| *awaited == ticket).map(|_| stream)
}
