//! Which Avro payloads are bad, in which way, and what the error says.

use std::collections::HashMap;

use klamm_schema::InvalidKind::{Incompatible, Limit, Undecodable};
use klamm_schema::{Value, avro};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::mock::*;

#[derive(Deserialize, Debug)]
#[expect(dead_code)]
struct Order {
    items: Vec<Item>,
    note: Option<String>,
}

#[derive(Deserialize, Debug)]
#[expect(dead_code)]
struct Item {
    counts: HashMap<String, u8>,
}

fn orders() -> Mock {
    let item = record("Item", [("counts", json!({"type": "map", "values": "int"}))]);
    Mock::avro(record(
        "Order",
        [("items", json!({"type": "array", "items": item})), ("note", json!(["null", "string"]))],
    ))
}

fn order(count: i64) -> Vec<u8> {
    [&[4, 0, 2][..], &sized("k"), &long(count), &[0, 0, 2], &sized("thanks")].concat()
}

#[tokio::test]
async fn an_error_names_the_path_the_offset_what_was_expected_and_the_schema() {
    let mock = orders();
    assert_eq!(
        mock.read(avro::<Order>(), &order(1 << 40)).await.refused(Undecodable),
        r#"field items[1].counts["k"]: expected an int, found a number of more than 32 bits (at byte 10, schema id 1)"#
    );
    assert_eq!(
        mock.read(avro::<Order>(), &order(300)).await.refused(Incompatible),
        r#"field items[1].counts["k"]: invalid value: integer `300`, expected u8 (at byte 10, schema id 1)"#
    );
    assert_has(mock.read(avro::<Item>(), &order(1)).await.refused(Incompatible), "field counts: expected this field");
}

#[tokio::test]
async fn a_record_cut_at_any_length_is_undecodable_even_where_the_type_fails_first() {
    let mock = orders();
    for whole in [order(1), order(300)] {
        for length in 0..whole.len() {
            assert_has(
                mock.read(avro::<Order>(), &whole[..length]).await.refused(Undecodable),
                "the end of the payload",
            );
        }
    }
}

#[tokio::test]
async fn trailing_bytes_are_undecodable_unless_allowed() {
    let longer = [order(1), vec![0]].concat();
    assert_has(orders().read(avro::<Order>(), &longer).await.refused(Undecodable), "more bytes");
    orders().read(avro::<Order>().allow_trailing_bytes(), &longer).await.good();
}

#[tokio::test]
async fn bytes_that_no_writer_makes_are_undecodable_whether_read_or_skipped() {
    let cases: [(_, &[u8], _); 8] = [
        (json!("boolean"), &[2], "neither 0 nor 1"),
        (json!("long"), &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02], "at most 64 bits"),
        (json!("string"), &[1], "negative length"),
        (json!("string"), b"\x04a\xc3", "not UTF-8 (at byte 7"),
        (json!(["null", "int"]), &[4], "one of 2 union branches, found index 2"),
        (json!([]), &[0], "one of 0 union branches"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"]}), &[1], "found index -1"),
        (json!({"type": "array", "items": "int"}), &[1, 1, 0, 0], "size of a block"),
    ];
    for (schema, bytes, cause) in cases {
        let mock = Mock::avro(schema);
        assert_has(mock.read(avro::<Value>(), bytes).await.refused(Undecodable), cause);
        assert_has(mock.read(avro::<IgnoredAny>(), bytes).await.refused(Undecodable), cause);
    }
}

#[tokio::test]
async fn a_string_is_checked_at_every_place_in_every_length() {
    let mock = Mock::avro(json!("string"));
    for length in (0..18).chain([31, 32, 33, 61, 62, 63, 64]) {
        for place in 0..=length {
            let with = |piece: &[u8]| [&vec![b'a'; place], piece, &vec![b'b'; length - place]].concat();
            let good = with("é".as_bytes());
            assert_eq!(mock.read(avro::<String>(), &sized(&good)).await.good().as_bytes(), good);
            // A stray continuation byte, a cut character, an overlong form and a surrogate.
            for piece in [&b"\x80"[..], b"\xe2\x82", b"\xc0\xaf", b"\xed\xa0\x80"] {
                assert_has(mock.read(avro::<String>(), &sized(with(piece))).await.refused(Undecodable), "not UTF-8");
            }
        }
    }
}

