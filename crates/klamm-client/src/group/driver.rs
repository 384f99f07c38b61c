//! The task that feeds the state machine and carries out its calls.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::call::{Answer, BACKOFF, exchange};
use super::machine::{ConnectionRole, Machine, Output};
use super::member::Command;
use super::rules::Rules;
use super::{Event, Events, Member, Release, Standing};
use crate::cluster::Cluster;
use crate::coordinator::Link;
use crate::error::{Error, Result};

/// Callers wait when this many commands are unread, which is never for long.
const COMMANDS: usize = 256;

/// A runtime that has left this many events unread is stuck, and its partitions are better off elsewhere.
const EVENTS: usize = 1024;

/// Starts a member. The receiver tells whether the coordinator let it in.
pub(super) fn spawn(cluster: &Cluster, rules: Rules) -> (Member, Events, oneshot::Receiver<Result<()>>) {
    let rules = Arc::new(rules);
    let (command_sender, commands) = mpsc::channel(COMMANDS);
    let (events, event_receiver) = mpsc::channel(EVENTS);
    let (trouble, trouble_receiver) = watch::channel(None);
    let (admit, admission) = oneshot::channel();
    let link = || Link::to_group(cluster, &rules.group);
    let standing = Arc::new(Mutex::new(Standing { instance_id: rules.instance_id.clone(), ..Standing::default() }));
    let member =
        Member { commands: command_sender, trouble: trouble_receiver, standing: standing.clone(), reader: link() };
    let lines = ConnectionRole::BOTH.map(|_| Line { link: link(), call: None });
    let (cluster, env) = (cluster.clone(), cluster.env());
    env.spawn_io(async move {
        let machine = Machine::new(rules.clone(), cluster.env().random(), Instant::now());
        Driver { cluster, rules, machine, lines, events, trouble, standing, admit: Some(admit), release: None }
            .run(commands)
            .await;
    });
    // The commits are read as soon as the member has joined. A failure is left for that to meet.
    let reader = member.reader.clone();
    env.spawn_io(async move { drop(reader.connection().await) });
    (member, Events(event_receiver), admission)
}

/// One connection, and the call that is in flight on it.
struct Line {
    link: Arc<Link>,
    call: Option<BoxFuture<'static, Result<Answer>>>,
}

struct Driver {
    cluster: Cluster,
    rules: Arc<Rules>,
    machine: Machine,
    lines: [Line; 2],
    events: mpsc::Sender<Event>,
    trouble: watch::Sender<Option<Error>>,
    standing: Arc<Mutex<Standing>>,
    admit: Option<oneshot::Sender<Result<()>>>,
    release: Option<oneshot::Receiver<()>>,
}

impl Driver {
    async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut changes = self.cluster.changes();
        let (mut lookup, mut lookups) = (None, 0);
        self.show_metadata();
        loop {
            let now = Instant::now();
            self.machine.tick(now);
            self.machine.show_standing(&mut self.standing.lock());
            self.start_calls(now);
            if !self.deliver() || self.machine.has_ended() {
                return;
            }
            if !self.machine.wants_metadata() {
                lookups = 0;
            } else if lookup.is_none() {
                lookup = Some(self.look_up(BACKOFF.after(lookups)));
                lookups += 1;
            }

            let deadline = self.machine.deadline(now);
            let [rebalance, steady] = &mut self.lines;
            tokio::select! {
                biased;
                answer = finish(&mut rebalance.call) => {
                    self.machine.answered(Instant::now(), ConnectionRole::Rebalance, answer);
                    // Partitions that were added during a rebalance can be acted on only after it.
                    self.show_metadata();
                }
                answer = finish(&mut steady.call) => self.machine.answered(Instant::now(), ConnectionRole::Steady, answer),
                _ = finish(&mut self.release) => self.machine.released(Instant::now()),
                () = finish(&mut lookup) => self.show_metadata(),
                Ok(()) = changes.changed() => self.show_metadata(),
                command = commands.recv() => match command {
                    Some(Command::Commit(commits, reply)) => self.machine.commit(commits, reply),
                    Some(Command::Subscribe(topics)) => {
                        self.rules = Arc::new(Rules { topics, ..Rules::clone(&self.rules) });
                        self.machine.resubscribe(self.rules.clone(), Instant::now());
                        self.show_metadata();
                    }
                    Some(Command::Leave) => self.machine.leave(Instant::now()),
                    None => return,
                },
                _ = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    fn start_calls(&mut self, now: Instant) {
        for (role, line) in ConnectionRole::BOTH.into_iter().zip(&mut self.lines) {
            // The broker answers a connection in order, so an abandoned call takes its connection with it.
            if line.call.is_some() && !self.machine.awaits(role) {
                *line = Line { link: Link::to_group(&self.cluster, &self.rules.group), call: None };
            }
            if let Some(call) = self.machine.next_call(now, role) {
                line.call = Some(Box::pin(exchange(line.link.clone(), self.rules.clone(), call)));
            }
        }
    }

    /// Passes on what the machine has to say. False if nobody reads it.
    fn deliver(&mut self) -> bool {
        self.trouble.send_replace(self.machine.trouble().cloned());
        while let Some(output) = self.machine.next_output() {
            let event = match output {
                Output::Admitted => {
                    self.admit.take().map(|admit| admit.send(Ok(())));
                    continue;
                }
                Output::Assigned(tenures) => Event::Assigned(tenures),
                Output::Revoked(tenures) => {
                    let (_held, release) = oneshot::channel();
                    self.release = Some(release);
                    Event::Revoked(tenures, Release { _held })
                }
                Output::Lost(tenures) => Event::Lost(tenures),
                Output::Failed(error) => {
                    self.admit.take().map(|admit| admit.send(Err(error.clone())));
                    Event::Failed(error)
                }
            };
            if let Err(TrySendError::Full(_)) = self.events.try_send(event) {
                tracing::error!(group = %self.rules.group, "stopping heartbeats: {EVENTS} group events are unread");
                return false;
            }
        }
        true
    }

    fn show_metadata(&mut self) {
        let cluster = &self.cluster;
        self.machine.metadata(|name| cluster.cached(name).map(|topic| (topic.id, topic.partitions.len() as i32)));
    }

    /// Failures need no handling: the machine goes on wanting metadata until it has it.
    fn look_up(&self, delay: Duration) -> BoxFuture<'static, ()> {
        let (cluster, rules) = (self.cluster.clone(), self.rules.clone());
        Box::pin(async move {
            sleep(delay).await;
            if rules.topics.iter().any(|name| cluster.cached(name).is_some()) {
                let _ = cluster.refresh().await;
            }
            for name in &rules.topics {
                let _ = cluster.topic(name).await;
            }
        })
    }
}

/// Awaits the future in `slot` and empties it. Never ends if it is empty.
async fn finish<F: Future + Unpin>(slot: &mut Option<F>) -> F::Output {
    let Some(future) = slot else { return pending().await };
    let output = future.await;
    *slot = None;
    output
}
