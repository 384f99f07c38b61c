//! The topics that a group keeps beside a source topic: their names, their settings, and their creation.

mod found;
mod names;
mod policy;
mod retention;
mod rules;
mod shape;

use kafka_protocol::ResponseError;
use klamm_client::admin::{self, NewTopic};
use klamm_client::cluster::Cluster;
use klamm_client::error::{Error, ErrorKind, Result};

use self::found::Found;
pub(crate) use self::names::ledger_name;
pub use self::names::{Mode, Overrides, Topics, check_name, is_side_name};
pub(crate) use self::retention::TRIM_AFTER_MS;
pub(crate) use self::rules::message_bytes;
pub use self::rules::{Finding, create_command};
pub(crate) use self::shape::{Role, Shape};

/// How a group's topics stand.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Those that do not exist, as they would be created.
    pub missing: Vec<NewTopic>,
    /// What is wrong with the others.
    pub findings: Vec<Finding>,
    /// What a broker's policy left out of the topics that were created.
    pub(crate) left_out: Vec<String>,
}

impl Survey {
    /// Fails if a pipeline must not start, and gives the warnings otherwise.
    pub fn admit(self, cluster: &Cluster) -> Result<Vec<String>> {
        if let Some(fatal) = self.findings.iter().find(|finding| finding.fatal) {
            return Err(Error::new(ErrorKind::Config, fatal));
        }
        if !self.missing.is_empty() {
            let problem = "topics are missing, and klamm.create.topics is false";
            return Err(Error::new(ErrorKind::Config, problem).adding(commands(cluster, &self.missing)));
        }
        Ok(self.left_out.into_iter().chain(self.findings.iter().map(Finding::to_string)).collect())
    }
}

/// Checks a group's topics and changes nothing.
pub async fn survey(cluster: &Cluster, topics: &Topics) -> Result<Survey> {
    visit(cluster, topics, Found::read(cluster, topics).await?, false).await
}

/// Creates the topics that are missing, if the settings allow it, and checks them all. Returns warnings.
///
/// It also changes a retention that klamm itself chose and no longer would. Two processes may do this at once.
pub async fn prepare(cluster: &Cluster, topics: &Topics) -> Result<Vec<String>> {
    let mut found = Found::read(cluster, topics).await?;
    let updates = update_retention(cluster, topics, &found).await;
    if !updates.is_empty() {
        found = Found::read(cluster, topics).await?;
    }
    let survey = visit(cluster, topics, found, cluster.settings().create_topics).await?;
    Ok([updates, survey.admit(cluster)?].concat())
}

/// Says what it changed, and what it could not.
async fn update_retention(cluster: &Cluster, topics: &Topics, found: &Found) -> Vec<String> {
    let mut said = Vec::new();
    let role = Role::Dlq(topics.expiry());
    if let (Some(dlq), Some(ledger)) = (topics.dlq(), topics.ledger())
        && let Some(dlq) = found.sides.get(dlq).filter(|dlq| role.is_outdated(dlq))
    {
        // The ledger goes first: were it to expire before its letters, closed ones would be pending again.
        let asked = dlq.as_asked(role);
        let is_short =
            |ledger: &Shape| ledger.retention().is_some_and(|ms| ms < Role::Ledger.least_retention(Some(&asked)));
        let is_ready = match Shape::find(cluster, &ledger).await.ok().flatten().filter(is_short) {
            Some(ledger) => set_retention(cluster, &ledger, Role::Ledger.retention(Some(&asked)), &mut said).await,
            None => true,
        };
        if is_ready {
            set_retention(cluster, dlq, role.retention(None), &mut said).await;
        }
    }
    for (delay, name) in topics.parked() {
        let role = Role::Parked(*delay);
        if let Some(parked) = found.sides.get(name).filter(|parked| role.is_outdated(parked)) {
            set_retention(cluster, parked, role.retention(None), &mut said).await;
        }
    }
    said
}

