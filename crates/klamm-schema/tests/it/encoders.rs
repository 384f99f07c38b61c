//! Which schema an encoder uses, and what it refuses to write.

use klamm_schema::InvalidKind::Incompatible;
use klamm_schema::{
    Avro, Conventions, Encoder, Message, Payload, SubjectName, Value, any_format, avro, bytes, json, keyed, text,
};
use serde_json::{Value as Json, json};

use crate::mock::*;

fn schema() -> String {
    let fields = json!([{"name": "id", "type": "int"}, {"name": "tag", "type": "string", "default": "x"}]);
    json!({"type": "record", "name": "Order", "namespace": "shop", "fields": fields}).to_string()
}

#[tokio::test]
async fn the_subject_follows_the_strategy_and_nothing_is_registered_unasked() {
    let own = || avro::<Json>().schema(schema());
    let cases = [
        (avro(), "GET /base/subjects/t-value/versions/latest"),
        (own(), "POST /base/subjects/t-value?deleted=false"),
        (own().register(), "POST /base/subjects/t-value/versions"),
        (own().subject(SubjectName::Record), "POST /base/subjects/shop.Order?deleted=false"),
        (own().subject(SubjectName::TopicRecord).register(), "POST /base/subjects/t-shop.Order/versions"),
        (avro().subject(SubjectName::Exactly("a/b".into())), "GET /base/subjects/a%2Fb/versions/latest"),
    ];
    for (encoder, call) in cases {
        let mock = Mock::new();
        mock.rule(|_| Some(Reply::Status(200, json!({"id": 1, "schema": schema()}).to_string())));
        for _ in 0..2 {
            assert_eq!(mock.write(encoder.clone(), &json!({"id": 1})).await.good(), b"\x02\x02x");
        }
        // An encoder with a schema of its own also looks at the rules of the subject's latest.
        let calls = mock.calls();
        assert_eq!((&*calls[0], calls.len()), (call, if call.starts_with("POST") { 2 } else { 1 }));
    }
}

