//! One run of a driver: its partitions, and the wait for what each act of the test brings about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use klamm_client::budget::Budget;
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::produce::Destination;
use klamm_client::watch;
use klamm_dlq::stores::{changelog_name, deferred_name};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::journal::Journal;
use super::outcome::{Outcome, Report};
use super::script::Script;
use crate::assignment::{Assigned, Consumed, Role, SourceTopic, Sources};
use crate::commit::Outbox;
use crate::partition::{self, Changelogs, Context, Layout, Opened, TICK, View};
use crate::registry::registry;
use crate::runtime::{self, Parts};
use crate::spec::{SideTopics, Source, Spec};
use crate::state::{Site, Stores};
use crate::{Config, Error, Hold, Record};

/// Time passes in up to this many leaps, so that what one step does on the way reaches the steps after it.
const LEAPS: u32 = 16;

pub(super) enum Act {
    Send(Record<Option<Vec<u8>>>),
    Row(Record<Option<Vec<u8>>>),
    Advance(Duration),
}

type Place = (TopicPartition, i64);

pub(super) struct Run {
    context: Arc<Context>,
    script: Script,
    journal: Arc<Journal>,
    views: BTreeMap<TopicPartition, Arc<View>>,
    stores: Vec<Arc<Stores>>,
    running: JoinSet<()>,
}

impl Run {
    pub fn start(mut spec: Spec, config: &Config, acts: &[Act]) -> Result<Self, Error> {
        let mut sides = spec.check(true)?;
        for act in acts {
            if let (Some(matcher), Act::Send(record)) = (&spec.matcher, act) {
                if !matcher.matches(record.topic()) {
                    return Err(Error::config(format!(
                        "the pattern does not match {}; name the topic with `Record::with_topic`",
                        record.topic()
                    )));
                }
                sides.insert(record.topic().into(), spec.sides_of(record.topic())?);
            }
        }
        spec.source.topics = sides.keys().cloned().collect();
        if spec.keeps_key_order {
            spec.add_blocked_store();
        }
        // A journal has nothing to abort, and commits by the clock would only slow a test down.
        spec.exactly_once = false;
        let script = Script::new(spec.source.tables.iter().map(|table| table.topic().clone()));
        let mut partitions = BTreeSet::new();
        for act in acts {
            match act {
                Act::Send(record) => drop(partitions.insert(partition_of(&spec, record))),
                Act::Row(row) if !script.is_table(row.topic()) => {
                    return Err(Error::config(format!("no `lookup` has the table {}", row.topic())));
                }
                _ => {}
            }
        }

        let changelogs =
            Changelogs { layouts: Mutex::new(layouts(&spec).into_iter().map(Arc::new).collect()), guard: None };
        let together = |partition: &TopicPartition| match changelogs.of(&partition.topic) {
            Some(layout) => {
                layout.sources.iter().map(|it| TopicPartition::new(it.clone(), partition.partition)).collect()
            }
            None => vec![partition.clone()],
        };
        partitions.extend(
            spec.source.topics.first().filter(|_| spec.has_state()).map(|it| TopicPartition::new(it.clone(), 0)),
        );
        let tasks: BTreeSet<Vec<_>> = partitions.iter().map(together).collect();

        let journal = Arc::new(Journal::new(&script, spec.redact_errors));
        let parts = Parts {
            registry: registry(config)?,
            budget: Budget::new(config.settings().buffer_bytes),
            logs: Box::new(script.clone()),
            sink: journal.clone(),
            changelogs,
        };
        let sources = sources(sides);
        let consumed = Arc::new(watch::Sender::new(Consumed { sources: sources.clone(), ..Consumed::default() }));
        let context = Arc::new(runtime::context(spec, consumed, config, parts));
        let mut run =
            Self { context, script, journal, views: BTreeMap::new(), stores: Vec::new(), running: JoinSet::new() };

        for partitions in tasks {
            let feeds = partitions.into_iter().map(|it| opened(start(&run.context.spec, acts, &it), it)).collect();
            let (views, task) = partition::open(&run.context, &sources, feeds);
            run.stores.extend(views[0].stores.clone());
            run.views.extend(views.into_iter().map(|view| (view.partition().clone(), view)));
            run.running.spawn(task);
        }
        Ok(run)
    }

    /// Also gives the first panic of the pipeline's code.
    pub async fn play(self, acts: &[Act], patience: Duration) -> (Report, Option<String>) {
        let context = &self.context;
        let mut places = Vec::new();
        tokio::select! {
            biased;
            _ = timeout(patience, self.act(acts, &mut places)) => {}
            () = context.committer.keep_committing(|| self.outboxes()) => {}
            () = context.throttle.keep_time() => {}
            () = partition::keep_loading(context) => {}
        }
        let sent = acts.iter().filter(|act| matches!(act, Act::Send(_))).count();
        let mut outcomes: Vec<_> = places.iter().map(|place| self.outcome(place)).collect();
        outcomes.resize(sent, Outcome::Waiting);
        let timers = self.journal.timers.lock().clone();
        let report = Report { outcomes, output: self.journal.take_output(), timers, stores: self.stores.clone() };
        (report, self.views.values().find_map(|view| view.first_panic.get()).cloned())
    }