/// Sets it, or as much as the broker allows, and says whether it could.
async fn set_retention(cluster: &Cluster, topic: &Shape, retention_ms: i64, said: &mut Vec<String>) -> bool {
    let name = &topic.name;
    let trial = |configs: retention::Configs| async move { admin::alter_topic(cluster, name, &configs, true).await };
    let set = async {
        let (mut configs, _) = policy::fit(&retention::configs(retention_ms), trial).await?;
        // A cap that came after the topic must not shorten what it has.
        let is_shorter = |value: &str| {
            value.parse().is_ok_and(|ms: i64| (0..retention_ms).contains(&ms) && Some(ms) <= topic.retention())
        };
        configs.retain(|(name, value)| {
            topic.configs.get(name) != Some(value) && !(name == "retention.ms" && is_shorter(value))
        });
        if !configs.is_empty() {
            admin::alter_topic(cluster, name, &configs, false).await?;
        }
        Ok::<_, Error>(configs)
    };
    let outcome = set.await;
    match &outcome {
        Ok(configs) => {
            said.extend(configs.iter().map(|(setting, value)| format!("{name} was given {setting}={value}")))
        }
        Err(error) => said.push(format!("{name} keeps its retention: {error}")),
    }
    outcome.is_ok()
}

async fn visit(cluster: &Cluster, topics: &Topics, Found { source, mut sides }: Found, create: bool) -> Result<Survey> {
    let mut survey = Survey::default();
    let Some((dlq_name, source)) = topics.dlq().zip(source) else { return Ok(survey) };
    let servers = servers(cluster);
    survey.findings.extend(rules::check_source(&source, topics.retry().is_some(), &servers));

    let parked = topics.parked().iter().map(|(delay, name)| (name.as_str(), Role::Parked(*delay)));
    let first = Role::Dlq(topics.expiry());
    let roles = [(dlq_name, first)].into_iter().chain(topics.retry().map(|name| (name, Role::Ledger))).chain(parked);
    // The DLQ follows the source, and the others follow the DLQ.
    let mut dlq = None;
    let mut refusal = None;
    for (name, role) in roles {
        let wanted = role.plan(name, &source, dlq.as_ref());
        let mut found = sides.remove(name);
        if found.is_none() && create && refusal.is_none() {
            match create_as_allowed(cluster, &wanted).await {
                Ok(left_out) => {
                    survey.left_out.extend(left_out);
                    found = Some(Shape::read(cluster, name).await?);
                }
                Err(error) => refusal = Some(error),
            }
        }
        match &found {
            Some(shape) => survey.findings.extend(role.check(shape, &source, dlq.as_ref(), &servers)),
            None => survey.missing.push(wanted.clone()),
        }
        dlq = dlq.or_else(|| Some(found.unwrap_or_else(|| Shape::planned(wanted)).as_asked(first)));
    }
    match refusal {
        Some(error) if error.code() == Some(ResponseError::InvalidTopicException) => Err(error.adding(names::OVERRIDE)),
        Some(error) => Err(error.adding(commands(cluster, &survey.missing))),
        None => Ok(survey),
    }
}

/// Creates a topic, or waits for the one that another process has just created.
pub(crate) async fn ensure(cluster: &Cluster, topic: &NewTopic) -> Result<()> {
    create_as_allowed(cluster, topic).await.map(drop)
}

/// The nearest to `topic` that the broker would create, and what differs. It creates nothing.
pub async fn allowed_topic(cluster: &Cluster, topic: &NewTopic) -> Result<(NewTopic, Option<String>)> {
    let trial =
        |configs| async move { admin::create_topic(cluster, &NewTopic { configs, ..topic.clone() }, true).await };
    let refusal = match trial(topic.configs.clone()).await {
        Err(error) if policy::is_refusal(&error) => error,
        outcome => return outcome.map(|()| (topic.clone(), None)),
    };
    match trial(Vec::new()).await {
        Err(error) if policy::is_refusal(&error) => return Err(refusal),
        outcome => outcome?,
    }
    let (configs, differences) = policy::fit(&topic.configs, trial).await?;
    let left_out = format!("the broker's policy gives {} {}", topic.name, differences.join(", and "));
    Ok((NewTopic { configs, ..topic.clone() }, Some(left_out)))
}

/// As [`ensure`]. It says what the broker's policy left out.
pub(crate) async fn create_as_allowed(cluster: &Cluster, topic: &NewTopic) -> Result<Option<String>> {
    let create = async {
        match admin::create_topic(cluster, topic, false).await {
            Err(error) if policy::is_refusal(&error) => {
                let (allowed, left_out) = allowed_topic(cluster, topic).await?;
                admin::create_topic(cluster, &allowed, false).await.map(|()| left_out)
            }
            outcome => outcome.map(|()| None),
        }
    };
    match create.await {
        Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => {
            // This call is repeated until the topic shows in metadata and has a leader.
            let first = klamm_client::partition::TopicPartition::new(topic.name.as_str(), 0);
            admin::list_offsets(cluster, &[first], admin::At::Start).await.map(|_| None)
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
