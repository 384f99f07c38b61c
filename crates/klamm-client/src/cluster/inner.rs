//! What a cluster's handles share with the task that refreshes its metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

use super::reach::Reach;
use super::slot::Slot;
use crate::config::Address;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};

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

pub(super) struct Inner {
    pub(super) reach: Arc<Reach>,
    pub(super) any: Mutex<Slot>,
    pub(super) slots: Mutex<BTreeMap<(i32, Purpose), (Address, Slot)>>,
}

impl Inner {
    pub(super) async fn any(&self) -> Result<Connection> {
        self.reach.check()?;
        let reach = self.reach.clone();
        let open = || async move { reach.again().await };
        let attempt = self.any.lock().get(self.reach.dialer.config.env(), open);
        attempt.await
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
