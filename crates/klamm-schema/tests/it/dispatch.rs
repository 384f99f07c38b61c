//! Several types of event on one topic, and a decoder of the program's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use klamm_schema::InvalidKind::{Incompatible, Undecodable};
use klamm_schema::{Decoder, Message, Payload, Verdict, Wait, avro, by_header, by_record_name, json, text};
use serde::Deserialize;
use serde_json::json;

use crate::mock::*;

#[derive(Deserialize, PartialEq, Debug)]
struct Id {
    id: i32,
}

#[derive(PartialEq, Debug)]
enum Event {
    Created(Id),
    Deleted(Id),
    Note(String),
}

#[tokio::test]
async fn the_last_header_of_its_name_picks_the_decoder() {
    let decoder = by_header("type").on("created", json(), Event::Created).on("note", text(), Event::Note);
    assert!(!decoder.needs_registry() && decoder.check().is_ok());
    let read = async |mut decoder, types: &[&str]| {
        let headers: Vec<_> = types.iter().map(|name| ("type", Some(*name))).collect();
        judge(&mut decoder, &Message { headers: &headers, ..Mock::new().message(br#"{"id":1}"#) }).await
    };
    assert_eq!(read(decoder.clone(), &["note", "created"]).await.good(), Event::Created(Id { id: 1 }));
    assert_eq!(read(decoder.clone(), &["note"]).await.good(), Event::Note(r#"{"id":1}"#.into()));
    assert_has(read(decoder.clone(), &["paid"]).await.refused(Incompatible), r#"["created", "note"], found "paid""#);
    assert!(matches!(read(decoder.clone().skip_unknown(), &["paid"]).await, Verdict::Skip));
    assert_has(read(decoder.clone().hold_unknown(), &["paid"]).await.held(), "paid");
    assert_has(read(decoder.clone().skip_unknown(), &[]).await.refused(Incompatible), "in header type");
    assert_has(decoder.on("note", text(), Event::Note).check().unwrap_err().to_string(), "two .on");
}

#[tokio::test]
async fn the_record_name_picks_the_decoder_also_within_a_root_union() {
    let [created, deleted, paid] =
        ["a.Created", "a.Deleted", "a.Paid"].map(|name| record(name, [("id", json!("int"))]));
    let mock = Mock::avro(&created);
    mock.add(2, "AVRO", json!([created, deleted, paid]));
    let mut decoder = by_record_name().on("a.Created", avro(), Event::Created).on("Deleted", avro(), Event::Deleted);
    assert_eq!(mock.decode(&mut decoder, &framed(1, &[2])).await.good(), Event::Created(Id { id: 1 }));
    assert_eq!(mock.decode(&mut decoder, &framed(2, &[2, 4])).await.good(), Event::Deleted(Id { id: 2 }));

    let (unknown, broken) = (framed(2, &[4, 2]), framed(2, &[6, 2]));
    let invalid = mock.decode(&mut decoder, &unknown).await.bad();
    assert_eq!((invalid.kind(), invalid.schema_id()), (Incompatible, Some(2.into())));
    assert_has(mock.decode(&mut decoder.clone().hold_unknown(), &unknown).await.held(), "a.Paid");
    let mut skipping = decoder.skip_unknown();
    assert!(matches!(mock.decode(&mut skipping, &unknown).await, Verdict::Skip));
    mock.decode(&mut skipping, &broken).await.refused(Undecodable);
}

#[tokio::test]
async fn a_programs_own_decoder_can_wait_and_sees_the_whole_record() {
    #[derive(Clone, Default)]
    struct Own(Arc<AtomicBool>);

    impl Decoder for Own {
        type Value = String;

        fn decode(&mut self, payload: Payload<'_>) -> Verdict<String> {
            let ready = self.0.clone();
            if !ready.load(Relaxed) {
                return Verdict::Wait(Wait::new(async move { ready.store(true, Relaxed) }));
            }
            text().decode(payload).map(|text| format!("{} {} {text}", payload.topic(), payload.headers().count()))
        }
    }
    let (mock, headers) = (Mock::new(), vec![("a", Some("1")), ("a", None)]);
    assert_eq!(judge(&mut Own::default(), &Message { headers: &headers, ..mock.message(b"v") }).await.good(), "t 2 v");
}

async fn tombstone<D: Decoder>(mock: &Mock, mut decoder: D, key: &[u8]) -> Verdict<D::Value> {
    judge(&mut decoder, &Message { key: Some(key), value: None, ..mock.message(&[]) }).await
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_is_none_only_if_its_key_shows_it_to_be_of_a_listed_type() {
    let mock = Mock::new();
    for (id, name) in (1..).zip(["db.customers.Key", "db.orders.Key", "shop.CustomerKey"]) {
        mock.add(id, "AVRO", record(name, [("id", json!("int"))]));
    }
    let [customer, order, by_suffix] = [1, 2, 3].map(|id| framed(id, &[2]));
    let only = |name: &str| by_record_name().on(name, avro(), Event::Created);
    let customers = || only("db.customers.Envelope").skip_unknown();
    assert_eq!(tombstone(&mock, customers().nullable(), &customer).await.good(), None);
    assert!(matches!(tombstone(&mock, customers().nullable(), &order).await, Verdict::Skip));
    assert_has(tombstone(&mock, only("db.customers.Value").nullable(), &order).await.refused(Incompatible), "orders");
    assert_eq!(tombstone(&mock, only("Customer").skip_unknown().nullable(), &by_suffix).await.good(), None);

    for key in [&b"7"[..], &7_i64.to_be_bytes(), &by_suffix] {
        assert_has(tombstone(&mock, customers().nullable(), key).await.refused(Incompatible), ".on_tombstone");
        let told = customers().on_tombstone(|| Event::Note("gone".into()));
        assert_eq!(tombstone(&mock, told.clone(), key).await.good(), Event::Note("gone".into()));
        assert_eq!(tombstone(&mock, told.nullable(), key).await.good(), Some(Event::Note("gone".into())));
        assert_eq!(tombstone(&mock, only("Customer").nullable(), key).await.good(), None);
    }
}

#[tokio::test]
async fn a_tombstone_goes_to_the_decoder_of_its_own_type() {
    let mock = Mock::avro(record("db.orders.Key", [("id", json!("int"))]));
    let tables = by_record_name().on("db.customers.Value", avro::<Id>().nullable(), |row| ("customers", row)).on(
        "db.orders.Value",
        avro::<Id>().nullable(),
        |row| ("orders", row),
    );
    assert_eq!(tombstone(&mock, tables, &framed(1, &[2])).await.good(), ("orders", None));

    let mut notes = by_header("type").on("note", text(), Event::Note).skip_unknown().nullable();
    let mut with = async |name: &str| {
        let headers = vec![("type", Some(name))];
        judge(&mut notes, &Message { value: None, headers: &headers, ..mock.message(&[]) }).await
    };
    assert_eq!(with("note").await.good(), None);
    assert!(matches!(with("paid").await, Verdict::Skip));
}
