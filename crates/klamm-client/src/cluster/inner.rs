//! What a cluster's handles share with the task that refreshes its metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

use super::metadata::Topic;
use super::reach::Reach;
use super::rounds::Rounds;
use super::slot::Slot;
use crate::config::Address;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::partition::TopicPartition;

/// What a connection is for. A broker answers each connection in order, so a long poll must not share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Short requests, such as for offsets.
    Admin,
    /// Heartbeats and commits.
    Coordinator,
    /// Long polls for records.
    Fetch,
    /// Writes.
    Produce,
}

/// The error code and the offset that a leader gave for each partition.
pub(crate) type Listed = Arc<BTreeMap<TopicPartition, (i16, i64)>>;

/// By leader, timestamp and whether only committed records count. Each partition comes with its leader's epoch.
pub(crate) type Listings = Rounds<(i32, i64, bool), Vec<(TopicPartition, i32)>, Listed>;

pub(super) struct Inner {
    pub(super) reach: Arc<Reach>,
    pub(super) any: Mutex<Slot>,
    pub(super) slots: Mutex<BTreeMap<(i32, Purpose), (Address, Slot)>>,
    pub(super) descriptions: Rounds<Arc<str>, (), Arc<Topic>>,
    pub(super) listings: Listings,
}

impl Inner {
    pub(super) async fn any(&self) -> Result<Connection> {
        self.reach.check()?;
        let reach = self.reach.clone();
        let open = || async move { reach.again().await };
        let attempt = self.any.lock().get(self.reach.dialer.config.env(), open);
        attempt.await
    }

    pub(super) async fn describe_one(self: Arc<Self>, name: Arc<str>) -> Result<Arc<Topic>> {
        let (answer, _) = self.describe(Some(std::slice::from_ref(&name))).await?;
        let unknown = || Error::broker(ResponseError::UnknownTopicOrPartition, format_args!("describe topic {name}"));
        let told = answer.topics.iter().find(|topic| topic.name.as_ref().is_some_and(|told| told.as_str() == &*name));
        let topic = Topic::read(told.ok_or_else(unknown)?)?;
        Ok(self.reach.metadata.lock().topic(&name).unwrap_or_else(|| Arc::new(topic)))
    }

    /// Asks about some topics, or all, and says whether the answer changed what was known.
    pub(super) async fn describe(&self, names: Option<&[Arc<str>]>) -> Result<(MetadataResponse, bool)> {
        let ask = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(ask).collect()))
            .with_allow_auto_topic_creation(false);
        let connection = self.any().await?;
        let ticket = self.reach.metadata.lock().ticket();
        let answer = connection.send(&request).await?;
        if let Err(error) = Error::check(answer.error_code, "get metadata") {
            // Such as REBOOTSTRAP_REQUIRED, from a proxy whose brokers have all been replaced.
            self.reach.metadata.lock().brokers.clear();
            *self.any.lock() = Slot::default();
            return Err(Error::new(ErrorKind::Network, error));
        }
        let mut metadata = self.reach.metadata.lock();
        let moved = metadata.learn_brokers(ticket, &answer);
        if moved {
            self.slots.lock().retain(|(id, _), (address, _)| metadata.brokers.get(id) == Some(address));
        }
        let changed = (names.is_some() && metadata.learn_topics(ticket, &answer)) | moved;
        drop(metadata);
        if changed {
            self.reach.changes.send_replace(());
        }
        Ok((answer, changed))
    }
}

/// A topic's name as requests hold it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.into()))
}
