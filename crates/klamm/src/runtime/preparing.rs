//! Makes a source topic ready to be consumed.

use std::sync::Arc;

use futures_util::future::join_all;
use klamm_client::admin::{Access, require};
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::config::OffsetReset;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::Producer;
use klamm_client::{engine, group};
use klamm_dlq::Topics;

use crate::Error;
use crate::assignment::SourceTopic;
use crate::spec::Spec;

/// Creates and checks its dead-letter topics. `listed` has all of the cluster's topics.
pub(super) async fn prepare(
    cluster: &Cluster,
    producer: &Producer,
    spec: &Spec,
    listed: &[Arc<Topic>],
    mut topics: Topics,
) -> Result<SourceTopic, Error> {
    let group = &spec.source.group;
    let name: Arc<str> = topics.source().into();
    add_retired(cluster, spec, listed, &mut topics).await;
    let mut first_added = cluster.topic(&name).await?.partitions.len() as i32;
    require(cluster, &name, &[Access::Read]).await?;
    let mut warnings = klamm_dlq::prepare(cluster, &topics).await?;
    let read: Vec<&str> = topics.read_back().chain([&*name]).collect();
    warnings.extend(engine::admit(cluster, &read).await?);
    for warning in warnings {
        tracing::warn!(group, "{warning}");
    }
    let look_up = async |side| {
        let needed: &[_] = if read.contains(&side) { &[Access::Read, Access::Write] } else { &[Access::Write] };
        let (allowed, destination) = tokio::join!(biased; require(cluster, side, needed), producer.topic(side));
        allowed.and(destination)
    };
    let looking: Vec<_> = topics.all().map(look_up).collect();
    let destinations = join_all(looking).await.into_iter().collect::<Result<_, _>>()?;
    if cluster.settings().offset_reset == OffsetReset::Latest {
        let partitions: Vec<_> = (0..first_added).map(|number| TopicPartition::new(name.clone(), number)).collect();
        if group::committed_offsets(cluster, group, &partitions).await?.iter().any(Option::is_some) {
            first_added = 0;
        }
    }
    Ok(SourceTopic { name, topics, destinations, first_added })
}

/// Adds the parked topics of delays that the parking lot once had, so that their records are not stranded.
async fn add_retired(cluster: &Cluster, spec: &Spec, listed: &[Arc<Topic>], topics: &mut Topics) {
    for topic in listed.iter().filter(|topic| !spec.source.topics.contains(&topic.name)) {
        let Some(delay) = topics.retired_delay(&topic.name) else { continue };
        match require(cluster, &topic.name, &[Access::Read, Access::Write]).await {
            Ok(()) => topics.add_retired(delay, &topic.name),
            Err(error) => {
                tracing::error!(group = spec.source.group, %error, "the parked topic of an earlier delay cannot be drained");
            }
        }
    }
}
