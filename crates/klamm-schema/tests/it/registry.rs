//! What an answer from the registry proves, and how often it is asked.

use std::time::Duration;

use klamm_schema::InvalidKind::{Incompatible, Undecodable, UnknownSchema};
use klamm_schema::{Conventions, Decoder, Lookups, Message, Payload, Registry, RegistryOptions, Value, avro};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::mock::*;

const LONG: &str = r#""long""#;
const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn an_outage_holds_for_as_long_as_it_lasts_while_cached_schemas_keep_working() {
    type Outage = fn() -> Reply;
    let outages: [(Outage, &str); 10] = [
        (|| Reply::Refuse, "refused"),
        (|| Reply::Hang, "no answer in 10s"),
        (|| Reply::Status(401, NOT_FOUND.into()), "basic.auth.user.info"),
        (|| Reply::Status(403, String::new()), "403"),
        (|| Reply::Status(429, String::new()), "429"),
        (|| Reply::Status(500, NOT_FOUND.into()), "500"),
        (|| Reply::Status(503, "down\r\nfor now".into()), "503 Service Unavailable: down  for now"),
        (|| Reply::Status(404, "<html>Not Found</html>".into()), "check the URL's path"),
        (|| Reply::Status(404, r#"{"error_code": 0, "message": "no route"}"#.into()), "check the URL's path"),
        (|| Reply::Status(200, "<html>Log in</html>".into()), "not a schema"),
    ];
    for (reply, cause) in outages {
        let (mock, start) = (Mock::avro(LONG), Instant::now());
        mock.add(2, "AVRO", LONG);
        mock.read(avro::<i64>(), &[2]).await.good();
        mock.rule(move |_| Some(reply()));
        let mut decoder = avro::<i64>();
        while start.elapsed() < 30 * SECOND {
            assert_has(mock.decode(&mut decoder, &framed(2, &[4])).await.held(), cause);
            assert_eq!(mock.read(avro::<i64>(), &[2]).await.good(), 1);
            sleep(SECOND).await;
        }
        mock.rule(|_| None);
        assert_eq!(mock.decode(&mut decoder, &framed(2, &[4])).await.good(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_cached_even_for_an_instant() {
    let (mock, mut once) = (Mock::avro(LONG), Some(Reply::Status(500, String::new())));
    mock.rule(move |_| once.take());
    let mut decoder = avro::<i64>();
    mock.decode(&mut decoder, &framed(1, &[2])).await.held();
    mock.decode(&mut decoder, &framed(1, &[2])).await.good();
    assert_eq!(mock.registry.lookups(), Lookups { found: 1, not_found: 0, failed: 1 });
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_cannot_be_used_holds() {
    assert_has(Mock::avro(r#"{"type": "varint"}"#).read(avro::<Value>(), &[0]).await.held(), "varint is not defined");
    assert_has(Mock::avro("{").read(avro::<Value>(), &[0]).await.held(), "not JSON");
    let message = Message { topic: "t", key: None, value: Some(&[0, 0, 0, 0, 1]), headers: &(), registry: None };
    assert_has(judge(&mut avro::<Value>(), &message).await.held(), "SCHEMA_REGISTRY_URL");
}

#[tokio::test(start_paused = true)]
async fn a_schema_in_another_format_is_incompatible() {
    assert_has(Mock::of("JSON", "{}").read(avro::<Value>(), b"{}").await.refused(Incompatible), "found JSON");
}

#[tokio::test(start_paused = true)]
async fn partitions_share_one_lookup() {
    let (mock, payload) = (Mock::avro(LONG), framed(1, &[2]));
    let mut decoders = vec![avro::<i64>(); 50];
    let waits: Vec<_> = decoders.iter_mut().map(|it| it.decode(Payload::new(&mock.message(&payload)))).collect();
    drop(waits);
    for decoder in &mut decoders {
        mock.decode(decoder, &payload).await.good();
    }
    assert_eq!(mock.calls(), ["GET /base/schemas/ids/1?deleted=true&subject=t-value"]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_id_is_waited_for_once_and_works_soon_after_it_is_registered() {
    let (mock, start, mut decoder) = (Mock::new(), Instant::now(), avro::<i64>());
    for _ in 0..10_000 {
        let invalid = mock.decode(&mut decoder, &framed(9, &[2])).await.bad();
        assert_eq!((invalid.kind(), invalid.schema_id()), (UnknownSchema, Some(9.into())));
    }
    assert_eq!((start.elapsed(), mock.calls().len()), (5 * SECOND, 6));
    sleep(2 * SECOND).await;
    mock.decode(&mut decoder, &framed(9, &[2])).await.refused(UnknownSchema);
    assert_eq!((start.elapsed(), mock.calls().len()), (7 * SECOND, 7));
    mock.add(9, "AVRO", LONG);
    sleep(SECOND).await;
    assert_eq!(mock.decode(&mut decoder, &framed(9, &[2])).await.good(), 1);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_unknown_ids_are_waited_for_together() {
    let (mock, start, mut decoder) = (Mock::new(), Instant::now(), avro::<i64>());
    (0..10_000).for_each(|id| decoder.prefetch(Payload::new(&mock.message(&framed(id, &[2])))));
    for id in 0..10_000 {
        mock.decode(&mut decoder, &framed(id, &[2])).await.refused(UnknownSchema);
    }
    assert_eq!(start.elapsed(), 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_capped_and_end_with_the_registry() {
    let (mock, mut decoder) = (Mock::new(), avro::<i64>());
    mock.rule(|_| Some(Reply::Hang));
    (0..100).for_each(|id| decoder.prefetch(Payload::new(&mock.message(&framed(id, &[])))));
    sleep(SECOND).await;
    assert_eq!(mock.calls().len(), 16);
    drop(mock);
    sleep(SECOND).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_replica_condemns_nothing() {
    let (mock, start) = (Mock::avro(LONG), Instant::now());
    mock.rule(move |_| (start.elapsed() < 4900 * SECOND / 1000).then(|| Reply::Status(404, NOT_FOUND.into())));
    assert_eq!(mock.read(avro::<i64>(), &[2]).await.good(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_denial_that_turns_into_an_outage_holds() {
    let (mock, start) = (Mock::new(), Instant::now());
    mock.rule(move |_| (start.elapsed() > 2 * SECOND).then_some(Reply::Refuse));
    mock.read(avro::<i64>(), &[2]).await.held();
}

#[tokio::test(start_paused = true)]
async fn one_id_in_two_contexts_is_two_schemas() {
    let (mock, mut decoder, payload) = (Mock::avro(LONG), avro::<Value>(), framed(1, &[0]));
    let elsewhere = || Reply::Status(200, json!({"schema": "\"string\""}).to_string());
    mock.rule(move |request| request.uri().query()?.ends_with("subject=other-value").then(elsewhere));
    assert_eq!(mock.decode(&mut decoder, &payload).await.good(), Value::Int(0));
    let other = Message { topic: "other", ..mock.message(&payload) };
    assert_eq!(judge(&mut decoder, &other).await.good(), Value::String(String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_negative_id_is_undecodable_with_no_lookup() {
    let mock = Mock::new();
    assert_has(mock.decode(&mut avro::<i64>(), &framed(u32::MAX, &[2])).await.refused(Undecodable), "negative");
    assert!(mock.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_next_url_is_tried_with_the_credentials_and_no_error_shows_them() {
    let urls = options(&["http://ann:hunter2@first.invalid/base", "http://second.invalid/base"]);
    let mock = Mock::with(RegistryOptions { basic: Some(("bob".into(), "hunter2".into())), ..urls });
    mock.add(1, "AVRO", LONG);
    mock.rule(|request| {
        let is_let_in = request.headers()["authorization"] == "Basic Ym9iOmh1bnRlcjI=";
        (request.uri().host() == Some("first.invalid") || !is_let_in).then_some(Reply::Hang)
    });
    mock.read(avro::<i64>(), &[2]).await.good();

    let mock = Mock::with(options(&["http://ann:hunter2@first.invalid/base"]));
    mock.rule(|_| Some(Reply::Refuse));
    let refusal = Registry::new(options(&["ann:hunter2@first.invalid"])).unwrap_err();
    let shown = format!("{} {:?} {refusal}", mock.read(avro::<i64>(), &[2]).await.held(), mock.registry);
    assert!(shown.contains("first.invalid") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_is_waited_for_once_and_anothers_not_found_is_an_answer() {
    let mock = Mock::with(options(&["http://a.invalid/base", "http://b.invalid/base", "http://c.invalid/base"]));
    mock.rule(|request| (request.uri().host() != Some("b.invalid")).then_some(Reply::Hang));
    let (start, mut decoder) = (Instant::now(), avro::<i64>());
    for id in 1..4 {
        mock.add(id, "AVRO", LONG);
        mock.decode(&mut decoder, &framed(id, &[2])).await.good();
    }
    assert_eq!(start.elapsed(), 10 * SECOND);
    mock.decode(&mut decoder, &framed(9, &[2])).await.refused(UnknownSchema);

    mock.rule(|request| (request.uri().host() != Some("a.invalid")).then_some(Reply::Refuse));
    mock.add(4, "AVRO", LONG);
    mock.decode(&mut decoder, &framed(4, &[2])).await.good();
    mock.rule(|_| Some(Reply::Refuse));
    let cause = mock.decode(&mut decoder, &framed(5, &[2])).await.held();
    ["a.invalid", "b.invalid", "c.invalid"].iter().for_each(|server| assert_has(&cause, server));
}

#[tokio::test(start_paused = true)]
async fn garbage_that_looks_like_a_guid_is_a_letter_on_a_registry_without_guids_and_a_hold_at_a_wrong_url() {
    for body in [r#"{"error_code": 404, "message": "HTTP 404 Not Found"}"#, "", "<html>Not Found</html>"] {
        let mock = Mock::new();
        mock.rule(|request| request.uri().path().contains("/guids/").then(|| Reply::Status(404, body.into())));
        mock.decode(&mut avro::<i64>(), &[1; 18]).await.refused(UnknownSchema);
        let mock = Mock::new();
        mock.rule(|_| Some(Reply::Status(404, body.into())));
        assert_has(mock.decode(&mut avro::<i64>(), &[1; 18]).await.held(), "check the URL's path");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reference_to_version_minus_one_is_to_the_latest() {
    let mock = Mock::new();
    let references = json!([{"name": "B", "subject": "b", "version": -1}]);
    let own = record("A", [("b", json!("B"))]).to_string();
    mock.page(
        "/schemas/ids/1",
        json!({"schema": own, "references": references, "metadata": {"properties": {"a": null}}}),
    );
    mock.page("/subjects/b/versions/latest", json!({"schema": record("B", [("n", json!("int"))]).to_string()}));
    assert_eq!(mock.read(avro::<Value>(), &[2]).await.good().to_string(), r#"{"b":{"n":1}}"#);
}

#[tokio::test(start_paused = true)]
async fn a_registrys_own_headers_go_with_each_call() {
    let headers = vec![("target-sr-cluster", "lsrc-1".to_owned())];
    let mock = Mock::with_conventions(Conventions { headers, ..Conventions::default() });
    mock.add(1, "AVRO", LONG);
    mock.rule(|request| {
        request.headers().get("target-sr-cluster").is_none_or(|it| it != "lsrc-1").then_some(Reply::Refuse)
    });
    assert_eq!(mock.read(avro::<i64>(), &[2]).await.good(), 1);
}

fn mention(subject: &str) -> serde_json::Value {
    json!({"name": subject, "subject": subject, "version": 1})
}

#[tokio::test(start_paused = true)]
async fn a_diamond_of_references_is_fetched_once_each_with_deleted_versions_and_escaped_subjects() {
    let mock = Mock::new();
    let page = |schema: serde_json::Value, references: &[&str]| json!({"schema": schema.to_string(), "references": references.iter().map(|it| mention(it)).collect::<Vec<_>>()});
    mock.page("/schemas/ids/1", page(record("A", [("b", json!("B")), ("c", json!("C"))]), &["b", "c"]));
    mock.page("/subjects/b/versions/1", page(record("B", [("d", json!("D"))]), &["x/d ?#%"]));
    mock.page("/subjects/c/versions/1", page(record("C", [("d", json!("D"))]), &["x/d ?#%"]));
    mock.page("/subjects/x%2Fd%20%3F%23%25/versions/1", page(record("D", [("n", json!("int"))]), &[]));
    let value = mock.read(avro::<Value>(), &[2, 4]).await.good();
    assert_eq!(value.to_string(), r#"{"b":{"d":{"n":1}},"c":{"d":{"n":2}}}"#);
    assert_eq!(mock.calls().len(), 4);
    assert!(mock.calls().iter().all(|call| call.contains("deleted=true")));
}

#[tokio::test(start_paused = true)]
async fn of_two_versions_of_one_reference_the_first_that_is_met_stands() {
    let (mock, newer) = (Mock::new(), json!({"name": "d", "subject": "d", "version": 2}));
    let page = |schema: serde_json::Value, references| json!({"schema": schema.to_string(), "references": references});
    mock.page("/schemas/ids/1", page(record("A", [("d", json!("D"))]), vec![newer, mention("b")]));
    mock.page("/subjects/b/versions/1", page(record("B", [("d", json!("D"))]), vec![mention("d")]));
    mock.page("/subjects/d/versions/1", page(record("D", [("old", json!("int"))]), vec![]));
    mock.page("/subjects/d/versions/2", page(record("D", [("new", json!("int"))]), vec![]));
    assert_eq!(mock.read(avro::<Value>(), &[2]).await.good().to_string(), r#"{"d":{"new":1}}"#);
}

#[tokio::test(start_paused = true)]
async fn a_reference_is_looked_up_in_its_schemas_context() {
    let mock = Mock::new();
    mock.page("/schemas/ids/1", json!({"subject": ":.eu:t-value", "schema": "\"D\"", "references": [mention("d")]}));
    mock.page("/subjects/%3A.eu%3Ad/versions/1", json!({"schema": record("D", []).to_string()}));
    assert_eq!(mock.read(avro::<Value>(), &[]).await.good().to_string(), "{}");
}

#[tokio::test(start_paused = true)]
async fn broken_circular_and_endless_references_hold() {
    let mock = Mock::new();
    mock.page("/schemas/ids/1", json!({"schema": "\"B\"", "references": [mention("b")]}));
    assert_has(mock.read(avro::<Value>(), &[]).await.held(), "reference b (subject b, version 1)");

    let mut next = 0;
    mock.rule(move |request| {
        next += 1;
        let page = json!({"schema": LONG, "references": [mention(&format!("link-{next}"))]});
        request.uri().path().contains("/subjects/").then(|| Reply::Status(200, page.to_string()))
    });
    assert_has(mock.read(avro::<Value>(), &[]).await.held(), "limit of 64 levels");

    mock.rule(|_| None);
    mock.page("/subjects/b/versions/1", json!({"schema": "\"C\"", "references": [mention("c")]}));
    mock.page("/subjects/c/versions/1", json!({"schema": "\"B\"", "references": [mention("b")]}));
    assert_has(mock.read(avro::<Value>(), &[]).await.held(), "B is not defined");
}
