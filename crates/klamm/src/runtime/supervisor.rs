//! Keeps the open lanes equal to what the group has assigned. It runs no user code, and lives on the I/O thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use klamm_client::cluster::Topic;
use klamm_client::group::{Event, Events, Release, Tenure};
use klamm_client::partition::TopicPartition;
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;
use uuid::Uuid;

use super::closing::{Running, close};
use super::opening::{Opened, Restart, open};
use super::{Board, Kafka, Order, Receipt, Runtime, SourceTopic, watchdog};
use crate::exec::panics;
use crate::lane::{Charter, Exit, Lane, Quarantine, Role, Supply};
use crate::{Error, ErrorKind, observe};

pub(super) struct Supervisor<'a> {
    runtime: &'a Arc<Runtime>,
    kafka: &'a Kafka,
    board: &'a Board,
    sources: &'a BTreeMap<Arc<str>, Arc<SourceTopic>>,
    /// The user's runtime, where lanes run.
    workers: tokio::runtime::Handle,
    tenures: BTreeMap<u64, Tenure>,
    /// A partition has one slot, so one that returns waits for its old task to end.
    slots: BTreeMap<TopicPartition, Slot>,
    /// Held until no lane of these tenures has anything left to commit.
    releases: Vec<(Vec<u64>, Release)>,
    restarts: BTreeMap<(u64, TopicPartition), Restart>,
    /// The id of the topic that each partition's stored commit may be meant for, whatever the tenure.
    topic_ids: BTreeMap<TopicPartition, Uuid>,
    /// The retry and parked topics as last seen. The lanes of one that is deleted stay open, and show that as a hold.
    sides: BTreeMap<&'a str, Arc<Topic>>,
    work: FuturesUnordered<BoxFuture<'a, Done>>,
    uncommitted: Vec<String>,
    failure: Option<Error>,
}

enum Slot {
    Opening(Charter),
    Open(Running),
    Closing(Running),
    /// Committed and handed back, but its task has yet to end.
    Ending,
}

enum Done {
    Opened(Result<Vec<Opened>, klamm_client::error::Error>),
    Exited(Arc<Lane>, Result<Exit, JoinError>),
    Closed(Vec<Running>, Vec<String>),
    Ended(Vec<TopicPartition>),
}

impl<'a> Supervisor<'a> {
    pub fn new(
        runtime: &'a Arc<Runtime>,
        kafka: &'a Kafka,
        board: &'a Board,
        sources: &'a BTreeMap<Arc<str>, Arc<SourceTopic>>,
        workers: tokio::runtime::Handle,
    ) -> Self {
        let (tenures, slots, releases, restarts, topic_ids, sides, work, uncommitted, failure) = Default::default();
        Self {
            runtime,
            kafka,
            board,
            sources,
            workers,
            tenures,
            slots,
            releases,
            restarts,
            topic_ids,
            sides,
            work,
            uncommitted,
            failure,
        }
    }

