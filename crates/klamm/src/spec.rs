//! Everything that a user said about a pipeline, and the checks on it that need no broker.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use klamm_dlq::stores::{BLOCKED, Block, OWN_PREFIX, changelog_name, check_store_name, deferred_name};
use klamm_dlq::{Mode, Topics, check_name};
use klamm_schema::Unavailable;

use crate::matcher::Matcher;
use crate::policy::Policy;
use crate::state::{AnyTable, Rules, StoreSpec};
use crate::steps::{Executor, RawFilter, Wiring};
use crate::{Error, Failure, FailureKind, Store};

/// Each call at once has a copy of the decoder and the steps, in each partition.
const MAX_CALLS_PER_PARTITION: usize = 10_000;
/// Each commit names them all.
const MAX_STORES: usize = 16;
/// One call a day. A slower rate is a mistake.
const SLOWEST_RATE: f64 = 1.0 / 86_400.0;

#[derive(Default)]
pub(crate) struct Source {
    pub group: String,
    /// None with a pattern.
    pub topics: Vec<Arc<str>>,
    pub pattern: Option<String>,
    pub raw_filters: Vec<RawFilter>,
    pub needs_registry: bool,
    /// Why the decoder or the encoder cannot work as it was set up.
    pub refusal: Option<Unavailable>,
    /// In the order of their steps.
    pub stores: Vec<StoreSpec>,
    pub tables: Vec<Arc<dyn AnyTable>>,
}

impl Source {
    /// The first refusal stands.
    pub fn refuse(&mut self, refusal: Option<Unavailable>) {
        self.refusal = self.refusal.take().or(refusal);
    }

    fn check_stores(&self) -> Result<(), String> {
        for (index, StoreSpec { rules: Rules { name, expiry, .. }, .. }) in self.stores.iter().enumerate() {
            check_store_name(name)?;
            if name.starts_with(OWN_PREFIX) {
                return Err(format!("{name} cannot name a store, since klamm's own start with {OWN_PREFIX}"));
            } else if self.stores[..index].iter().any(|other| other.rules.name == *name) {
                return Err(format!("two steps have the store {name}; each needs one of its own"));
            } else if expiry.is_some_and(|time| time.as_millis() == 0) {
                return Err(format!("the store {name} would keep nothing; give it at least a millisecond"));
            }
        }
        Ok(())
    }

    pub fn describe(&self, mut out: fmt::DebugStruct<'_, '_>) -> fmt::Result {
        out.field("group", &self.group)
            .field("topics", &self.topics)
            .field("pattern", &self.pattern)
            .finish_non_exhaustive()
    }
}