#[tokio::test]
async fn a_schema_that_is_missing_or_refused_holds_and_says_what_to_do() {
    let (mock, order) = (Mock::new(), json!({"id": 1}));
    assert_has(mock.write(avro(), &order).await.held(), ".register()");
    assert_has(mock.write(avro().schema(schema()), &order).await.held(), "subject t-value");
    mock.rule(|_| Some(Reply::Status(409, r#"{"error_code": 409, "message": "not backward compatible"}"#.into())));
    assert_has(mock.write(avro().schema(schema()).register(), &order).await.held(), "not backward compatible");
    assert_has(Mock::of("JSON", "{}").write(avro(), &order).await.held(), "the encoder writes AVRO");
}

#[test]
fn settings_that_cannot_work_fail_the_check() {
    let check = |encoder: Avro<Json>| Encoder::check(&encoder).map_err(|cause| cause.to_string());
    assert_has(check(avro().register()).unwrap_err(), "needs .schema(..)");
    assert_has(check(avro().subject(SubjectName::Record)).unwrap_err(), "needs a .schema(..)");
    assert_eq!(check(avro().schema(schema()).subject(SubjectName::Record).register()), Ok(()));
}

#[tokio::test]
async fn what_the_schema_has_no_place_for_is_refused_with_its_path() {
    let mock = Mock::avro(format!(r#"{{"type": "array", "items": ["null", {}]}}"#, schema()));
    let cases = [
        (json!([null, {"id": 1, "extra": 2}]), "field [1].extra: expected only fields of shop.Order"),
        (json!([{"id": 1i64 << 40, "tag": "a"}]), "field [0].id: expected an int of 32 bits"),
        (json!([{}]), "field [0].id: expected an int of 32 bits, found null or no value"),
        (json!([{"id": 1, "tag": 5}]), "field [0].tag: expected string, found an integer (schema id 1)"),
        (json!([{"id": "one"}]), "field [0].id: expected an int"),
    ];
    for (value, cause) in cases {
        assert_has(mock.write(avro(), &value).await.refused(Incompatible), cause);
    }
}

#[tokio::test]
async fn a_u128_is_written_as_an_i128_is() {
    let long = Mock::avro(r#""long""#);
    let most = i128::from(i64::MAX);
    for number in [0, 21, most] {
        assert_eq!(long.write(avro(), &number.unsigned_abs()).await.good(), long.write(avro(), &number).await.good());
    }
    assert_has(long.write(avro(), &(most + 1)).await.refused(Incompatible), "found a decimal");
    assert_has(long.write(avro(), &(most + 1).unsigned_abs()).await.refused(Incompatible), "found a decimal");

    let decimal = Mock::avro(json!({"type": "bytes", "logicalType": "decimal", "precision": 39, "scale": 0}));
    assert_eq!(decimal.write(avro(), &21_u128).await.good(), [21]);
    assert_eq!(decimal.write(avro(), &u128::MAX).await.good(), [&[0_u8][..], &[0xff; 16]].concat());
}

#[tokio::test]
async fn keys_nulls_and_plain_formats_are_written_as_they_are_read() {
    let mock = Mock::new();
    let encoded = mock.encode(keyed(text(), json().nullable()), &("k", Some([1, 2]))).await.good();
    assert_eq!((encoded.key(), encoded.value()), (Some(Some(&b"k"[..])), Some(&b"[1,2]"[..])));
    let encoded = mock.encode(keyed(bytes(), avro().nullable()), &(b"", None::<i32>)).await.good();
    assert_eq!((encoded.key(), encoded.value()), (Some(Some(&b""[..])), None));
    assert_eq!(mock.encode(bytes(), &b"v").await.good().key(), None);
    assert!(mock.calls().is_empty());

    mock.page("/subjects/t-key/versions/latest", json!({"id": 4, "guid": uuid::Uuid::max(), "schema": "\"int\""}));
    let encoded = mock.encode(keyed(avro().id_in_header(), text()), &(1, "v")).await.good();
    assert_eq!(encoded.key(), Some(Some(&[2][..])));
    assert!(encoded.headers().eq([("__key_schema_id", Some(&[&[1][..], &[0xff; 16]].concat()[..]))]));
}

#[tokio::test]
async fn a_repaired_value_keeps_the_schema_and_framing_of_its_original() {
    let (mock, mut any, mut into) = (Mock::avro(schema()), any_format(), vec![9]);
    let value: Value = serde_json::from_str(r#"{"tag": "y", "id": 2}"#).unwrap();
    settle(|| any.write("t", false, &mock.registry, 1.into(), &value, &mut into)).await.good();
    assert_eq!(into, framed(1, b"\x04\x02y"));
    let headers = vec![("__value_schema_id", Some(framed(1, &[])))];
    any.rewrite(Payload::new(&Message { headers: &headers, ..mock.message(b"junk") }), &value, &mut into).good();
    assert_eq!(into, b"\x04\x02y");
}

#[tokio::test]
async fn a_java_strategy_picks_the_subject_unless_the_encoder_has_its_own() {
    let with = |class: &str| {
        let value_strategy = Some(format!("io.confluent.kafka.serializers.subject.{class}"));
        let mock = Mock::with_conventions(Conventions { value_strategy, ..Conventions::default() });
        mock.rule(|_| Some(Reply::Status(200, json!({"id": 1, "schema": schema()}).to_string())));
        mock
    };
    let own = || avro::<Json>().schema(schema());
    let order = json!({"id": 1});
    for (class, encoder, subject) in [
        ("RecordNameStrategy", own(), "shop.Order"),
        ("TopicRecordNameStrategy", own(), "t-shop.Order"),
        ("TopicNameStrategy", own(), "t-value"),
        ("RecordNameStrategy", own().subject(SubjectName::Topic), "t-value"),
    ] {
        let mock = with(class);
        mock.encode(keyed(own(), encoder), &(order.clone(), order.clone())).await.good();
        let posts = mock.calls().into_iter().filter(|call| call.starts_with("POST"));
        assert!(posts.eq(["t-key", subject].map(|subject| format!("POST /base/subjects/{subject}?deleted=false"))));
    }
    assert_has(with("OwnStrategy").write(own(), &order).await.held(), "value.subject.name.strategy is");
}
