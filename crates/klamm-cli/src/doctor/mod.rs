//! `klamm doctor`

mod access;
mod holds;
mod letters;
mod print;
mod producer;
mod registry;
mod report;
mod stores;
mod transactions;

use std::time::Duration;

use anyhow::{Result, bail};
use kafka_protocol::ResponseError;
use klamm_client::admin::NewTopic;
use klamm_client::budget::Budget;
use klamm_client::cluster::{Cluster, Purpose};
use klamm_client::config::Config;
use klamm_client::error::ErrorKind;
use klamm_client::produce::Producer;
use klamm_dlq::stores::{BLOCKED, changelog_name, deferred_name};
use klamm_dlq::{Mode, Overrides, Topics, allowed_topic, create_command, survey};

use self::holds::Group;
use self::print::Style;
use self::report::{Report, servers};
use crate::args::{Connection, duration};
use crate::exit::Exit;
use crate::term::Out;

/// Check the connection, the registry, and a group's topics, stores, ACLs, transactions, holds and letters
#[derive(clap::Args)]
#[command(after_help = "\
Run it with the pipeline's own credentials. It changes nothing. Each fault comes with its fix.

Examples:
  klamm doctor --config client.properties
  klamm doctor -t payments -g notifier
  klamm doctor -t payments -g notifier --exactly-once --output receipts
  klamm doctor --publishes orders,refunds
  klamm doctor -t payments -g notifier --print
  klamm doctor -t payments -g notifier --print terraform > topics.tf")]
pub struct Doctor {
    /// The source topic
    #[arg(short, long, requires = "group")]
    topic: Option<String>,
    /// The consumer group
    #[arg(short, long, requires = "topic")]
    group: Option<String>,
    /// Print what creates the group's missing topics, and check nothing else
    #[arg(long, value_name = "STYLE", num_args = 0..=1, default_missing_value = "commands", requires = "topic")]
    print: Option<Style>,
    /// The DLQ, if it is not {topic}.{group}.dlq
    #[arg(long, value_name = "NAME", requires = "topic")]
    dlq: Option<String>,
    /// The retry topic, if it is not {topic}.{group}.retry
    #[arg(long, value_name = "NAME", requires = "topic")]
    retry_topic: Option<String>,
    /// The pipeline has no retry topic
    #[arg(long, requires = "topic", conflicts_with = "retry_topic")]
    informational: bool,
    /// The pipeline lets letters expire at this age, as in 30d
    #[arg(long, value_name = "AGE", value_parser = duration, requires = "topic")]
    expire_after: Option<Duration>,
    /// The delays of the pipeline's parking lot, as in 5m,30m
    #[arg(long, value_name = "DELAYS", value_delimiter = ',', value_parser = duration, requires = "topic")]
    parking_lot: Vec<Duration>,
    /// What the parked topics start with, if it is not {topic}.{group}.parked
    #[arg(long, value_name = "NAME", requires = "parking_lot")]
    parked_prefix: Option<String>,
    /// The pipeline is to be exactly once; one that is already shows that in its commits
    #[arg(long, requires = "topic")]
    exactly_once: bool,
    /// Also look for hanging transactions in these topics, which the pipeline writes
    #[arg(long, value_name = "TOPICS", value_delimiter = ',', requires = "topic")]
    output: Vec<String>,
    /// The pipeline is to have these stores; those that it has already are found
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "topic")]
    store: Vec<String>,
    /// The pipeline is to keep the order of keys; one that does already is found
    #[arg(long, requires = "topic")]
    keep_key_order: bool,
    /// The pipeline looks rows up in these topics
    #[arg(long, value_name = "TOPICS", value_delimiter = ',', requires = "topic")]
    table: Vec<String>,
    /// A Producer writes these topics; give it the producer's client.id with -X
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    publishes: Vec<String>,
}

impl Doctor {
    pub async fn run(mut self, connection: &Connection, out: &mut Out) -> Result<()> {
        let config = connection.config()?;
        self.store.extend(self.keep_key_order.then(|| BLOCKED.to_owned()));
        let mode = if self.informational { Mode::Informational } else { Mode::Replayable };
        let overrides = Overrides { dlq: self.dlq, retry: self.retry_topic, parked: self.parked_prefix };
        let derive =
            |(topic, group): (String, String)| Topics::derive(&topic, &group, &overrides, mode, &self.parking_lot);
        let topics = self.topic.zip(self.group).map(derive).transpose()?;
        let topics = topics.map(|topics| topics.expiring_after(self.expire_after));
        if let (Some(style), Some(topics)) = (self.print, &topics) {
            let cluster = Cluster::connect(&config).await?;
            return print::print(&cluster, topics, &stores::names(&config, topics, &self.store).await, style, out)
                .await;
        }
        let report = &mut Report { out, faults: 0 };
        let cluster = connect(&config, report).await?;
        registry::check(&config, topics.as_ref().map_or("", Topics::source), report).await?;
        if let Some(cluster) = &cluster {
            check_writes(cluster, report).await?;
            if !self.publishes.is_empty() {
                producer::check(cluster, &self.publishes, report).await?;
            }
        }
        if let (Some(cluster), Some(topics)) = (&cluster, &topics) {
            let group = Group::read(cluster, topics).await;
            check_topics(cluster, topics, group.as_ref().unwrap_or(&Group::default()), report).await?;
            let stores = stores::names(&config, topics, &self.store).await;
            for topic in stores::check(cluster, topics, &stores, report).await?.missing {
                check_missing(cluster, &topic, report).await?;
            }
            let changelogs: Vec<_> =
                stores.iter().map(|it| changelog_name(topics.source(), topics.group(), it)).collect();
            let deferred =
                stores.iter().any(|store| store == BLOCKED).then(|| deferred_name(topics.source(), topics.group()));
            access::check(cluster, topics, &changelogs, deferred.as_deref(), &self.table, report).await?;
            let is_exactly_once =
                self.exactly_once || !stores.is_empty() || group.as_ref().is_ok_and(|group| group.is_exactly_once);
            let others = [self.output, changelogs, self.table, Vec::from_iter(deferred.clone())].concat();
            transactions::check(cluster, topics, is_exactly_once, &others, report).await?;
            match group {
                Ok(group) => group.report(cluster.env().now_ms(), report)?,
                Err(error) => report.warn("holds", &format!("they cannot be read: {error}"), "see the ACLs above")?,
            }
            letters::check(&config, topics, report).await?;
            if deferred.is_some() {
                stores::check_keys(&config, topics, report).await?;
            }
        }
        match report.faults {
            0 => Ok(()),
            faults => bail!(Exit::Attention(format!("Faults found: {faults}."))),
        }
    }
}

