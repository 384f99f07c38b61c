//! Protobuf schemas that registries take and protoc or its ports do not, and editions.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use klamm_schema::InvalidKind::Undecodable;
use klamm_schema::any_format;

use crate::mock::*;

fn of(text: &str) -> Mock {
    Mock::of("PROTOBUF", text)
}

#[tokio::test]
async fn a_descriptor_of_an_edition_is_read_with_its_features() {
    let plain = "CgdlLnByb3RvEgRzaG9wIg8KAUUSCgoCaWQYASABKAliCGVkaXRpb25zcOgH";
    assert_eq!(of(plain).show(b"\0\x0a\x01x").await, r#"{"id":"x"}"#);
    assert_eq!(of(plain).show(b"\0").await, "{}");
    // The file's options, with features.field_presence = IMPLICIT.
    let implicit = [&BASE64_STANDARD.decode(plain).unwrap()[..], &[0x42, 5, 0x92, 0x03, 2, 0x08, 2]].concat();
    assert_eq!(of(&BASE64_STANDARD.encode(implicit)).show(b"\0").await, r#"{"id":""}"#);
}

#[tokio::test]
async fn the_text_of_an_edition_is_read_and_written_with_its_features() {
    for head in [r#"edition = "2023";"#, r#"edition = "2024"; import option "own/options.proto"; export"#] {
        let mock = of(&format!(
            "{head} message E {{
               int32 id = 1 [features.field_presence = LEGACY_REQUIRED];
               Inner inner = 2 [features = {{ message_encoding: DELIMITED }}];
               repeated int32 packed = 3;
               repeated int32 apart = 4 [deprecated = true, features.repeated_field_encoding = EXPANDED];
               int32 zero = 5;
               reserved old;
               message Inner {{ int32 n = 1 [features.field_presence = IMPLICIT]; }} }}"
        ));
        let body = [0, 0x08, 1, 0x13, 0x14, 0x1a, 2, 1, 2, 0x20, 3, 0x28, 0];
        let json = r#"{"apart":[3],"id":1,"inner":{"n":0},"packed":[1,2],"zero":0}"#;
        assert_eq!(mock.show(&body).await, json);
        assert_eq!(mock.repair(&[0], json).await.good(), body);
        assert_has(mock.read(any_format(), &[0]).await.refused(Undecodable), "required");
    }
}

#[tokio::test]
async fn what_does_not_bear_on_the_bytes_does_not_stop_a_schema() {
    let cases = [
        "message M { bool deleted = 1; optional string __deleted = 2; }",
        "package io.confluent.shop; message M { bool deleted = 1 [(confluent.field_meta) = { tags: ['PII'] }]; }",
        "import 'validate/validate.proto'; message M { option (own).x = { a: [1, 2]; b < c: \"}\" > }; bool deleted = 1; }",
        "message M { bool deleted = 0x1; reserved 1, 4 to max; extensions 5 to 9 [verification = UNVERIFIED]; }",
        "enum E { A = 1; B = 1 [(x) = -1]; option allow_alias = false; } enum F { A = -2; } message M { bool deleted = 1; }",
        "service S { rpc Get (Missing) returns (stream M) { option (http) = { get: '/{id}' }; } } message M { bool deleted = 1; };",
        "extend Missing { int32 x = 9; } message M { /* a */ bool deleted = 1; // b\n oneof o { option (x) = 1; } }",
        "message M { bool deleted = 1; google.protobuf.Timestamp at = 2; confluent.type.Decimal d = 3; }",
        "message M { bool deleted = 1; message message {} optional .M.message enum = 2; optional bool optional = 3; }",
    ];
    for text in cases {
        for syntax in ["", "syntax = 'proto2';", "syntax = \"proto3\";"] {
            assert_eq!(of(&format!("{syntax}{text}")).show(&[0, 8, 1]).await, r#"{"deleted":true}"#, "{text}");
        }
    }
}

#[tokio::test]
async fn groups_and_extensions_are_read() {
    let mock = of(
        "package p; message M { repeated group Part = 1 { optional int32 n = 2; } } extend M { optional int32 x = 9; }",
    );
    assert_eq!(mock.show(&[0, 0x0b, 0x10, 7, 0x0c, 0x48, 1]).await, r#"{"[p.x]":1,"part":[{"n":7}]}"#);
}

#[tokio::test]
async fn no_text_or_descriptor_makes_a_panic_and_one_that_cannot_be_read_holds_with_the_cause() {
    assert_has(
        of("message M {\n int32 n = x; }").read(any_format(), &[0]).await.held(),
        "line 2: expected a number, found x",
    );
    assert_has(of(&"message M {".repeat(10_000)).read(any_format(), &[0]).await.held(), "limit of 64 levels");
    let text =
        "syntax = 'proto3'; message M { map<int32, M> m = 1 [a = {b: 'c'}]; oneof o { E e = 2; } enum E { Z = 0; } }";
    let parsed =
        protox::file::File::from_source("m.proto", "syntax = 'proto3'; message M { map<int32, M> m = 1; }").unwrap();
    let descriptor = prost::Message::encode_to_vec(parsed.file_descriptor_proto());
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..400 {
        let mut bytes = if round % 2 == 0 { text.into() } else { descriptor.clone() };
        let at = random.usize(..bytes.len());
        if random.bool() {
            bytes[at] = random.u8(..0x80)
        } else {
            bytes.truncate(at)
        }
        let schema = if round % 2 == 0 { String::from_utf8(bytes).unwrap() } else { BASE64_STANDARD.encode(bytes) };
        let verdict = of(&schema).read(any_format(), &[0, 0x0a, 4, 8, 1, 0x12, 0]).await;
        assert!(!format!("{verdict:?}").contains("panicked"), "{schema}");
    }
}
