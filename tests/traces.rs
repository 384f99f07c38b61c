//! OpenTelemetry's spans, as the SDK exports them. The provider is global, so these have a process of their own.

use std::sync::LazyLock;
use std::time::Duration;

use klamm::Producer;
use klamm::prelude::*;
use klamm_testkit::{Cluster, Message};
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry::{Value, global};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tokio::time::sleep;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

static EXPORTER: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"))).init();
    global::set_tracer_provider(provider);
    exporter
});

fn cluster(topics: &[&str]) -> Cluster {
    LazyLock::force(&EXPORTER);
    let cluster = Cluster::simulated(1);
    topics.iter().for_each(|topic| cluster.create_topic(topic, 1));
    cluster
}

fn spans(name: &str) -> Vec<SpanData> {
    EXPORTER.get_finished_spans().unwrap().into_iter().filter(|span| span.name == name).collect()
}

fn attribute(span: &SpanData, name: &str) -> Option<Value> {
    span.attributes.iter().find(|it| it.key.as_str() == name).map(|it| it.value.clone())
}

#[track_caller]
fn assert_child(child: &SpanData, parent: &SpanData) {
    let parent = &parent.span_context;
    assert_eq!(
        (child.span_context.trace_id(), child.parent_span_id),
        (parent.trace_id(), parent.span_id()),
        "{}",
        child.name
    );
}

#[tokio::test(start_paused = true)]
async fn one_trace_runs_from_a_request_through_a_dead_letter_and_its_redrive_to_the_output() {
    let cluster = cluster(&["orders", "receipts"]);
    let orders = Producer::connect(cluster.config()).await.unwrap().topic("orders", text());
    orders
        .send(Record::new("s3cr3t".to_owned()).with_key("s3cr3t"))
        .instrument(tracing::info_span!("checkout"))
        .await
        .unwrap();
    let charge = async |order: Record<String>| match order.redrives() {
        0 => Err(Failure::permanent("no account")),
        _ => async { Ok(order.into_value()) }.instrument(tracing::info_span!("charge")).await,
    };
    let pipeline = || Pipeline::group("billing").consume("orders", text()).then(charge).produce("receipts", text());
    pipeline().run_to_end(cluster.config()).await.unwrap();
    cluster.redrive("orders", "billing").await;
    pipeline().exactly_once().run_to_end(cluster.config()).await.unwrap();

    let [request, send, charge, create] =
        ["checkout", "send orders", "charge", "create receipts"].map(|name| spans(name).remove(0));
    let [failed, redriven] = &spans("process orders")[..] else { panic!("{:#?}", spans("process orders")) };
    for (child, parent) in
        [(&send, &request), (failed, &send), (redriven, &send), (&charge, redriven), (&create, redriven)]
    {
        assert_child(child, parent);
    }
    let header = format!("00-{}-{}-01", create.span_context.trace_id(), create.span_context.span_id());
    assert_eq!(cluster.records("receipts")[0].headers, [("traceparent".to_owned(), Some(header.into_bytes()))]);

    assert_eq!([&send.span_kind, &failed.span_kind], [&SpanKind::Producer, &SpanKind::Consumer]);
    assert_eq!([&failed.status, &redriven.status], [&Status::error("no account"), &Status::Unset]);
    assert_eq!(failed.links.links[0].span_context.span_id(), send.span_context.span_id());
    for (span, name, value) in [
        (&send, "messaging.operation.type", Value::from("send")),
        (&send, "messaging.kafka.offset", 0.into()),
        (failed, "messaging.system", "kafka".into()),
        (failed, "messaging.destination.name", "orders".into()),
        (failed, "messaging.destination.partition.id", "0".into()),
        (failed, "messaging.consumer.group.name", "billing".into()),
        (redriven, "klamm.redrives", 1.into()),
    ] {
        assert_eq!(attribute(span, name).map(|it| it.to_string()), Some(value.to_string()), "{name}");
    }
    assert!(attribute(failed, "error.type").is_some() && !format!("{send:?}{failed:?}{create:?}").contains("s3cr3t"));
}

#[tokio::test(start_paused = true)]
async fn a_record_with_no_trace_shares_one_with_its_redrive_and_redaction_holds() {
    let cluster = cluster(&["amounts"]);
    cluster.send("amounts", [Message::new("\"s3cr3t\"")]);
    let pipeline = Pipeline::group("g").consume("amounts", json::<i64>()).for_each(async |_| Ok(()));
    let _handle = pipeline.redact_errors(true).spawn(cluster.config()).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    cluster.redrive("amounts", "g").await;
    sleep(Duration::from_secs(5)).await;
    let [first, again] = &spans("process amounts")[..] else { panic!("{:#?}", spans("process amounts")) };
    assert_child(again, first);
    assert_eq!(first.status, Status::error("JsonError"));
}

#[tokio::test(start_paused = true)]
async fn the_call_with_a_batch_is_linked_to_each_of_its_records() {
    let cluster = cluster(&["rows"]);
    let parents = [1, 2].map(|number| format!("00-{number:032x}-{number:016x}-01"));
    cluster.send("rows", parents.map(|parent| Message::new("v").with_header("traceparent", Some(parent.as_bytes()))));
    let batches = Pipeline::group("g").consume("rows", text()).batch(2, Duration::from_secs(1));
    batches.for_each(async |_| Ok(())).run_to_end(cluster.config()).await.unwrap();
    let call = spans("process rows").pop().unwrap();
    assert_eq!(attribute(&call, "messaging.batch.message_count"), Some(2.into()));
    assert_eq!(Vec::from_iter(call.links.iter().map(|link| link.span_context.span_id().to_bytes()[7])), [1, 2]);
}