async fn connect(config: &Config, report: &mut Report<'_>) -> Result<Option<Cluster>> {
    let cluster = match Cluster::connect(config).await {
        Ok(cluster) => cluster,
        Err(error) => {
            let (check, fix) = match error.kind() {
                ErrorKind::Authentication => ("authentication", "check the ssl.* and sasl.* properties in --config"),
                _ => ("connection", "check the address in -b, and that security.protocol is that port's"),
            };
            return report.fault(check, &error.to_string(), fix).map(|()| None);
        }
    };
    for (broker, address) in cluster.brokers() {
        match cluster.connection(broker, Purpose::Admin).await {
            Ok(_) => report.ok("connection", &format!("broker {broker} answers at {address}"))?,
            Err(error) => {
                let fix =
                    format!("make {address} reachable from here, or mend advertised.listeners on broker {broker}");
                report.fault("connection", &error.to_string(), &fix)?;
            }
        }
    }
    let security = &config.settings().security;
    let detail = match (security.uses_sasl(), security.uses_tls()) {
        (true, true) => "SASL over TLS was accepted",
        (true, false) => "SASL was accepted, without TLS",
        (false, true) => "TLS was accepted, without SASL",
        (false, false) => "none is set, and none is asked for",
    };
    report.ok("authentication", detail).map(|()| Some(cluster))
}

async fn check_writes(cluster: &Cluster, report: &mut Report<'_>) -> Result<()> {
    let budget = Budget::new(cluster.settings().buffer_bytes);
    match async { Producer::new(cluster, &budget)?.require_identity().await }.await {
        Ok(()) => report.ok("writes", "a producer id is not refused"),
        Err(error) => {
            report.fault("writes", &error.to_string(), "grant that right; no dead letter can be written without it")
        }
    }
}

async fn check_topics(cluster: &Cluster, topics: &Topics, group: &Group, report: &mut Report<'_>) -> Result<()> {
    let survey = match survey(cluster, topics).await {
        Ok(survey) => survey,
        Err(error) => {
            let fix = match (error.code(), error.kind()) {
                (Some(ResponseError::UnknownTopicOrPartition), _) => "check --topic, or create the source topic",
                (_, ErrorKind::Authorization) => "grant the ACLs below",
                _ => "check the brokers' logs",
            };
            return report.fault("topics", &error.to_string(), fix);
        }
    };
    // A pipeline makes its DLQ and retry topic together, so one without the other was deleted.
    let pair = [topics.dlq(), topics.retry()];
    let is_missing = |name: &str| survey.missing.iter().any(|topic| topic.name == name);
    let has_run = !group.holds.is_empty() || (group.has_commits && !pair.into_iter().flatten().all(is_missing));
    for topic in &survey.missing {
        if has_run && pair.contains(&Some(&*topic.name)) {
            let detail = format!(
                "{} is missing, although the group has run; a running pipeline holds until it is back",
                topic.name
            );
            report.fault("topics", &detail, &create_command(topic, &servers(cluster)))?;
        } else {
            check_missing(cluster, topic, report).await?;
        }
    }
    if survey.missing.is_empty() {
        report.ok("topics", &format!("{} exist", topics.all().collect::<Vec<_>>().join(", ")))?;
    }
    survey.findings.iter().try_for_each(|finding| report.finding("settings", finding))?;
    if survey.findings.is_empty() && survey.missing.is_empty() {
        report.ok("settings", "retention, size limits and cleanup policies are sound")?;
    }
    Ok(())
}

async fn check_missing(cluster: &Cluster, topic: &NewTopic, report: &mut Report<'_>) -> Result<()> {
    let (name, fix) = (&topic.name, create_command(topic, &servers(cluster)));
    if !cluster.settings().create_topics {
        return report.fault("topics", &format!("{name} is missing, and klamm.create.topics is false"), &fix);
    }
    match allowed_topic(cluster, topic).await {
        Ok((allowed, left_out)) => {
            let left_out = left_out.map(|left_out| format!(", but {left_out}")).unwrap_or_default();
            let detail = format!("{name} is missing; the pipeline can create it at its start{left_out}");
            report.warn("topics", &detail, &create_command(&allowed, &servers(cluster)))
        }
        Err(error) => report.fault("topics", &format!("{name} is missing, and a trial {error}"), &fix),
    }
}
