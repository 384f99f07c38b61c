//! From a pipeline and its configuration to a member of a group.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use klamm_client::admin::{Access, require};
use klamm_client::budget::Budget;
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::config::{OffsetReset, Settings};
use klamm_client::fetch::Fetcher;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::{Producer, Transactor, transactional_id};
use klamm_client::{engine, group};
use klamm_dlq::{Ledgers, Topics};
use klamm_schema::{Conventions, Registry, RegistryOptions};
use tokio::sync::Notify;
use tracing::Instrument;

use super::changelogs;
use super::control::{Control, Order};
use super::handle::Handle;
use super::kafka::{Kafka, KafkaLogs};
use super::supervisor::Supervisor;
use super::trimming::keep_trimming;
use crate::assignment::SourceTopic;
use crate::commit::{AtLeastOnce, Committer, ExactlyOnce, Sink};
use crate::observe::Monitor;
use crate::observe::pending::keep_measuring;
use crate::partition::{Changelogs, Context, Logs, SharedState, keep_loading};
use crate::policy::Outage;
use crate::spec::{SideTopics, Spec};
use crate::throttle::Throttle;
use crate::{Config, Error, ErrorKind, panics};

pub(crate) async fn start(mut spec: Spec, config: Config) -> Result<Handle, Error> {
    let registry = registry(&config)?;
    let mut sides = spec.check(registry.is_some())?;
    check_settings(&spec, config.settings())?;
    let config = changelogs::assign_together(&spec, config)?;
    let cluster = Cluster::connect(&config).await?;
    let group = spec.source.group.clone();
    let listed = cluster.all_topics().await?;
    changelogs::find_blocked(&mut spec, &listed)?;
    check_settings(&spec, config.settings())?;
    let budget = if spec.exactly_once { Budget::for_transactions } else { Budget::new }(config.settings().buffer_bytes);
    let fetcher = Fetcher::new(&cluster, &budget)?;
    let producer = Producer::new(&cluster, &budget)?;

    find_retired(&cluster, &spec, &listed, &mut sides).await;
    let mut sources = BTreeMap::new();
    for (name, topics) in &sides {
        sources.insert(name.clone(), Arc::new(prepare(&cluster, &producer, &group, name, topics).await?));
    }
    changelogs::check_tables(&cluster, &spec).await?;
    if let Some(topic) = &spec.output_topic {
        producer.topic(topic).await.map_err(|error| error.about("the output topic"))?;
        require(&cluster, topic, &[Access::Write]).await?;
    }
    let mut transactor = None;
    if spec.exactly_once {
        let id = transactional_id(config.settings(), &group, config.env().random());
        transactor = Some(Transactor::start(&producer, &id).await.map_err(|error| error.about("exactly_once"))?);
    } else if spec.has_output || sides.values().any(|topics| topics.dlq().is_some()) {
        producer.require_identity().await?;
    }
    let changelogs = changelogs::prepare(&cluster, &producer, &spec, &sides).await?;
    #[cfg(feature = "serve-metrics")]
    let server = spec.metrics_address.map(crate::observe::Server::at).transpose()?;
    let (member, events) = group::join(&cluster, &group, &spec.source.topics, group::Options::default()).await?;

    let ledgers = Ledgers::new(&cluster, &fetcher, &budget);
    let logs = KafkaLogs { cluster: cluster.clone(), fetcher, ledgers: ledgers.clone() };
    let (transactions, sink): (_, Arc<dyn Sink>) = match transactor {
        Some(transactor) => {
            let mut sink = ExactlyOnce::new(&cluster, &member, producer, transactor, &group);
            sink.guard = changelogs.guard.clone();
            (Some(sink.counts.clone()), Arc::new(sink))
        }
        None => (None, Arc::new(AtLeastOnce { cluster: cluster.clone(), member: member.clone(), producer })),
    };
    let context =
        Arc::new(context(spec, sides, &config, Parts { registry, budget, logs: Box::new(logs), sink, changelogs }));
    let control = Arc::new(Control::new(Monitor::new(&context, transactions)));
    #[cfg(feature = "serve-metrics")]
    if let Some(server) = server {
        server.add(&control.monitor);
        *control.server.lock() = Some(server);
    }
    let handle = Handle(control.clone());
    spawn_chores(&context, &handle, &cluster, &ledgers);

    let workers = tokio::runtime::Handle::current();
    let supervise = async move {
        let kafka = Kafka { cluster, member };
        let run = Supervisor::new(&context, &kafka, &control, &sources, workers).run(events);
        let result = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| {
            Err(Error::new(ErrorKind::Internal, format!("the supervisor panicked: {}", panics::message(&*panic))))
        });
        control.give(Order::Abort);
        for view in control.monitor.views() {
            view.outbox.void();
            control.monitor.retire(&view);
        }
        control.end(result);
    };
    config.env().spawn_io(supervise.instrument(tracing::info_span!("klamm", group)));
    Ok(handle)
}

