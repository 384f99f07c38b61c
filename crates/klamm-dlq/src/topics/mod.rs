//! The topics that a group keeps beside a source topic: their names, their settings, and their creation.

mod names;
mod rules;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use klamm_client::admin::{self, NewTopic};
use klamm_client::cluster::Cluster;
use klamm_client::error::{Error, ErrorKind, Result};

pub(crate) use self::names::{MAX_NAME_BYTES, ledger_name};
pub use self::names::{Mode, Overrides, Topics, check_name};
pub use self::rules::{Finding, create_command};
pub(crate) use self::rules::{Role, Shape};

/// How a group's topics stand.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Those that do not exist, as they would be created.
    pub missing: Vec<NewTopic>,
    /// What is wrong with the others.
    pub findings: Vec<Finding>,
}

/// Checks a group's topics and changes nothing.
pub async fn survey(cluster: &Cluster, topics: &Topics) -> Result<Survey> {
    visit(cluster, topics, false).await
}

/// Creates the topics that are missing, if the settings allow it, and checks them all. Returns warnings.
///
/// Two processes may do this at once.
pub async fn prepare(cluster: &Cluster, topics: &Topics) -> Result<Vec<String>> {
    let survey = visit(cluster, topics, cluster.settings().create_topics).await?;
    if let Some(fatal) = survey.findings.iter().find(|finding| finding.fatal) {
        return Err(Error::new(ErrorKind::Config, fatal));
    }
    if !survey.missing.is_empty() {
        let problem = "topics are missing, and klamm.create.topics is false";
        return Err(Error::new(ErrorKind::Config, problem).adding(commands(cluster, &survey.missing)));
    }
    Ok(survey.findings.iter().map(Finding::to_string).collect())
}

async fn visit(cluster: &Cluster, topics: &Topics, create: bool) -> Result<Survey> {
    let mut survey = Survey::default();
    let Some(dlq_name) = topics.dlq() else { return Ok(survey) };
    let servers = servers(cluster);
    let source = Shape::read(cluster, topics.source()).await?;
    survey.findings.extend(rules::check_source(&source, topics.retry().is_some(), &servers));

    let parked = topics.parked().iter().map(|(delay, name)| (name.as_str(), Role::Parked(*delay)));
    let roles =
        [(dlq_name, Role::Dlq)].into_iter().chain(topics.retry().map(|name| (name, Role::Ledger))).chain(parked);
    // The DLQ follows the source, and the others follow the DLQ.
    let mut dlq = None;
    let mut refusal = None;
    for (name, role) in roles {
        let wanted = role.plan(name, &source, dlq.as_ref());
        let mut found = Shape::find(cluster, name).await?;
        if found.is_none() && create && refusal.is_none() {
            match ensure(cluster, &wanted).await {
                Ok(()) => found = Some(Shape::read(cluster, name).await?),
                Err(error) => refusal = Some(error),
            }
        }
        match &found {
            Some(shape) => survey.findings.extend(role.check(shape, &source, dlq.as_ref(), &servers)),
            None => survey.missing.push(wanted.clone()),
        }
        dlq = dlq.or(found).or_else(|| Some(Shape::planned(wanted)));
    }
    match refusal {
        Some(error) if error.code() == Some(ResponseError::InvalidTopicException) => Err(error.adding(names::OVERRIDE)),
        Some(error) => Err(error.adding(commands(cluster, &survey.missing))),
        None => Ok(survey),
    }
}

/// Creates a topic, or waits for the one that another process has just created.
pub(crate) async fn ensure(cluster: &Cluster, topic: &NewTopic) -> Result<()> {
    match admin::create_topic(cluster, topic, false).await {
        Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => {
            // This call is repeated until the topic shows in metadata and has a leader.
            let first = klamm_client::partition::TopicPartition::new(topic.name.as_str(), 0);
            admin::list_offsets(cluster, &[first], admin::At::Start).await.map(drop)
        }
        result => result,
    }
}

pub(crate) fn servers(cluster: &Cluster) -> String {
    cluster.settings().bootstrap.join(",")
}

pub(crate) fn commands(cluster: &Cluster, missing: &[NewTopic]) -> String {
    let commands: Vec<_> = missing.iter().map(|topic| create_command(topic, &servers(cluster))).collect();
    format!("create what is missing with:\n  {}", commands.join("\n  "))
}

impl Shape {
    /// Describes a topic. Where an ACL hides its properties, it has none.
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let topic = cluster.topic(name).await?;
        let configs = match admin::topic_config(cluster, name).await {
            Err(error) if error.kind() == ErrorKind::Authorization => BTreeMap::new(),
            configs => configs?,
        };
        // A reassignment lists old and new replicas together, so the shortest list is the true one.
        let replication = topic.partitions.iter().map(|partition| partition.replicas.len() as i16).min().unwrap_or(-1);
        Ok(Self { name: name.to_owned(), partitions: topic.partitions.len() as i32, replication, configs })
    }

    pub async fn find(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        match cluster.fresh_topic(name).await {
            Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => Ok(None),
            Err(error) if !error.is_retriable() => Err(error),
            _ => Self::read(cluster, name).await.map(Some),
        }
    }
}
