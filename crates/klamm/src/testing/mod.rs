//! Runs a pipeline in a test, with no broker.
//!
//! To test a handler alone, build its [`Record`] with [`Record::new`]. To test against a broker, use the `klamm-testkit` crate.

mod journal;
mod outcome;
mod registry;
mod script;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use klamm_client::budget::Budget;
use klamm_client::env::Env;
use klamm_client::partition::{Position, TopicPartition};
use klamm_client::produce::Destination;
use tokio::task::JoinSet;

use self::journal::Journal;
pub use self::outcome::{Outcome, Report};
use self::script::Script;
use crate::assignment::{Assigned, Role, SourceTopic};
use crate::partition::{self, Context, Opened};
use crate::{Config, Error, Hold, Pipeline, Record, runtime};

/// Gives records to a pipeline's real decoder, steps, policies and throttle, and tells what became of each.
///
/// Under `#[tokio::test(start_paused = true)]`, back-offs take no real time.
///
/// ```
/// use klamm::prelude::*;
/// use klamm::testing::{Driver, Outcome};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), klamm::Error> {
/// let pipeline = Pipeline::group("billing")
///     .consume("amounts", json::<i64>())
///     .filter(|amount| **amount != 0)
///     .for_each(async |_| Ok(()));
///
/// let report = Driver::new(pipeline).send(Record::new("12")).send(Record::new("0")).send(Record::new("{")).run().await?;
/// assert_eq!(report.outcomes[..2], [Outcome::Handled, Outcome::Dropped]);
/// assert!(matches!(report.outcomes[2], Outcome::DeadLettered { reason: "undecodable", .. }));
/// # Ok(()) }
/// ```
#[must_use = "a driver does nothing until it is run"]
pub struct Driver {
    pipeline: Pipeline,
    records: Vec<Record<Option<Vec<u8>>>>,
    schemas: BTreeMap<u32, serde_json::Value>,
    patience: Duration,
    seed: u64,
    expects_panics: bool,
}

impl Driver {
    /// A driver for this pipeline.
    pub fn new(pipeline: Pipeline) -> Self {
        let patience = Duration::from_secs(3600);
        Self { pipeline, records: Vec::new(), schemas: BTreeMap::new(), patience, seed: 0, expects_panics: false }
    }

    /// Adds a record. If the pipeline does not consume its topic, it goes to the first one that it does.
    ///
    /// Each partition's records get the offsets 0, 1, 2 and so on. The pipeline sees all else as it was set,
    /// [`with_redrives`](Record::with_redrives) and [`with_attempt`](Record::with_attempt) too.
    pub fn send(mut self, record: Record<impl AsRef<[u8]>>) -> Self {
        self.records.push(Record::from_parts(Some((*record).as_ref().to_vec()), record.meta.clone()));
        self
    }

    /// Adds a record whose value is null.
    pub fn send_tombstone(mut self, record: Record<()>) -> Self {
        self.records.push(Record::from_parts(None, record.meta));
        self
    }

    /// Makes the driver's registry know an Avro schema, under this id.
    pub fn avro_schema(self, id: u32, schema: &str) -> Self {
        self.schema(id, "AVRO", schema)
    }

    /// Makes the driver's registry know a JSON Schema, under this id.
    pub fn json_schema(self, id: u32, schema: &str) -> Self {
        self.schema(id, "JSON", schema)
    }

    /// Makes the driver's registry know a Protobuf file, under this id.
    pub fn protobuf_schema(self, id: u32, schema: &str) -> Self {
        self.schema(id, "PROTOBUF", schema)
    }

    /// How long to wait for every record to settle; by default an hour.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Seeds the jitter of back-offs.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Reports a panic of the pipeline's code as its record's outcome, where it would otherwise fail the test.
    pub fn expect_panics(self) -> Self {
        Self { expects_panics: true, ..self }
    }

