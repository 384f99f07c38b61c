//! Asks the brokers what this user may do.

use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, FindCoordinatorRequest, GroupId, MetadataRequest};
use klamm_client::cluster::{Cluster, Purpose, topic_name};
use klamm_client::error::{Error, ErrorKind};
use klamm_dlq::Topics;

use super::report::{Report, servers};

/// Kafka's names for operations, and their bits in a set of them.
const READ: (&str, i32) = ("Read", 1 << 3);
const WRITE: (&str, i32) = ("Write", 1 << 4);
const DELETE: (&str, i32) = ("Delete", 1 << 6);

/// What a broker sends when it does not say.
const NOT_SAID: i32 = i32::MIN;

/// The last versions that take one group, and that describe one which does not exist yet.
const FIND_ONE: i16 = 3;
const DESCRIBE_ANY: i16 = 5;

/// A new cluster makes its offsets topic when a coordinator is first asked for.
const TRIES: usize = 25;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub async fn check(cluster: &Cluster, topics: &Topics, report: &mut Report<'_>) -> Result<()> {
    let lock = topics.dlq().map(|dlq| format!("{dlq}.redrive")).unwrap_or_default();
    let mut needs = vec![("topic", topics.source(), READ, true), ("group", topics.group(), READ, true)];
    for topic in topics.all() {
        needs.extend([("topic", topic, WRITE, true), ("topic", topic, READ, Some(topic) != topics.dlq())]);
    }
    needs.extend(topics.all().map(|topic| ("topic", topic, DELETE, false)));
    needs.push(("group", &lock, READ, false));

    let (mut denied, mut unknown) = (false, None);
    for (kind, name, (operation, bit), for_pipeline) in needs {
        let allowed = if kind == "topic" { on_topic(cluster, name).await } else { on_group(cluster, name).await };
        match allowed {
            Ok(allowed) if allowed & bit != 0 || allowed == NOT_SAID => continue,
            Err(error) if error.kind() != ErrorKind::Authorization => {
                unknown = Some(error);
                continue;
            }
            _ => denied = true,
        }
        let grant = format!("--add --allow-principal User:NAME --operation {operation} --{kind} {}", quoted(name));
        let fix = format!("kafka-acls --bootstrap-server {} {grant}", servers(cluster));
        let detail = format!("this user may not {operation} the {kind} {name}");
        match for_pipeline {
            true => report.fault("acls", &detail, &fix)?,
            false if operation == DELETE.0 => {
                report.warn("acls", &format!("{detail}, so what is old and closed is never trimmed"), &fix)?
            }
            false => report.warn("acls", &format!("{detail}, which `klamm dlq` needs"), &fix)?,
        }
    }
    match unknown {
        Some(error) => report.warn("acls", &format!("not all could be checked: {error}"), "see kafka-acls --list"),
        None if denied => Ok(()),
        None => report.ok("acls", "nothing that a pipeline or a redrive needs is denied"),
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

async fn on_topic(cluster: &Cluster, topic: &str) -> Result<i32, Error> {
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(topic_name(topic)))]))
        .with_allow_auto_topic_creation(false)
        .with_include_topic_authorized_operations(true);
    let answer = cluster.any().await?.send(&request).await?;
    let Some(found) = answer.topics.first() else { return Ok(NOT_SAID) };
    match Error::check(found.error_code, format_args!("describe topic {topic}")) {
        Err(error) if error.code() != Some(ResponseError::UnknownTopicOrPartition) => Err(error),
        _ => Ok(found.topic_authorized_operations),
    }
}

async fn on_group(cluster: &Cluster, group: &str) -> Result<i32, Error> {
    for _ in 1..TRIES {
        match describe_group(cluster, group).await {
            Err(error) if error.is_retriable() && error.code().is_some() => tokio::time::sleep(RETRY_PAUSE).await,
            result => return result,
        }
    }
    describe_group(cluster, group).await
}

async fn describe_group(cluster: &Cluster, group: &str) -> Result<i32, Error> {
    let (connection, doing) = (cluster.any().await?, format!("describe group {group}"));
    let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
    let version = connection.version::<FindCoordinatorRequest>()?.min(FIND_ONE);
    let found = connection.send_as(&request, version, Duration::ZERO).await?;
    Error::check(found.error_code, &doing)?;
    let connection = cluster.connection(found.node_id.0, Purpose::Admin).await?;
    let Ok(version) = connection.version::<DescribeGroupsRequest>() else { return Ok(NOT_SAID) };
    let request = DescribeGroupsRequest::default()
        .with_groups(vec![GroupId(group.to_owned().into())])
        .with_include_authorized_operations(true);
    let answer = connection.send_as(&request, version.min(DESCRIBE_ANY), Duration::ZERO).await?;
    let Some(found) = answer.groups.first() else { return Ok(NOT_SAID) };
    Error::check(found.error_code, &doing).map(|()| found.authorized_operations)
}
