//! Runs a pipeline in a test, with no broker.
//!
//! To test a handler alone, build its [`Record`] with [`Record::new`]. To test against a broker, use the `klamm-testkit` crate.

mod journal;
mod registry;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::join_all;
use klamm_client::batch::{BatchBuilder, BatchHeader, Compression, RawBatch};
use klamm_client::budget::Budget;
use klamm_client::env::Env;
use klamm_client::partition::{Position, TopicPartition};
use tokio::task::JoinSet;

pub(crate) use self::journal::Journal;
use crate::exec::panics;
use crate::lane::{Charter, Lane, Quarantine, Role, Scripted, Supply};
use crate::runtime::{Backend, Runtime, SourceTopic};
use crate::throttle::Throttle;
use crate::{Config, Error, Hold, Pipeline, Record};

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

/// What a [`Driver`] saw.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// One for each record, in the order sent.
    pub outcomes: Vec<Outcome>,
    /// What `produce` or `route` wrote, in order, with topic, key and headers. `None` is a tombstone.
    pub output: Vec<Record<Option<Vec<u8>>>>,
}

/// What became of one record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its ending succeeded.
    Handled,
    /// A filter or the decoder dropped it.
    Dropped,
    /// It became a dead letter.
    #[non_exhaustive]
    DeadLettered {
        /// Its `dlq.reason`.
        reason: &'static str,
        /// The start of its error.
        error: String,
    },
    /// It went to the parking lot, from where a driver does not bring it back.
    Parked,
    /// Its partition was held on it, for this reason, when the driver's patience ended.
    Held(crate::HoldReason),
    /// It was waiting behind another record, or in a call, when the driver's patience ended.
    Waiting,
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
    pub fn send(mut self, Record { value, meta }: Record<impl AsRef<[u8]>>) -> Self {
        self.records.push(Record { value: Some(value.as_ref().to_vec()), meta });
        self
    }

    /// Adds a record whose value is null.
    pub fn send_tombstone(mut self, Record { meta, .. }: Record<()>) -> Self {
        self.records.push(Record { value: None, meta });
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
        panics::guard_hook();
        let journal = Arc::new(Journal::default());
        let runtime = offline_runtime(self.pipeline, self.schemas, self.seed, journal.clone())?;

        let (mut logs, topics) = (BTreeMap::<TopicPartition, Vec<Scripted>>::new(), &runtime.spec.source.topics);
        let mut places = Vec::new();
        for record in &self.records {
            let topic = topics.iter().find(|topic| ***topic == *record.topic()).unwrap_or(&topics[0]);
            let partition = TopicPartition::new(topic.clone(), record.partition());
            let log = logs.entry(partition.clone()).or_default();
            places.push((partition, log.len() as i64));
            let batch = batch_of(record, log.len() as i64);
            log.push(Scripted { batch, redrives: record.redrives(), attempt: record.attempt() });
        }

        let (mut lanes, mut tasks) = (BTreeMap::new(), JoinSet::new());
        for (partition, log) in logs {
            let lane = lane(&runtime, &partition, log.len() as i64);
            tasks.spawn(lane.clone().run(Supply::script(log)));
            lanes.insert(partition, lane);
        }
        let settled = join_all(lanes.values().map(|lane| journal.until_settled(lane)));
        tokio::select! {
            biased;
            _ = tokio::time::timeout(self.patience, settled) => {}
            () = runtime.throttle.keep_time() => {}
        }

        if let Some(panic) = journal.first_panic().filter(|_| !self.expects_panics) {
            panic!("the pipeline's code panicked at {panic}\nIf the test means it to, call `Driver::expect_panics`.");
        }
        let outcome = |(partition, offset): &(TopicPartition, i64)| {
            let is_on_it = |hold: &Hold| hold.offset == Some(*offset);
            let held =
                || lanes[partition].holds.snapshot().into_iter().find(is_on_it).map(|it| Outcome::Held(it.reason));
            journal.outcome(partition, *offset).or_else(held).unwrap_or(Outcome::Waiting)
        };
        Ok(Report { outcomes: places.iter().map(outcome).collect(), output: journal.output() })
    }

    fn schema(mut self, id: u32, kind: &str, schema: &str) -> Self {
        self.schemas.insert(id, serde_json::json!({ "schemaType": kind, "schema": schema }));
        self
    }
}

/// A runtime that writes to `journal`, and whose registry knows only `schemas`.
pub(crate) fn offline_runtime(
    Pipeline(spec): Pipeline,
    schemas: BTreeMap<u32, serde_json::Value>,
    seed: u64,
    journal: Arc<Journal>,
) -> Result<Arc<Runtime>, Error> {
    let no_network = Arc::new(|_: &str, _| Box::pin(async { Err(io::ErrorKind::Unsupported.into()) }) as _);
    let env = Env::simulated(seed, no_network, registry::serve(schemas));
    let config = Config::new("driver:1").schema_registry("http://driver").with_env(env.clone());
    let settings = config.settings();
    Ok(Arc::new(Runtime {
        sides: spec.check(true)?,
        budget: Budget::new(settings.buffer_bytes),
        throttle: Arc::new(Throttle::new(&env, spec.rate_limit)),
        registry: crate::runtime::registry(&config)?,
        commit_interval: settings.commit_interval,
        backend: Backend::Journal(journal),
        env,
        spec,
    }))
}

fn batch_of(record: &Record<Option<Vec<u8>>>, base_offset: i64) -> RawBatch {
    let (mut builder, raw) = (BatchBuilder::new(), record.meta.raw());
    builder.push(raw.timestamp, raw.key, record.as_deref(), raw.headers);
    let batch = builder.finish(Compression::None);
    let header = BatchHeader { base_offset, ..batch.header() };
    batch.with_header(header)
}

pub(crate) fn lane(runtime: &Arc<Runtime>, partition: &TopicPartition, end: i64) -> Arc<Lane> {
    let (name, topics) = (partition.topic.clone(), runtime.sides[&partition.topic].clone());
    let source = Arc::new(SourceTopic { name, topics, destinations: Vec::new(), first_added: 0 });
    let charter =
        Charter { partition: partition.clone(), topic_id: uuid::Uuid::nil(), role: Role::Source, source, tenure: 0 };
    Arc::new(Lane::new(runtime.clone(), charter, Position::at(0), end, Quarantine::default()))
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("pipeline", &self.pipeline).field("records", &self.records.len()).finish()
    }
}
