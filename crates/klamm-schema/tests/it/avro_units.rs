//! A time that is read as an integer has one unit, whichever version wrote it.

use klamm_schema::InvalidKind::Incompatible;
use klamm_schema::avro;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::mock::*;

#[derive(Debug, Deserialize, PartialEq)]
struct Event<T> {
    at: T,
}

#[derive(Debug, Deserialize)]
struct Flat {
    #[serde(flatten)]
    _event: Event<i64>,
}

fn time(unit: &str) -> Json {
    json!({"type": "long", "logicalType": format!("timestamp-{unit}")})
}

fn event(at: Json) -> Json {
    record("Event", [("at", at)])
}

fn migrated() -> Mock {
    let mock = Mock::new();
    mock.versions(&[event(time("millis")), event(time("micros"))]);
    mock
}

#[tokio::test]
async fn the_oldest_version_sets_the_unit_whichever_is_met_first() {
    let mock = migrated();
    let mut decoder = avro::<Event<i64>>();
    for _ in 0..2 {
        let refusal = mock.decode(&mut decoder, &framed(2, &[2])).await.refused(Incompatible);
        assert_has(refusal, "field at: expected a count of milliseconds, as in an earlier schema, found microseconds");
        assert_eq!(mock.decode(&mut decoder, &framed(1, &[2])).await.good(), Event { at: 1 });
    }
    mock.decode(&mut avro::<Flat>(), &framed(2, &[2])).await.refused(Incompatible);
    let mut plain = avro::<Event<i64>>().reader_schema(event(json!("long")).to_string());
    mock.decode(&mut plain, &framed(2, &[2])).await.refused(Incompatible);
    assert_eq!(mock.decode(&mut plain, &framed(1, &[2])).await.good(), Event { at: 1 });
}

#[tokio::test]
async fn a_time_type_or_a_reader_schema_with_a_unit_needs_no_other_version() {
    let mock = migrated();
    let read = mock.decode(&mut avro::<Event<jiff::Timestamp>>(), &framed(2, &[2])).await.good();
    assert_eq!(read.at.as_microsecond(), 1);
    let mut micros = avro::<Event<i64>>().reader_schema(event(time("micros")).to_string());
    assert_eq!(mock.decode(&mut micros, &framed(2, &[2])).await.good(), Event { at: 1 });
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn with_no_subject_to_look_at_the_first_unit_stands_for_all_partitions() {
    let mock = Mock::new();
    let nested = |name, at: Json| record(name, [("at", json!({"type": "array", "items": ["null", at]}))]);
    mock.add(1, "AVRO", nested("Old", json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"})));
    mock.add(2, "AVRO", nested("New", json!({"type": "int", "logicalType": "date"})));
    let decoder = avro::<Event<Vec<Option<i64>>>>();
    mock.decode(&mut decoder.clone(), &framed(1, &[2, 2, 2, 0])).await.good();
    assert_has(mock.decode(&mut decoder.clone(), &framed(2, &[2, 2, 2, 0])).await.refused(Incompatible), "found days");
}

#[tokio::test]
async fn another_type_of_event_in_the_subject_sets_no_unit() {
    let mock = Mock::new();
    mock.versions(&[record("Other", [("at", time("millis"))]), event(time("micros"))]);
    assert_eq!(mock.decode(&mut avro::<Event<i64>>(), &framed(2, &[2])).await.good(), Event { at: 1 });
}

#[tokio::test]
async fn versions_that_cannot_be_had_hold_and_those_that_are_forbidden_do_not() {
    for (status, is_held) in [(503, true), (403, false)] {
        let mock = migrated();
        mock.rule(move |request| {
            request.uri().path().contains("/subjects/").then(|| Reply::Status(status, String::new()))
        });
        let verdict = mock.read(avro::<Event<i64>>(), &[2]).await;
        if is_held {
            assert_has(verdict.held(), "versions of subject t-value")
        } else {
            assert_eq!(verdict.good().at, 1)
        }
    }
}
