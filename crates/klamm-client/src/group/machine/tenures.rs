//! What a member owns, and the steps from there to what it should own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use uuid::Uuid;

use super::output::Output;
use crate::group::tenure::Tenure;
use crate::partition::TopicPartition;

/// The classic protocol assigns topics by name, and KIP-848 by id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(Uuid),
}

pub(super) type Target = BTreeSet<(TopicKey, i32)>;

#[derive(Default)]
pub(super) struct Tenures {
    /// The id and partition count of each subscribed topic that metadata has shown.
    pub topics: BTreeMap<Arc<str>, (Uuid, i32)>,
    pub target: Target,
    /// Includes those being revoked.
    held: BTreeMap<TopicPartition, Tenure>,
    live: BTreeSet<u64>,
    /// The one revocation that the runtime is working on.
    revoking: Vec<Tenure>,
    last_id: u64,
    /// Part of the target waits for metadata.
    pub is_unresolved: bool,
}

impl Tenures {
    pub fn held(&self) -> impl Iterator<Item = &Tenure> {
        self.held.values()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_live(&self, id: u64) -> bool {
        self.live.contains(&id)
    }

    pub fn live(&self) -> &BTreeSet<u64> {
        &self.live
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    /// Takes every step towards the target that can be taken now. With `announce`, reports even that nothing is new.
    pub fn reconcile(&mut self, announce: bool, outputs: &mut VecDeque<Output>) {
        if !self.is_revoking() {
            let unwanted = self.held.values().filter(|tenure| !self.is_wanted(tenure)).cloned();
            let replaced = self.replaced_topics();
            // A commit goes by name, so one from a topic that was replaced would land on its successor.
            let (replaced, revoked): (Vec<_>, Vec<_>) =
                unwanted.partition(|tenure| replaced.contains(&tenure.topic_id));
            if !replaced.is_empty() {
                self.end(&replaced);
                outputs.push_back(Output::Lost(replaced));
            }
            if !revoked.is_empty() {
                self.revoking.clone_from(&revoked);
                outputs.push_back(Output::Revoked(revoked));
            }
        }

        let mut begun = Vec::new();
        let mut keys = BTreeMap::new();
        for topic @ (name, &(id, _)) in &self.topics {
            keys.extend([(TopicKey::Name(name.clone()), topic), (TopicKey::Id(id), topic)]);
        }
        self.is_unresolved = false;
        for (key, index) in &self.target {
            let Some(&(name, &(topic_id, _))) = keys.get(key).filter(|(_, (_, count))| index < count) else {
                self.is_unresolved = true;
                continue;
            };
            let partition = TopicPartition::new(name.clone(), *index);
            self.held.entry(partition.clone()).or_insert_with(|| {
                self.last_id += 1;
                self.live.insert(self.last_id);
                begun.push_mut(Tenure { id: self.last_id, partition, topic_id }).clone()
            });
        }
        if announce || !begun.is_empty() {
            outputs.push_back(Output::Assigned(begun));
        }
    }

    /// The runtime has let go of what was revoked.
    pub fn release(&mut self) {
        let released = std::mem::take(&mut self.revoking);
        self.end(&released);
    }

    /// Ends every tenure, and returns them.
    pub fn clear(&mut self) -> Vec<Tenure> {
        self.target.clear();
        self.live.clear();
        self.revoking.clear();
        self.is_unresolved = false;
        std::mem::take(&mut self.held).into_values().collect()
    }

    fn end(&mut self, tenures: &[Tenure]) {
        for tenure in tenures {
            self.held.remove(&tenure.partition);
            self.live.remove(&tenure.id);
        }
    }

    fn is_wanted(&self, Tenure { partition, topic_id, .. }: &Tenure) -> bool {
        let keys = [TopicKey::Name(partition.topic.clone()), TopicKey::Id(*topic_id)];
        keys.into_iter().any(|key| self.target.contains(&(key, partition.partition)))
    }

    /// The ids of topics that may have been deleted and made again: metadata shows another id, or the target has dropped
    /// them for one that metadata does not show yet. A classic target has no ids, and its tenures outlive a recreation.
    fn replaced_topics(&self) -> BTreeSet<Uuid> {
        let id = |(key, _): &(TopicKey, i32)| if let TopicKey::Id(id) = key { Some(*id) } else { None };
        let targeted: BTreeSet<_> = self.target.iter().filter_map(id).collect();
        let known: BTreeSet<_> = self.topics.values().map(|&(id, _)| id).collect();
        let is_in_doubt = !targeted.is_subset(&known);
        let is_replaced =
            |id: &Uuid| !targeted.is_empty() && !targeted.contains(id) && (is_in_doubt || !known.contains(id));
        self.held().map(|tenure| tenure.topic_id).filter(is_replaced).collect()
    }
}
