//! Prepares the topics that a pipeline's stores and tables need.

use std::sync::Arc;

use klamm_client::admin::{Access, require, topic_config};
use klamm_client::cluster::Cluster;
use klamm_client::produce::Producer;
use klamm_client::watch;
use klamm_dlq::stores::{self, Layout, changelog_name};

use crate::commit::Guard;
use crate::partition::Changelogs;
use crate::spec::{SideTopics, Spec};
use crate::state::Site;
use crate::{Config, Error};

/// Sources that share state must have their partitions of one number at one member, which only `range` sees to.
pub(super) fn assign_together(spec: &Spec, config: Config) -> Result<Config, Error> {
    if spec.source.stores.is_empty() || spec.source.topics.len() == 1 {
        return Ok(config);
    }
    Ok(config.set("partition.assignment.strategy", "range")?.set("group.remote.assignor", "range")?)
}

/// Creates and checks the changelogs.
pub(super) async fn prepare(
    cluster: &Cluster,
    producer: &Producer,
    spec: &Spec,
    sides: &SideTopics,
) -> Result<Changelogs, Error> {
    if !spec.has_state() {
        return Ok(Changelogs::default());
    }
    let group = &spec.source.group;
    let names: Vec<&str> = spec.source.stores.iter().map(|store| &*store.rules.name).collect();
    let mut sides: Vec<_> = sides.values().collect();
    let first = stores::first_source(cluster, &Layout { sources: &sides, stores: &names }).await?;
    sides[..=first].rotate_right(1);
    let layout = Layout { sources: &sides, stores: &names };
    for warning in stores::survey(cluster, &layout, cluster.settings().create_topics).await?.admit(cluster)? {
        tracing::warn!(group, "{warning}");
    }

    let mut guard =
        Guard { group: group.clone(), sources: Vec::new(), changelogs: Vec::new(), trouble: watch::Sender::new(None) };
    let mut sites = Vec::new();
    for name in names.iter().map(|store| changelog_name(sides[0].source(), group, store)) {
        require(cluster, &name, &[Access::Read, Access::Write]).await?;
        let topic = cluster.topic(&name).await?;
        sites.push(Site { destination: producer.topic(&name).await?, id: topic.id });
        guard.changelogs.push(topic);
    }
    for topics in &sides {
        guard.sources.push(cluster.topic(topics.source()).await?);
    }
    let partitions = guard.changelogs[0].partitions.len();
    if guard.sources.iter().any(|source| source.partitions.len() != partitions) {
        return Err(Error::config("a source has gained partitions during the start; start again to see the remedy"));
    }
    let sources = guard.sources.iter().map(|topic| topic.name.clone()).collect();
    Ok(Changelogs { sources, partitions, sites, guard: Some(Arc::new(guard)) })
}

pub(super) async fn check_tables(cluster: &Cluster, spec: &Spec) -> Result<(), Error> {
    for topic in spec.source.tables.iter().map(|table| table.topic()) {
        cluster.topic(topic).await.map_err(|error| error.about("the table"))?;
        require(cluster, topic, &[Access::Read]).await?;
        let config = topic_config(cluster, topic).await.unwrap_or_default();
        if config.get("cleanup.policy").is_some_and(|policy| policy != "compact")
            && config.get("retention.ms").is_some_and(|retention| retention != "-1")
        {
            tracing::warn!(table = %topic, "the table is not compacted, so Kafka deletes the rows that seldom change");
        }
    }
    Ok(())
}