    /// Runs until every record has settled, or its patience ends. It refuses the same options as a real start does.
    ///
    /// # Panics
    ///
    /// If the pipeline's code did, as a failed `assert_eq!` in a handler does, unless that is
    /// [expected](Self::expect_panics).
    pub async fn run(self) -> Result<Report, Error> {
        let Pipeline(mut spec) = self.pipeline;
        // A journal has nothing to abort, and commits by the clock would only slow a test down.
        spec.exactly_once = false;
        let recount_after = if spec.offsets_from.is_some() { Duration::from_secs(1) } else { self.patience };
        let sides = spec.check(true)?;
        let mut script = Script::default();
        let mut places = Vec::new();
        for record in &self.records {
            let topics = &spec.source.topics;
            let topic = topics.iter().find(|topic| ***topic == *record.topic()).unwrap_or(&topics[0]);
            let partition = TopicPartition::new(topic.clone(), record.partition());
            let offset = script.append(&partition, record);
            places.push((partition, offset));
        }

        let no_network = Arc::new(|_: &str, _| Box::pin(async { Err(io::ErrorKind::Unsupported.into()) }) as _);
        let env = Env::simulated(self.seed, no_network, registry::serve(self.schemas));
        let config = Config::new("driver:1").schema_registry("http://driver").with_env(env);
        let config = config.set("auto.commit.interval.ms", i32::MAX)?;
        let budget = Budget::new(config.settings().buffer_bytes);
        let journal = Arc::new(Journal::new(spec.redact_errors));
        let partitions = script.partitions();
        let registry = runtime::registry(&config)?;
        let context =
            Arc::new(runtime::context(spec, sides, &config, registry, budget, Box::new(script), journal.clone()));
        let mut tasks = JoinSet::new();
        let mut views = BTreeMap::new();
        for partition in partitions {
            let (opened, task) = open(&context, partition);
            views.extend(opened.into_iter().map(|view| (view.partition().clone(), view)));
            tasks.spawn(task);
        }
        // `offsets_from` may pass over records, which then never settle.
        let is_passed = |(partition, offset): &(TopicPartition, i64)| views[partition].outbox.start() > *offset;
        let settled = async {
            loop {
                let wanted = places.iter().filter(|place| !is_passed(place)).count();
                if tokio::time::timeout(recount_after, journal.until_settled(wanted)).await.is_ok() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            _ = tokio::time::timeout(self.patience, settled) => {}
            () = context.committer.keep_committing(|| views.values().map(|view| view.outbox.clone()).collect()) => {}
            () = context.throttle.keep_time() => {}
        }

        if let Some(panic) = views.values().find_map(|view| view.first_panic.get()).filter(|_| !self.expects_panics) {
            panic!("the pipeline's code panicked at {panic}\nIf the test means it to, call `Driver::expect_panics`.");
        }
        let outcome = |place @ (partition, offset): &(TopicPartition, i64)| {
            let is_on_it = |hold: &Hold| hold.offset == Some(*offset);
            let held =
                || views[partition].holds.snapshot().into_iter().find(is_on_it).map(|it| Outcome::Held(it.reason));
            journal
                .outcome(place)
                .or_else(held)
                .or(is_passed(place).then_some(Outcome::Passed))
                .unwrap_or(Outcome::Waiting)
        };
        Ok(Report { outcomes: places.iter().map(outcome).collect(), output: journal.take_output() })
    }

    fn schema(mut self, id: u32, kind: &str, schema: &str) -> Self {
        self.schemas.insert(id, serde_json::json!({ "schemaType": kind, "schema": schema }));
        self
    }
}

fn open(
    context: &Arc<Context>,
    partition: TopicPartition,
) -> (Vec<Arc<partition::View>>, impl Future<Output = ()> + use<>) {
    let topics = context.sides[&partition.topic].clone();
    let destinations = topics.all().map(Destination::detached).collect();
    let source = Arc::new(SourceTopic { name: partition.topic.clone(), topics, destinations, first_added: 0 });
    let assigned = Assigned { partition, topic_id: uuid::Uuid::nil(), role: Role::Source, tenure: 0, claim: None };
    partition::open(
        context,
        &source,
        None,
        vec![Opened { assigned, start: Position::at(0), committed: None, end: 0, is_restart: false }],
    )
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("pipeline", &self.pipeline).field("records", &self.records.len()).finish()
    }
}
