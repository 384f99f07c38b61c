//! The state of one feed: where it is, who leads its partition, and what it must do next. No I/O.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::digest::Digest;
use super::event::Event;
use super::offsets::EpochEnd;
use super::queue::{Entry, Item, Queue};
use crate::budget::Pool;
use crate::cluster::Topic;
use crate::config::{OffsetReset, Settings};
use crate::engine::{Read, Setbacks, Target};
use crate::env::Env;
use crate::error::{Error, ErrorKind};
use crate::partition::Position;

/// A feed that is not being fetched asks this often where its partition ends, so that its lag stays true.
pub(super) const BOUNDS_INTERVAL: Duration = Duration::from_secs(5);

/// A feed that is paused from the start first asks after this long.
const FIRST_BOUNDS: Duration = Duration::from_millis(500);

/// What stands between a stream and its next records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Ask the leader whether its log still holds what was read.
    Validate,
    /// The position is out of range: find out on which side.
    Locate,
    /// The leader's log is another than was read: find out where it starts.
    Reset,
    Fetch,
    /// The topic was recreated.
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

pub(super) struct Stream {
    pub target: Target,
    /// Streams with different numbers never share a request.
    pub channel: u64,
    pub queue: Queue,
    pub position: Position,
    /// The offset at which it stops fetching, if it has one.
    pub until: Option<i64>,
    pub leader: Option<Leader>,
    /// The follower that its leader has referred it to, and when to ask the leader again.
    pub replica: Option<(i32, Instant)>,
    /// Whether the last fetch showed an open transaction.
    hides_records: bool,
    pub step: Step,
    /// The request whose answer is awaited. Forgetting it is how an answer is made stale.
    pub awaits: Option<u64>,
    /// Whether that request is a brief poll.
    pub polls_briefly: bool,
    /// Whether the broker may have records for it right now.
    pub behind: bool,
    /// When its turn last came, as a count.
    pub served: u64,
    /// Taking the queue down to this many bytes calls for a fetch.
    pub low_mark: usize,
    pub setbacks: Setbacks,
    pub rests_until: Option<Instant>,
    pub bounds_due: Instant,
    pub log_start: Option<i64>,
    pub end: Option<i64>,
    /// An offset, and a time at which the log ended there at the latest.
    pub ended: Option<(i64, Instant)>,
    /// When the last fetch was answered. The next was sent after that, however long its own answer then lay unread.
    answered: Instant,
    /// The epoch that it was opened in, until metadata has caught up with that. An older leader has been deposed.
    least_epoch: i32,
    /// The epoch of the deposed leader that metadata names.
    stale_epoch: Option<i32>,
    reasons: u32,
    fault: Option<Error>,
    /// The fault that the reader knows of.
    told: Option<Error>,
    news: Arc<Notify>,
}

impl Stream {
    pub(super) fn new(target: Target, position: Position, pool: &Pool, news: Arc<Notify>, now: Instant) -> Self {
        Self {
            target,
            channel: 0,
            queue: Queue::new(pool),
            position,
            until: None,
            leader: None,
            replica: None,
            hides_records: true,
            step: Step::Fetch,
            awaits: None,
            polls_briefly: false,
            behind: true,
            served: 0,
            low_mark: 0,
            setbacks: Setbacks::default(),
            rests_until: None,
            bounds_due: now + FIRST_BOUNDS,
            log_start: None,
            end: None,
            ended: None,
            answered: now,
            least_epoch: position.epoch,
            stale_epoch: None,
            reasons: 0,
            fault: None,
            told: None,
            news,
        }
    }

    /// Whom to ask. Only a leader knows whether its log was truncated.
    pub(super) fn broker(&self) -> Option<i32> {
        let replica = self.replica.filter(|_| self.step == Step::Fetch).map(|(broker, _)| broker);
        self.leader.map(|leader| replica.unwrap_or(leader.broker))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.until.is_some_and(|until| self.position.offset >= until)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.reasons != 0
    }

