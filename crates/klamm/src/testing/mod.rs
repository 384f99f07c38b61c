//! Runs a pipeline in a test, with no broker.
//!
//! To test a handler alone, build its [`Record`] with [`Record::new`]. To test against a broker, use the `klamm-testkit` crate.

mod journal;
mod outcome;
mod registry;
mod run;
mod script;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use klamm_client::env::Env;

pub use self::outcome::{Outcome, Report};
use self::run::{Act, Run};
use crate::{Config, Error, LONGEST_WAIT, Moment, Pipeline, Record};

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
    acts: Vec<Act>,
    clock: i64,
    schemas: BTreeMap<u32, serde_json::Value>,
    patience: Duration,
    seed: u64,
    expects_panics: bool,
}

impl Driver {
    /// A driver for this pipeline.
    pub fn new(pipeline: Pipeline) -> Self {
        let patience = Duration::from_secs(3600);
        Self {
            pipeline,
            acts: Vec::new(),
            clock: SystemTime::now().millis(),
            schemas: BTreeMap::new(),
            patience,
            seed: 0,
            expects_panics: false,
        }
    }

    /// Adds a record. If the pipeline does not consume its topic, it goes to the first one that it does. A
    /// pattern must match it.
    ///
    /// Each partition's records get the offsets 0, 1, 2 and so on. The pipeline sees all else as it was set,
    /// [`with_redrives`](Record::with_redrives) and [`with_attempt`](Record::with_attempt) too.
    pub fn send(mut self, record: Record<impl AsRef<[u8]>>) -> Self {
        self.acts.push(Act::Send(Record::from_parts(Some((*record).as_ref().to_vec()), record.meta.clone())));
        self
    }

    /// Adds a record whose value is null.
    pub fn send_tombstone(mut self, record: Record<()>) -> Self {
        self.acts.push(Act::Send(Record::from_parts(None, record.meta)));
        self
    }

    /// Writes a row to the table of a [`lookup`](crate::Flow::lookup), once the records so far have settled.
    pub fn row(mut self, table: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.acts.push(Act::Row(Record::new(Some(value.as_ref().to_vec())).with_topic(table).with_key(key)));
        self
    }

    /// Sets the wall clock at the start, by default to now. It stands still unless it is [advanced](Self::advance).
    pub fn clock(self, time: impl Moment) -> Self {
        Self { clock: time.millis(), ..self }
    }

    /// Moves the wall clock on, once the records so far have settled. Timers fire, values expire and idle windows close.
    pub fn advance(mut self, time: Duration) -> Self {
        self.acts.push(Act::Advance(time.min(100 * LONGEST_WAIT)));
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
        let no_network = Arc::new(|_: &str, _| Box::pin(async { Err(io::ErrorKind::Unsupported.into()) }) as _);
        let env = Env::simulated(self.seed, no_network, registry::serve(self.schemas));
        env.stop_clock_at(self.clock);
        let config = Config::new("driver:1").schema_registry("http://driver").with_env(env);
        let config = config.set("auto.commit.interval.ms", i32::MAX)?;
        let (report, panic) = Run::start(self.pipeline.0, &config, &self.acts)?.play(&self.acts, self.patience).await;
        if let Some(panic) = panic.filter(|_| !self.expects_panics) {
            panic!("the pipeline's code panicked at {panic}\nIf the test means it to, call `Driver::expect_panics`.");
        }
        Ok(report)
    }

    fn schema(mut self, id: u32, kind: &str, schema: &str) -> Self {
        self.schemas.insert(id, serde_json::json!({ "schemaType": kind, "schema": schema }));
        self
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("pipeline", &self.pipeline).finish_non_exhaustive()
    }
}
