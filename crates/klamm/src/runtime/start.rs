//! From a pipeline and its configuration to a member of a group.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use klamm_client::admin::{Access, require};
use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::config::OffsetReset;
use klamm_client::fetch::Fetcher;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::Producer;
use klamm_client::{engine, group};
use klamm_dlq::{Ledgers, Topics};
use klamm_schema::{Conventions, Registry, RegistryOptions};
use tracing::Instrument;

use super::supervisor::Supervisor;
use super::{Backend, Board, Committer, Kafka, Order, Runtime, SourceTopic, trimming};
use crate::exec::panics;
use crate::pipeline::{SideTopics, Spec};
use crate::throttle::Throttle;
use crate::{Config, Error, ErrorKind, Handle, observe};

pub(crate) async fn start(spec: Spec, config: Config) -> Result<Handle, Error> {
    let registry = registry(&config)?;
    let mut sides = spec.check(registry.is_some())?;
    panics::guard_hook();
    let cluster = Cluster::connect(&config).await?;
    let (env, settings, group) = (config.env().clone(), config.settings(), spec.source.group.clone());
    let budget = Budget::new(settings.buffer_bytes);
    let (fetcher, producer) = (Fetcher::new(&cluster, &budget)?, Producer::new(&cluster, &budget)?);

    find_retired(&cluster, &spec, &mut sides).await;
    let mut sources = BTreeMap::new();
    for (name, topics) in &sides {
        sources.insert(name.clone(), Arc::new(prepare(&cluster, &producer, &group, name, topics).await?));
    }
    if let Some(topic) = &spec.output_topic {
        producer.topic(topic).await.map_err(|error| error.about("the output topic"))?;
        require(&cluster, topic, &[Access::Write]).await?;
    }
    if spec.has_output || sides.values().any(|topics| topics.dlq().is_some()) {
        producer.require_identity().await?;
    }

    let throttle = Arc::new(Throttle::new(&env, spec.rate_limit));
    let board = Arc::new(Board::new(&spec.source, env.clone(), budget.clone(), throttle.clone(), registry.clone()));
    #[cfg(feature = "serve-metrics")]
    if let Some(address) = spec.metrics_address {
        *board.server.lock() = Some(observe::Server::serve(address, &board)?);
    }
    let (member, events) = group::join(&cluster, &group, &spec.source.topics, group::Options::default()).await?;

    let ledgers = Ledgers::new(&cluster, &fetcher, &budget);
    let chores = FuturesUnordered::new();
    for topics in sides.values() {
        chores.push(
            observe::pending::keep_measuring(board.clone(), cluster.clone(), ledgers.clone(), topics.clone()).boxed(),
        );
        chores.push(trimming::keep_trimming(board.clone(), ledgers.clone(), topics.clone()).boxed());
    }
    let committer = Committer::new(member.clone(), board.clone());
    let backend = Backend::Kafka(Box::new(Kafka { cluster, member, fetcher, producer, committer, ledgers }));
    let commit_interval = settings.commit_interval;
    let runtime = Arc::new(Runtime {
        spec,
        sides,
        env: env.clone(),
        budget,
        throttle: throttle.clone(),
        registry,
        commit_interval,
        backend,
    });

    // This task is also how the supervisor learns that the user's runtime has shut down.
    let handle = Handle::new(board.clone());
    let (abort, ended) = (handle.abort_on_drop(), handle.clone());
    tokio::spawn(async move {
        let _abort = abort;
        tokio::select! {
            biased;
            () = throttle.keep_time() => {}
            _ = chores.count() => {}
            _ = ended.join() => {}
        }
    });

    let workers = tokio::runtime::Handle::current();
    let supervise = async move {
        let Some(kafka) = runtime.kafka() else { return };
        let run = Supervisor::new(&runtime, kafka, &board, &sources, workers).run(events);
        let result = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| {
            Err(Error::new(ErrorKind::Internal, format!("the supervisor panicked: {}", panics::message(&*panic))))
        });
        board.give(Order::Abort);
        for lane in board.lanes() {
            lane.void();
            board.retire(&lane);
        }
        board.end(result);
    };
    env.spawn_io(supervise.instrument(tracing::info_span!("klamm", group)));
    Ok(handle)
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
async fn find_retired(cluster: &Cluster, spec: &Spec, sides: &mut SideTopics) {
    let group = &spec.source.group;
    let listed = cluster.all_topics().await.unwrap_or_else(|error| {
        tracing::warn!(group, %error, "could not look for parked topics of earlier delays");
        Vec::new()
    });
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
