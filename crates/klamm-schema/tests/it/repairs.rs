//! Decode, edit one field, encode: every other field has the bytes that it had.

use fastrand::Rng;
use klamm_schema::{Value, any_format, patch_json};
use serde_json::{Value as Json, json};

use crate::mock::*;

const SEEDS: u64 = 200;

/// The field that is edited holds one of these before, and the other after.
const OLD: &str = "before";
const NEW: &str = "after!";

/// A payload, and its schema or the schema's type, made of parts that a second encoding would change.
struct Sample<S> {
    schema: S,
    bytes: Vec<u8>,
}

/// The texts have one length, so the right result differs from the original in them alone.
async fn assert_only_the_edit_changes(mock: &Mock, body: &[u8], seed: u64) {
    let at = body.windows(OLD.len()).position(|window| window == OLD.as_bytes()).unwrap();
    let expected = [&body[..at], NEW.as_bytes(), &body[at + OLD.len()..]].concat();
    let shown = mock.show(body).await;
    assert_eq!(mock.repair(body, &shown).await.good(), body, "seed {seed}: {shown}");
    assert_eq!(mock.repair(body, &shown.replace(OLD, NEW)).await.good(), expected, "seed {seed}: {shown}");
}

/// A few parts at random, and the edited one among them if it `is_edited`.
fn parts<T>(random: &mut Rng, is_edited: bool, mut part: impl FnMut(&mut Rng, bool) -> T) -> Vec<T> {
    let count = random.usize(1..5);
    let edited = random.usize(..count);
    (0..count).map(|index| part(random, is_edited && index == edited)).collect()
}

fn awkward_avro(random: &mut Rng, name: String) -> (Json, Vec<u8>) {
    let nan = (0x7ff8_0000_0000_0000 | random.u64(..1 << 40)).to_le_bytes();
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2});
    let choices = [
        (json!("double"), nan.into()),
        (json!(["string", "double"]), [&[2][..], &nan].concat()),
        (json!(["double", "float"]), [&[2][..], &random.u32(..).to_le_bytes()].concat()),
        (json!(["int", "long"]), vec![2, 10]),
        (json!(["double", "long"]), [vec![2], long(random.i64(..))].concat()),
        (json!([{"type": "enum", "name": name, "symbols": ["A"]}, "string"]), b"\x02\x02A".into()),
        (json!(["string", decimal]), [vec![2], sized([0, 0, random.u8(..)])].concat()),
        (json!([{"type": "array", "items": "int"}, "bytes"]), [vec![2], sized([1, 2])].concat()),
        (json!({"type": "array", "items": "int"}), vec![2, 2, 3, 4, 4, 6, 0]),
        (json!({"type": "map", "values": "int"}), b"\x04\x02k\x02\x02k\x04\0".into()),
        (json!({"type": "long", "logicalType": "timestamp-nanos"}), long(random.i64(..))),
        (json!("int"), vec![0x82, 0]),
    ];
    random.choice(choices).unwrap()
}

fn avro_sample(random: &mut Rng, depth: u32, is_edited: bool) -> Sample<Json> {
    let name = format!("T{}", random.u64(..));
    if depth == 0 {
        let (schema, bytes) = if is_edited { (json!("string"), sized(OLD)) } else { awkward_avro(random, name) };
        return Sample { schema, bytes };
    }
    let fields = parts(random, is_edited, |random, is_edited| {
        let depth = random.u32(..depth);
        avro_sample(random, depth, is_edited)
    });
    let declared = fields.iter().enumerate().map(|(index, it)| json!({"name": format!("f{index}"), "type": it.schema}));
    let schema = json!({"type": "record", "name": name, "fields": declared.collect::<Vec<_>>()});
    let bytes: Vec<u8> = fields.into_iter().flat_map(|field| field.bytes).collect();
    let mut twin = schema.clone();
    twin["name"] = json!(format!("Twin{name}"));
    match random.u8(..4) {
        0 => Sample { schema: json!([twin, schema]), bytes: [vec![2], bytes].concat() },
        1 => Sample { schema: json!({"type": "array", "items": schema}), bytes: [vec![2], bytes, vec![0]].concat() },
        2 => Sample { schema: json!({"type": "map", "values": schema}), bytes: [vec![2, 0], bytes, vec![0]].concat() },
        _ => Sample { schema, bytes },
    }
}

#[tokio::test]
async fn an_avro_edit_leaves_every_other_field_its_bytes() {
    for seed in 0..SEEDS {
        let Sample { schema, bytes } = avro_sample(&mut Rng::with_seed(seed), 3, true);
        assert_only_the_edit_changes(&Mock::avro(schema), &bytes, seed).await;
    }
}

