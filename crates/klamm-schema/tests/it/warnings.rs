//! A slip in the program that would lose data in silence gets one warning.

use std::io;
use std::sync::Arc;

use klamm_schema::{Value, Verdict, avro, by_header, by_record_name, json, text};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::mock::*;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.lock().push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The warnings that `work` gives.
async fn warnings(work: impl Future<Output = ()>) -> Vec<String> {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).with_max_level(tracing::Level::WARN);
    // With one subscriber only, tracing remembers for all threads whether the first to reach a warning had any.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    work.await;
    log.0.lock().clone()
}

#[derive(Debug, Deserialize, PartialEq)]
struct User {
    emial: Option<String>,
    #[serde(default)]
    user_id: i32,
    nickname: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Outer {
    #[serde(rename = "user")]
    _user: User,
}

#[track_caller]
fn assert_names_both_slips(lines: &[String]) {
    assert_eq!(lines.len(), 2, "{lines:?}");
    for (line, names) in lines.iter().zip([["emial", "email"], ["user_id", "userId"]]) {
        names.iter().for_each(|name| assert_has(line, &format!("{name:?}")));
    }
}

#[tokio::test]
async fn a_misspelt_field_gets_one_warning_that_names_both_spellings() {
    let user = record("User", [("email", json!("string")), ("userId", json!("int")), ("born", json!("int"))]);
    let mock = Mock::avro(record("Outer", [("user", json!(["null", user]))]));
    let decoder = avro::<Outer>();
    let from_avro = warnings(async {
        for _ in 0..3 {
            mock.read(decoder.clone(), b"\x02\x02a\x02\x02").await.good();
        }
    });
    assert_names_both_slips(&from_avro.await);

    let decoder = json::<Outer>();
    let from_json = warnings(async {
        for _ in 0..3 {
            mock.decode(&mut decoder.clone(), br#"{"user": {"email": "a", "userId": 1, "born": 1}}"#).await.good();
        }
    });
    assert_names_both_slips(&from_json.await);

    let reader = json!({"type": "record", "name": "User", "fields": [
        {"name": "emial", "type": ["null", "string"], "default": null}, {"name": "user_id", "type": "int", "default": 0}]});
    let resolved = avro::<Value>().reader_schema(reader.to_string());
    assert_names_both_slips(
        &warnings(async { drop(Mock::avro(&user).read(resolved, b"\x02a\x02\x02").await.good()) }).await,
    );
}

#[tokio::test]
async fn each_skipped_type_and_each_listed_name_that_no_schema_has_gets_one_warning() {
    let mock = Mock::new();
    mock.versions(&["shop.Customer", "shop.Order", "shop.Refund"].map(|name| record(name, [])));
    let decoder =
        by_record_name().on("Custmer", avro::<Value>(), drop).on("shop.Refund", avro::<Value>(), drop).skip_unknown();
    let lines = warnings(async {
        for id in [1, 2, 1, 2] {
            assert!(matches!(mock.decode(&mut decoder.clone(), &framed(id, &[])).await, Verdict::Skip));
        }
    });
    let lines = lines.await;
    assert_eq!(lines.len(), 3, "{lines:?}");
    assert_has(&lines[0], r#"no schema of subject t-value has the type that .on("Custmer") names"#);
    assert_has(&lines[1], r#""shop.Customer" in t are skipped"#);
    assert_has(&lines[2], r#""shop.Order" in t are skipped"#);

    let mut decoder = by_header("type").on("note", text(), drop).skip_unknown();
    let headers = vec![("type", Some("paid"))];
    let message = klamm_schema::Message { headers: &headers, ..mock.message(b"") };
    let lines =
        warnings(async { drop([judge(&mut decoder, &message).await, judge(&mut decoder, &message).await]) }).await;
    assert!(matches!(&lines[..], [line] if line.contains(r#""paid" in t are skipped"#)), "{lines:?}");
}