    async fn act(&self, acts: &[Act], places: &mut Vec<Place>) {
        for act in acts {
            match act {
                Act::Send(record) => {
                    let partition = partition_of(&self.context.spec, record);
                    let offset = self.script.append(&partition, record);
                    places.push((partition, offset));
                }
                Act::Row(row) => {
                    self.until_settled(places).await;
                    self.script.append(&TopicPartition::new(row.topic(), 0), row);
                    self.script.until_rows_taken().await;
                }
                Act::Advance(time) => {
                    self.until_quiet(places).await;
                    let env = &self.context.env;
                    let start = env.now_ms();
                    let leaps = time.as_secs().clamp(1, LEAPS.into()) as u32;
                    for leap in 1..=leaps {
                        env.stop_clock_at(start + (*time * leap / leaps).as_millis() as i64);
                        self.until_quiet(places).await;
                    }
                }
            }
        }
        self.until_settled(places).await;
        while self.views.values().any(|view| view.keys.as_ref().is_some_and(|keys| keys.is_busy())) {
            sleep(TICK).await;
        }
        self.until_quiet(places).await;
    }

    /// Waits for the records so far, and for the timers that are due.
    async fn until_quiet(&self, places: &[Place]) {
        self.until_settled(places).await;
        let mut is_due = self.stores.iter().any(|stores| stores.needs_clock());
        while is_due || self.stores.iter().any(|stores| !stores.is_restored()) {
            let fired = self.journal.timers.lock().len();
            // A value's age counts from its checkpoint.
            self.context.committer.insist(&self.outboxes()).await;
            sleep(TICK + TICK / 8).await;
            is_due = fired < self.journal.timers.lock().len() || self.stores.iter().any(|it| !it.due(1).is_empty());
        }
    }

    async fn until_settled(&self, places: &[Place]) {
        // `offsets_from` may pass over records, which then never settle.
        let recount_after =
            self.context.spec.offsets_from.as_ref().map_or(crate::LONGEST_WAIT, |_| Duration::from_secs(1));
        loop {
            let wanted = places.iter().filter(|place| !self.is_passed(place)).count();
            if timeout(recount_after, self.journal.until_settled(wanted)).await.is_ok() {
                return;
            }
        }
    }

    fn is_passed(&self, (partition, offset): &Place) -> bool {
        self.views[partition].outbox.start() > *offset
    }

    fn outcome(&self, place @ (partition, offset): &Place) -> Outcome {
        let is_on_it = |hold: &Hold| hold.offset == Some(*offset);
        let held =
            || self.views[partition].holds.snapshot().into_iter().find(is_on_it).map(|it| Outcome::Held(it.reason));
        let passed = self.is_passed(place).then_some(Outcome::Passed);
        self.journal.outcome(place).or_else(held).or(passed).unwrap_or(Outcome::Waiting)
    }

    fn outboxes(&self) -> Vec<Arc<Outbox>> {
        self.views.values().map(|view| view.outbox.clone()).collect()
    }
}

fn sources(sides: SideTopics) -> Sources {
    let source = |(name, topics): (Arc<str>, klamm_dlq::Topics)| {
        let destinations = topics.all().map(Destination::detached).collect();
        (name.clone(), Arc::new(SourceTopic { name, topics, destinations, first_added: 0 }))
    };
    sides.into_iter().map(source).collect()
}

fn layouts(spec: &Spec) -> Vec<Layout> {
    let Source { group, topics, stores, .. } = &spec.source;
    let layout = |sources: &[Arc<str>]| {
        let site = |name: &str| Site {
            destination: Destination::detached(&changelog_name(&sources[0], group, name)),
            id: Uuid::nil(),
        };
        Layout {
            sources: sources.to_vec(),
            partitions: 0,
            sites: stores.iter().map(|store| site(&store.rules.name)).collect(),
            deferred: spec.keeps_key_order.then(|| Destination::detached(&deferred_name(&sources[0], group))),
        }
    };
    topics.chunks(if spec.shares_state() { topics.len() } else { 1 }).filter(|_| spec.has_state()).map(layout).collect()
}

fn partition_of(spec: &Spec, record: &Record<Option<Vec<u8>>>) -> TopicPartition {
    let topics = &spec.source.topics;
    let topic = topics.iter().find(|topic| ***topic == *record.topic()).unwrap_or(&topics[0]);
    TopicPartition::new(topic.clone(), record.partition())
}

/// The offset at which `start_at` has a partition start.
fn start(spec: &Spec, acts: &[Act], partition: &TopicPartition) -> i64 {
    let sent = acts.iter().filter_map(|act| if let Act::Send(record) = act { Some(record) } else { None });
    let own = sent.filter(|record| partition_of(spec, record) == *partition);
    own.take_while(|record| spec.start_at.is_some_and(|time| record.timestamp() < time)).count() as i64
}

fn opened(start: i64, partition: TopicPartition) -> Opened {
    let source = partition.topic.clone();
    let assigned = Assigned {
        partition,
        topic_id: Uuid::nil(),
        role: Role::Source,
        source,
        retry_topic_id: None,
        tenure: 0,
        claim: None,
    };
    Opened { assigned, start: Position::at(start), committed: None, end: 0, is_restart: false }
}
