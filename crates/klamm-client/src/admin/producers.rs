//! The transactions that are open in a topic.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;

use super::check;
use super::offsets::{leader, with_leaders};
use crate::cluster::{Cluster, Purpose, topic_name};
use crate::error::Result;
use crate::partition::TopicPartition;

/// A transaction that has written to a partition and has not ended. `read_committed` readers stop where it begins.
#[derive(Clone, Debug)]
pub struct OpenTransaction {
    /// Where it has written.
    pub partition: TopicPartition,
    /// The offset of its first record there.
    pub first_offset: i64,
    /// The timestamp of its producer's last record there.
    pub last_write_ms: i64,
}

/// Asks each partition's leader, which takes Read on the topic.
pub async fn open_transactions(cluster: &Cluster, topic: &str) -> Result<Vec<OpenTransaction>> {
    with_leaders(cluster, || async {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for index in 0..cluster.topic(topic).await?.partitions.len() as i32 {
            led.entry(leader(cluster, &TopicPartition::new(topic, index)).await?.0).or_default().push(index);
        }
        let mut open = Vec::new();
        for (leader, indexes) in led {
            let asked = TopicRequest::default().with_name(topic_name(topic)).with_partition_indexes(indexes);
            let request = DescribeProducersRequest::default().with_topics(vec![asked]);
            let answer = cluster.connection(leader, Purpose::Admin).await?.send(&request).await?;
            for told in answer.topics.iter().flat_map(|topic| &topic.partitions) {
                let partition = TopicPartition::new(topic, told.partition_index);
                check(told.error_code, told.error_message.as_ref(), format_args!("list the producers of {partition}"))?;
                let producers = told.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
                open.extend(producers.map(|it| OpenTransaction {
                    partition: partition.clone(),
                    first_offset: it.current_txn_start_offset,
                    last_write_ms: it.last_timestamp,
                }));
            }
        }
        Ok(open)
    })
    .await
}