fn json_sample(random: &mut Rng, depth: u32, is_edited: bool) -> String {
    let awkward = ["1.230", "23958446825181076828", "1E400", "-0", r#""\u00e9\/""#, r#""\ud83d""#, r#"{"a":1, "a":2}"#];
    if depth == 0 {
        return if is_edited { format!("\"{OLD}\"") } else { random.choice(awkward).unwrap().to_owned() };
    }
    let values = parts(random, is_edited, |random, is_edited| {
        let depth = random.u32(..depth);
        json_sample(random, depth, is_edited)
    });
    let comma = random.choice([",", " ,\r\n\t"]).unwrap();
    if random.bool() {
        return format!("[{} ]", values.join(comma));
    }
    let members = values.iter().enumerate().map(|(index, value)| format!(r#""\u006b{}" : {value}"#, 9 - index));
    format!("{{{}}}", members.collect::<Vec<_>>().join(comma))
}

#[tokio::test]
async fn a_json_edit_leaves_every_other_field_its_bytes() {
    let mock = Mock::of("JSON", "{}");
    for seed in 0..SEEDS {
        let text = json_sample(&mut Rng::with_seed(seed), 3, true) + "\n";
        assert_only_the_edit_changes(&mock, text.as_bytes(), seed).await;
        let edited = Value::from_json_lossy(&text).unwrap().to_string().replace(OLD, NEW);
        assert_eq!(patch_json(&text, &edited).unwrap(), text.replace(OLD, NEW), "seed {seed}");
    }
}

const NODE: &str = r#"syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto";
    message Node { string text = 1; Node child = 2; repeated Node children = 3; map<string, Node> named = 4;
      double ratio = 5; uint64 count = 6; repeated int32 numbers = 7; oneof choice { int32 left = 8; int64 right = 9; }
      google.protobuf.Timestamp at = 10; google.protobuf.Any any = 11; }"#;

fn delimited(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encoding::encode_varint(content.len() as u64, &mut bytes);
    [bytes, content.into()].concat()
}

fn protobuf_sample(random: &mut Rng, depth: u32, is_edited: bool) -> Vec<u8> {
    let awkward: [&[u8]; 9] = [
        &[0x29, 1, 0, 0, 0, 0, 0, 0xf8, 0x7f],
        &[0x30, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
        &[0x30, 0x80, 0],
        &[0x38, 1, 0x3a, 2, 2, 3],
        &[0x40, 1, 0x48, 1],
        &[0x52, 7, 8, 0x80, 0xd0, 0x95, 0xff, 0xbc, 0x31],
        &[0xa0, 0x06, 7],
        &[0xab, 0x06, 8, 1, 0xac, 0x06],
        &[0x7a, 2, 0xff, 0xfe],
    ];
    let fields = parts(random, is_edited, |random, is_edited| {
        if !is_edited && (depth == 0 || random.bool()) {
            return random.choice(awkward).unwrap().to_vec();
        }
        if depth == 0 {
            return delimited(1, OLD.as_bytes());
        }
        let inner = protobuf_sample(random, depth - 1, is_edited);
        // A field that holds one message occurs once, so only the edited one may use it.
        match random.u8(if is_edited { 0..4 } else { 0..2 }) {
            0 => delimited(3, &inner),
            1 => delimited(4, &[delimited(1, random.u64(..).to_string().as_bytes()), delimited(2, &inner)].concat()),
            2 => delimited(2, &inner),
            _ => delimited(11, &[delimited(1, b"x/Node"), delimited(2, &inner)].concat()),
        }
    });
    fields.concat()
}

#[tokio::test]
async fn a_protobuf_edit_leaves_every_other_field_its_bytes() {
    let mock = Mock::of("PROTOBUF", NODE);
    for seed in 0..SEEDS {
        let body = protobuf_sample(&mut Rng::with_seed(seed), seed as u32 % 4, true);
        assert_only_the_edit_changes(&mock, &[vec![0], body].concat(), seed).await;
    }
}

#[tokio::test]
async fn fields_that_the_schema_lacks_are_shown_and_stay_unless_they_are_struck_out() {
    let mock = Mock::of("PROTOBUF", "syntax = 'proto3'; message M { int32 n = 1; repeated M all = 2; }");
    let body = [0, 0x78, 7, 8, 1];
    assert_eq!(mock.show(&body).await, r#"{"$unknown":"eAc=","all":[],"n":1}"#);
    assert_eq!(mock.repair(&body, r#"{"n":2}"#).await.good(), [0, 0x78, 7, 8, 2]);
    assert_eq!(mock.repair(&body, r#"{"n":2,"$unknown":null}"#).await.good(), [0, 8, 2]);
    let list = [0, 0x12, 4, 0x78, 7, 8, 1, 0x12, 2, 8, 2];
    assert_eq!(
        mock.repair(&list, r#"{"all":[{"n":2,"all":[]},{"n":3}]}"#).await.good(),
        [0, 0x12, 2, 8, 2, 0x12, 2, 8, 3]
    );
}

#[tokio::test]
async fn an_edited_value_stays_in_its_branch_and_items_keep_theirs_when_they_move() {
    let mock = Mock::avro(json!({"type": "array", "items": ["int", "long", "string"]}));
    let body = [4, 2, 2, 0, 4, 0];
    assert_eq!(mock.repair(&body, "[3,2]").await.good(), [4, 2, 6, 0, 4, 0]);
    assert_eq!(mock.repair(&body, "[2,9,1]").await.good(), [6, 0, 4, 0, 18, 2, 2, 0]);
    assert_eq!(mock.repair(&body, r#"[{"int":1},"a"]"#).await.good(), [4, 0, 2, 4, 2, b'a', 0]);

    let old = mock.read(any_format(), &body).await.good();
    let moved = Value::from_json_lossy("[1,7]").unwrap().keeping(&old);
    assert_eq!(mock.write(klamm_schema::avro(), &moved).await.good(), [4, 2, 2, 0, 14, 0]);
}
