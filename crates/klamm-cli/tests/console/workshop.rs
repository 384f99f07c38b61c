//! Small queues, made to order for the browser tests of tests/console, on the embedded cluster or on Apache Kafka.
//!
//! It prints its addresses as JSON, and obeys one line of words at a time. `SCHEMA_REGISTRY_URL` and `SCHEMA_ID` name a
//! registry of another make, and the id that the payments' schema has there.

use std::collections::BTreeMap;

use klamm::prelude::*;
use klamm_client::admin::delete_records;
use klamm_client::batch::RecordRef;
use klamm_client::partition::TopicPartition;
use klamm_dlq::{Cause, Mode, Origin, Overrides, Reason, RecordBuilder, Topics, prepare};
use serde_json::json;
use support::{Action, Job, Kafka, Outage, Schema};
use tokio::sync::watch;

const PARTITIONS: i64 = 3;
const KEY_SCHEMA: &str = r#"{"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}"#;

#[tokio::main]
async fn main() {
    let kafka = Kafka::get().await;
    let registry = std::env::var("SCHEMA_REGISTRY_URL").unwrap_or(kafka.registry().url().into());
    let brokers = if kafka.embedded().is_some() { kafka.bootstrap() } else { kafka.direct() };
    println!("{}", json!({"brokers": brokers, "registry": registry}));

    let job = |topic: &str| Job::on(&kafka, topic, "notifier");
    let number = |word: &str| word.parse::<i64>().unwrap();
    let mut pipelines = BTreeMap::new();
    let mut _frozen = None;
    while let Some(Ok(line)) = tokio::task::block_in_place(|| std::io::stdin().lines().next()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["create", topic] => create(&job(topic)).await,
            ["post", topic, first, end, time] => {
                post(&job(topic), number(first)..number(end), number(time), false).await
            }
            ["post-keyed", topic, first, end, time] => {
                post(&job(topic), number(first)..number(end), number(time), true).await
            }
            ["expire", topic, before] => {
                delete_records(kafka.client(), &TopicPartition::new(&*job(topic).dlq, 0), number(before))
                    .await
                    .unwrap();
            }
            [verb @ ("handle" | "reject"), topic] => {
                let fails = verb == "reject";
                let pipeline =
                    job(topic).pipeline(move |_| if fails { Err(Failure::permanent("still closed")) } else { Ok(()) });
                let config = Config::new(kafka.direct()).schema_registry(&registry);
                pipelines.insert(topic.to_owned(), pipeline.spawn(config).await.unwrap());
            }
            ["registry", "down"] => kafka.registry().set_outage(Some(Outage::Status(503))),
            ["freeze"] => {
                let (ended, gate) = watch::channel(());
                let rule = kafka.intercept(move |_| {
                    let mut gate = gate.clone();
                    Action::Wait(Box::pin(async move { _ = gate.changed().await }))
                });
                _frozen = Some((rule, ended));
            }
            ["heal"] => {
                _frozen = None;
                kafka.registry().set_outage(None);
            }
            ["end", topic] => pipelines.remove(topic).unwrap().shutdown().await.map(drop).unwrap(),
            ["count", topic] => {
                println!("{}", json!({"records": kafka.read(topic).await.len()}));
                continue;
            }
            _ => panic!("there is no order {line}"),
        }
        println!("{{}}");
    }
}

fn topics(job: &Job) -> Topics {
    Topics::derive(&job.topic, &job.group, &Overrides::default(), Mode::Replayable, &[]).unwrap()
}

async fn create(job: &Job) {
    job.kafka.create(&job.topic, PARTITIONS as i32, &[]).await;
    prepare(job.kafka.client(), &topics(job)).await.unwrap();
}

/// Letter N has payment N, and lies in partition N modulo 3. The first failed at `time`, and each other a second later.
async fn post(job: &Job, numbers: std::ops::Range<i64>, time: i64, has_avro_keys: bool) {
    let mut builder = RecordBuilder::new(&job.group, topics(job).retry());
    let topic_id = job.kafka.client().topic(&job.topic).await.unwrap().id;
    let schema_id = std::env::var("SCHEMA_ID").map_or(job.payments.registered.id, |id| id.parse().unwrap());
    let keys = job.kafka.registry().register(&format!("{}-key", job.topic), Schema::avro(KEY_SCHEMA));
    let first = numbers.start;
    let letter = |number: i64| {
        let timestamp = time + (number - first) * 1000;
        let partition = (number % PARTITIONS) as i32;
        let source = RecordRef { offset: 100 + number, timestamp, ..RecordRef::default() };
        let origin = Origin::of(source, job.topic.as_str().into(), topic_id, partition);
        let error = format!("no route for payment p-{number}");
        let cause = Cause {
            reason: Reason::Rejected,
            error: Some(&error),
            error_type: "",
            source: None,
            schema_id: Some(&schema_id),
            attempts: 1,
        };
        let written = builder.dead_letter(source, &origin, None, &cause, timestamp);

        let mut letter = job.good(number).on(partition).with_timestamp(timestamp);
        letter.value.as_mut().unwrap()[1..5].copy_from_slice(&schema_id.to_be_bytes());
        if has_avro_keys {
            letter.key = Some(keys.frame([number as u8 * 2]));
        }
        letter = letter.with_header("trace", Some(format!("t-{number}").as_bytes()));
        for (name, value) in written.headers.iter().chain(written.optional_headers) {
            letter = letter.with_header(String::from_utf8_lossy(name), value);
        }
        letter
    };
    job.kafka.send(&job.dlq, numbers.map(letter)).await;
}
