//! A producer's transactions.

use futures_util::future::join_all;
use klamm::prelude::*;
use klamm::{ErrorKind, Producer, TopicProducer};
use support::{Action, Api, Kafka, unique};

use super::{connect, texts};

async fn transfer(
    producer: &Producer,
    topics: &[TopicProducer<String>; 2],
    name: &str,
    has_key: bool,
) -> Result<(), klamm::Error> {
    let mut transfer = producer.transaction().await?;
    transfer.send(&topics[0], Record::new(name.into())).await?;
    let record = Record::new(name.to_owned());
    transfer.send(&topics[1], if has_key { record.with_key(name) } else { record }).await?;
    transfer.commit().await
}

#[tokio::test]
async fn transactions_side_by_side_commit_whole_or_not_at_all_in_both_versions() {
    for hides_features in [true, false] {
        let kafka = Kafka::get().await;
        let _features = hides_features.then(|| kafka.hide_features());
        let names = [kafka.topic("debits", 1).await, unique("credits")];
        kafka.create(&names[1], 1, &[("cleanup.policy", "compact")]).await;
        let producer = connect(&kafka).await;
        let topics = names.each_ref().map(|name| producer.topic(name, text()));

        let mut dropped = producer.transaction().await.unwrap();
        dropped.send(&topics[0], Record::new("dropped".into())).await.unwrap();
        let all = ["a", "b", "keyless", "c"].map(|name| transfer(&producer, &topics, name, name != "keyless"));
        let outcomes = Vec::from_iter(join_all(all).await.into_iter().map(|it| it.err().map(|error| error.kind())));
        assert_eq!(outcomes, [None, None, Some(ErrorKind::Refused), None]);
        drop(dropped);

        let mut gapped = producer.transaction().await.unwrap();
        gapped.send(&topics[0], Record::new("half".into())).await.unwrap();
        gapped.send(&topics[0], Record::new("half".to_owned()).with_partition(9)).await.unwrap_err();
        assert!(gapped.commit().await.unwrap_err().to_string().contains("lacks a record"));

        let mut cuts = 1;
        let _rule =
            kafka.intercept(move |request| match request.api() == Api::EndTxn && std::mem::take(&mut cuts) > 0 {
                true => Action::CutResponse,
                false => Action::Pass,
            });
        transfer(&producer, &topics, "d", true).await.unwrap();
        for name in &names {
            let records = kafka.wait_for(name, 4).await;
            let mut found = texts(&records);
            found.sort_unstable();
            assert_eq!(found, ["a", "b", "c", "d"]);
        }
        assert_eq!((producer.status().written, producer.status().buffered_bytes), (8, 0));
    }
}
