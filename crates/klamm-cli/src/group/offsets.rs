//! What `show` and `reset` both ask and print of offsets.

use std::ops::Range;

use anyhow::Result;
use klamm_client::admin::{At, list_offsets};
use klamm_client::cluster::Cluster;
use klamm_client::partition::TopicPartition;

/// The offsets that each partition holds.
pub async fn extents(cluster: &Cluster, partitions: &[TopicPartition]) -> Result<Vec<Range<i64>>> {
    let starts = list_offsets(cluster, partitions, At::Start).await?;
    let ends = list_offsets(cluster, partitions, At::End).await?;
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
