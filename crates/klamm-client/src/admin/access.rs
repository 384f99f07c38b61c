//! What ACLs let this user do, asked before the first record depends on it.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, FindCoordinatorRequest, GroupId, MetadataRequest};

use super::{RETRY_FOR, only, retry};
use crate::cluster::{Cluster, Purpose, topic_name};
use crate::error::{Error, Result};

/// The first version of Metadata that lists what the user may do (KIP-430).
const LISTS_OPERATIONS: i16 = 8;

/// The last versions that take one group, and that describe one which does not exist yet.
const FIND_ONE: i16 = 3;
const DESCRIBE_ANY: i16 = 5;

/// A new cluster makes its offsets topic when a coordinator is first asked for.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(5);

/// Something to do to a topic or a group, named and numbered as Kafka's ACL operations are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Fetch, join, and commit offsets.
    Read = 3,
    /// Produce.
    Write = 4,
    /// Delete records.
    Delete = 6,
}

/// What a broker says that this user may do to one topic or group.
#[derive(Clone, Copy, Debug)]
pub struct Allowed(i32);

impl Allowed {
    const NOT_TOLD: Self = Self(i32::MIN);

    /// False if the broker does not say.
    pub fn denies(self, access: Access) -> bool {
        // Whoever gets an answer may at least describe, so an empty set means "not told", as a negative one does.
        self.0 > 0 && self.0 & 1 << access as i32 == 0
    }
}

/// Fails if the broker says that this user lacks one of `needed` on `topic`. A broker that does not say is believed later.
pub async fn require(cluster: &Cluster, topic: &str, needed: &[Access]) -> Result<()> {
    let allowed = retry(cluster, RETRY_FOR, || describe_topic(cluster, topic, None)).await?;
    match needed.iter().find(|&&access| allowed.denies(access)) {
        Some(access) => Err(Error::broker(
            ResponseError::TopicAuthorizationFailed,
            format_args!("get {access:?} access to topic {topic}"),
        )),
        None => Ok(()),
    }
}

/// What this user may do to a topic, which need not exist. It asks once.
pub async fn topic_access(cluster: &Cluster, topic: &str) -> Result<Allowed> {
    describe_topic(cluster, topic, Some(ResponseError::UnknownTopicOrPartition)).await
}

/// What this user may do to a group, which need not exist. It waits for a coordinator, but not for a silent broker.
pub async fn group_access(cluster: &Cluster, group: &str) -> Result<Allowed> {
    let attempt = || async {
        match describe_group(cluster, group).await {
            Err(error) if error.code().is_some() => Err(error),
            last => Ok(last),
        }
    };
    retry(cluster, COORDINATOR_PATIENCE, attempt).await?
}

async fn describe_topic(cluster: &Cluster, topic: &str, tolerated: Option<ResponseError>) -> Result<Allowed> {
    let connection = cluster.any().await?;
    if connection.version::<MetadataRequest>()? < LISTS_OPERATIONS {
        return Ok(Allowed::NOT_TOLD);
    }
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(topic_name(topic)))]))
        .with_allow_auto_topic_creation(false)
        .with_include_topic_authorized_operations(true);
    let answer = connection.send(&request).await?;
    let doing = format!("describe topic {topic}");
    let told = only(&answer.topics, &doing)?;
    if ResponseError::try_from_code(told.error_code) != tolerated {
        Error::check(told.error_code, &doing)?;
    }
    Ok(Allowed(told.topic_authorized_operations))
}

async fn describe_group(cluster: &Cluster, group: &str) -> Result<Allowed> {
    let connection = cluster.any().await?;
    let doing = format!("describe group {group}");
    let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
    let version = connection.version::<FindCoordinatorRequest>()?.min(FIND_ONE);
    let found = connection.send_as(&request, version, Duration::ZERO).await?;
    Error::check(found.error_code, &doing)?;
    let connection = cluster.connection(found.node_id.0, Purpose::Admin).await?;
    let Ok(version) = connection.version::<DescribeGroupsRequest>() else { return Ok(Allowed::NOT_TOLD) };
    let request = DescribeGroupsRequest::default()
        .with_groups(vec![GroupId(group.to_owned().into())])
        .with_include_authorized_operations(true);
    let answer = connection.send_as(&request, version.min(DESCRIBE_ANY), Duration::ZERO).await?;
    let Some(found) = answer.groups.first() else { return Ok(Allowed::NOT_TOLD) };
    Error::check(found.error_code, &doing).map(|()| Allowed(found.authorized_operations))
}
