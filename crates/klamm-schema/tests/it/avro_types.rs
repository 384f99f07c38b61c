//! Avro's types into Rust's, and back.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use klamm_schema::InvalidKind::{Incompatible, Limit, Undecodable};
use klamm_schema::{Decimal, Value, avro};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use crate::mock::*;

/// As the one field of a record, `bytes` read as `value` and `value` is written as `bytes`.
async fn assert_both_ways<T>(schema: impl Display, bytes: &[u8], value: T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug + Send + 'static,
{
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Holder<T> {
        it: T,
    }
    let mock = Mock::avro(format!(
        r#"{{"type": "record", "name": "Holder", "fields": [{{"name": "it", "type": {schema}}}]}}"#
    ));
    let holder = Holder { it: value };
    assert_eq!(mock.read(avro::<Holder<T>>(), bytes).await.good(), holder, "{schema}");
    assert_eq!(mock.write(avro(), &holder).await.good(), bytes, "{schema}");
}

fn logical(base: &str, name: &str) -> Json {
    json!({"type": base, "logicalType": name})
}

fn decimal(precision: u32, scale: i32) -> Json {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn parsed<T: std::str::FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[tokio::test]
async fn top_level_bytes_have_no_length_and_other_primitives_are_encoded_as_usual() {
    let raw = Mock::avro(r#""bytes""#);
    assert_eq!(raw.read(avro::<Vec<u8>>(), b"\x06abc").await.good(), b"\x06abc");
    assert_eq!(raw.read(avro::<Value>(), b"").await.good(), Value::Bytes(Vec::new()));
    assert_eq!(raw.write(avro(), &b"abc".to_vec()).await.good(), b"abc");
    assert_eq!(Mock::avro(r#"{"type": "string"}"#).read(avro::<String>(), b"\x06abc").await.good(), "abc");
    assert_eq!(Mock::avro(r#""long""#).read(avro::<i64>(), &[0x81, 0x01]).await.good(), -65);
    assert_eq!(Mock::avro(r#""null""#).read(avro::<Option<i64>>(), &[]).await.good(), None);
}

#[tokio::test]
async fn collections_go_into_rusts_own() {
    assert_both_ways(r#""bytes""#, b"\x04ab", b"ab".to_vec()).await;
    assert_both_ways(json!({"type": "fixed", "name": "F", "size": 2}), b"ab", *b"ab").await;
    assert_both_ways(json!({"type": "array", "items": "int"}), &[4, 2, 4, 0], (1, 2)).await;
    assert_both_ways(json!({"type": "map", "values": "boolean"}), b"\x02\x027\x01\0", BTreeMap::from([(7u8, true)]))
        .await;
    // Blocks of one and of two items, the second with a negative count and its size.
    let (blocks, mock) = ([2, 2, 3, 4, 4, 6, 0], Mock::avro(json!({"type": "array", "items": "int"})));
    assert_eq!(mock.read(avro::<Vec<u8>>(), &blocks).await.good(), [1, 2, 3]);
    assert_has(mock.read(avro::<[u8; 2]>(), &blocks).await.refused(Incompatible), "expected no more items");
}

#[tokio::test]
async fn error_records_and_names_in_namespaces_are_understood() {
    let schema = json!({"type": "error", "name": "Fault", "namespace": "a", "fields": [
        {"name": "code", "type": {"type": "enum", "name": "b.Code", "symbols": ["X", "Y"]}},
        {"name": "again", "type": {"type": "b.Code"}},
        {"name": "cause", "type": ["null", "Fault"]},
    ]});
    let value = Mock::avro(format!("\u{feff}{schema:#}\r\n")).read(avro::<Value>(), &[0, 2, 2, 2, 2, 0]).await.good();
    assert_eq!(value.to_string(), r#"{"code":"X","again":"Y","cause":{"code":"Y","again":"Y","cause":null}}"#);
    assert!(matches!(value.get("cause"), Some(Value::Record { name, .. }) if name == "a.Fault"));
}

#[tokio::test]
async fn dates_times_and_uuids_go_into_the_usual_crates_types() {
    assert_both_ways(logical("int", "date"), &long(-1), parsed::<NaiveDate>("1969-12-31")).await;
    assert_both_ways(logical("int", "date"), &long(19_782), jiff::civil::date(2024, 2, 29)).await;
    assert_both_ways(logical("int", "time-millis"), &long(3_600_001), parsed::<NaiveTime>("01:00:00.001")).await;
    assert_both_ways(logical("long", "time-micros"), &long(1), jiff::civil::time(0, 0, 0, 1000)).await;
    let instants = [("millis", -1, "1969-12-31T23:59:59.999"), ("nanos", 1, "1970-01-01T00:00:00.000000001")];
    let never = ("micros", 253_402_300_799_999_999, "9999-12-31T23:59:59.999999");
    for (unit, count, text) in instants.into_iter().chain([never]) {
        let (instant, local) = (format!("timestamp-{unit}"), format!("local-timestamp-{unit}"));
        assert_both_ways(logical("long", &instant), &long(count), parsed::<DateTime<Utc>>(&format!("{text}Z"))).await;
        assert_both_ways(logical("long", &local), &long(count), parsed::<NaiveDateTime>(text)).await;
        assert_both_ways(logical("long", &instant), &long(count), count).await;
    }
    assert_both_ways(logical("long", "timestamp-millis"), &long(5), jiff::Timestamp::from_millisecond(5).unwrap())
        .await;

    let id = parsed::<Uuid>("67e55044-10b1-426f-9247-bb680e5fe0c8");
    assert_both_ways(logical("string", "uuid"), &sized(id.to_string()), id).await;
    assert_both_ways(json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}), id.as_bytes(), id).await;

    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Span {
        months: u32,
        days: u32,
        millis: u32,
    }
    let schema = json!({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"});
    assert_both_ways(schema, &[1, 0, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0], Span { months: 1, days: 2, millis: 256 }).await;
}

#[tokio::test]
async fn a_time_beyond_the_calendar_is_still_a_number() {
    let mock = Mock::avro(logical("long", "timestamp-millis"));
    assert_eq!(mock.read(avro::<Value>(), &long(i64::MAX)).await.good(), Value::Int(i64::MAX));
    assert_has(mock.read(avro::<DateTime<Utc>>(), &long(i64::MAX)).await.refused(Incompatible), "as an integer");
    assert_eq!(mock.write(avro(), &"1970-01-01T01:00:00.0019+01:00").await.good(), long(1));
    mock.write(avro(), &"1970-01-01T01:00:00").await.refused(Incompatible);
}

#[tokio::test]
async fn decimals_of_any_precision_keep_their_scale() {
    assert_both_ways(decimal(4, 2), &sized([0, 150]), parsed::<Decimal>("1.50")).await;
    assert_both_ways(decimal(4, 3), &sized([0xff]), "-0.001".to_owned()).await;
    let fixed = json!({"type": "fixed", "name": "M", "size": 3, "logicalType": "decimal", "precision": 6, "scale": 1});
    assert_both_ways(fixed, &[0xff, 0xff, 0xf6], Decimal::new(-10, 1)).await;
    // Two to the power of 200.
    let huge = "160693804425899027554196209234116260252220299378279.2835301376";
    assert_both_ways(decimal(61, 10), &sized([&[1][..], &[0; 25]].concat()), parsed::<Decimal>(huge)).await;
    assert_both_ways(logical("bytes", "big-decimal"), &sized([2, 12, 5]), parsed::<Decimal>("12E+3")).await;

    for text in ["0", "0.00", "-12.50", "12E+3", "1E-2147483647", huge] {
        assert_eq!(parsed::<Decimal>(text).to_string(), text);
    }
    for text in ["", "-", ".", "1.2.3", "1e", "--1", "1e99999999999", "1e-9223372036854775808", " 1"] {
        assert!(text.parse::<Decimal>().is_err(), "{text:?}");
    }
    assert_ne!(parsed::<Decimal>("1.5"), parsed("1.50"));
}

#[tokio::test]
async fn a_decimal_is_never_rounded_or_guessed() {
    let mock = Mock::avro(decimal(4, 2));
    assert_eq!(mock.write(avro(), &parsed::<Decimal>("1.5")).await.good(), [0, 150]);
    assert_eq!(mock.write(avro(), &"1.5000").await.good(), [0, 150]);
    for text in ["1.505", "100.00", "1E+2000000000"] {
        assert_has(mock.write(avro(), &text).await.refused(Incompatible), "precision 4 and scale 2");
    }
    mock.read(avro::<f64>(), &[0, 150]).await.refused(Incompatible);
    mock.read(avro::<Decimal>(), &[]).await.refused(Undecodable);
    mock.read(avro::<Decimal>(), &vec![1; 100_000]).await.refused(Limit);
}

#[tokio::test]
async fn unknown_and_ill_formed_logical_types_are_their_base_type() {
    assert_both_ways(logical("long", "date"), &long(3), Value::Int(3)).await;
    assert_both_ways(logical("int", "fortnights"), &long(3), Value::Int(3)).await;
    for schema in [decimal(2, 3), decimal(0, 0), decimal(4, -1), logical("bytes", "decimal")] {
        assert_both_ways(schema, &sized([1]), Value::Bytes(vec![1])).await;
    }
    let narrow = json!({"type": "fixed", "name": "M", "size": 1, "logicalType": "decimal", "precision": 3});
    assert_both_ways(narrow, &[1], Value::Bytes(vec![1])).await;
}

#[tokio::test]
async fn a_debezium_envelope_is_read_in_spite_of_its_defaults() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Envelope {
        before: Option<Row>,
        after: Option<Row>,
        op: String,
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Row {
        price: Decimal,
        rate: Option<Decimal>,
        born: Option<NaiveDate>,
        fee: Option<Decimal>,
    }
    let variable = json!({"type": "record", "name": "VariableScaleDecimal", "namespace": "io.debezium.data",
        "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}], "connect.version": 1});
    let row = json!({"type": "record", "name": "Value", "fields": [
        {"name": "price", "type": variable},
        {"name": "rate", "type": ["null", "io.debezium.data.VariableScaleDecimal"], "default": null},
        {"name": "born", "type": ["null", {"type": "int", "connect.name": "io.debezium.time.Date"}], "default": 0},
        {"name": "fee", "type": ["null", decimal(10, 2)], "default": "0.00"},
    ]});
    let fields = [("before", json!(["null", row])), ("after", json!(["null", "Value"])), ("op", json!("string"))];
    let mock = Mock::avro(record("db-1.public.orders.Envelope", fields));
    let bytes =
        [&[0, 2, 6][..], &sized([0x05, 0xdc]), &[2, 0], &sized([7]), &[2, 2, 2], &sized([0x9c]), &sized("c")].concat();

    let row = Row {
        price: parsed("1.500"),
        rate: Some(parsed("7")),
        born: Some(parsed("1970-01-02")),
        fee: Some(parsed("-1.00")),
    };
    let envelope = Envelope { before: None, after: Some(row), op: "c".into() };
    assert_eq!(mock.read(avro::<Envelope>(), &bytes).await.good(), envelope);
    assert_eq!(mock.write(avro(), &envelope).await.good(), bytes);
    let value = mock.read(avro::<Value>(), &bytes).await.good();
    assert_eq!(
        value.to_string(),
        r#"{"before":null,"after":{"price":"1.500","rate":"7","born":"1970-01-02","fee":"-1.00"},"op":"c"}"#
    );
    assert_eq!(mock.write(avro(), &parsed::<Json>(&value.to_string())).await.good(), bytes);
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Id {
    id: i32,
}

#[tokio::test]
async fn unions_go_into_options_and_enums_by_the_name_of_their_branch() {
    assert_both_ways(json!(["string", "null"]), &[2], None::<String>).await;
    assert_both_ways(json!(["string", "null"]), b"\0\x02a", Some("a".to_owned())).await;

    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    enum Event {
        Deleted(Id),
        Created { id: i32 },
        String(String),
        Level(String),
    }
    let level = json!({"type": "enum", "name": "Level", "symbols": ["Deleted"]});
    let [created, deleted] = ["shop.Created", "shop.Deleted"].map(|name| record(name, [("id", json!("int"))]));
    let union = json!(["null", created, deleted, "string", level]);
    assert_both_ways(&union, &[2, 2], Some(Event::Created { id: 1 })).await;
    assert_both_ways(&union, &[4, 2], Event::Deleted(Id { id: 1 })).await;
    assert_both_ways(&union, b"\x06\x0eDeleted", Event::String("Deleted".into())).await;
    assert_both_ways(&union, &[8, 0], Event::Level("Deleted".into())).await;

    let root = Mock::avro(&union);
    assert_eq!(root.read(avro::<Event>(), &[4, 2]).await.good(), Event::Deleted(Id { id: 1 }));
    assert!(
        matches!(root.read(avro::<Value>(), &[4, 2]).await.good(), Value::Record { name, .. } if name == "shop.Deleted")
    );
    assert_has(
        root.write(avro(), &json!({"id": 1})).await.refused(Incompatible),
        "fits both shop.Created and shop.Deleted",
    );
    assert_eq!(root.write(avro(), &json!({"shop.Deleted": {"id": 1}})).await.good(), [4, 2]);
}

#[tokio::test]
async fn only_an_unnamed_branch_may_take_the_variant_in_its_place() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    enum Either {
        Text(String),
        Count(i64),
        Thing(Id),
    }
    let union = json!(["string", "long", record("Other", [("id", json!("int"))])]);
    assert_both_ways(&union, &[2, 6], Either::Count(3)).await;
    assert_has(
        Mock::avro(&union).read(avro::<Either>(), &[4, 2]).await.refused(Incompatible),
        "unknown variant `Other`",
    );
}

#[tokio::test]
async fn a_string_picks_a_variant_and_an_unknown_one_is_not_mistaken_for_another() {
    #[derive(Deserialize, PartialEq, Debug)]
    enum Kind {
        String,
        Number,
    }
    let mock = Mock::avro(r#""string""#);
    assert_eq!(mock.read(avro::<Kind>(), &sized("Number")).await.good(), Kind::Number);
    assert_eq!(mock.read(avro::<Kind>(), &sized("String")).await.good(), Kind::String);
    mock.read(avro::<Kind>(), &sized("Date")).await.refused(Incompatible);
}

const PAIR: &str =
    r#"{"type": "record", "name": "Pair", "fields": [{"name": "a", "type": "int"}, {"name": "b", "type": "int"}]}"#;

#[tokio::test]
async fn a_visitor_that_takes_fields_only_by_name_is_given_their_names() {
    #[derive(Debug, PartialEq)]
    struct Named(Vec<(String, i32)>);

    impl<'de> Deserialize<'de> for Named {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_struct("Named", &["a", "b"], Self(Vec::new()))
        }
    }

    impl<'de> serde::de::Visitor<'de> for Named {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("named fields")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
            std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
        }
    }

    let read = Mock::avro(PAIR).read(avro::<Named>(), &[2, 4]).await.good();
    assert_eq!(read, Named(vec![("a".into(), 1), ("b".into(), 2)]));
}

#[tokio::test]
async fn fields_go_by_name_whatever_their_order_and_aliases() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Same {
        a: i32,
        b: i32,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Swapped {
        b: i32,
        a: i32,
    }
    // serde lists its names as `a` and `b`, just as the record does.
    #[derive(Debug, Deserialize, PartialEq)]
    struct Aliased {
        #[serde(alias = "b")]
        a: i32,
    }
    let mock = Mock::avro(PAIR);
    assert_eq!(mock.read(avro::<Same>(), &[2, 4]).await.good(), Same { a: 1, b: 2 });
    assert_eq!(mock.read(avro::<Swapped>(), &[2, 4]).await.good(), Swapped { a: 1, b: 2 });
    let verdict = Mock::avro(PAIR).read(avro::<Aliased>(), &[2, 4]).await;
    assert!(matches!(&verdict, klamm_schema::Verdict::Invalid(why) if why.to_string().contains("duplicate field")));
}
