//! Protobuf as an operator sees and writes it, judged by prost-reflect.

use klamm_schema::InvalidKind::Incompatible;
use prost::Message as _;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::{Value as Json, json};

use crate::mock::*;

const SCHEMA: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/any.proto"; import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/field_mask.proto"; import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    message All {
      int32 a = 1; int64 b = 2; uint32 c = 3; uint64 d = 4; sint32 e = 5; sint64 f = 6; fixed32 g = 7; fixed64 h = 8;
      sfixed32 i = 9; sfixed64 j = 10; float k = 11; double l = 12; bool m = 13; string n = 14; bytes o = 15;
      Level level = 16; repeated sint32 numbers = 17; repeated Part parts = 18; map<int32, Part> by_id = 19;
      oneof choice { string word = 20; Part part = 21; } optional int32 maybe = 22;
      google.protobuf.Timestamp at = 23; google.protobuf.Duration took = 24; google.protobuf.Any any = 25;
      google.protobuf.Struct free = 26; google.protobuf.FieldMask mask = 27; google.protobuf.Int64Value boxed = 28;
      map<bool, string> flags = 29;
    }
    message Part { string part_name = 1; }
    enum Level { LOW = 0; HIGH = 1; }"#;

fn descriptor() -> MessageDescriptor {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("all.proto"), SCHEMA).unwrap();
    let mut compiler = protox::Compiler::new([folder.path()]).unwrap();
    compiler.open_file("all.proto").unwrap().descriptor_pool().get_message_by_name("shop.All").unwrap()
}

#[tokio::test]
async fn every_type_is_shown_and_written_by_the_json_mapping() {
    let samples = [
        json!({}),
        json!({"a": -1, "b": i64::MIN, "c": u32::MAX, "d": u64::MAX, "e": i32::MIN, "f": "-2", "g": 1, "h": u64::MAX,
            "i": -1, "j": -1, "k": 0.5, "l": -0.1, "m": true, "n": "é", "o": "_-8", "level": "HIGH", "maybe": 0}),
        json!({"level": 7, "numbers": [-1, 0], "parts": [{}, {"partName": "x"}], "byId": {"-1": {}, "0": {}}, "word": "",
            "flags": {"false": "", "true": "y"}, "l": "NaN", "k": "-Infinity", "part": null}),
        json!({"at": "2024-02-29T01:02:03.500+01:00", "took": "-1.500s", "mask": "a.partName,b", "boxed": 0,
            "free": {"a": [1.5, null, true, "x", {"b": {}}], "c": null}}),
        json!({"any": {"@type": "type.googleapis.com/shop.Part", "part_name": "x"}}),
        json!({"any": {"@type": "type.googleapis.com/google.protobuf.Duration", "value": "1s"}}),
    ];
    let mock = Mock::of("PROTOBUF", SCHEMA);
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);
    let mapped =
        |message: &DynamicMessage| message.serialize_with_options(serde_json::value::Serializer, &options).unwrap();
    for sample in samples {
        let theirs = DynamicMessage::deserialize(descriptor(), &sample).unwrap();
        let shown = mock.show(&[vec![0], theirs.encode_to_vec()].concat()).await;
        assert_eq!(shown.parse::<Json>().unwrap(), mapped(&theirs));
        for json in [shown, sample.to_string()] {
            let written = mock.repair(&[0], &json).await.good();
            assert_eq!(
                mapped(&DynamicMessage::decode(descriptor(), &written[1..]).unwrap()),
                mapped(&theirs),
                "{json}"
            );
        }
    }
}

#[tokio::test]
async fn a_well_known_value_with_no_short_form_is_shown_as_its_fields() {
    let mock = Mock::of("PROTOBUF", SCHEMA);
    let cases = [
        ("any", json!({"type_url": "type.googleapis.com/other.Thing", "value": "CAE="})),
        ("any", json!({"type_url": "type.googleapis.com/shop.Part", "value": "/w=="})),
        ("at", json!({"nanos": 0, "seconds": 1_700_000_000_000_i64})),
        ("at", json!({"nanos": -1, "seconds": 0})),
        ("took", json!({"nanos": -1, "seconds": 1})),
        ("mask", json!({"paths": ["notSnake"]})),
    ];
    for (name, value) in cases {
        let body = mock.repair(&[0], &json!({"a": 7, name: value}).to_string()).await.good();
        let shown: Json = mock.show(&body).await.parse().unwrap();
        assert_eq!((&shown["a"], &shown[name]), (&json!(7), &value));
    }
}

#[tokio::test]
async fn what_a_field_cannot_hold_exactly_is_refused_with_its_path() {
    let mock = Mock::of("PROTOBUF", SCHEMA);
    let cases = [
        (json!({"a": 1_i64 << 31}), "field a: expected a value that int32 holds exactly"),
        (json!({"d": -1}), "field d:"),
        (json!({"b": 1.5}), "field b:"),
        (json!({"k": 0.123456789012}), "field k:"),
        (json!({"level": "MIDDLE"}), "field level:"),
        (json!({"at": "2024-02-29T01:02:03.0000000001Z"}), "field at:"),
        (json!({"parts": [{"colour": 1}]}), "field parts[0].colour: expected only fields of shop.Part"),
        (json!({"word": "a", "part": {}}), "each oneof"),
        (json!({"$unknown": "/w=="}), "expected a field's number"),
    ];
    for (value, cause) in cases {
        assert_has(mock.repair(&[0], &value.to_string()).await.refused(Incompatible), cause);
    }
}
