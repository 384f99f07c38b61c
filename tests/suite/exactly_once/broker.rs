//! What the embedded broker must do as Kafka does.

use kafka_protocol::ResponseError;
use klamm_client::admin::{At, list_offsets, open_transactions};
use klamm_client::partition::TopicPartition;
use support::{Kafka, Message, eventually, unique};

async fn ends(kafka: &Kafka, topic: &str) -> [i64; 2] {
    let partition = [TopicPartition::new(topic, 0)];
    let end = async |at| list_offsets(kafka.client(), &partition, at).await.unwrap()[0];
    [end(At::Stable).await, end(At::HighWatermark).await]
}

#[tokio::test]
async fn an_open_transaction_holds_the_stable_offset_back_and_each_end_takes_an_offset() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic("t", 1).await;
    let mut transaction = kafka.transaction(&unique("id")).await;
    assert_eq!(transaction.end(true).await, ResponseError::InvalidTxnState.code());
    transaction.send(&topic, Message::new("aborted")).await;
    kafka.send(&topic, [Message::new("plain")]).await;
    assert_eq!(ends(&kafka, &topic).await, [0, 2]);
    let open = open_transactions(kafka.client(), &topic).await.unwrap();
    assert_eq!(Vec::from_iter(open.iter().map(|it| it.first_offset)), [0]);

    assert_eq!(transaction.end(false).await, 0);
    transaction.send(&topic, Message::new("committed")).await;
    assert_eq!([transaction.end(true).await, transaction.end(true).await], [0, 0]);
    eventually("the markers", async || ends(&kafka, &topic).await == [5, 5]).await;
    let read = kafka.read(&topic).await;
    assert_eq!(Vec::from_iter(read.iter().map(|it| (it.offset, it.text().unwrap()))), [(1, "plain"), (3, "committed")]);
    assert!(open_transactions(kafka.client(), &topic).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_new_producer_of_an_id_aborts_the_old_ones_transaction_and_fences_it() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic("t", 1).await;
    let id = unique("id");
    let mut old = kafka.transaction(&id).await;
    old.send(&topic, Message::new("zombie")).await;
    let new = kafka.transaction(&id).await;
    assert!(new.producer.0 == old.producer.0 && new.producer.1 > old.producer.1);
    assert_eq!(old.end(true).await, ResponseError::ProducerFenced.code());
    assert_eq!((ends(&kafka, &topic).await, kafka.read(&topic).await), ([2, 2], vec![]));
}
