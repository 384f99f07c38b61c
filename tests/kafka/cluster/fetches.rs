//! Reading from the nearest replica, and fetch sessions.

use kafka_protocol::messages::FetchRequest;
use support::{Action, Api, Broker, Job, Kafka, Message, Request, eventually, unique};

use crate::control::{assign, start_on_text};

#[tokio::test]
async fn a_rack_reads_its_own_replica_and_a_thousand_idle_partitions_are_not_named_in_a_fetch() {
    let selector = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let brokers = Broker::start(27092, 2, &["broker.rack=zone-{N}", selector, "default.replication.factor=1"]).await;
    let kafka = Kafka::at(brokers.bootstrap()).await;
    reads_nearby(&kafka).await;
    keeps_sessions(&kafka).await;
}

async fn reads_nearby(kafka: &Kafka) {
    let job = Job::on(kafka, &kafka.topic("racks", 1).await, &unique("group"));
    assign(kafka, &job.topic, 0, &[1, 2]).await;
    job.send([Message::new("first")]).await;
    let fetches = kafka.observe();
    let asked = |broker| fetches.count(|it| it.api() == Api::Fetch && it.broker() == broker && it.names(&job.topic, 0));
    let handle = start_on_text(&job, &[("client.rack", "zone-2")]).await;
    job.wait_committed(0, 1).await;
    eventually("a fetch from the follower", async || asked(2) > 0).await;
    fetches.clear();
    for offset in 1..10 {
        job.send([Message::new("near")]).await;
        job.wait_committed(0, offset + 1).await;
    }
    assert!(asked(1) == 0 && asked(2) >= 9, "{} and {}", asked(1), asked(2));

    let gone = |it: &Request| if it.api() == Api::Fetch && it.broker() == 2 { Action::Cut } else { Action::Pass };
    let _rule = kafka.intercept(gone);
    kafka.cut_connections();
    job.send([Message::new("far")]).await;
    job.wait_committed(0, 11).await;
    assert_eq!(job.calls.tried(0), Vec::from_iter(0..11));
    handle.shutdown().await.unwrap();
}

async fn keeps_sessions(kafka: &Kafka) {
    let topic = kafka.topic("wide", 1000).await;
    let job = Job::on(kafka, &topic, &unique("group"));
    let calls = job.calls.clone();
    let flow = klamm::Pipeline::group(&job.group).consume(&topic, klamm::text());
    let pipeline = flow.for_each(async move |it| calls.note(&it, Ok(()))).dead_letters(klamm::DeadLetters::hold());
    job.send([Message::new("v").on(998), Message::new("v").on(999)]).await;
    let handle = job.spawn(pipeline).await;
    job.wait_committed(999, 1).await;
    let fetches = kafka.observe();
    let are_small = async || {
        let all = Vec::from_iter(fetches.requests().into_iter().filter(|it| it.decode::<FetchRequest>().is_some()));
        all.len() >= 8 && all.iter().rev().take(8).all(|fetch| fetch.frame().len() < 200)
    };
    eventually("fetches that name no partition", are_small).await;

    for (round, partition) in [7, 500, 7].into_iter().enumerate() {
        if round == 2 {
            kafka.cut_connections();
        }
        job.send([Message::new("v").on(partition)]).await;
        eventually("the record", async || job.calls.all().len() == round + 3).await;
    }
    fetches.clear();
    eventually("a new session", are_small).await;
    assert_eq!(job.calls.tried(7), [0, 1]);
    handle.shutdown().await.unwrap();
}
