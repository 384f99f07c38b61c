//! Each decoder and an encoder, in a whole pipeline. The formats' own rules are tested in klamm-schema.

use std::fmt::Debug;
use std::sync::Arc;

use klamm::codec::ByType;
use klamm::prelude::*;
use klamm::{Handle, HoldReason};
use parking_lot::Mutex;
use serde_json::json;
use support::{Job, Message, PAYMENT_SCHEMA, Payment, Payments, Registry, Schema, eventually};

#[derive(Clone, PartialEq, prost::Message)]
struct Refund {
    #[prost(int64, tag = 1)]
    cents: i64,
}

impl prost::Name for Refund {
    const NAME: &str = "Refund";
    const PACKAGE: &str = "shop";
}

const REFUND_PROTO: &str = r#"syntax = "proto3"; package shop; message Ping {} message Refund { int64 cents = 1; }"#;

/// Starts a pipeline on the job's topic. It keeps the values that its handler is given.
async fn start<D: Decoder>(job: &Job, decoder: D) -> (Handle, Arc<Mutex<Vec<D::Value>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let values = seen.clone();
    let pipeline = Pipeline::group(&job.group).consume(&job.topic, decoder).for_each(async move |record| {
        values.lock().push(record.into_value());
        Ok(())
    });
    (job.spawn(pipeline).await, seen)
}

/// Runs `records` through, and gives the values that were handled.
async fn consume<D: Decoder>(job: &Job, decoder: D, records: &[Message]) -> Vec<D::Value> {
    job.send(records.to_vec()).await;
    let (handle, seen) = start(job, decoder).await;
    job.wait_committed(0, records.len() as i64).await;
    handle.shutdown().await.unwrap();
    std::mem::take(&mut *seen.lock())
}

async fn assert_dead(job: &Job, expected: &[(i64, &str)]) {
    let expected: Vec<_> = expected.iter().map(|(offset, reason)| (*offset, reason.to_string())).collect();
    assert_eq!(job.reasons().await, expected);
}

/// The bodies are framed with the id of `schema`, if there is one.
async fn assert_format<D>(decoder: D, schema: Option<Schema>, [good, bad]: [&[u8]; 2], expected: D::Value)
where
    D: Decoder<Value: Clone + PartialEq + Debug>,
{
    let job = Job::new(1).await;
    let id = schema.map(|schema| job.kafka.registry().register("any-value", schema));
    let [good, bad] = [good, bad].map(|body| Message::new(id.as_ref().map_or(body.to_vec(), |id| id.frame(body))));
    let seen = consume(&job, decoder, &[good.clone(), bad.clone(), Message::tombstone(), good]).await;
    assert_eq!(seen, [expected.clone(), expected]);
    assert_dead(&job, &[(1, "undecodable"), (2, "incompatible")]).await;
    let letter = &job.dead_letters().await[0];
    assert_eq!(letter.value, bad.value);
    assert_eq!(letter.header_text("dlq.schema.id"), id.map(|it| it.id.to_string()).as_deref());
    assert!(letter.header_text("dlq.error").unwrap().contains("(at byte "), "{letter:?}");
}

