//! A value keeps its digits, unit and branch from one format to another, or is refused.

use std::collections::BTreeMap;

use klamm_schema::InvalidKind::{Incompatible, Limit};
use klamm_schema::{Decimal, Value, Verdict, avro, json};
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::mock::*;

const NUMBERS: [&str; 9] = [
    "1.000000000000000001",
    "1.230",
    "1.23",
    "100.0",
    "0.00",
    "-12345678901234567890.10",
    "100000000000000000001",
    "18446744073709551615",
    "340282366920938463463374607431768211456",
];

async fn read<T: DeserializeOwned + Send + 'static>(text: &str) -> Verdict<T> {
    Mock::new().decode(&mut json(), text.as_bytes()).await
}

async fn write<T: Serialize + 'static>(value: &T) -> Verdict<String> {
    Mock::new().encode(json(), value).await.map(|it| String::from_utf8(it.value().unwrap().into()).unwrap())
}

#[derive(Debug, Deserialize, Serialize)]
struct Holder<T> {
    it: T,
}

#[tokio::test]
async fn a_json_number_gives_a_decimal_its_digits_wherever_it_stands() {
    #[derive(Debug, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Paid {
            rate: f64,
            #[serde(flatten)]
            rest: Holder<Vec<Either>>,
        },
    }
    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Boxed(Holder<Decimal>),
        Bare(Decimal),
    }
    for number in NUMBERS {
        let nested =
            read::<Holder<BTreeMap<String, Option<Decimal>>>>(&format!(r#"{{"it": {{"a": {number}}}}}"#)).await;
        assert_eq!(nested.good().it["a"].as_ref().unwrap().to_string(), number);
        assert_eq!(serde_json::from_str::<Decimal>(number).unwrap().to_string(), number);
    }
    let text = format!(r#"{{"rate": 1.2300, "it": [{}, {{"it": 1.0}}], "type": "Paid"}}"#, NUMBERS.join(","));
    let Tagged::Paid { rate, rest } = read(&text).await.good();
    let digits = rest.it.iter().map(|(Either::Boxed(Holder { it }) | Either::Bare(it))| it.to_string());
    assert_eq!(digits.collect::<Vec<_>>(), [&NUMBERS[..], &["1.0"]].concat());
    assert_eq!(rate, 1.23);
    assert_has(read::<Holder<Decimal>>(r#"{"it": true}"#).await.refused(Incompatible), "field it: expected a decimal");
}

#[tokio::test]
async fn a_json_number_passes_through_a_value_as_it_was_written() {
    #[derive(Debug, Deserialize, Serialize)]
    struct Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    let text = format!(r#"{{"it":[{},"1.50",-0,1.0E10,1e-400,0.1,7]}}"#, NUMBERS.join(","));
    assert_eq!(write(&read::<Value>(&text).await.good()).await.good(), text);
    assert_eq!(write(&read::<Holder<Vec<Value>>>(&text).await.good()).await.good(), text);
    assert_eq!(write(&read::<Flat>(&text).await.good()).await.good(), text);
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Value>(&text).unwrap()).unwrap(), text);
    assert_eq!(read::<Value>("1e400").await.good().to_string(), "1e400");
    assert!(matches!(read::<Value>("12.5").await.good(), Value::Double(12.5)));
    assert_eq!(read::<Value>("12.50").await.good().as_f64(), Some(12.5));
    read::<Value>(&"7".repeat(200_000)).await.refused(Limit);
    read::<Vec<Value>>(&format!("[{}]", vec![format!("[{}0]", "0,".repeat(999)); 2500].join(","))).await.refused(Limit);
}

#[tokio::test]
async fn a_type_that_asked_for_no_float_is_refused_a_number_that_one_would_round() {
    for number in ["100000000000000000001", "1.000000000000000001"] {
        let refusal = read::<Holder<serde_json::Value>>(&format!(r#"{{"it": [0.5, {number}]}}"#)).await;
        assert_has(refusal.refused(Incompatible), "field it[1]: expected a number that an f64 holds");
        // It asks for any type, as the decimals of other crates do.
        read::<serde_json::Number>(number).await.refused(Incompatible);
        assert_eq!(read::<f64>(number).await.good(), number.parse::<f64>().unwrap());
        read::<(serde_json::Value, Decimal)>(&format!("[0.5, {number}]")).await.good();
    }
    assert_eq!(read::<serde_json::Value>("[1.50, 0.10000000000000001]").await.good(), json!([1.5, 0.1]));
}

#[tokio::test]
async fn a_value_takes_128_bit_integers() {
    type Error = serde::de::value::Error;
    let unsigned = Value::deserialize(IntoDeserializer::<Error>::into_deserializer(u128::MAX)).unwrap();
    let signed = Value::deserialize(IntoDeserializer::<Error>::into_deserializer(i128::MIN)).unwrap();
    assert_eq!(write(&[unsigned, signed]).await.good(), format!("[{},{}]", u128::MAX, i128::MIN));
    assert_eq!(Value::deserialize(IntoDeserializer::<Error>::into_deserializer(7_u128)), Ok(Value::Int(7)));
}

#[tokio::test]
async fn what_is_not_finite_is_refused_by_json_and_shown_as_a_word() {
    let mock = Mock::avro(record("R", [("it", json!(["null", "double"]))]));
    for (number, word) in [(f64::NAN, "NaN"), (f64::INFINITY, "Infinity"), (f64::NEG_INFINITY, "-Infinity")] {
        let bytes = [&[2][..], &number.to_le_bytes()].concat();
        let cause = format!("field it: cannot be written as JSON: it has no number for {word}");
        assert_eq!(write(&mock.read(avro::<Value>(), &bytes).await.good()).await.refused(Incompatible), cause);
        assert_eq!(write(&Holder { it: Some(number as f32) }).await.refused(Incompatible), cause);
        assert_has(mock.read(avro::<serde_json::Value>(), &bytes).await.refused(Incompatible), word);
        assert_eq!(mock.show(&bytes).await, format!(r#"{{"it":"{word}"}}"#));
    }
}

#[tokio::test]
async fn a_json_number_goes_into_avro_with_all_its_digits_or_not_at_all() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18});
    let millis = json!({"type": "long", "logicalType": "timestamp-millis"});
    let cases = [
        (decimal.clone(), "1.000000000000000001", Some(r#""1.000000000000000001""#)),
        (decimal, "0.1234567890123456", Some(r#""0.123456789012345600""#)),
        (json!({"type": "bytes", "logicalType": "big-decimal"}), "1.0", Some(r#""1.0""#)),
        (json!(["string", "double"]), "12.50", Some("12.5")),
        (json!(["float", "null"]), "0.1", Some("0.1")),
        (json!("float"), "0.123456789012", None),
        (json!("float"), "16777217", None),
        (json!("double"), "9007199254740993", None),
        (json!("double"), "1.000000000000000001", None),
        (millis.clone(), r#""1970-01-01T00:00:00.001000Z""#, Some(r#""1970-01-01T00:00:00.001Z""#)),
        (millis, r#""1970-01-01T00:00:00.001001Z""#, None),
        (json!({"type": "int", "logicalType": "date"}), r#""1970-01-02T10:00:00""#, None),
        (json!({"type": "long", "logicalType": "local-timestamp-millis"}), r#""1970-01-02T10:00:00+01:00""#, None),
    ];
    for (schema, given, expected) in cases {
        let mock = Mock::avro(&schema);
        let written = mock.write(avro(), &read::<Value>(given).await.good()).await;
        match expected {
            Some(expected) => assert_eq!(mock.show(&written.good()).await, expected),
            None => assert_has(written.refused(Incompatible), "expected"),
        }
    }
}

#[tokio::test]
async fn an_integer_is_read_as_a_float_only_if_that_holds_it() {
    let mock = Mock::avro(r#"["null", "long"]"#);
    let bytes = |number| [vec![2], long(number)].concat();
    assert_eq!(mock.read(avro::<f64>(), &bytes(1 << 53)).await.good(), 2_f64.powi(53));
    mock.read(avro::<f64>(), &bytes((1 << 53) + 1)).await.refused(Incompatible);
    mock.read(avro::<Option<f32>>(), &bytes((1 << 24) + 1)).await.refused(Incompatible);
    mock.write(avro(), &((1_i64 << 53) + 1)).await.good();
    Mock::avro(r#""double""#).write(avro(), &((1_i64 << 53) + 1)).await.refused(Incompatible);
}

#[tokio::test]
async fn a_value_keeps_a_branch_that_looks_like_its_neighbour() {
    let level = json!({"type": "enum", "name": "Level", "symbols": ["A"]});
    let cases = [
        (json!(["int", "long"]), vec![2, 10], "5"),
        (json!(["long", "int"]), vec![2, 10], "5"),
        (json!(["string", level]), b"\0\x02A".into(), r#""A""#),
        (
            json!(["string", {"type": "int", "logicalType": "date"}]),
            [vec![0], sized("2020-01-01")].concat(),
            r#""2020-01-01""#,
        ),
        (json!(["bytes", {"type": "fixed", "name": "F", "size": 1}]), vec![2, 7], "[7]"),
        (json!(["int", {"type": "map", "values": "int"}]), b"\x02\x02\x06int\x0a\0".into(), r#"{"int":5}"#),
        (
            json!([record("P", [("a", json!("int"))]), {"type": "map", "values": "int"}]),
            b"\x02\x02\x02a\x0a\0".into(),
            r#"{"a":5}"#,
        ),
        (
            json!([record("a.P", [("a", json!("int"))]), record("b.P", [("a", json!("int"))])]),
            vec![2, 10],
            r#"{"a":5}"#,
        ),
    ];
    for (union, bytes, shown) in cases {
        let mock = Mock::avro(record("Holder", [("it", union.clone())]));
        let value = mock.read(avro::<Value>(), &bytes).await.good();
        assert_eq!(value.get("it").unwrap().to_string(), shown);
        assert_eq!(mock.write(avro(), &value).await.good(), bytes, "{union}");
        if shown != r#"{"int":5}"# {
            let within = mock.read(avro::<Holder<Value>>(), &bytes).await.good();
            assert_eq!(mock.write(avro(), &within).await.good(), bytes, "{union}");
        }
    }
    let long = Mock::avro(r#"["int", "long"]"#).read(avro::<Value>(), &[2, 10]).await.good();
    assert_eq!((long.as_i64(), &long), (Some(5), &Value::Int(5)));
}
