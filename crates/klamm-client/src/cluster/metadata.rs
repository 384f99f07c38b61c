//! What is known of the brokers and the watched topics, and how an answer changes that. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use uuid::Uuid;

use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};

/// A name that is no topic is watched in case it becomes one, but mistyped names must not pile up for ever.
const MAX_WATCHED_UNKNOWN: usize = 1_000;

/// A topic, as the cluster last described it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Its name.
    pub name: Arc<str>,
    /// Changes when the topic is recreated. Nil on brokers that have no topic ids.
    pub id: Uuid,
    /// Indexed by partition number. Never empty.
    pub partitions: Vec<Partition>,
}

/// Where one partition lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// The leader's broker id, or -1 while there is none.
    pub leader: i32,
    /// Rises with each election. -1 if the broker does not say.
    pub leader_epoch: i32,
    /// The brokers that hold a copy.
    pub replicas: Vec<i32>,
}

impl Topic {
    pub(super) fn read(answer: &MetadataResponseTopic) -> Result<Self> {
        let name: Arc<str> = answer.name.as_ref().map_or("", |name| name.as_str()).into();
        Error::check(answer.error_code, format_args!("describe topic {name}"))?;
        if answer.partitions.is_empty() {
            return Err(Error::broker(ResponseError::LeaderNotAvailable, format_args!("describe topic {name}")));
        }
        let mut listed: Vec<_> = answer.partitions.iter().collect();
        listed.sort_by_key(|partition| partition.partition_index);
        if !listed.iter().zip(0..).all(|(partition, index)| partition.partition_index == index) {
            return Err(Error::new(
                ErrorKind::Protocol,
                format_args!("topic {name} has gaps in its partition numbers"),
            ));
        }
        let partitions = listed.iter().map(|partition| Partition {
            leader: partition.leader_id.0,
            leader_epoch: partition.leader_epoch,
            replicas: partition.replica_nodes.iter().map(|id| id.0).collect(),
        });
        Ok(Self { name, id: answer.topic_id, partitions: partitions.collect() })
    }

    /// A broker that lags must not take us back to an earlier leader, or to fewer partitions.
    fn keep_newer(&mut self, known: &Self) {
        if self.id != known.id || self.id.is_nil() {
            return;
        }
        for (index, known) in known.partitions.iter().enumerate() {
            match self.partitions.get_mut(index) {
                Some(told) if (0..known.leader_epoch).contains(&told.leader_epoch) => told.clone_from(known),
                Some(_) => {}
                None => self.partitions.push(known.clone()),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Metadata {
    pub(super) brokers: BTreeMap<i32, Address>,
    pub(super) controller: Option<i32>,
    watched: BTreeMap<Arc<str>, Watched>,
    tickets: u64,
    brokers_ticket: u64,
}

#[derive(Default)]
struct Watched {
    topic: Option<Arc<Topic>>,
    ticket: u64,
}

impl Metadata {
    /// Taken before each request, so that an answer which is handled late cannot undo a newer one.
    pub(super) fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    pub(super) fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.watched.get(name)?.topic.clone()
    }

    pub(super) fn watched(&self) -> Vec<Arc<str>> {
        self.watched.keys().cloned().collect()
    }

    /// Takes the brokers' addresses from an answer, and says whether they changed.
    pub(super) fn learn_brokers(&mut self, ticket: u64, answer: &MetadataResponse) -> bool {
        let brokers = answer.brokers.iter().filter_map(|broker| {
            Some((broker.node_id.0, Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? }))
        });
        let brokers: BTreeMap<_, _> = brokers.collect();
        // A broker that has only just started may list none.
        if ticket < self.brokers_ticket || brokers.is_empty() {
            return false;
        }
        self.brokers_ticket = ticket;
        self.controller = Some(answer.controller_id.0).filter(|id| brokers.contains_key(id));
        std::mem::replace(&mut self.brokers, brokers) != self.brokers
    }

    /// Takes the topics from an answer, watches them from now on, and says whether any changed.
    pub(super) fn learn_topics(&mut self, ticket: u64, answer: &MetadataResponse) -> bool {
        answer.topics.iter().fold(false, |changed, topic| self.learn_topic(ticket, topic) | changed)
    }

    fn learn_topic(&mut self, ticket: u64, answer: &MetadataResponseTopic) -> bool {
        let Some(name) = answer.name.as_ref().map(|name| name.as_str()) else { return false };
        let told = Topic::read(answer);
        if told.is_err() && self.watched.len() >= MAX_WATCHED_UNKNOWN && !self.watched.contains_key(name) {
            return false;
        }
        let watched = self.watched.entry(name.into()).or_default();
        let topic = match told {
            _ if ticket < watched.ticket => return false,
            Ok(mut topic) => {
                watched.topic.iter().for_each(|known| topic.keep_newer(known));
                Some(Arc::new(topic))
            }
            Err(error) if error.is_unknown_topic() => None,
            // A withdrawn ACL or an election does not mean that the topic is gone.
            Err(_) => return false,
        };
        watched.ticket = ticket;
        let changed = watched.topic != topic;
        if changed {
            watched.topic = topic;
        }
        changed
    }
}
