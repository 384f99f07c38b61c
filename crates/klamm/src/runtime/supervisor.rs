//! Keeps the open partitions equal to what the group has assigned. It runs no user code, and lives on the I/O thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, OptionFuture, join, join_all};
use futures_util::stream::FuturesUnordered;
use klamm_client::group::{Event, Events, Release, Tenure};
use klamm_client::partition::TopicPartition;
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;
use uuid::Uuid;

use super::assigning::Assigner;
use super::closing::{Running, close};
use super::control::{Control, Order};
use super::kafka::Kafka;
use super::opening::{Wanted, open};
use super::{claims, watchdog};
use crate::assignment::{Assigned, Assignment, Role};
use crate::observe::Life;
use crate::partition::{self, Context, Opened, Restart};
use crate::{Error, ErrorKind, panics};

pub(super) struct Supervisor<'a> {
    context: &'a Arc<Context>,
    kafka: &'a Kafka,
    control: &'a Control,
    assigner: Assigner<'a>,
    /// The user's runtime, where partitions run.
    workers: tokio::runtime::Handle,
    tenures: BTreeMap<u64, Tenure>,
    /// By source partition. One that returns waits for its old task to end.
    slots: BTreeMap<TopicPartition, Slot>,
    /// Held until no partition of these tenures has anything left to commit.
    releases: Vec<(Vec<u64>, Release)>,
    restarts: BTreeMap<(u64, TopicPartition), Restart>,
    /// The id of the topic that each partition's stored commit may be meant for, whatever the tenure.
    topic_ids: BTreeMap<TopicPartition, Uuid>,
    work: FuturesUnordered<BoxFuture<'a, Done>>,
    uncommitted: Vec<String>,
    failure: Option<Error>,
}

enum Slot {
    /// With the time at which this opening began.
    Opening(Assignment, Instant),
    Open(Arc<Running>),
    Closing(Arc<Running>),
    /// Committed and handed back, but its task has yet to end.
    Ending(Arc<Running>),
}

enum Done {
    Opened(Vec<Assignment>, Instant, Result<Option<Vec<Opened>>, klamm_client::error::Error>),
    Exited(TopicPartition, Result<(), JoinError>),
    Closed(Vec<Arc<Running>>, Vec<String>),
    Ended(Vec<Arc<Running>>),
}

impl<'a> Supervisor<'a> {
    pub fn new(
        context: &'a Arc<Context>,
        kafka: &'a Kafka,
        control: &'a Control,
        workers: tokio::runtime::Handle,
    ) -> Self {
        Self {
            context,
            kafka,
            control,
            assigner: Assigner::new(
                &kafka.cluster,
                context.state.changelogs.first().map(|it| it.sources.clone()).unwrap_or_default(),
            ),
            workers,
            tenures: BTreeMap::new(),
            slots: BTreeMap::new(),
            releases: Vec::new(),
            restarts: BTreeMap::new(),
            topic_ids: BTreeMap::new(),
            work: FuturesUnordered::new(),
            uncommitted: Vec::new(),
            failure: None,
        }
    }

