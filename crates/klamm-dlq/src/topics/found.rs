//! Asks the cluster how topics are.

use std::collections::BTreeMap;

use futures_util::future::{OptionFuture, join_all};
use klamm_client::admin;
use klamm_client::cluster::Cluster;
use klamm_client::error::Result;

use super::names::Topics;
use super::shape::Shape;

/// A group's topics as they are.
pub(super) struct Found {
    /// Only where there is a DLQ, which follows it.
    pub source: Option<Shape>,
    /// Those of its DLQ, retry topic and parked topics that exist.
    pub sides: BTreeMap<String, Shape>,
}

impl Found {
    /// Asks about all at once, since a start waits for each round trip.
    pub async fn read(cluster: &Cluster, topics: &Topics) -> Result<Self> {
        let source = OptionFuture::from(topics.dlq().map(|_| Shape::read(cluster, topics.source())));
        let parked = topics.parked().iter().map(|(_, name)| name.as_str());
        let names = topics.dlq().into_iter().chain(topics.retry()).chain(parked);
        let finding = Vec::from_iter(names.map(|name| Shape::find(cluster, name)));
        let (source, sides) = tokio::join!(biased; source, join_all(finding));
        let source = source.transpose()?;
        let sides = sides.into_iter().filter_map(Result::transpose).map(|side| side.map(|it| (it.name.clone(), it)));
        Ok(Self { source, sides: sides.collect::<Result<_>>()? })
    }
}

impl Shape {
    /// Describes a topic. Where an ACL or the service hides its properties, it has none.
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let topic = cluster.topic(name).await?;
        let configs = admin::topic_config(cluster, name).await.unwrap_or_default();
        // A reassignment lists old and new replicas together, so the shortest list is the true one.
        let replication = topic.partitions.iter().map(|partition| partition.replicas.len() as i16).min().unwrap_or(-1);
        Ok(Self { name: name.to_owned(), partitions: topic.partitions.len() as i32, replication, configs })
    }

    pub async fn find(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        match cluster.fresh_topic(name).await {
            Err(error) if error.is_unknown_topic() => Ok(None),
            Err(error) if !error.is_retriable() => Err(error),
            _ => Self::read(cluster, name).await.map(Some),
        }
    }
}