#[tokio::test]
async fn in_each_format_good_records_are_handled_and_bad_ones_and_tombstones_are_dead_letters() {
    let (longs, positive) = (r#"{"type": "array", "items": "long"}"#, r#"{"items": {"minimum": 1}}"#);
    let (refund, proto) = (Refund { cents: 7 }, Schema::protobuf(REFUND_PROTO));
    tokio::join!(
        assert_format(avro(), Some(Schema::avro(longs)), [&[2, 14, 0], &[2, 14]], vec![7]),
        assert_format(json_schema(), Some(Schema::json(positive)), [b"[7]", b"[0]"], vec![7]),
        assert_format(protobuf(), Some(proto), [&[2, 2, 8, 7], &[2, 2, 8]], refund),
        assert_format(json(), None, [b"[7]", b"[7"], vec![7]),
        assert_format(text(), None, [b"seven", b"\xff"], "seven".to_owned()),
    );
}

#[tokio::test]
async fn null_and_empty_stay_apart_through_the_dlq_and_the_retry_topic() {
    let job = Job::new(1).await;
    assert_eq!(consume(&job, avro::<i64>(), &[Message::tombstone(), Message::new("")]).await, [0; 0]);
    assert_dead(&job, &[(0, "incompatible"), (1, "undecodable")]).await;

    job.kafka.send(&job.retry, job.dead_letters().await).await;
    let (_handle, seen) = start(&job, bytes().nullable()).await;
    eventually("both copies", async || seen.lock().len() == 2).await;
    assert_eq!(*seen.lock(), [None, Some(Vec::new())]);
}

#[tokio::test]
async fn keys_and_values_name_their_schemas_in_prefixes_or_headers() {
    let job = Job::new(1).await;
    let long = job.kafka.registry().register(&format!("{}-key", job.topic), Schema::avro(r#""long""#));
    let (prefixed, guid) = (job.payments.encode(&Payment::new(1)), [&[1], &job.payments.registered.guid[..]].concat());
    let bare = Message::new(&prefixed[5..]).with_key([0]).with_header("__key_schema_id", Some(&long.frame([])));
    let records = [
        Message::new(&prefixed).with_key(long.frame([2])),
        bare.with_header("__value_schema_id", Some(&guid)),
        Message::new(&prefixed).with_key("not framed"),
        Message::tombstone().with_key(long.frame([4])),
    ];
    let seen = consume(&job, keyed(avro::<i64>(), avro::<Payment>().nullable()), &records).await;
    assert_eq!(seen, [(1, Some(Payment::new(1))), (0, Some(Payment::new(1))), (2, None)]);
    assert_dead(&job, &[(2, "undecodable")]).await;
    assert!(job.dead_letters().await[0].header_text("dlq.error").unwrap().starts_with("in the key: "));
}

#[derive(Clone, Debug, PartialEq)]
enum Event {
    Paid(Payment),
    Refunded(Refund),
}

/// A payment, an event of a type that the program does not know, and a refund. Each names its type in both ways.
async fn events() -> (Job, [Message; 3]) {
    let job = Job::new(1).await;
    let proto = job.kafka.registry().register("refunds", Schema::protobuf(REFUND_PROTO));
    let (ping, refund) = (Message::new(proto.frame([0])), Message::new(proto.frame([2, 2, 8, 7])));
    let records = [(job.good(0), "Payment"), (ping, "shop.Ping"), (refund, "shop.Refund")];
    (job, records.map(|(record, name)| record.with_header("type", Some(name.as_bytes()))))
}

async fn assert_unknown_types_are_handled_as_chosen(selector: ByType<Event>) {
    let decoder = selector.on("Payment", avro(), Event::Paid).on("shop.Refund", protobuf(), Event::Refunded);
    let known = [Event::Paid(Payment::new(0)), Event::Refunded(Refund { cents: 7 })];
    let pass = async |decoder, dead: &[(i64, &str)]| {
        let (job, records) = events().await;
        assert_eq!(consume(&job, decoder, &records).await, known);
        assert_dead(&job, dead).await;
    };
    let hold = async {
        let (job, records) = events().await;
        job.send(records).await;
        let (handle, seen) = start(&job, decoder.clone().hold_unknown()).await;
        job.wait_committed(0, 1).await;
        let hold = job.wait_held(&handle, 0, HoldReason::Registry).await;
        assert!(hold.offset == Some(1) && format!("{hold:?}").contains("shop.Ping"), "{hold:?}");
        assert_dead(&job, &[]).await;
        assert_eq!(*seen.lock(), known[..1]);

        eventually("the skip to be taken", async || handle.skip(&job.topic, 0, 1)).await;
        job.wait_committed(0, 3).await;
        assert_eq!(*seen.lock(), known);
        assert_dead(&job, &[(1, "operator")]).await;
    };
    tokio::join!(pass(decoder.clone(), &[(1, "incompatible")]), pass(decoder.clone().skip_unknown(), &[]), hold);
}

#[tokio::test]
async fn an_unknown_type_in_a_header_is_dead_lettered_skipped_or_held() {
    assert_unknown_types_are_handled_as_chosen(by_header("type")).await;
}

#[tokio::test]
async fn an_unknown_record_name_is_dead_lettered_skipped_or_held() {
    assert_unknown_types_are_handled_as_chosen(by_record_name()).await;
}

#[tokio::test]
async fn an_encoder_holds_until_its_schema_is_registered_and_dead_letters_what_does_not_fit() {
    let job = Job::new(1).await;
    let out = job.kafka.topic("out", 1).await;
    let [good, bad] = [json!(Payment::new(3)), json!({"id": "p-4"})].map(|value| Message::new(value.to_string()));
    job.send([good, bad, Message::tombstone()]).await;
    let flow = Pipeline::group(&job.group).consume(&job.topic, json::<klamm::Value>().nullable());
    let handle = job.spawn(flow.produce(&out, avro().schema(PAYMENT_SCHEMA).nullable())).await;
    job.wait_held(&handle, 0, HoldReason::Registry).await;

    let payments = job.kafka.payments(&out);
    job.wait_committed(0, 3).await;
    let written: Vec<_> = job.kafka.read(&out).await.into_iter().map(|record| record.value).collect();
    assert_eq!(written, [Some(payments.encode(&Payment::new(3))), None]);
    assert_dead(&job, &[(1, "incompatible")]).await;
}

#[tokio::test]
async fn a_java_files_registry_properties_set_the_hosted_registrys_headers_and_pick_the_subject() {
    let job = Job::new(1).await;
    let out = job.kafka.topic("out", 1).await;
    let registry = Registry::start().unwrap();
    registry.require_header("Authorization", "Bearer token");
    registry.require_header("target-sr-cluster", "lsrc-1");
    registry.require_header("Confluent-Identity-Pool-Id", "pool-1");
    let payments = Payments::register(&registry, &job.topic);
    job.send([payments.message(&Payment::new(1))]).await;
    let pipeline = || job.flow().produce(&out, avro().schema(PAYMENT_SCHEMA).register());

    let config = job.config().schema_registry(registry.url()).set("bearer.auth.token", "token").unwrap();
    let handle = pipeline().spawn(config.clone()).await.unwrap();
    let hold = job.wait_held(&handle, 0, HoldReason::Registry).await;
    assert!(format!("{hold:?}").contains("bearer.auth.logical.cluster"), "{hold:?}");
    handle.shutdown().await.unwrap();

    let properties = [
        ("bearer.auth.logical.cluster", "lsrc-1"),
        ("bearer.auth.identity.pool.id", "pool-1"),
        ("value.subject.name.strategy", "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy"),
    ];
    let config = properties.into_iter().fold(config, |config, (name, value)| config.set(name, value).unwrap());
    let _handle = pipeline().spawn(config).await.unwrap();
    assert_eq!(job.kafka.wait_for(&out, 1).await[0].value, Some(payments.encode(&Payment::new(1))));
    let registration = format!("POST /subjects/{out}-Payment/versions");
    assert!(registry.requests().contains(&registration), "{:?}", registry.requests());
}
