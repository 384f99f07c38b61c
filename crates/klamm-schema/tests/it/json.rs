//! Plain JSON.

use std::collections::BTreeMap;

use klamm_schema::InvalidKind::{Incompatible, Limit, Undecodable};
use klamm_schema::{Decimal, Value, Verdict, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::mock::*;

#[derive(Deserialize, PartialEq, Debug)]
struct Order {
    items: Vec<BTreeMap<String, u8>>,
}

async fn read<T: DeserializeOwned + Send + 'static>(text: impl AsRef<[u8]>) -> Verdict<T> {
    Mock::new().decode(&mut json(), text.as_ref()).await
}

#[tokio::test]
async fn broken_json_is_undecodable_and_json_that_the_type_cannot_hold_is_incompatible() {
    let wide = "{\"items\":\n [{}, {\"n\": 300}]}";
    let refusal = read::<Order>(wide).await.refused(Incompatible);
    assert_eq!(refusal, "field items[1].n: invalid value: integer `300`, expected u8 (at byte 24)");
    for length in 0..wide.len() {
        assert_has(read::<Order>(&wide[..length]).await.refused(Undecodable), &format!("(at byte {length})"));
    }
    assert_eq!(
        read::<Order>(r#"{"items": [?]}"#).await.refused(Undecodable),
        "field items[0]: expected value (at byte 11)"
    );
    assert_has(read::<Order>("{}").await.refused(Incompatible), "missing field `items`");
    read::<Order>(r#"{"items": []} {}"#).await.refused(Undecodable);
    read::<Order>(b"{\"items\": [], \"unused\": \"\xff\"}").await.refused(Undecodable);
}

#[tokio::test]
async fn a_byte_order_mark_and_line_ends_change_nothing() {
    assert_eq!(read::<Order>("\u{feff}{\"items\":\r\n[]}\r\n").await.good(), Order { items: Vec::new() });
}

#[tokio::test]
async fn framing_is_not_guessed() {
    assert_has(read::<Value>(framed(1, b"{}")).await.refused(Undecodable), "json_schema()");
}

#[tokio::test]
async fn numbers_stay_exact() {
    assert_eq!(read::<f64>("2.2250738585072011e-308").await.good(), "2.2250738585072011e-308".parse::<f64>().unwrap());
    assert_eq!(read::<Value>("18446744073709551615").await.good(), Value::Decimal(Decimal::new(u64::MAX.into(), 0)));
    assert_eq!(
        read::<Vec<Decimal>>(r#"["1.50", 1.25, 3]"#).await.good(),
        [(150, 2), (125, 2), (3, 0)].map(|(n, scale)| Decimal::new(n, scale))
    );
}

pub fn tree(depth: usize) -> String {
    r#"{"children":["#.repeat(depth) + &"]}".repeat(depth)
}

#[tokio::test]
async fn a_tree_100_deep_passes_and_what_is_past_a_limit_says_so() {
    assert_eq!(read::<Value>(tree(128)).await.good().to_string(), tree(128));
    assert_has(read::<Value>(tree(129)).await.refused(Limit), "depth");
    read::<serde_json::Value>("[".repeat(1_000_000)).await.refused(Limit);
    let nulls = format!("[{}null]", "null,".repeat(40_000));
    assert_has(read::<Vec<Option<[[u128; 32]; 8]>>>(nulls).await.refused(Limit), "128 MiB");
}

#[test]
fn the_codec_is_debug_whether_or_not_its_type_is() {
    struct Opaque;
    assert_has(format!("{:?}", json::<Opaque>()), "Opaque>()");
}
