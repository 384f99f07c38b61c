//! Creates changelogs, and finds what about a group's topics would make its state wrong.

use klamm_client::admin::NewTopic;
use klamm_client::cluster::Cluster;
use klamm_client::error::{Error, ErrorKind, Result};
use klamm_client::group::{Committed, committed_offsets};
use klamm_client::partition::TopicPartition;

use super::block::{BLOCKED, deferred_name};
use super::format::short_id;
use super::names::changelog_name;
use super::notes::StoreNote;
use crate::format::Follower;
use crate::topics::{
    Finding, Role, Shape, Survey, Topics, check_name, commands, create_as_allowed, message_bytes, servers,
};

/// Kafka never compacts the newest segment, so a restore reads all of that.
const SEGMENT_BYTES: u32 = 100 << 20;

/// The stores of one group, and the sources that share them.
pub struct Layout<'a> {
    /// The first one names the changelogs.
    pub sources: &'a [&'a Topics],
    /// The stores' names.
    pub stores: &'a [&'a str],
}

/// The command that empties a group's stores, or one of them.
pub fn reset_command(topic: &str, group: &str, store: Option<&str>) -> String {
    let store = store.map(|store| format!(" --store {store}")).unwrap_or_default();
    format!("`klamm state reset -t {topic} -g {group}{store}`")
}

/// The group's commits on each partition of a topic.
pub(super) async fn commits(cluster: &Cluster, topic: &str, group: &str) -> Result<Vec<(TopicPartition, Committed)>> {
    let count = cluster.topic(topic).await?.partitions.len() as i32;
    let partitions: Vec<_> = (0..count).map(|number| TopicPartition::new(topic, number)).collect();
    let commits = committed_offsets(cluster, group, &partitions).await?;
    Ok(partitions.into_iter().zip(commits).filter_map(|(partition, commit)| Some((partition, commit?))).collect())
}

async fn notes(cluster: &Cluster, topics: &Topics) -> Result<Vec<StoreNote>> {
    let commits = commits(cluster, topics.source(), topics.group()).await?;
    Ok(commits.iter().flat_map(|(_, commit)| StoreNote::all(&commit.metadata)).collect())
}

/// The index of the source that has named the changelogs so far, so that a source can be added before it.
pub async fn first_source(cluster: &Cluster, Layout { sources, stores }: &Layout<'_>) -> Result<usize> {
    if sources.len() == 1 {
        return Ok(0);
    }
    let listed = cluster.all_topics().await?;
    for (index, topics) in sources.iter().enumerate() {
        let names: Vec<_> = stores.iter().map(|store| changelog_name(topics.source(), topics.group(), store)).collect();
        if listed.iter().any(|topic| names.iter().any(|name| **name == *topic.name))
            || notes(cluster, topics).await?.iter().any(|note| stores.contains(&&*note.name))
        {
            return Ok(index);
        }
    }
    Ok(0)
}

/// Checks the changelogs. With `create`, it makes those that are missing and were never used.
pub async fn survey(cluster: &Cluster, layout: &Layout<'_>, create: bool) -> Result<Survey> {
    let first = layout.sources[0];
    let source = Shape::read(cluster, first.source()).await?;
    let notes = notes(cluster, first).await?;
    let mut survey = Survey::default();
    for store in layout.stores {
        let name = changelog_name(first.source(), first.group(), store);
        check_name(&name).map_err(|problem| Error::new(ErrorKind::Config, problem))?;
        let reset = reset_command(first.source(), first.group(), Some(store));
        let found = Shape::find(cluster, &name).await?;
        let id = cluster.cached(&name).filter(|_| found.is_some()).map(|topic| short_id(topic.id));
        if notes.iter().any(|note| note.name == *store && note.misses(id)) {
            let problem = format!("the changelog {name} was deleted, and the group's commits count on what it held");
            survey.findings.push(fatal(problem, format!("go on with an empty store after {reset}")));
            continue;
        }
        let Some(changelog) = survey.ensure(cluster, plan(name, &source), found, create).await? else { continue };
        if *store == BLOCKED {
            survey.findings.extend(check_growth(cluster, &changelog, source.partitions, "blocked keys"));
            check_deferred(cluster, first, &source, create, &mut survey).await?;
        } else if changelog.partitions != source.partitions {
            let problem = format!(
                "{} has {} partitions and {} has {}, so keys no longer go where their state is",
                source.name, source.partitions, changelog.name, changelog.partitions
            );
            let fix = format!("keep a copy with `klamm state export`, and go on with an empty store after {reset}");
            survey.findings.push(fatal(problem, fix));
        }
        match changelog.configs.get("cleanup.policy") {
            Some(policy) => survey.findings.extend(check_policy(cluster, &changelog.name, policy)),
            None => survey.findings.push(changelog.unreadable(&servers(cluster))),
        }
    }
    survey.findings.extend(check_counts(cluster, layout.sources, &source).await?);
    Ok(survey)
}