    pub async fn run(mut self, mut events: Events) -> Result<(), Error> {
        let (runtime, kafka, board) = (self.runtime, self.kafka, self.board);
        let mut changes = kafka.cluster.changes();
        let mut commits = Box::pin(kafka.committer.keep_committing(runtime.commit_interval));
        let mut stuck = Box::pin(watchdog::stuck(board, runtime.spec.timeout));
        let mut publishing = Box::pin(observe::keep_publishing(board));
        while self.failure.is_none() {
            tokio::select! {
                biased;
                () = board.until(Order::Shutdown) => break,
                event = events.next() => self.on_event(event),
                Some(done) = self.work.next() => self.on_done(done),
                Ok(()) = changes.changed() => {}
                error = kafka.cluster.failed() => self.fail(error.into()),
                error = &mut stuck => {
                    board.state().is_stuck = true;
                    self.fail(error);
                }
                () = &mut commits => {}
                () = &mut publishing => {}
            }
            self.reconcile();
        }
        drop(commits);

        let deadline = Instant::now() + runtime.spec.shutdown_timeout;
        self.tenures.clear();
        self.uncommitted.clear();
        self.reconcile();
        while self.slots.values().any(|slot| matches!(slot, Slot::Closing(_))) {
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_done(done),
                event = events.next(), if self.failure.is_none() => self.on_event(event),
            }
            self.tenures.clear();
        }
        let _ = timeout_at(deadline, kafka.member.leave()).await;
        board.state().is_member = false;
        match self.failure {
            Some(failure) => Err(failure),
            None if self.uncommitted.is_empty() => Ok(()),
            None => {
                let message = "the pipeline stopped before it could commit these, so they will be handled again";
                Err(Error::new(ErrorKind::Uncommitted, format!("{message}: {}", self.uncommitted.join(", "))))
            }
        }
    }

    fn fail(&mut self, error: Error) {
        tracing::error!(group = self.board.group, %error, "the pipeline is stopping");
        self.failure.get_or_insert(error);
        self.board.give(Order::Abort);
    }

    fn on_event(&mut self, event: Event) {
        let group = &self.board.group;
        match event {
            Event::Assigned(tenures) => {
                tracing::info!(group, partitions = list(&tenures), "assigned");
                let mut state = self.board.state();
                (state.is_member, state.rebalances) = (true, state.rebalances + 1);
                self.tenures.extend(tenures.into_iter().map(|tenure| (tenure.id, tenure)));
            }
            Event::Revoked(tenures, release) => {
                tracing::info!(group, partitions = list(&tenures), "revoked");
                self.tenures.retain(|_, tenure| !tenures.contains(tenure));
                self.releases.push((tenures.iter().map(|tenure| tenure.id).collect(), release));
            }
            Event::Lost(tenures) => {
                tracing::warn!(
                    group,
                    partitions = list(&tenures),
                    "lost, with no commit; another member may have them"
                );
                self.board.state().is_member = false;
                self.tenures.retain(|_, tenure| !tenures.contains(tenure));
                for slot in self.slots.values() {
                    if let Slot::Open(running) | Slot::Closing(running) = slot
                        && tenures.iter().any(|tenure| tenure.id == running.lane.tenure)
                    {
                        running.lane.void();
                        running.task.abort();
                    }
                }
            }
            Event::Failed(error) => self.fail(error.into()),
        }
    }

    fn on_done(&mut self, done: Done) {
        match done {
            Done::Opened(Ok(lanes)) => lanes.into_iter().for_each(|opened| self.spawn(opened)),
            Done::Opened(Err(error)) => self.fail(error.into()),
            Done::Exited(lane, exit) => self.on_exit(&lane, exit),
            Done::Closed(lanes, uncommitted) => {
                self.uncommitted.extend(uncommitted.into_iter().filter(|_| self.tenures.is_empty()));
                for Running { lane, .. } in &lanes {
                    // Whatever it does from here on is done outside its tenure.
                    lane.void();
                    self.slots.insert(lane.partition.clone(), Slot::Ending);
                    if lane.receipt.lock().as_ref().is_some_and(|receipt| receipt.offset() <= lane.settled()) {
                        self.topic_ids.insert(lane.partition.clone(), lane.topic_id);
                    }
                }
                let board = self.board;
                // A task that was cancelled stays on the board until it ends, where the watchdog can see it.
                let (ended, stuck): (Vec<_>, Vec<_>) = lanes.into_iter().partition(|it| it.task.is_finished());
                ended.iter().for_each(|running| board.retire(&running.lane));
                self.work.push(Box::pin(async move {
                    join_all(stuck.iter().map(Running::ended)).await;
                    stuck.iter().for_each(|running| board.retire(&running.lane));
                    Done::Ended(ended.iter().chain(&stuck).map(|running| running.lane.partition.clone()).collect())
                }));
            }
            Done::Ended(partitions) => partitions.iter().for_each(|partition| drop(self.slots.remove(partition))),
        }
    }

    fn on_exit(&mut self, lane: &Lane, exit: Result<Exit, JoinError>) {
        let partition = &lane.partition;
        let restart = match exit {
            Ok(Exit::Truncated(to)) => {
                tracing::error!(%partition, to = to.offset, "the log was truncated; reading again from where it diverged");
                // What was read but has not settled may lie before that.
                Restart::At(if lane.settled() < to.offset { lane.progress.position(lane.settled()) } else { to })
            }
            Ok(Exit::Recreated) => {
                tracing::error!(%partition, "the topic was recreated; reading the new one from its beginning");
                Restart::Beginning
            }
            Err(error) if error.is_panic() => {
                let cause = panics::message(&*error.into_panic()).to_owned();
                return self
                    .fail(Error::new(ErrorKind::Internal, format!("the task of {partition} panicked: {cause}")));
            }
            Ok(Exit::Closed) | Err(_) => return,
        };
        lane.void();
        self.restarts.insert((lane.tenure, partition.clone()), restart);
    }

    /// Closes the lanes that should not be open, and opens those that should.
    fn reconcile(&mut self) {
        let (runtime, kafka, board) = (self.runtime, self.kafka, self.board);
        self.look_at_sides();
        let wanted: BTreeMap<_, _> = self
            .tenures
            .values()
            .flat_map(|tenure| self.charters(tenure))
            .map(|it| (it.partition.clone(), it))
            .collect();
        let is_wanted =
            |partition: &TopicPartition, tenure| wanted.get(partition).is_some_and(|charter| charter.tenure == tenure);

        let mut closing = Vec::new();
        for slot in self.slots.values_mut() {
            if let Slot::Open(running) = slot
                && (running.lane.is_void() || !is_wanted(&running.lane.partition, running.lane.tenure))
            {
                running.lane.holds.close();
                closing.push(running.clone());
                *slot = Slot::Closing(running.clone());
            }
        }
        if !closing.is_empty() {
            let time = runtime.spec.shutdown_timeout.min(kafka.cluster.settings().rebalance_timeout);
            self.work.push(Box::pin(async move {
                let uncommitted = close(kafka, board, &closing, time).await;
                Done::Closed(closing, uncommitted)
            }));
        }
        self.slots.retain(|partition, slot| !matches!(slot, Slot::Opening(it) if !is_wanted(partition, it.tenure)));
        self.restarts.retain(|(tenure, _), _| self.tenures.contains_key(tenure));
        let slots = &self.slots;
        self.releases.retain(|(tenures, _)| {
            slots.values().any(|slot| matches!(slot, Slot::Closing(running) if tenures.contains(&running.lane.tenure)))
        });

        let mut opening = Vec::new();
        for (partition, charter) in wanted.iter().filter(|(partition, _)| !slots.contains_key(partition)) {
            // Commits go by name, so one of ours for the old topic may have landed on the new. It stays in doubt until
            // a lane on the new topic has replaced it.
            let is_another = *self.topic_ids.entry(partition.clone()).or_insert(charter.topic_id) != charter.topic_id;
            let restart = self.restarts.remove(&(charter.tenure, partition.clone()));
            opening.push((charter.clone(), if is_another { Some(Restart::Beginning) } else { restart }));
        }
        if !opening.is_empty() {
            self.slots.extend(opening.iter().map(|(it, _)| (it.partition.clone(), Slot::Opening(it.clone()))));
            self.work.push(Box::pin(async move { Done::Opened(open(runtime, kafka, opening).await) }));
        }
    }

    fn look_at_sides(&mut self) {
        for source in self.sources.values() {
            let read = source.topics.all().filter(|name| Some(*name) != source.topics.dlq());
            for (name, now) in read.filter_map(|name| Some((name, self.kafka.cluster.cached(name)?))) {
                let id = now.id;
                if self.sides.insert(name, now).is_none_or(|before| before.id == id) {
                    continue;
                }
                tracing::error!(topic = name, "the topic was recreated; what it held is lost");
                for lane in self.board.lanes().iter().filter(|lane| lane.source.name == source.name) {
                    if *lane.partition.topic == *name && lane.topic_id != id {
                        lane.void();
                    } else if source.topics.retry() == Some(name) {
                        lane.set_retry_topic_id(id);
                    }
                }
            }
        }
    }

    /// The tenure's partition, and those retry and parked partitions whose number, modulo the source's count, is its own.
    fn charters(&self, tenure: &Tenure) -> Vec<Charter> {
        let (cluster, TopicPartition { topic, partition }) = (&self.kafka.cluster, &tenure.partition);
        let Some(source) = self.sources.get(topic) else { return Vec::new() };
        let charter = |partition, topic_id, role| Charter {
            partition,
            topic_id,
            role,
            source: source.clone(),
            tenure: tenure.id,
        };
        let known = cluster.cached(topic);
        let topic_id = known.as_ref().map_or(tenure.topic_id, |topic| topic.id);
        let mut charters = vec![charter(tenure.partition.clone(), topic_id, Role::Source)];

        let Some(count) = known.map(|topic| topic.partitions.len()).filter(|count| *count > *partition as usize) else {
            return charters;
        };
        let retry = source.topics.retry().map(|name| (name, Role::Retry));
        let delays = source.topics.parked();
        let parked = delays.iter().enumerate().map(|(n, (_, name))| (name.as_str(), Role::Parked(n + 1)));
        // The topic of a delay that is no longer configured may be deleted.
        let retired = source.topics.retired().iter().filter(|(_, name)| cluster.cached(name).is_some());
        let retired = retired.map(|(delay, name)| {
            (name.as_str(), Role::Parked(delays.iter().position(|(next, _)| next > delay).unwrap_or(delays.len())))
        });
        for (name, role) in retry.into_iter().chain(parked).chain(retired) {
            let Some(side) = self.sides.get(name) else { continue };
            let numbers = (*partition..side.partitions.len() as i32).step_by(count);
            charters
                .extend(numbers.map(|number| charter(TopicPartition::new(side.name.clone(), number), side.id, role)));
        }
        charters
    }

    fn spawn(&mut self, Opened { charter, start, committed, end }: Opened) {
        let partition = charter.partition.clone();
        if !matches!(self.slots.get(&partition), Some(Slot::Opening(wanted)) if wanted.tenure == charter.tenure) {
            return;
        }
        let metadata = committed.as_ref().filter(|it| it.position.offset == start.offset).map_or("", |it| &it.metadata);
        let quarantines = self.runtime.spec.quarantine_crashes;
        let quarantine = if quarantines { Quarantine::new(metadata, start.offset, end) } else { Quarantine::default() };
        let lane = Arc::new(Lane::new(self.runtime.clone(), charter, start, end, quarantine));
        *lane.receipt.lock() = committed.map(Receipt::found);
        if let Some(retry) = lane.source.topics.retry().and_then(|name| self.sides.get(name)) {
            lane.set_retry_topic_id(retry.id);
        }
        self.board.open(&lane);
        let feed = match lane.role {
            Role::Source => self.kafka.fetcher.open(partition.clone(), lane.topic_id, start),
            Role::Retry | Role::Parked(_) => self.kafka.fetcher.open_quiet(partition.clone(), lane.topic_id, start),
        };
        lane.holds.attach(feed.control());

        let (life, alive) = watch::channel(());
        let run = lane.clone().run(Supply::feed(feed)).in_current_span();
        let task = self.workers.spawn(async move {
            let _life = life;
            run.await
        });
        self.slots.insert(partition, Slot::Open(Running { lane: lane.clone(), task: task.abort_handle(), alive }));
        self.work.push(Box::pin(async move { Done::Exited(lane, task.await) }));
    }
}

fn list(tenures: &[Tenure]) -> String {
    tenures.iter().map(|tenure| tenure.partition.to_string()).collect::<Vec<_>>().join(" ")
}
