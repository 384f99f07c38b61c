//! Prepares the topics that a pipeline's stores and tables need.

use std::sync::Arc;

use klamm_client::admin::{Access, require, topic_config};
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::produce::Producer;
use klamm_client::watch;
use klamm_dlq::Topics;
use klamm_dlq::stores::{self, BLOCKED, changelog_name, deferred_name, reset_command};

use crate::commit::{Guard, Watched};
use crate::partition::{Changelogs, Layout};
use crate::spec::Spec;
use crate::state::Site;
use crate::{Config, Error};

/// Sources that share state must have their partitions of one number at one member, which only `range` sees to.
pub(super) fn assign_together(spec: &Spec, config: Config) -> Result<Config, Error> {
    if spec.source.stores.is_empty() || spec.source.topics.len() == 1 {
        return Ok(config);
    }
    Ok(config.set("partition.assignment.strategy", "range")?.set("group.remote.assignor", "range")?)
}

/// Adds the store of blocked keys if the pipeline keeps their order, or has done so and may have some left to drain.
pub(super) fn find_blocked(spec: &mut Spec, listed: &[Arc<Topic>]) -> Result<(), Error> {
    let group = &spec.source.group;
    let matched = listed.iter().map(|topic| &topic.name).filter(|name| spec.matcher.iter().any(|it| it.matches(name)));
    let has_store = |source: &&Arc<str>| has_blocked_store(listed, source, group);
    let left = spec.source.topics.iter().chain(matched).find(has_store).filter(|_| !spec.keeps_key_order);
    if let Some(source) = left {
        let advice =
            format!("when no key is blocked, {} removes their store", reset_command(source, group, Some(BLOCKED)));
        if spec.offsets_from.is_some() {
            return Err(Error::config(format!(
                "the group has used `keep_key_order`, which `offsets_from` excludes; {advice}"
            )));
        }
        tracing::info!(group, "`keep_key_order` is off, so any keys that it blocked are released; {advice}");
    }
    if spec.keeps_key_order || left.is_some() {
        spec.add_blocked_store();
    }
    Ok(())
}

/// `listed` is in the order of its names.
pub(super) fn has_blocked_store(listed: &[Arc<Topic>], source: &str, group: &str) -> bool {
    let name = changelog_name(source, group, BLOCKED);
    listed.binary_search_by(|topic| (*topic.name).cmp(&name)).is_ok()
}

/// It has no topics yet.
pub(super) fn new(spec: &Spec) -> Changelogs {
    let guard = spec.has_state().then(|| Guard {
        group: spec.source.group.clone(),
        has_steps_with_state: spec.shares_state(),
        watched: Default::default(),
        trouble: watch::Sender::new(None),
    });
    Changelogs { layouts: Default::default(), guard: guard.map(Arc::new) }
}

/// Creates, checks and adds the changelogs of these sources, and their deferred topics.
pub(super) async fn add(
    cluster: &Cluster,
    producer: &Producer,
    spec: &Spec,
    mut sides: Vec<&Topics>,
    changelogs: &Changelogs,
) -> Result<(), Error> {
    let Some(guard) = &changelogs.guard else { return Ok(()) };
    let together = if spec.shares_state() { sides.len() } else { 1 };
    for sides in sides.chunks_mut(together) {
        let (layout, watched) = prepare_together(cluster, producer, spec, sides).await?;
        changelogs.layouts.lock().push(Arc::new(layout));
        guard.watched.lock().push(watched);
    }
    Ok(())
}

async fn prepare_together(
    cluster: &Cluster,
    producer: &Producer,
    spec: &Spec,
    sides: &mut [&Topics],
) -> Result<(Layout, Watched), Error> {
    let mut watched = Watched::default();
    let group = &spec.source.group;
    let names: Vec<&str> = spec.source.stores.iter().map(|store| &*store.rules.name).collect();
    let first = stores::first_source(cluster, &stores::Layout { sources: sides, stores: &names }).await?;
    sides[..=first].rotate_right(1);
    let wanted = stores::Layout { sources: sides, stores: &names };
    for warning in stores::survey(cluster, &wanted, cluster.settings().create_topics).await?.admit(cluster)? {
        tracing::warn!(group, "{warning}");
    }

    let open = async |name: String| {
        require(cluster, &name, &[Access::Read, Access::Write]).await?;
        Ok::<_, Error>((cluster.topic(&name).await?, producer.topic(&name).await?))
    };
    let mut layout = Layout { sources: Vec::new(), partitions: usize::MAX, sites: Vec::new(), deferred: None };
    for store in &names {
        let (topic, destination) = open(changelog_name(sides[0].source(), group, store)).await?;
        layout.sites.push(Site { destination, id: topic.id });
        layout.partitions = layout.partitions.min(topic.partitions.len());
        watched.changelogs.push(topic);
    }
    if spec.has_blocked_store() {
        layout.deferred = Some(open(deferred_name(sides[0].source(), group)).await?.1);
    }
    for topics in &*sides {
        let source = cluster.topic(topics.source()).await?;
        if source.partitions.len() > layout.partitions {
            return Err(Error::config(
                "a source has gained partitions during the start; start again to see the remedy",
            ));
        }
        layout.sources.push(source.name.clone());
        watched.sources.push(source);
    }
    Ok((layout, watched))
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
