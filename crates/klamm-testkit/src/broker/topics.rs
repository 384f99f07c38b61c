//! The cluster's topics, and Kafka's rules for making them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use uuid::Uuid;

use super::refusal::Refusal;
use super::{Log, Settings};

const MAX_NAME_CHARS: usize = 249;
/// Kafka's own limit for one request, and a bound on what a request can make us allocate.
const MAX_PARTITIONS: i32 = 10_000;

pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) replication: i16,
    pub(crate) settings: Settings,
    pub(crate) partitions: Vec<Log>,
}

impl Topic {
    /// Grows to `total` partitions, with their leaders spread over the brokers.
    pub(crate) fn grow(&mut self, total: i32, brokers: i32) {
        let new = self.partitions.len() as i32..total;
        self.partitions.extend(new.map(|index| Log::new(index % brokers + 1)));
    }

    pub(crate) fn check_growth(&self, total: i32) -> Result<(), Refusal> {
        let now = self.partitions.len() as i32;
        if (now + 1..=MAX_PARTITIONS).contains(&total) {
            return Ok(());
        }
        Err(Refusal(InvalidPartitions, format!("The topic has {now} partition(s); {total} is no possible increase.")))
    }

    pub(crate) fn log(&mut self, partition: i32) -> Result<&mut Log, ResponseError> {
        self.partitions.get_mut(partition as usize).ok_or(UnknownTopicOrPartition)
    }
}

#[derive(Default)]
pub(crate) struct Topics {
    by_name: BTreeMap<String, Topic>,
    names: BTreeMap<Uuid, String>,
}

impl Topics {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Topic)> {
        self.by_name.iter().map(|(name, topic)| (name.as_str(), topic))
    }

    pub(crate) fn name_of(&self, id: Uuid) -> Result<&str, ResponseError> {
        self.names.get(&id).map(String::as_str).ok_or(UnknownTopicId)
    }

    pub(crate) fn get(&mut self, name: &str) -> Result<&mut Topic, ResponseError> {
        self.by_name.get_mut(name).ok_or(UnknownTopicOrPartition)
    }

    /// By id if the request has one, and else by name.
    pub(crate) fn find(&mut self, name: &str, id: Uuid) -> Result<&mut Topic, ResponseError> {
        let name = if id.is_nil() { name } else { self.names.get(&id).ok_or(UnknownTopicId)? };
        self.by_name.get_mut(name).ok_or(UnknownTopicOrPartition)
    }

    /// The log of a partition that `broker` leads.
    pub(crate) fn led(
        &mut self,
        name: &str,
        partition: i32,
        broker: i32,
        epoch: i32,
    ) -> Result<&mut Log, ResponseError> {
        let log = self.get(name)?.log(partition)?;
        log.check_leader(broker, epoch).map(|()| log)
    }

    pub(crate) fn check_name(&self, name: &str) -> Result<(), Refusal> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if matches!(name, "" | "." | "..") || name.len() > MAX_NAME_CHARS || !name.chars().all(legal) {
            let rule = "1 to 249 of ASCII alphanumerics, '.', '_' and '-'";
            return Err(Refusal(InvalidTopicException, format!("Topic name is invalid: '{name}' is not {rule}")));
        }
        if self.by_name.contains_key(name) {
            return Err(Refusal(TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        let folded = name.replace('.', "_");
        match self.names().find(|other| other.len() == name.len() && other.replace('.', "_") == folded) {
            Some(other) => {
                Err(Refusal(InvalidTopicException, format!("Topic '{name}' collides with existing topic: {other}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn insert(&mut self, name: &str, topic: Topic) {
        self.names.insert(topic.id, name.into());
        self.by_name.insert(name.into(), topic);
    }

    pub(crate) fn remove(&mut self, name: &str) -> Result<(), ResponseError> {
        let topic = self.by_name.remove(name).ok_or(UnknownTopicOrPartition)?;
        self.names.remove(&topic.id);
        Ok(())
    }
}
