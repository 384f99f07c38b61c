//! What stops the start.

use klamm::{ErrorKind, Pipeline};
use klamm_testkit::Restriction;
use support::{Api, Job, Kafka, unique, within};

use super::Relay;

async fn refusal(job: &Job, pipeline: Pipeline, (name, value): (&str, &str)) -> String {
    let requests = job.kafka.observe();
    let error = within("the start", pipeline.spawn(job.config().set(name, value).unwrap())).await.unwrap_err();
    assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    assert_eq!(requests.count(|request| request.api() == Api::JoinGroup), 0);
    error.to_string()
}

#[tokio::test]
async fn a_setting_that_cannot_be_exactly_once_is_named() {
    let relay = Relay::new(1, false).await;
    let cases = [
        (relay.relay(), ("klamm.engine", "rskafka"), "klamm.engine=native"),
        (relay.relay(), ("isolation.level", "read_uncommitted"), "isolation.level"),
        (relay.relay(), ("transaction.timeout.ms", "3600000"), "transaction.max.timeout.ms"),
        (relay.pipeline(|_| Ok(())), ("transactional.id", "bank"), "call `exactly_once`"),
    ];
    for (pipeline, setting, cause) in cases {
        let error = refusal(&relay, pipeline, setting).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn so_is_a_broker_without_transactions_or_a_missing_right() {
    for (restriction, cause) in
        [(Restriction::NoTransactions, "has no transactions"), (Restriction::NoTransactionalIds, "ACL")]
    {
        let kafka = Kafka::brokers(1).await;
        kafka.embedded().unwrap().restrict(restriction);
        let job = Job::on(&kafka, &kafka.topic("payments", 1).await, &unique("group"));
        let error = refusal(&job, job.pipeline(|_| Ok(())).exactly_once(), ("client.id", "klamm")).await;
        assert!(error.contains("exactly_once") && error.contains(cause), "{error}");
    }
}
