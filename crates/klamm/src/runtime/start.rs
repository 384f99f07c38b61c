//! From a pipeline and its configuration to a member of a group.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use klamm_client::admin::{Access, require};
use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::config::Settings;
use klamm_client::fetch::Fetcher;
use klamm_client::produce::{Producer, Transactor, transactional_id};
use klamm_client::{group, watch};
use klamm_dlq::{Ledgers, Mode};
use klamm_schema::Registry;
use tokio::sync::Notify;
use tracing::Instrument;

use super::control::{Control, Order};
use super::ends::{self, Ends};
use super::handle::Handle;
use super::kafka::{Kafka, KafkaLogs};
use super::matching::Matching;
use super::preparing::prepare;
use super::supervisor::Supervisor;
use super::{changelogs, chores, to_end};
use crate::assignment::{Consumed, Sources};
use crate::commit::{AtLeastOnce, Committer, ExactlyOnce, Sink};
use crate::observe::Monitor;
use crate::partition::{Changelogs, Context, Logs, SharedState};
use crate::policy::Outage;
use crate::registry::registry;
use crate::spec::Spec;
use crate::throttle::Throttle;
use crate::trace::Tracer;
use crate::{Config, Error, ErrorKind, panics};

pub(crate) async fn start(mut spec: Spec, config: Config) -> Result<Handle, Error> {
    let registry = registry(&config)?;
    let sides = spec.check(registry.is_some())?;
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

    let mut sources = Sources::new();
    for (name, topics) in sides {
        sources.insert(name, Arc::new(prepare(&cluster, &producer, &spec, &listed, topics).await?));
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
    } else if spec.has_output || spec.policy.dead_letters.mode != Mode::Hold {
        producer.require_identity().await?;
    }
    let changelogs = changelogs::new(&spec);
    let sides = Vec::from_iter(sources.values().map(|source| &source.topics));
    changelogs::add(&cluster, &producer, &spec, sides, &changelogs).await?;
    let consumed = Arc::new(watch::Sender::new(Consumed { sources, ..Consumed::default() }));
    if let Some(matcher) = &spec.matcher {
        let matching = Matching {
            cluster: &cluster,
            producer: &producer,
            spec: &spec,
            matcher,
            changelogs: &changelogs,
            consumed: &consumed,
        };
        matching.start(&listed).await?;
    }
    let sources = consumed.borrow().sources.clone();
    let ends = if spec.runs_to_end { Some(Arc::new(ends::find(&cluster, &sources).await?)) } else { None };
    #[cfg(feature = "serve-metrics")]
    let server = spec.metrics_address.map(crate::observe::Server::at).transpose()?;
    let names = Vec::from_iter(sources.into_keys());
    let (member, events) = group::join(&cluster, &group, &names, group::Options::default()).await?;

    let ledgers = Ledgers::new(&cluster, &fetcher, &budget);
    let logs =
        KafkaLogs { cluster: cluster.clone(), fetcher: fetcher.clone(), ledgers: ledgers.clone(), ends: ends.clone() };
    let (transactions, sink): (_, Arc<dyn Sink>) = match transactor {
        Some(transactor) => {
            let mut sink = ExactlyOnce::new(&cluster, &member, producer.clone(), transactor, &group);
            sink.guard = changelogs.guard.clone();
            (Some(sink.counts.clone()), Arc::new(sink))
        }
        None => (
            None,
            Arc::new(AtLeastOnce { cluster: cluster.clone(), member: member.clone(), producer: producer.clone() }),
        ),
    };
    let context =
        Arc::new(context(spec, consumed, &config, Parts { registry, budget, logs: Box::new(logs), sink, changelogs }));
    let control = Arc::new(Control::new(Monitor::new(&context, transactions)));
    #[cfg(feature = "serve-metrics")]
    if let Some(server) = server {
        server.add(&control.monitor);
        *control.server.lock() = Some(server);
    }
    let handle = Handle(control.clone());
    chores::spawn(context.clone(), handle.clone(), cluster.clone(), ledgers);

    let workers = tokio::runtime::Handle::current();
    let supervise = async move {
        let kafka = Kafka { cluster, member, fetcher };
        let run = async {
            tokio::select! {
                biased;
                result = Supervisor::new(&context, &kafka, &control, workers).run(events) => result,
                never = steer(&context, &kafka, &control, &producer, ends.as_deref()) => match never {},
            }
        };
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

/// Stops the pipeline at its ends, if it has any, or else follows its pattern.
async fn steer(
    context: &Context,
    kafka: &Kafka,
    control: &Control,
    producer: &Producer,
    ends: Option<&Ends>,
) -> Infallible {
    let Context { spec, consumed, state, .. } = context;
    if let Some(ends) = ends {
        let waiting = to_end::until_reached(context, kafka, &control.monitor, ends).await;
        *control.waiting.lock() = waiting;
        control.give(Order::Shutdown);
    } else if let Some(matcher) = &spec.matcher {
        let matching =
            Matching { cluster: &kafka.cluster, producer, spec, matcher, changelogs: &state.changelogs, consumed };
        matching.keep_up(&kafka.member).await;
    }
    std::future::pending().await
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
pub(crate) fn context(spec: Spec, consumed: Arc<watch::Sender<Consumed>>, config: &Config, parts: Parts) -> Context {
    let Parts { registry, budget, logs, sink, changelogs } = parts;
    panics::guard_hook();
    let env = config.env().clone();
    let settings = config.settings();
    let interval = if spec.exactly_once { settings.transaction_interval } else { settings.commit_interval };
    Context {
        consumed,
        tracer: Tracer::new(Some(&spec.source.group), &settings.client_id),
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