type BuildExecutor = Box<dyn Fn(&Wiring) -> Box<dyn Executor> + Send + Sync>;
type Classify = Box<dyn Fn(&(dyn StdError + 'static)) -> Option<FailureKind> + Send + Sync>;

pub(crate) type OffsetsFrom =
    Box<dyn Fn(String, i32) -> BoxFuture<'static, Result<Option<i64>, Failure>> + Send + Sync>;

pub(crate) struct Spec {
    pub source: Source,
    /// Made of the source's pattern by [`check`](Self::check).
    pub matcher: Option<Matcher>,
    /// Where a source partition with no commit starts, in milliseconds since 1970.
    pub start_at: Option<i64>,
    pub runs_to_end: bool,
    pub executor: BuildExecutor,
    pub batch: Option<(usize, Duration)>,
    /// Whether it ends in `produce` or `route`, and the topic of the former.
    pub has_output: bool,
    pub output_topic: Option<String>,
    pub output_to_source: bool,
    pub keeps_timestamps: bool,
    pub exactly_once: bool,
    pub keeps_key_order: bool,
    /// In one partition.
    pub max_blocked_keys: usize,
    pub offsets_from: Option<OffsetsFrom>,
    pub policy: Policy,
    pub classify: Option<Classify>,
    pub timeout: Duration,
    pub rate_limit: Option<f64>,
    pub calls_per_partition: usize,
    pub quarantine_crashes: bool,
    pub redact_errors: bool,
    pub shutdown_timeout: Duration,
    #[cfg(feature = "serve-metrics")]
    pub metrics_address: Option<std::net::SocketAddr>,
}

/// The dead-letter topics of each source topic.
pub(crate) type SideTopics = BTreeMap<Arc<str>, Topics>;

impl Spec {
    pub fn new(source: Source, executor: BuildExecutor) -> Self {
        Self {
            exactly_once: !source.stores.is_empty(),
            source,
            matcher: None,
            start_at: None,
            runs_to_end: false,
            executor,
            batch: None,
            has_output: false,
            output_topic: None,
            output_to_source: false,
            keeps_timestamps: false,
            keeps_key_order: false,
            max_blocked_keys: 100_000,
            offsets_from: None,
            policy: Policy::default(),
            classify: None,
            timeout: Duration::from_secs(30),
            rate_limit: None,
            calls_per_partition: 1,
            quarantine_crashes: false,
            redact_errors: false,
            // Kubernetes kills a pod 30 s after it asked it to stop.
            shutdown_timeout: Duration::from_secs(25),
            #[cfg(feature = "serve-metrics")]
            metrics_address: None,
        }
    }

    /// Refuses options that cannot work, and names the dead-letter topics.
    pub fn check(&mut self, has_registry: bool) -> Result<SideTopics, Error> {
        if let Some(refusal) = &self.source.refusal {
            return Err(Error::config(refusal));
        }
        self.source.check_stores().map_err(Error::config)?;
        let refusals = [
            (self.source.group.is_empty(), "the group's name is empty"),
            (self.source.topics.is_empty() && self.source.pattern.is_none(), "`consume` was given no topic"),
            (
                self.source.pattern.is_some() && self.has_state(),
                "a pattern and state exclude each other, since a store is named for its topics and needs the same partitions in each; list them",
            ),
            (
                self.source.needs_registry && !has_registry,
                "this format needs a schema registry: set SCHEMA_REGISTRY_URL, or call `Config::schema_registry`",
            ),
            (self.batch.is_some_and(|(max, _)| max == 0), "`batch` needs a size of at least 1"),
            (
                !(1..=MAX_CALLS_PER_PARTITION).contains(&self.calls_per_partition),
                "`ordered_by_key` takes from 1 to 10,000 calls",
            ),
            (
                self.batch.is_some() && self.calls_per_partition > 1,
                "`batch` and `ordered_by_key` exclude each other, since a batch holds records of many keys in order",
            ),
            (
                self.rate_limit.is_some_and(|rate| rate.is_nan() || rate < SLOWEST_RATE),
                "`rate_limit` needs at least one call a day; to stop calls, use `Handle::pause`",
            ),
            (
                self.policy.dead_letters.expiry.is_some_and(|age| age.as_secs() == 0),
                "`expire_after` needs at least a second",
            ),
            (
                self.offsets_from.is_some() && self.calls_per_partition > 1,
                "`offsets_from` and `ordered_by_key` exclude each other, since one offset cannot say which keys are done",
            ),
            (
                self.offsets_from.is_some() && self.has_output,
                "`offsets_from` is for a handler that stores offsets; with `produce` or `route`, use `exactly_once`",
            ),
            (
                self.offsets_from.is_some() && !self.policy.parking_lot.is_empty(),
                "`offsets_from` and `parking_lot` exclude each other, since a parked record would look like a repeat",
            ),
            (
                self.offsets_from.is_some() && self.has_state(),
                "`offsets_from` and state exclude each other, since a store cannot start at another offset than its own",
            ),
            (
                self.offsets_from.is_some() && self.keeps_key_order,
                "`offsets_from` and `keep_key_order` exclude each other, since a deferred record would look like a repeat",
            ),
            (
                self.keeps_key_order && self.policy.dead_letters.mode != Mode::Replayable,
                "`keep_key_order` needs `DeadLetters::replayable`, since a key waits for the redrive of its letter",
            ),
            (
                self.keeps_key_order && self.policy.dead_letters.expiry.is_some(),
                "`keep_key_order` and `DeadLetters::expire_after` exclude each other, since a key would outwait its letter",
            ),
            (self.max_blocked_keys == 0, "`max_blocked_keys` needs at least 1"),
            (self.source.stores.len() > MAX_STORES, "a pipeline can have 16 stores"),
            (self.timeout.is_zero(), "`timeout` must be above zero"),
            (
                self.quarantine_crashes && self.policy.dead_letters.mode == Mode::Hold,
                "`quarantine_crashes` needs a dead letter queue, and `DeadLetters::hold` has none",
            ),
        ];
        if let Some((_, refusal)) = refusals.into_iter().find(|(refused, _)| *refused) {
            return Err(Error::config(refusal));
        }

        if let Some(pattern) = &self.source.pattern {
            let names = self.policy.dead_letters.names_for("{topic}", &self.source.group);
            self.matcher = Some(Matcher::new(pattern, &names).map_err(Error::config)?);
            // What is wrong for every topic is wrong for this one.
            self.sides_of("topic")?;
        }
        let mut sides = SideTopics::new();
        for source in &self.source.topics {
            let topics = self.sides_of(source)?;
            for name in topics.all() {
                if self.consumes(name) {
                    return Err(Error::config(format!(
                        "the pipeline consumes {name}, which holds its own dead or parked letters; that would loop"
                    )));
                }
                if is_side_topic(sides.values(), name) {
                    return Err(Error::config(format!(
                        "{name} would serve two source topics; put {{topic}} in the name given to `DeadLetters`"
                    )));
                }
            }
            sides.insert(source.clone(), topics);
        }
        match self.output_topic.as_ref().and_then(|topic| self.refuse_output(sides.values(), topic)) {
            Some(refusal) => Err(Error::config(refusal)),
            None => Ok(sides),
        }
    }

    /// Names one source's dead-letter topics.
    pub fn sides_of(&self, source: &str) -> Result<Topics, Error> {
        let Policy { dead_letters, parking_lot, .. } = &self.policy;
        let group = &self.source.group;
        let topics =
            Topics::derive(source, group, &dead_letters.names_for(source, group), dead_letters.mode, parking_lot)?;
        Ok(topics.expiring_after(dead_letters.expiry))
    }

    /// Why the pipeline must not write its output to `topic`, if it must not.
    pub fn refuse_output<'a>(&self, sides: impl Iterator<Item = &'a Topics> + Clone, topic: &str) -> Option<String> {
        if check_name(topic).is_err() {
            Some(format!(
                "{topic:?} cannot be an output topic: Kafka takes up to 249 letters, digits, '.', '_' and '-'"
            ))
        } else if is_side_topic(sides.clone(), topic) {
            Some(format!("output to {topic} is refused, since it holds the pipeline's own dead or parked letters"))
        } else if sides.into_iter().any(|sides| self.is_changelog(sides.source(), topic)) {
            Some(format!("output to {topic} is refused, since it holds the pipeline's own state"))
        } else if self.consumes(topic) && !self.output_to_source {
            Some(format!(
                "output to {topic}, which the pipeline consumes, would loop; `allow_output_to_source` allows it"
            ))
        } else {
            None
        }
    }

    /// Adds the store of blocked keys, after the checks on the steps' stores.
    pub fn add_blocked_store(&mut self) {
        self.exactly_once = true;
        self.source.stores.push(Store::new(BLOCKED, klamm_schema::json::<Block>()).into_spec());
    }

    pub fn has_blocked_store(&self) -> bool {
        self.source.stores.last().is_some_and(|store| *store.rules.name == *BLOCKED)
    }

    /// Whether a step has a store, which all sources then share.
    pub fn shares_state(&self) -> bool {
        self.source.stores.len() > usize::from(self.has_blocked_store())
    }

    /// Whether its partitions have stores.
    pub fn has_state(&self) -> bool {
        !self.source.stores.is_empty()
    }

    fn is_changelog(&self, source: &str, topic: &str) -> bool {
        let Source { group, stores, .. } = &self.source;
        let mut names = stores.iter().map(|store| &*store.rules.name).chain([BLOCKED]);
        deferred_name(source, group) == topic || names.any(|name| changelog_name(source, group, name) == topic)
    }

    fn consumes(&self, topic: &str) -> bool {
        self.source.topics.iter().any(|source| **source == *topic)
            || self.matcher.as_ref().is_some_and(|matcher| matcher.matches(topic))
    }
}

fn is_side_topic<'a>(sides: impl Iterator<Item = &'a Topics>, topic: &str) -> bool {
    sides.flat_map(Topics::all).any(|name| name == topic)
}
