//! Creating, growing, describing and deleting topics. Any broker passes these on to the controller.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};

use super::{RETRY_FOR, broker_timeout_ms, check, only, retry};
use crate::cluster::{Cluster, Purpose, topic_name};
use crate::connection::Connection;
use crate::error::{Error, Result};

/// The number for a topic in requests about properties.
const TOPIC_RESOURCE: i8 = 2;

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions; -1 for the broker's default.
    pub partitions: i32,
    /// How many replicas; -1 for the broker's default.
    pub replication: i16,
    /// Topic properties, such as `retention.ms`.
    pub configs: Vec<(String, String)>,
}

/// Creates a topic, and returns once its partitions have leaders. One that exists gives `TopicAlreadyExists`.
pub async fn create_topic(cluster: &Cluster, topic: &NewTopic, validate_only: bool) -> Result<()> {
    let configs = topic.configs.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(name.clone().into()).with_value(Some(value.clone().into()))
    });
    let wanted = CreatableTopic::default()
        .with_name(topic_name(&topic.name))
        .with_num_partitions(topic.partitions)
        .with_replication_factor(topic.replication)
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![wanted])
        .with_timeout_ms(broker_timeout_ms(cluster))
        .with_validate_only(validate_only);
    let (request, doing) = (&request, &format!("create topic {}", topic.name));
    let repeated = (!validate_only).then_some(ResponseError::TopicAlreadyExists);
    change(cluster, repeated, |connection| async move {
        let answer = connection.send(request).await?;
        let result = only(&answer.topics, doing)?;
        check(result.error_code, result.error_message.as_ref(), doing)
    })
    .await?;
    if validate_only { Ok(()) } else { await_leaders(cluster, &topic.name, topic.partitions).await }
}

/// Deletes a topic, and returns once metadata no longer lists it.
pub async fn delete_topic(cluster: &Cluster, topic: &str) -> Result<()> {
    let doing = &format!("delete topic {topic}");
    let deleted = cluster.fresh_topic(topic).await?;
    change(cluster, Some(ResponseError::UnknownTopicOrPartition), |connection| async move {
        let request = DeleteTopicsRequest::default().with_timeout_ms(broker_timeout_ms(cluster));
        let request = match connection.version::<DeleteTopicsRequest>()? {
            ..6 => request.with_topic_names(vec![topic_name(topic)]),
            _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(topic_name(topic)))]),
        };
        let answer = connection.send(&request).await?;
        let result = only(&answer.responses, doing)?;
        check(result.error_code, result.error_message.as_ref(), doing)
    })
    .await?;
    retry(cluster, cluster.settings().request_timeout.max(RETRY_FOR), || async {
        match cluster.fresh_topic(topic).await {
            Ok(listed) if listed.id == deleted.id => Err(Error::broker(ResponseError::RequestTimedOut, doing)),
            Err(error) if error.code() != Some(ResponseError::UnknownTopicOrPartition) => Err(error),
            _ => Ok(()),
        }
    })
    .await
}

/// Grows a topic to `total` partitions, and returns once they have leaders.
pub async fn add_partitions(cluster: &Cluster, topic: &str, total: i32) -> Result<()> {
    let wanted = CreatePartitionsTopic::default().with_name(topic_name(topic)).with_count(total).with_assignments(None);
    let request =
        &CreatePartitionsRequest::default().with_topics(vec![wanted]).with_timeout_ms(broker_timeout_ms(cluster));
    let doing = &format!("grow topic {topic} to {total} partitions");
    change(cluster, Some(ResponseError::InvalidPartitions), |connection| async move {
        let answer = connection.send(request).await?;
        let result = only(&answer.results, doing)?;
        check(result.error_code, result.error_message.as_ref(), doing)
    })
    .await?;
    await_leaders(cluster, topic, total).await
}

/// A topic's properties, defaults included.
pub async fn topic_config(cluster: &Cluster, topic: &str) -> Result<BTreeMap<String, String>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(topic_name(topic).0)
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let doing = format!("read the properties of topic {topic} (DescribeConfigs)");
    retry(cluster, RETRY_FOR, || async {
        let answer = cluster.any().await?.send(&request).await?;
        let result = only(&answer.results, &doing)?;
        check(result.error_code, result.error_message.as_ref(), &doing)?;
        let set = result.configs.iter().filter_map(|config| Some((&config.name, config.value.as_ref()?)));
        Ok(set.map(|(name, value)| (name.to_string(), value.to_string())).collect())
    })
    .await
}

/// Sets some of a topic's properties, and leaves the others.
pub async fn alter_topic(
    cluster: &Cluster,
    topic: &str,
    configs: &[(String, String)],
    validate_only: bool,
) -> Result<()> {
    let configs = configs.iter().map(|(name, value)| {
        AlterableConfig::default().with_name(name.clone().into()).with_value(Some(value.clone().into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(topic_name(topic).0)
        .with_configs(configs.collect());
    let request =
        &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]).with_validate_only(validate_only);
    let doing = &format!("change the properties of topic {topic} (AlterConfigs)");
    change(cluster, None, |connection| async move {
        let answer = connection.send(request).await?;
        let result = only(&answer.responses, doing)?;
        check(result.error_code, result.error_message.as_ref(), doing)
    })
    .await
}

/// Makes a change once. After an attempt whose outcome is unknown, the error `repeated` means that it had worked.
async fn change<F>(cluster: &Cluster, repeated: Option<ResponseError>, send: impl Fn(Connection) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let (in_doubt, misdirected) = (AtomicBool::new(false), AtomicBool::new(false));
    retry(cluster, RETRY_FOR, || async {
        let connection = match cluster.controller().filter(|_| misdirected.load(Relaxed)) {
            Some(controller) => cluster.connection(controller, Purpose::Admin).await?,
            None => cluster.any().await?,
        };
        let Err(error) = send(connection).await else { return Ok(()) };
        match error.code() {
            code @ Some(_) if code == repeated && in_doubt.load(Relaxed) => return Ok(()),
            None | Some(ResponseError::RequestTimedOut) => in_doubt.store(true, Relaxed),
            // Brokers that use ZooKeeper do not pass the request on.
            Some(ResponseError::NotController) => {
                misdirected.store(true, Relaxed);
                cluster.refresh().await?;
            }
            Some(_) => {}
        }
        Err(error)
    })
    .await
}

async fn await_leaders(cluster: &Cluster, name: &str, partitions: i32) -> Result<()> {
    retry(cluster, cluster.settings().request_timeout.max(RETRY_FOR), || async {
        let topic = cluster.fresh_topic(name).await?;
        if topic.partitions.len() as i32 >= partitions && topic.partitions.iter().all(|found| found.leader >= 0) {
            return Ok(());
        }
        Err(Error::broker(ResponseError::LeaderNotAvailable, format_args!("find leaders for topic {name}")))
    })
    .await
}
