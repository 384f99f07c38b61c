//! Who is in a group that the caller has not joined.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};

use super::payload::decode_assignment;
use super::rules::START_LIMIT;
use super::wire::text;
use crate::cluster::Cluster;
use crate::coordinator::Link;
use crate::error::{Error, Result};
use crate::partition::TopicPartition;

/// One member of a group.
#[derive(Clone, Debug)]
pub struct Described {
    /// Its `client.id`.
    pub client: String,
    /// Where it connects from.
    pub host: String,
    /// What it is assigned.
    pub partitions: BTreeSet<TopicPartition>,
}

/// The members, under either protocol. A group that does not exist has none.
pub async fn members(cluster: &Cluster, group: &str) -> Result<Vec<Described>> {
    let link = Link::to_group(cluster, &group.into());
    let ask = || async {
        let members = describe(&link).await;
        if members.is_err() {
            link.reset().await;
        }
        members
    };
    crate::admin::retry(cluster, START_LIMIT, ask).await
}

async fn describe(link: &Link) -> Result<Vec<Described>> {
    let connection = link.connection().await?;
    let name = || vec![text(&link.key).into()];
    let exists = |code| match ResponseError::try_from_code(code) {
        Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) => Ok(false),
        _ => Error::check(code, format_args!("describe the group {}", link.key)).map(|()| true),
    };
    let mut members = Vec::new();
    if connection.version::<ConsumerGroupDescribeRequest>().is_ok()
        && let Some(group) =
            connection.send(&ConsumerGroupDescribeRequest::default().with_group_ids(name())).await?.groups.pop()
        && exists(group.error_code)?
    {
        for member in group.members {
            let partitions = member.assignment.topic_partitions.iter().flat_map(|topic| {
                topic.partitions.iter().map(|number| TopicPartition::new(topic.topic_name.as_str(), *number))
            });
            let partitions = partitions.collect();
            members.push(Described {
                client: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions,
            });
        }
    } else if let Some(group) =
        connection.send(&DescribeGroupsRequest::default().with_groups(name())).await?.groups.pop()
        && exists(group.error_code)?
    {
        for member in group.members {
            let partitions = decode_assignment(&member.member_assignment).unwrap_or_default();
            members.push(Described {
                client: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions,
            });
        }
    }
    Ok(members)
}
