//! Finding the letter of one record, with what a person knows of it.

use klamm_dlq::Reason::Rejected;
use support::{Message, Outage, Schema};

use crate::common::{Desk, places};

const KEY_SCHEMA: &str = r#"{"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}"#;

/// Letter 0:N has the Nth of the keys, and payment N.
async fn with_keys(keys: impl Fn(&Desk) -> Vec<Option<Vec<u8>>>) -> Desk {
    let desk = Desk::new(1).await;
    let letter = |(number, key)| {
        let mut record = desk.good(number);
        record.key = key;
        desk.letter(number, record, Rejected, "no")
    };
    desk.post((0..).zip(keys(&desk)).map(letter)).await;
    desk
}

fn avro_key(desk: &Desk, id: u8) -> Option<Vec<u8>> {
    Some(desk.kafka.registry().register(&format!("{}-key", desk.topic), Schema::avro(KEY_SCHEMA)).frame([id * 2]))
}

#[tokio::test]
async fn a_key_is_found_as_list_prints_it() {
    let plain = [&b"\xff\x01"[..], b"a\tb", b"", b"a-1", br#"{"b": 1, "a": 2}"#].map(|key| Some(key.to_vec()));
    let desk = with_keys(|desk| [&[avro_key(desk, 7), avro_key(desk, 8), None][..], &plain].concat()).await;
    let printed = [r#"{"id":7}"#, r#"{"id":8}"#, "null", "0xff01", r"a\tb", r#""""#, "a-1", r#"{"b": 1, "a": 2}"#];
    let table = desk.klamm("list").await.says(0, &[]).out;
    for (number, (key, row)) in printed.iter().zip(table.lines().skip(1)).enumerate() {
        assert!(row.contains(&format!("  {key}  ")), "{row}");
        assert_eq!(desk.ids(&format!("--key '{key}'")).await, [format!("0:{number}")], "{key}");
    }
    assert_eq!(desk.ids(r#"--key '{ "id": 8 }'"#).await, ["0:1"]);
    assert_eq!(desk.ids(r#"--key '{"a":2,"b":1}'"#).await, ["0:7"]);
    assert_eq!(desk.ids("--key a-").await, [""; 0]);
}

#[tokio::test]
async fn origin_header_and_field_each_find_their_letters_for_every_command() {
    let desk = Desk::with(2, 4).await;
    let traced =
        |number, trace: &[u8]| desk.good(number).with_header("trace", Some(trace)).with_header("dlq.own", Some(b"1"));
    let json = Message::new(r#"{"payer": {"iban": "DE 1"}, "cents": 100000000000000000001}"#);
    let records = [traced(4, b"a=b"), traced(5, &[0xff]), json];
    desk.post((4..).zip(records).map(|(number, record)| desk.letter(number, record, Rejected, "no"))).await;
    let cases: [(&str, &[&str]); 13] = [
        (&format!("--origin '{}[1]@1'", desk.topic), &["1:1"]),
        ("--origin 'other[1]@1'", &[]),
        ("--origin 0:1,1:2", &["0:1", "1:2"]),
        ("--original-offset 1", &["0:1", "1:1"]),
        ("--header trace", &["0:2", "1:2"]),
        ("--header 'trace = a=b'", &["0:2"]),
        ("--header trace=0xff --header dlq.own=1", &["1:2"]),
        ("--field id=p-3", &["1:1"]),
        ("--field cents=3 --field account=a-2", &["0:1"]),
        ("--field cents=3 --field account=a-3", &[]),
        ("--field 'payer.iban=DE 1'", &["0:3"]),
        ("--field cents=100000000000000000001", &["0:3"]),
        ("--field cents=100000000000000000000", &[]),
    ];
    for (filters, expected) in cases {
        assert_eq!(desk.ids(filters).await, expected, "{filters}");
    }
    desk.klamm("list --field id").await.says(2, &["PATH=VALUE"]);
    desk.klamm("list --origin first").await.says(2, &["payments[3]@42"]);
    desk.klamm("redrive --yes --limit 1 --field id=p-3").await.says(0, &["Redrove 1 letter"]);
    assert_eq!(places(&desk.entries("redrive").await), [(1, 1)]);
}

#[tokio::test]
async fn a_filter_that_cannot_decode_fails_and_does_not_say_that_nothing_matches() {
    let desk = with_keys(|desk| vec![avro_key(desk, 7), Some(b"a-1".into())]).await;
    let without = async |filter| desk.shell.run(&format!("SCHEMA_REGISTRY_URL= klamm dlq list $IT {filter}")).await;
    without("--field id=p-0").await.says(1, &["--registry"]);
    without(r#"--key '{"id":7}'"#).await.says(1, &["--registry"]);
    without("--key a-1").await.says(0, &["0:1"]);
    desk.kafka.registry().set_outage(Some(Outage::Status(401)));
    desk.klamm("discard --yes --field id=p-0").await.says(1, &["could not be had", "401"]);
}

#[tokio::test]
async fn an_error_is_found_as_it_is_printed() {
    let desk = Desk::with(1, 1).await;
    desk.post([desk.letter(1, desk.good(1), Rejected, "the bank said:\n  no  way")]).await;
    for typed in [r"said:\n  no", "said: no way", "the bank s…"] {
        assert_eq!(desk.ids(&format!("--error '{typed}'")).await, ["0:1"], "{typed}");
    }
}
