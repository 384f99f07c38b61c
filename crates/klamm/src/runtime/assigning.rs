//! Which retry and parked partitions go with a source partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::cluster::{Cluster, Topic};
use klamm_client::group::Tenure;
use klamm_client::partition::TopicPartition;

use crate::assignment::{Assigned, Assignment, Role, SourceTopic, Sources};

pub(super) struct Assigner<'a> {
    cluster: &'a Cluster,
    pub sources: Sources,
    /// The sources that share their state, if there are several.
    together: Vec<Arc<str>>,
    /// The source, retry and parked topics as last seen. The feeds of one that is deleted stay open, and show that as a hold.
    seen: BTreeMap<Arc<str>, Arc<Topic>>,
}

impl<'a> Assigner<'a> {
    pub fn new(cluster: &'a Cluster, together: Vec<Arc<str>>) -> Self {
        Self { cluster, sources: Sources::new(), together, seen: BTreeMap::new() }
    }

    pub fn set_sources(&mut self, sources: Sources) {
        for gone in self.sources.values().filter(|source| !sources.contains_key(&source.name)) {
            gone.topics.all().chain([&*gone.name]).for_each(|name| drop(self.seen.remove(name)));
        }
        self.sources = sources;
    }

    pub fn source(&self, topic: &str) -> Option<&Arc<SourceTopic>> {
        self.sources.get(topic)
    }

    /// Takes in what the cluster says now.
    pub fn look(&mut self) {
        for SourceTopic { name: source, topics, .. } in self.sources.values().map(Arc::as_ref) {
            let read = topics.read_back().chain([&**source]);
            for (name, now) in read.filter_map(|name| Some((name, self.cluster.cached(name)?))) {
                let id = now.id;
                if self.seen.insert(now.name.clone(), now).is_some_and(|before| before.id != id) && name != &**source {
                    tracing::error!(topic = name, "the topic was recreated; what it held is lost");
                }
            }
        }
    }

    /// Whether a feed reads a topic whose name now belongs to another.
    pub fn is_recreated(&self, feed: &Assigned) -> bool {
        self.seen.get(&*feed.partition.topic).is_some_and(|topic| topic.id != feed.topic_id)
    }

    /// What each task is to read, by its first source partition. One that lacks a partition of its number waits for that.
    pub fn assign<'t>(&self, tenures: impl Iterator<Item = &'t Tenure>) -> BTreeMap<TopicPartition, Assignment> {
        let mut feeds: BTreeMap<_, _> =
            tenures.filter_map(|it| Some((it.partition.clone(), self.feeds(it)?))).collect();
        if let [first, others @ ..] = &self.together[..]
            && !others.is_empty()
        {
            let all = |number| {
                let each =
                    self.together.iter().map(|topic| feeds.get(&TopicPartition::new(topic.clone(), number)).cloned());
                each.collect::<Option<Vec<_>>>().map(|feeds| feeds.concat())
            };
            let firsts = feeds.keys().filter(|partition| partition.topic == *first);
            feeds = firsts.filter_map(|partition| Some((partition.clone(), all(partition.partition)?))).collect();
        }
        feeds.into_iter().map(|(partition, feeds)| (partition, Assignment { feeds })).collect()
    }

    /// The tenure's partition, and those retry and parked partitions whose number, modulo the source's count, is its own.
    fn feeds(&self, tenure: &Tenure) -> Option<Vec<Assigned>> {
        let TopicPartition { topic, partition } = &tenure.partition;
        let topics = &self.source(topic)?.topics;
        let known = self.seen.get(&**topic);
        let retry_topic_id = topics.retry().and_then(|name| self.seen.get(name)).map(|retry| retry.id);
        let feed = |partition, topic_id, role, claim| Assigned {
            partition,
            topic_id,
            role,
            source: topic.clone(),
            retry_topic_id,
            tenure: tenure.id,
            claim,
        };
        let mut feeds =
            vec![feed(tenure.partition.clone(), known.map_or(tenure.topic_id, |it| it.id), Role::Source, None)];

        let delays = topics.parked();
        let retry = topics.retry().map(|name| (name, Role::Retry));
        let parked = delays.iter().enumerate().map(|(n, (_, name))| (name.as_str(), Role::Parked(n + 1)));
        // The topic of a delay that is no longer configured may be deleted.
        let retired = topics.retired().iter().filter(|(_, name)| self.cluster.cached(name).is_some());
        let retired = retired.map(|(delay, name)| {
            (name.as_str(), Role::Parked(delays.iter().position(|(next, _)| next > delay).unwrap_or(delays.len())))
        });
        if let Some(count) = known.map(|topic| topic.partitions.len()).filter(|count| *count > *partition as usize) {
            for (name, role) in retry.into_iter().chain(parked).chain(retired) {
                let Some(side) = self.seen.get(name) else { continue };
                for number in (*partition..side.partitions.len() as i32).step_by(count) {
                    let claim = (number != *partition).then_some(count);
                    feeds.push(feed(TopicPartition::new(side.name.clone(), number), side.id, role, claim));
                }
            }
        }
        Some(feeds)
    }
}