#[tokio::test]
async fn a_type_that_swallows_an_error_never_gets_misaligned_fields() {
    #[derive(Deserialize, PartialEq, Debug)]
    struct Lenient {
        #[serde(deserialize_with = "or_none")]
        first: Option<Vec<u8>>,
        second: i64,
    }
    fn or_none<'de, D: Deserializer<'de>>(inner: D) -> Result<Option<Vec<u8>>, D::Error> {
        Ok(Vec::deserialize(inner).ok())
    }
    let with = |first| Mock::avro(record("R", [("first", first), ("second", json!("long"))]));
    let decoder = avro::<Lenient>().allow_trailing_bytes();
    assert_eq!(with(json!("int")).read(decoder, &[2, 4]).await.good(), Lenient { first: None, second: 2 });
    let decoder = avro::<Lenient>().allow_trailing_bytes();
    with(json!({"type": "array", "items": "int"})).read(decoder, &[4, 1, 6, 0, 4]).await.refused(Incompatible);
}

#[tokio::test]
async fn a_few_bytes_cannot_ask_for_a_huge_value() {
    for items in ["null", "long"] {
        let mock = Mock::avro(json!({"type": "array", "items": items}));
        for count in [10_000_000, 1 << 40, i64::MAX] {
            let bytes = [long(count), long(0)].concat();
            assert_has(mock.read(avro::<Value>(), &bytes).await.refused(Limit), "4,000,000 items");
            mock.read(avro::<IgnoredAny>(), &bytes).await.refused(Limit);
        }
    }
    let nulls = Mock::avro(json!({"type": "array", "items": "null"}));
    let million = [long(1_000_000), long(0)].concat();
    assert_has(nulls.read(avro::<Vec<Option<[u128; 32]>>>(), &million).await.refused(Limit), "128 MiB");
    assert_eq!(nulls.read(avro::<Vec<()>>(), &million).await.good().len(), 1_000_000);
    nulls.read(avro::<Vec<()>>(), &[long(3_000_000).repeat(2), long(0)].concat()).await.refused(Limit);
}

#[tokio::test]
async fn a_schema_cannot_make_a_huge_value_of_no_bytes() {
    let doubling = (1..40).fold(record("R0", []), |inner, level| {
        record(&format!("R{level}"), [("a", inner), ("b", json!(format!("R{}", level - 1)))])
    });
    Mock::avro(doubling).read(avro::<IgnoredAny>(), &[]).await.refused(Limit);
    Mock::avro(record("Loop", [("again", json!("Loop"))])).read(avro::<Value>(), &[]).await.refused(Limit);
}

#[derive(Deserialize, Debug)]
struct Tree<Ballast> {
    children: Vec<Option<Tree<Ballast>>>,
    _ballast: Option<Ballast>,
}

fn trees() -> Mock {
    Mock::avro(record("Tree", [("children", json!({"type": "array", "items": ["null", "Tree"]}))]))
}

fn tree(depth: usize) -> Vec<u8> {
    [[2, 2].repeat(depth - 1), vec![0; depth]].concat()
}

#[tokio::test]
async fn a_tree_100_deep_passes_and_an_endless_one_meets_the_limit() {
    let mock = trees();
    let root = mock.read(avro::<Tree<()>>(), &tree(100)).await.good();
    assert_eq!(std::iter::successors(Some(&root), |tree| tree.children.first()?.as_ref()).count(), 100);
    let value = mock.read(avro::<Value>(), &tree(128)).await.good();
    assert_eq!(mock.write(avro(), &value).await.good(), tree(128));
    for depth in [129, 500_000] {
        let refusal = mock.read(avro::<Tree<()>>(), &tree(depth)).await.refused(Limit);
        assert!(refusal.contains("depth of at most 256") && refusal.len() < 600, "{refusal}");
        mock.read(avro::<Value>(), &tree(depth)).await.refused(Limit);
        mock.read(avro::<IgnoredAny>(), &tree(depth)).await.refused(Limit);
    }
}

#[tokio::test]
async fn a_very_large_recursive_type_meets_a_limit_before_the_stack_ends() {
    assert_has(trees().read(avro::<Tree<[[u128; 32]; 8]>>(), &tree(128)).await.refused(Limit), "stack");
}

#[tokio::test]
async fn an_error_quotes_only_a_little_of_a_long_value() {
    let refusal = Mock::avro(r#""string""#).read(avro::<i64>(), &sized("é".repeat(50_000))).await.refused(Incompatible);
    assert!(refusal.len() < 500 && refusal.ends_with("expected i64 (at byte 5, schema id 1)"), "{refusal}");
}