    /// Says whether that paused or resumed the stream.
    pub(super) fn set_reason(&mut self, bit: u32, on: bool) -> bool {
        let was_paused = self.is_paused();
        self.reasons = if on { self.reasons | bit } else { self.reasons & !bit };
        let changed = was_paused != self.is_paused();
        // Records may have come meanwhile, and they must not wait for somebody's long poll.
        self.behind |= changed;
        changed
    }

    pub(super) fn read(&self) -> Read {
        let leader_epoch = self.leader.map_or(-1, |leader| leader.epoch);
        Read { target: self.target.clone(), leader_epoch, offset: self.position.offset }
    }

    /// A fault is told only after what was fetched before it.
    pub(super) fn pop(&mut self) -> Option<Item> {
        if self.fault.is_none() && self.told.take().is_some() {
            return Some(Item::Event(Event::Healed));
        }
        self.queue.pop().or_else(|| {
            let fault = self.fault.as_ref()?;
            let known =
                self.told.as_ref().is_some_and(|told| (told.kind(), told.code()) == (fault.kind(), fault.code()));
            (!known).then(|| Item::Event(Event::Fault(self.told.insert(fault.clone()).clone())))
        })
    }

    pub(super) fn rewind(&mut self, position: Position) {
        if self.step != Step::Dead {
            self.queue.clear();
            self.position = position;
            self.start_over();
        }
    }

