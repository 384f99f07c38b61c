//! Schemas whose rules encrypt: ciphertext never passes for a value, and nothing is written in the clear.

use klamm_schema::{Value, avro, by_record_name};
use serde_json::{Value as Json, json};

use crate::mock::*;

const STRING: &str = r#""string""#;

fn encrypted(id: u32) -> Json {
    json!({"id": id, "schema": STRING, "ruleSet": {"domainRules": [{"type": "CEL"}, {"type": "ENCRYPT"}]}})
}

#[tokio::test]
async fn an_encrypted_field_or_payload_holds_and_ciphertext_is_given_only_if_it_is_asked_for() {
    let cases = [
        (json!({"encodingRules": [{"type": "ENCRYPT_PAYLOAD"}]}), [false, false]),
        (json!({"domainRules": [{"type": "ENCRYPT_PAYLOAD"}]}), [false, false]),
        (encrypted(1)["ruleSet"].clone(), [false, true]),
        (json!({"domainRules": [{"type": "CEL"}, {"type": "ENCRYPT", "disabled": true}]}), [true, true]),
    ];
    for (rules, [is_clear, has_ciphertext]) in cases {
        let mock = Mock::new();
        let page = json!({"id": 1, "schema": STRING, "ruleSet": rules}).to_string();
        mock.rule(move |_| Some(Reply::Status(200, page.clone())));
        let by_name = |arm| by_record_name().on("string", arm, drop::<String>);
        for (verdict, works) in [
            (mock.read(avro::<Value>(), &sized("x")).await.map(drop), is_clear),
            (mock.read(by_name(avro()), &sized("x")).await, is_clear),
            (mock.read(by_name(avro().allow_ciphertext().reader_schema(STRING)), &sized("x")).await, has_ciphertext),
            (mock.write(avro().allow_ciphertext(), &"x").await.map(drop), is_clear),
            (mock.repair(&sized("x"), r#""y""#).await.map(drop), is_clear),
        ] {
            if works { verdict.good() } else { assert_has(verdict.held(), "klamm runs no rules") }
        }
    }
}

#[cfg(feature = "json-schema")]
#[tokio::test]
async fn an_operator_sees_ciphertext_that_holds_a_pipeline() {
    let mock = Mock::new();
    mock.page("/schemas/ids/1", json!({"schemaType": "JSON", "schema": "{}", "ruleSet": encrypted(1)["ruleSet"]}));
    assert_has(mock.read(klamm_schema::json_schema::<Value>(), b"{}").await.held(), ".allow_ciphertext()");
    assert_eq!(mock.show(b"{}").await, "{}");
}

#[tokio::test]
async fn an_encoder_with_its_own_schema_holds_if_a_later_version_encrypts() {
    for (encoder, path) in [(avro().schema(STRING), ""), (avro().schema(STRING).register(), "/versions")] {
        let mock = Mock::new();
        mock.page(&format!("/subjects/t-value{path}"), json!({"id": 1, "schema": STRING}));
        mock.add(1, "AVRO", STRING);
        mock.page("/subjects/t-value/versions/latest", encrypted(2));
        assert_has(mock.write(encoder.clone(), &"x").await.held(), "encrypt fields");

        let mock = Mock::new();
        mock.page(&format!("/subjects/t-value{path}"), json!({"id": 1, "schema": STRING}));
        mock.rule(|request| request.uri().path().ends_with("latest").then_some(Reply::Refuse));
        assert_has(mock.write(encoder, &"x").await.held(), "refused");
    }
}

#[tokio::test]
async fn a_registration_that_is_answered_with_only_an_id_is_checked_for_inherited_rules() {
    let mock = Mock::new();
    mock.page("/subjects/t-value/versions", json!({"id": 1}));
    mock.page("/schemas/ids/1", encrypted(1));
    assert_has(mock.write(avro().schema(STRING).register(), &"x").await.held(), "encrypt fields");
}