async fn check_deferred(
    cluster: &Cluster,
    topics: &Topics,
    source: &Shape,
    create: bool,
    survey: &mut Survey,
) -> Result<()> {
    let name = deferred_name(topics.source(), topics.group());
    let partitions = Follower::partition(source.partitions, 0);
    let wanted = NewTopic { partitions, ..Role::Deferred.plan(&name, source, None) };
    if let Some(deferred) = survey.ensure(cluster, wanted, Shape::find(cluster, &name).await?, create).await? {
        survey.findings.extend(check_growth(cluster, &deferred, partitions, "deferred records"));
        survey.findings.extend(Role::Deferred.check(&deferred, source, None, &servers(cluster)));
    }
    Ok(())
}

/// What blocked keys need can grow with its source, since the old partitions go on with the keys that they have.
fn check_growth(cluster: &Cluster, topic: &Shape, wanted: i32, content: &str) -> Option<Finding> {
    let Shape { name, partitions, .. } = topic;
    (*partitions < wanted).then(|| {
        let problem = format!("{name} has {partitions} partitions, and needs {wanted} for its source's {content}");
        fatal(
            problem,
            format!(
                "kafka-topics --bootstrap-server {} --alter --topic {name} --partitions {wanted}",
                servers(cluster)
            ),
        )
    })
}

impl Survey {
    /// The topic as it was `found`, or as it is made now. One that stays missing is noted.
    async fn ensure(
        &mut self,
        cluster: &Cluster,
        wanted: NewTopic,
        found: Option<Shape>,
        create: bool,
    ) -> Result<Option<Shape>> {
        if found.is_none() && create {
            let created = create_as_allowed(cluster, &wanted).await;
            self.left_out
                .extend(created.map_err(|error| error.adding(commands(cluster, std::slice::from_ref(&wanted))))?);
            return Shape::read(cluster, &wanted.name).await.map(Some);
        }
        self.missing.extend(found.is_none().then_some(wanted));
        Ok(found)
    }
}

/// What is wrong with a changelog that has this `cleanup.policy`.
pub fn check_policy(cluster: &Cluster, changelog: &str, policy: &str) -> Option<Finding> {
    (policy.trim() != "compact").then(|| {
        let problem = format!("{changelog} has cleanup.policy={policy}, so Kafka deletes state that seldom changes");
        let alter = format!("--alter --topic {changelog} --add-config cleanup.policy=compact");
        fatal(problem, format!("kafka-configs --bootstrap-server {} {alter}", servers(cluster)))
    })
}

/// A record must reach the task that has its key's state, from whichever topic it comes.
async fn check_counts(cluster: &Cluster, sources: &[&Topics], first: &Shape) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let wanted = first.partitions;
    for topics in sources {
        let count = cluster.topic(topics.source()).await?.partitions.len() as i32;
        if count != wanted {
            let problem = format!(
                "{} has {count} partitions and {} has {wanted}, so one key's records would not meet in one store",
                topics.source(),
                first.name
            );
            findings.push(fatal(problem, "copy one into a topic with the other's count, and consume that".to_owned()));
            continue;
        }
        for side in topics.all() {
            if cluster.topic(side).await.is_ok_and(|topic| (topic.partitions.len() as i32) < wanted) {
                let problem =
                    format!("{side} has fewer partitions than its source, so a record could return to the wrong state");
                let alter = format!("--alter --topic {side} --partitions {wanted}");
                findings.push(fatal(problem, format!("kafka-topics --bootstrap-server {} {alter}", servers(cluster))));
            }
        }
    }
    Ok(findings)
}

fn plan(name: String, source: &Shape) -> NewTopic {
    let mut configs = vec![
        ("cleanup.policy", "compact".to_owned()),
        ("max.message.bytes", message_bytes(source).to_string()),
        ("segment.bytes", SEGMENT_BYTES.to_string()),
    ];
    configs.extend(source.number("min.insync.replicas").map(|least| ("min.insync.replicas", least.to_string())));
    let configs = configs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    NewTopic { name, partitions: source.partitions, replication: source.replication, configs }
}

fn fatal(problem: String, fix: String) -> Finding {
    Finding { fatal: true, problem, fix }
}