    /// Gives back buffered batches, to fetch them again later.
    pub(super) fn trim(&mut self, bytes: usize, entries: usize) {
        if let Some(position) = self.queue.trim(bytes, entries) {
            self.position = position;
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        // A record of the present leader's own epoch cannot have been truncated.
        let doubtful = self.leader.is_some_and(|leader| (0..leader.epoch).contains(&self.position.epoch));
        self.step = if doubtful { Step::Validate } else { Step::Fetch };
        (self.awaits, self.behind, self.rests_until) = (None, true, None);
    }

    /// Takes in what the cluster says of the topic. `None` if it knows no such topic.
    pub(super) fn place(&mut self, topic: Option<&Topic>) {
        if self.step == Step::Dead {
            return;
        }
        if let Some(topic) = topic.filter(|topic| !topic.id.is_nil() && topic.id != self.target.topic_id) {
            if !self.target.topic_id.is_nil() {
                (self.step, self.leader, self.awaits) = (Step::Dead, None, None);
                self.tell(Event::Recreated);
                return self.heal();
            }
            self.target.topic_id = topic.id;
        }
        let partition =
            topic.and_then(|topic| topic.partitions.get(usize::try_from(self.target.partition.partition).ok()?));
        let leader = partition.map(|found| Leader { broker: found.leader, epoch: found.leader_epoch });
        let leader = leader.filter(|leader| leader.broker >= 0);
        self.stale_epoch = leader.map(|leader| leader.epoch).filter(|epoch| (0..self.least_epoch).contains(epoch));
        let leader = leader.filter(|_| self.stale_epoch.is_none());
        if leader.is_some() {
            self.least_epoch = -1;
        }
        if leader != self.leader {
            self.leader = leader;
            self.replica = None;
            self.setbacks.hurry();
            self.start_over();
        }
    }

    /// Why it has no leader, if that is because metadata lags behind its position.
    pub(super) fn stale_metadata(&self) -> Option<Error> {
        let message = format!(
            "the group has read {} in leader epoch {}, and the brokers still name the leader of epoch {}; if the topic \
             was restored or replaced, reset the group's offsets",
            self.target.partition, self.least_epoch, self.stale_epoch?
        );
        Some(Error::new(ErrorKind::Network, message))
    }

    pub(super) fn fail(&mut self, error: Error, now: Instant, env: &Env) {
        self.behind = true;
        if self.setbacks.fail(&error, now, |pause| env.jitter(pause)) {
            self.fault = Some(error);
            self.news.notify_one();
        }
    }

    fn heal(&mut self) {
        self.setbacks = Setbacks::default();
        if self.fault.take().is_some() {
            self.news.notify_one();
        }
    }

    fn tell(&mut self, event: Event) {
        self.queue.push(Entry { from: self.position, item: Item::Event(event) });
        self.news.notify_one();
    }

    pub(super) fn fetched(&mut self, digest: Digest, now: Instant, env: &Env) {
        if !digest.entries.is_empty() {
            self.news.notify_one();
        }
        digest.entries.into_iter().for_each(|entry| self.queue.push(entry));
        self.position = digest.next;
        self.hides_records = digest.hides_records;
        let asked_after = std::mem::replace(&mut self.answered, now);
        if self.replica.is_some() {
            // A follower may lag, so where the log ends is left to the leader's bounds.
            self.end = self.end.max(digest.end);
        } else {
            self.bounded(digest.log_start, digest.end, now);
            self.ended = digest.end.filter(|_| !digest.hides_records).map(|end| (end, asked_after));
        }
        self.behind = digest.end.or(self.end).is_some_and(|end| self.position.offset < end);
        match digest.error {
            Some(error) => self.fail(error.about(&self.target.partition), now, env),
            None => self.heal(),
        }
    }

    pub(super) fn refused(&mut self, error: Error, now: Instant, env: &Env) {
        if error.code() == Some(ResponseError::OffsetOutOfRange) {
            self.step = Step::Locate;
        } else {
            self.fail(error, now, env);
        }
    }

    pub(super) fn bounded(&mut self, log_start: Option<i64>, end: Option<i64>, now: Instant) {
        (self.log_start, self.end) = (log_start.or(self.log_start), end.or(self.end));
        if log_start.is_some() {
            self.bounds_due = now + BOUNDS_INTERVAL;
        }
    }

    /// The leader has said where the log ends, in answer to a question of this time.
    pub(super) fn confirm_end(&mut self, end: i64, asked: Instant) {
        if self.replica.is_some() {
            self.ended = (!self.hides_records).then_some((end, asked));
        }
    }

    /// `epoch_end` is where the position's epoch ends in the leader's log.
    pub(super) fn validated(&mut self, epoch_end: EpochEnd) {
        self.step = Step::Fetch;
        match epoch_end {
            EpochEnd::At(end) if end.offset < self.position.offset => self.jump(end, Event::Truncated(end)),
            EpochEnd::Unknown => self.step = Step::Reset,
            EpochEnd::At(_) | EpochEnd::Unasked => {}
        }
    }

    /// The log's bounds, after a fetch was refused as out of range or its epoch was unknown.
    pub(super) fn located(&mut self, start: i64, end: i64, settings: &Settings, now: Instant, env: &Env) {
        let (from, partition) = (self.position.offset, &self.target.partition);
        let is_another_log = std::mem::replace(&mut self.step, Step::Fetch) == Step::Reset;
        if from < start && settings.hold_on_data_loss && self.until.is_none() {
            let message = format!(
                "offsets {from} to {} of {partition} were deleted before they were read; to go on without them, \
                 move the group's offset to {start} or set klamm.hold.on.data.loss=false",
                start - 1
            );
            self.fail(Error::new(ErrorKind::Broker, message), now, env);
        } else if from < start {
            self.jump(Position::at(start), Event::Lost { from, to: start });
        } else if from > end || is_another_log {
            // With no epoch to show where the logs part, only the start is sure to lose nothing.
            let to = Position::at(if settings.offset_reset == OffsetReset::Latest { end.min(from) } else { start });
            self.jump(to, Event::Truncated(to));
        } else {
            let error = Error::broker(ResponseError::OffsetNotAvailable, format_args!("fetch {partition} at {from}"));
            self.fail(error, now, env);
        }
    }

    fn jump(&mut self, to: Position, event: Event) {
        self.tell(event);
        (self.position, self.behind) = (to, true);
    }
}
