//! Values in the forms that requests hold them.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::partition::TopicPartition;

pub(crate) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> BTreeMap<&'a str, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        topics.entry(&*partition.topic).or_default().push(partition.partition);
    }
    topics
}
