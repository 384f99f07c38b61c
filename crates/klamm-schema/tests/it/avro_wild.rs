//! Avro as Java, Kafka Connect and Python's serializers write it.

use klamm_schema::{Decimal, Value, avro};
use serde_json::json;

use crate::mock::*;

#[tokio::test]
async fn a_schema_is_read_as_leniently_as_java_reads_it() {
    let with = |doc: &str, default: &str| {
        format!(
            r#"{{"type": "record", "name": "R", "doc": "{doc}", "fields": [{{"name": "n", "type": "int", "default": {default}}}]}}"#
        )
    };
    let schemas = [
        format!("// an order\n{}", with("http://shop.invalid/* no comment */", "0")),
        format!("/* a \"licence\" **/ {} // the end", with("", "/**/ 0")),
        with("two\nlines, and half of \\ud83d", "1e999"),
        with("", "NaN") + ";",
    ];
    for schema in schemas {
        assert_eq!(Mock::avro(&schema).show(&[2]).await, r#"{"n":1}"#, "{schema}");
        Mock::avro(with("", "0"))
            .read(avro::<Value>().reader_schema(format!("// mine\n{}", with("", "0"))), &[2])
            .await
            .good();
    }
}

#[tokio::test]
async fn a_name_may_be_used_before_it_is_defined() {
    let later = record("Inner", [("outer", json!(["null", "Outer"]))]);
    let mock = Mock::avro(record("shop.Outer", [("first", json!("Inner")), ("second", later)]));
    assert_eq!(mock.show(&[0, 0]).await, r#"{"first":{"outer":null},"second":{"outer":null}}"#);

    let chain = (0..5000).map(|number| record(&format!("T{number}"), [("next", json!(format!("T{}", number + 1)))]));
    assert_has(Mock::avro(json!(chain.collect::<Vec<_>>())).read(avro::<Value>(), &[0]).await.held(), "limit of");
}

#[tokio::test]
async fn connects_decimal_goes_by_its_scale_whatever_its_precision() {
    let name = "org.apache.kafka.connect.data.Decimal";
    let cases = [
        (json!({"logicalType": "decimal", "precision": 64, "scale": 127}), 127),
        (json!({"logicalType": "decimal", "precision": 10, "scale": -2, "connect.name": name}), -2),
        (json!({"logicalType": "decimal", "precision": 2, "scale": 5, "connect.version": 1}), 5),
        (json!({"connect.name": name, "connect.parameters": {"scale": "2"}}), 2),
    ];
    for (mut schema, scale) in cases {
        schema["type"] = json!("bytes");
        let mock = Mock::avro(json!(["null", schema]));
        let bytes = [vec![2], sized([0x04, 0xd2])].concat();
        assert_eq!(mock.read(avro::<Decimal>(), &bytes).await.good(), Decimal::new(1234, scale));
        assert_eq!(mock.read(avro::<Value>(), &bytes).await.good(), Value::Decimal(Decimal::new(1234, scale)));
        assert_eq!(mock.write(avro(), &Decimal::new(1234, scale)).await.good(), bytes);
    }
}

#[tokio::test]
async fn a_root_decimal_has_a_length_where_only_that_reading_fits_or_the_program_says_so() {
    let of = |precision: u32| {
        Mock::avro(json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2}))
    };
    let bytes = [0x04, 0x04, 0xce];
    assert_eq!(of(4).read(avro::<Decimal>(), &bytes).await.good(), Decimal::new(1230, 2));
    assert_eq!(of(4).read(avro::<Decimal>(), &bytes[1..]).await.good(), Decimal::new(1230, 2));
    assert_eq!(of(4).repair(&bytes, r#""12.31""#).await.good(), [0x04, 0x04, 0xcf]);
    assert_eq!(of(6).read(avro::<Decimal>(), &bytes).await.good(), Decimal::new(263_374, 2));
    assert_eq!(of(6).read(avro::<Decimal>().length_prefixed(), &bytes).await.good(), Decimal::new(1230, 2));
    assert_eq!(of(6).write(avro().length_prefixed(), &Decimal::new(1230, 2)).await.good(), bytes);
    let big = Mock::avro(json!({"type": "bytes", "logicalType": "big-decimal"}));
    assert_eq!(big.show(&sized([2, 12, 2])).await, r#""1.2""#);
}