fn check_settings(spec: &Spec, settings: &Settings) -> Result<(), Error> {
    match spec.exactly_once || spec.keeps_key_order {
        true if !settings.read_committed => Err(Error::config(
            "`exactly_once` would commit what others have aborted under isolation.level=read_uncommitted; remove that",
        )),
        false if settings.transactional_prefix.is_some() => Err(Error::config(
            "transactional.id is set, and the pipeline delivers at least once; call `exactly_once`, or remove the property",
        )),
        _ => Ok(()),
    }
}

/// What differs between a pipeline on Kafka and one in a test.
pub(crate) struct Parts {
    pub registry: Option<Registry>,
    pub budget: Budget,
    pub logs: Box<dyn Logs>,
    pub sink: Arc<dyn Sink>,
    pub changelogs: Changelogs,
}

/// What the partitions of a pipeline share.
pub(crate) fn context(spec: Spec, sides: SideTopics, config: &Config, parts: Parts) -> Context {
    let Parts { registry, budget, logs, sink, changelogs } = parts;
    panics::guard_hook();
    let env = config.env().clone();
    let settings = config.settings();
    let interval = if spec.exactly_once { settings.transaction_interval } else { settings.commit_interval };
    Context {
        sides,
        budget,
        registry,
        throttle: Arc::new(Throttle::new(&env, spec.rate_limit)),
        outage: Outage::default(),
        logs,
        committer: Committer::new(sink, interval, &spec.source.group, &env),
        state: SharedState::new(changelogs, spec.source.tables.iter().map(|table| &**table.topic()), settings),
        restart_wanted: Notify::new(),
        spec,
        env,
    }
}

/// This task is also how the supervisor learns that the user's runtime has shut down.
fn spawn_chores(context: &Arc<Context>, handle: &Handle, cluster: &Cluster, ledgers: &Ledgers) {
    let monitor = &handle.0.monitor;
    let chores = FuturesUnordered::new();
    for topics in context.sides.values() {
        chores.push(keep_measuring(monitor.clone(), cluster.clone(), ledgers.clone(), topics.clone()).boxed());
        chores.push(keep_trimming(monitor.clone(), ledgers.clone(), topics.clone()).boxed());
    }
    if !context.spec.source.tables.is_empty() {
        let context = context.clone();
        chores.push(async move { keep_loading(&context).await }.boxed());
    }
    let throttle = context.throttle.clone();
    let abort = handle.abort_on_drop();
    let handle = handle.clone();
    tokio::spawn(async move {
        let _abort = abort;
        tokio::select! {
            biased;
            () = throttle.keep_time() => {}
            _ = chores.count() => {}
            _ = handle.join() => {}
        }
    });
}

pub(crate) fn registry(config: &Config) -> Result<Option<Registry>, Error> {
    let Some(it) = config.registry()? else { return Ok(None) };
    let options =
        RegistryOptions { urls: it.urls, basic: it.basic, bearer: it.bearer, tls: it.tls, http: config.env().http() };
    let conventions =
        Conventions { headers: it.headers, key_strategy: it.key_strategy, value_strategy: it.value_strategy };
    Registry::with(options, conventions).map(Some).map_err(Error::config)
}

/// Adds the parked topics of delays that the parking lot once had, so that their records are not stranded.
async fn find_retired(cluster: &Cluster, spec: &Spec, listed: &[Arc<Topic>], sides: &mut SideTopics) {
    let group = &spec.source.group;
    for topic in listed.iter().filter(|topic| !spec.source.topics.contains(&topic.name)) {
        let retired = sides.values_mut().find_map(|topics| Some((topics.retired_delay(&topic.name)?, topics)));
        let Some((delay, topics)) = retired else { continue };
        match require(cluster, &topic.name, &[Access::Read, Access::Write]).await {
            Ok(()) => topics.add_retired(delay, &topic.name),
            Err(error) => tracing::error!(group, %error, "the parked topic of an earlier delay cannot be drained"),
        }
    }
}

/// Creates and checks one source's dead-letter topics.
async fn prepare(
    cluster: &Cluster,
    producer: &Producer,
    group: &str,
    name: &Arc<str>,
    topics: &Topics,
) -> Result<SourceTopic, Error> {
    let mut first_added = cluster.topic(name).await?.partitions.len() as i32;
    require(cluster, name, &[Access::Read]).await?;
    let mut warnings = klamm_dlq::prepare(cluster, topics).await?;
    let is_read = |side: &&str| Some(*side) != topics.dlq();
    let read: Vec<&str> = topics.all().filter(is_read).chain([&**name]).collect();
    warnings.extend(engine::admit(cluster, &read).await?);
    for warning in warnings {
        tracing::warn!(group, "{warning}");
    }
    let mut destinations = Vec::new();
    for side in topics.all() {
        require(cluster, side, if is_read(&side) { &[Access::Read, Access::Write] } else { &[Access::Write] }).await?;
        destinations.push(producer.topic(side).await?);
    }
    if cluster.settings().offset_reset == OffsetReset::Latest {
        let partitions: Vec<_> = (0..first_added).map(|number| TopicPartition::new(name.clone(), number)).collect();
        if group::committed_offsets(cluster, group, &partitions).await?.iter().any(Option::is_some) {
            first_added = 0;
        }
    }
    Ok(SourceTopic { name: name.clone(), topics: topics.clone(), destinations, first_added })
}