    pub async fn run(mut self, mut events: Events) -> Result<(), Error> {
        let Self { context, kafka, control, .. } = self;
        let monitor = &*control.monitor;
        let mut changes = kafka.cluster.changes();
        let mut matched = context.consumed.subscribe();
        let sources = || context.consumed.borrow().sources.clone();
        self.assigner.set_sources(sources());
        let outboxes = || monitor.state().views.values().map(|view| view.outbox.clone()).collect();
        let mut commits = Box::pin(context.committer.keep_committing(outboxes));
        let mut stuck = Box::pin(watchdog::stuck(monitor, context.spec.timeout));
        let mut publishing = Box::pin(monitor.keep_publishing());
        let guard = context.state.changelogs.guard.as_ref().map(|guard| guard.keep_watching(&kafka.cluster));
        let mut checking = Box::pin(join(claims::keep_checking(kafka, monitor), OptionFuture::from(guard)));
        while self.failure.is_none() {
            tokio::select! {
                biased;
                () = control.until(Order::Shutdown) => break,
                Ok(()) = matched.changed() => self.assigner.set_sources(sources()),
                event = events.next() => self.on_event(event),
                Some(done) = self.work.next() => self.on_done(done),
                Ok(()) = changes.changed() => {}
                () = context.restart_wanted.notified() => {}
                error = kafka.cluster.failed() => self.fail(error.into()),
                error = &mut stuck => {
                    monitor.reach(Life::Failed);
                    self.fail(error);
                }
                () = &mut commits => {}
                () = &mut publishing => {}
                _ = &mut checking => {}
            }
            self.reconcile();
        }

        let deadline = Instant::now() + context.spec.shutdown_timeout;
        self.tenures.clear();
        self.uncommitted.clear();
        self.reconcile();
        while self.slots.values().any(|slot| matches!(slot, Slot::Closing(_))) {
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_done(done),
                event = events.next(), if self.failure.is_none() => self.on_event(event),
                () = &mut commits => {}
            }
            self.tenures.clear();
        }
        let _ = timeout_at(deadline, kafka.member.leave()).await;
        monitor.state().is_member = false;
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
        tracing::error!(group = self.control.monitor.group, %error, "the pipeline is stopping");
        self.failure.get_or_insert(error);
        self.control.give(Order::Abort);
    }

    fn on_event(&mut self, event: Event) {
        let monitor = &self.control.monitor;
        let group = &monitor.group;
        match event {
            Event::Assigned(tenures) => {
                tracing::info!(group, partitions = list(&tenures), "assigned");
                let mut state = monitor.state();
                state.is_member = true;
                state.rebalances += 1;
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
                monitor.state().is_member = false;
                self.tenures.retain(|_, tenure| !tenures.contains(tenure));
                for slot in self.slots.values() {
                    if let Slot::Open(running) | Slot::Closing(running) = slot
                        && tenures.iter().any(|tenure| running.assignment.rests_on(tenure.id))
                    {
                        running.views.iter().for_each(|view| view.outbox.void());
                        running.task.abort();
                    }
                }
            }
            Event::Failed(error) => self.fail(error.into()),
        }
    }

    fn on_done(&mut self, done: Done) {
        match done {
            Done::Opened(assignments, since, Ok(opened)) => self.on_opened(assignments, since, opened),
            Done::Opened(.., Err(error)) => self.fail(error.into()),
            Done::Exited(partition, Err(error)) if error.is_panic() => {
                let cause = panics::message(&*error.into_panic()).to_owned();
                self.fail(Error::new(ErrorKind::Internal, format!("the task of {partition} panicked: {cause}")));
            }
            Done::Exited(..) => {}
            Done::Closed(partitions, uncommitted) => {
                self.uncommitted.extend(uncommitted.into_iter().filter(|_| self.tenures.is_empty()));
                self.on_closed(partitions);
            }
            Done::Ended(partitions) => {
                for running in partitions {
                    self.slots.remove(&running.assignment.source().partition);
                    for view in &running.views {
                        let key = (view.assigned().tenure, view.partition().clone());
                        self.restarts.extend(view.restart().map(|restart| (key, restart)));
                    }
                }
            }
        }
    }

    fn on_closed(&mut self, partitions: Vec<Arc<Running>>) {
        for running in &partitions {
            self.slots.insert(running.assignment.source().partition.clone(), Slot::Ending(running.clone()));
            for view in &running.views {
                // Whatever it does from here on is done outside its tenure.
                view.outbox.void();
                if view.outbox.committed().is_some_and(|committed| committed <= view.outbox.settled()) {
                    self.topic_ids.insert(view.partition().clone(), view.assigned().topic_id);
                }
            }
        }
        // A task that was cancelled stays in view until it ends, so that the watchdog can see it.
        let monitor = &self.control.monitor;
        let retire = move |running: &Arc<Running>| running.views.iter().for_each(|view| monitor.retire(view));
        let (ended, stuck): (Vec<_>, Vec<_>) = partitions.iter().cloned().partition(|it| it.task.is_finished());
        ended.iter().for_each(retire);
        self.work.push(Box::pin(async move {
            join_all(stuck.iter().map(|running| running.ended())).await;
            stuck.iter().for_each(retire);
            Done::Ended(partitions)
        }));
    }

    /// Closes the partitions that should not be open as they are, and opens those that should.
    fn reconcile(&mut self) {
        self.assigner.look();
        let mut wanted = self.assigner.assign(self.tenures.values());

        let mut closing = Vec::new();
        for (partition, slot) in &mut self.slots {
            let Slot::Open(running) = slot else { continue };
            if wanted.get(partition) != Some(&running.assignment)
                || running.views.iter().any(|view| view.outbox.is_void())
            {
                for view in &running.views {
                    if self.assigner.is_recreated(view.assigned()) {
                        view.outbox.void();
                    }
                    view.holds.close();
                }
                closing.push(running.clone());
                *slot = Slot::Closing(running.clone());
            }
        }
        if !closing.is_empty() {
            let Self { context, control, .. } = *self;
            let time = context.spec.shutdown_timeout.min(self.kafka.cluster.settings().rebalance_timeout);
            self.work.push(Box::pin(async move {
                let uncommitted = close(&context.committer, control, &closing, time).await;
                Done::Closed(closing, uncommitted)
            }));
        }
        self.slots.retain(|partition, slot| !matches!(slot, Slot::Opening(it, _) if wanted.get(partition) != Some(it)));
        self.restarts.retain(|(tenure, _), _| self.tenures.contains_key(tenure));
        self.releases.retain(|(tenures, _)| {
            self.slots
                .values()
                .any(|slot| matches!(slot, Slot::Closing(it) if tenures.iter().any(|tenure| it.assignment.rests_on(*tenure))))
        });

        wanted.retain(|partition, _| !self.slots.contains_key(partition));
        if !wanted.is_empty() {
            // A retry partition may move from one task to another.
            let taken: BTreeSet<_> = self.slots.values().flat_map(Slot::feeds).map(|feed| &feed.partition).collect();
            wanted.retain(|_, assignment| assignment.feeds.iter().all(|feed| !taken.contains(&feed.partition)));
            self.open(wanted.into_values().collect(), Instant::now());
        }
    }

    fn open(&mut self, assignments: Vec<Assignment>, since: Instant) {
        if assignments.is_empty() {
            return;
        }
        let mut feeds = Vec::new();
        for assignment in &assignments {
            self.slots.insert(assignment.source().partition.clone(), Slot::Opening(assignment.clone(), since));
            feeds.extend(assignment.feeds.iter().map(|feed| self.start_of(feed)));
        }
        let Self { context, kafka, .. } = *self;
        let patience = since + context.spec.shutdown_timeout + claims::GRACE;
        self.work.push(Box::pin(async move {
            Done::Opened(assignments, since, open(context, kafka, &feeds, patience).await)
        }));
    }

    fn start_of(&mut self, feed: &Assigned) -> Wanted {
        let Assigned { partition, topic_id, tenure, role, .. } = feed;
        // Commits go by name, so one of ours for the old topic may have landed on the new. It stays in doubt until a feed
        // on the new topic has replaced it.
        let is_another = self.topic_ids.entry(partition.clone()).or_insert(*topic_id) != topic_id;
        let restart = self.restarts.get(&(*tenure, partition.clone())).copied();
        let source = self.assigner.source(&partition.topic).filter(|_| *role == Role::Source);
        Wanted {
            assigned: feed.clone(),
            restart: if is_another { Some(Restart::Beginning) } else { restart },
            is_original: source.is_some_and(|source| partition.partition < source.first_added),
        }
    }

    fn on_opened(&mut self, assignments: Vec<Assignment>, since: Instant, opened: Option<Vec<Opened>>) {
        self.reconcile();
        let mut opened = opened.map(Vec::into_iter);
        let mut again = Vec::new();
        for assignment in assignments {
            let feeds = opened.as_mut().map(|opened| opened.take(assignment.feeds.len()).collect());
            let slot = self.slots.get(&assignment.source().partition);
            if matches!(slot, Some(Slot::Opening(wanted, at)) if *wanted == assignment && *at == since) {
                match feeds {
                    Some(feeds) => self.spawn(assignment, feeds),
                    None => again.push(assignment),
                }
            }
        }
        self.open(again, since);
    }

    fn spawn(&mut self, assignment: Assignment, feeds: Vec<Opened>) {
        let partition = assignment.source().partition.clone();
        let (views, run) = partition::open(self.context, &self.assigner.sources, feeds);
        for view in &views {
            self.restarts.remove(&(view.assigned().tenure, view.partition().clone()));
            self.control.open(view);
        }
        let (life, alive) = watch::channel(());
        let run = run.in_current_span();
        let task = self.workers.spawn(async move {
            let _life = life;
            run.await;
        });
        let running = Running { assignment, views, task: task.abort_handle(), alive };
        self.slots.insert(partition.clone(), Slot::Open(Arc::new(running)));
        self.work.push(Box::pin(async move { Done::Exited(partition, task.await) }));
    }
}

impl Slot {
    fn feeds(&self) -> &[Assigned] {
        match self {
            Self::Opening(assignment, _) => &assignment.feeds,
            Self::Open(running) | Self::Closing(running) | Self::Ending(running) => &running.assignment.feeds,
        }
    }
}

fn list(tenures: &[Tenure]) -> String {
    tenures.iter().map(|tenure| tenure.partition.to_string()).collect::<Vec<_>>().join(" ")
}
