//! What `show`, `export`, a repair and a dry run make of payloads in each format.

use std::fs;

use klamm::prelude::*;
use klamm_dlq::Reason::Rejected;
use serde_json::json;
use support::{Message, Payment, Registry, Schema, unique};

use crate::common::Desk;

fn framed(desk: &Desk, schema: Schema, body: impl AsRef<[u8]>) -> Vec<u8> {
    desk.kafka.registry().register(&unique("subject"), schema).frame(body)
}

async fn post(desk: &Desk, values: &[Vec<u8>]) {
    desk.post((0..).zip(values).map(|(number, value)| desk.letter(number, Message::new(value), Rejected, "no"))).await;
}

#[tokio::test]
async fn values_are_shown_and_exported_exactly_and_a_repair_changes_only_what_was_edited() {
    let desk = Desk::new(1).await;
    let avro = r#"{"type": "record", "name": "R", "fields": [
        {"name": "note", "type": "string"}, {"name": "rate", "type": "double"}, {"name": "n", "type": ["int", "long"]}]}"#;
    let proto = r#"syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto";
        message M { string note = 1; google.protobuf.Any more = 2; google.protobuf.Timestamp at = 3; }"#;
    let editions = "CgdlLnByb3RvEgRzaG9wIg8KAUUSCgoCaWQYASABKAliCGVkaXRpb25zcOgH";
    let connect = r#"{"properties": {"price": {"type": "number", "connect.type": "bytes", "connect.parameters": {"scale": "2"}}}}"#;
    let numbers = r#"{"note": "before", "long": 23958446825181076828, "scaled": 1.230, "half": "\ud83d"}"#;
    let cases: [(_, &[&str]); 6] = [
        (framed(&desk, Schema::avro(avro), b"\x0cbefore\x01\0\0\0\0\0\xf8\x7f\x02\x0a"), &["\"NaN\""]),
        (framed(&desk, Schema::json("{}"), numbers), &["23958446825181076828", "1.230"]),
        (numbers.into(), &["23958446825181076828", "1.230"]),
        (framed(&desk, Schema::json(connect), r#"{"price":"BNI=","note":"before"}"#), &["12.34"]),
        (
            framed(
                &desk,
                Schema::protobuf(proto),
                b"\0\x78\x07\x0a\x06before\x12\x05\x0a\x03x/Y\x1a\x07\x08\x80\xd0\x95\xff\xbc\x31",
            ),
            &["\"x/Y\"", "1700000000000", "$unknown"],
        ),
        (framed(&desk, Schema::protobuf(editions), b"\0\x0a\x06before"), &["\"id\""]),
    ];
    let values = cases.clone().map(|(value, _)| value);
    post(&desk, &values).await;

    let exported = desk.klamm("export --decoded").await.says(0, &[]).out;
    for (offset, (_, texts)) in cases.iter().enumerate() {
        desk.klamm(&format!("show 0:{offset}")).await.says(0, texts).says(0, &["\"before\""]);
        let line = exported.lines().nth(offset).unwrap();
        assert!(texts.iter().all(|text| line.contains(text)), "{line}");
    }
    desk.klamm("redrive --dry-run").await.says(0, &["6 would decode now."]);

    fs::write(desk.shell.file("repairs"), exported.replace("before", "after!")).unwrap();
    desk.klamm("redrive --from-file repairs --yes").await.says(0, &["6 edited"]);
    let expected = values.map(|mut value| {
        let at = value.windows(6).position(|window| window == b"before").unwrap();
        value[at..at + 6].copy_from_slice(b"after!");
        Some(value)
    });
    assert_eq!(desk.entries("redrive").await.into_iter().map(|copy| copy.value).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn json_that_breaks_its_schema_is_shown_as_json() {
    let desk = Desk::new(1).await;
    post(&desk, &[framed(&desk, Schema::json(r#"{"required": ["id"]}"#), r#"{"price":1.50}"#)]).await;
    desk.klamm("show 0:0").await.says(0, &["not decoded by schema", "required", r#"{"price":1.50}"#]);
}

/// The dry run's counts for the letter that `record` becomes: would decode, would not, and could not be checked.
async fn prospects<D: Decoder>(decoder: D, record: impl FnOnce(&Desk) -> Message) -> serde_json::Value {
    let desk = Desk::new(1).await;
    desk.send([record(&desk)]).await;
    desk.spawn(Pipeline::group(&desk.group).consume(&desk.topic, decoder).for_each(async |_| Ok(()))).await;
    desk.kafka.wait_for(&desk.dlq, 1).await;
    let report = desk.klamm("redrive --dry-run --json").await.one();
    json!(["would_decode", "would_not_decode", "unchecked"].map(|name| &report[name]))
}

#[tokio::test]
async fn a_dry_run_judges_by_the_decoder_that_failed_or_says_that_it_cannot() {
    let (json_on_avro, avro_on_json, in_the_key, another_type, another_format) = tokio::join!(
        prospects(json::<Payment>(), |desk| desk.good(1)),
        prospects(avro::<Payment>(), |_| Message::new("{}")),
        prospects(keyed(avro::<i64>(), avro::<Payment>()), |desk| desk.good(1).with_key("plain")),
        prospects(avro::<i64>(), |desk| desk.good(1)),
        prospects(json_schema::<Payment>(), |desk| desk.good(1)),
    );
    assert_eq!([json_on_avro, avro_on_json, in_the_key], [(); 3].map(|()| json!([0, 1, 0])));
    assert_eq!([another_type, another_format], [(); 2].map(|()| json!([0, 0, 1])));
}

#[tokio::test]
async fn the_command_sends_a_hosted_registry_its_headers() {
    let mut desk = Desk::new(1).await;
    let registry = Registry::start().unwrap();
    registry.require_header("target-sr-cluster", "lsrc-1");
    post(&desk, &[registry.register("notes", Schema::avro(r#""long""#)).frame([0xa4, 0x13])]).await;
    desk.shell.set("SCHEMA_REGISTRY_URL", registry.url());
    desk.klamm("show 0:0").await.says(0, &["401", "bearer.auth.logical.cluster"]);
    desk.shell.set("SCHEMA_REGISTRY_BEARER_AUTH_LOGICAL_CLUSTER", "lsrc-1");
    assert_eq!(desk.klamm("export --decoded").await.one()["value_decoded"], 1234);
}
