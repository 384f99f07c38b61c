//! Makes topics, and writes and reads their records.

use klamm_client::batch::{Compression, split};

use super::Cluster;
use crate::Message;
use crate::broker::{Refusal, Settings, Topic, Topics};

impl Cluster {
    /// Creates a topic.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: i32) {
        self.change(topic, |topics| {
            topics.check_name(topic)?;
            let new = self.brokers.new_topic(partitions, self.brokers.default_replication(), Settings::default())?;
            topics.insert(topic, new);
            Ok(())
        })
    }

    /// Sets one of a topic's configs. The broker enforces `max.message.bytes`, `message.timestamp.*` and the key that a
    /// compacted topic needs, and only reports the others.
    #[track_caller]
    pub fn set_topic_config(&self, topic: &str, name: &str, value: &str) {
        self.change_topic(topic, |topic| topic.settings.set(name, Some(value)))
    }

    /// Grows a topic to `total` partitions.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, total: i32) {
        self.change_topic(topic, |topic| topic.check_growth(total).map(|()| topic.grow(total, self.brokers.count())))
    }

    /// Deletes a topic, and every group's commits on it.
    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        self.brokers.delete_topic(topic).expect("the topic exists");
    }

    /// The names of all topics, in order.
    pub fn topics(&self) -> Vec<String> {
        self.brokers.topics.lock().names().map(str::to_owned).collect()
    }

    /// Appends records, each to the partition that it names. The topic's configs do not apply.
    #[track_caller]
    pub fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for (partition, batch) in Message::pack(messages, self.brokers.env.now_ms(), Compression::None) {
            self.change_topic(topic, |topic| Ok(topic.log(partition)?.append(&batch)));
        }
    }

    /// Appends a batch without looking past its header, and returns its offset.
    #[doc(hidden)]
    #[track_caller]
    pub fn append_batch(&self, topic: &str, partition: i32, batch: impl AsRef<[u8]>) -> i64 {
        let batch = split(batch.as_ref().to_vec().into()).flatten().next().expect("the batch has a sound header");
        self.change_topic(topic, |topic| Ok(topic.log(partition)?.append(&batch)))
    }

    /// A topic's records as a `read_committed` reader sees them, by partition and offset. A topic that does not exist has none.
    pub fn records(&self, topic: &str) -> Vec<Message> {
        self.brokers.transactions.expire(&*self.brokers);
        let (mut topics, mut messages) = (self.brokers.topics.lock(), Vec::new());
        for (partition, log) in (0..).zip(topics.get(topic).into_iter().flat_map(|topic| &topic.partitions)) {
            self.panics.note_read(topic, partition, log.stable());
            messages.extend(log.messages_from(partition, log.start));
        }
        messages
    }

    /// The offset that `group` has committed in a partition: the next that it will read.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.brokers.coordinator.committed(group, topic, partition)
    }

    #[track_caller]
    pub(super) fn change_topic<T>(&self, name: &str, change: impl FnOnce(&mut Topic) -> Result<T, Refusal>) -> T {
        self.change(name, |topics| change(topics.get(name)?))
    }

    #[track_caller]
    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Topics) -> Result<T, Refusal>) -> T {
        match self.brokers.change(change) {
            Ok(result) => result,
            Err(refusal) => panic!("topic {name}: {refusal:?}"),
        }
    }
}
