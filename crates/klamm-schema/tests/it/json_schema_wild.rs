//! JSON Schemas and payloads as registries and their Java serializers take them.

use klamm_schema::InvalidKind::{Incompatible, Undecodable};
use klamm_schema::{Decimal, Value, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::mock::*;

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_2020: &str = "https://json-schema.org/draft/2020-12/schema";

async fn assert_tells(schema: Json, good: &str, bad: &str) {
    let mock = Mock::of("JSON", &schema);
    let verdicts =
        [mock.read(json_schema::<Value>(), good.as_bytes()).await, mock.read(json_schema(), bad.as_bytes()).await];
    assert!(
        matches!(verdicts, [klamm_schema::Verdict::Decoded(_), klamm_schema::Verdict::Invalid(_)]),
        "{schema}: {verdicts:?}"
    );
}

#[tokio::test]
async fn a_schema_that_fails_its_meta_schema_still_asserts_what_it_can() {
    let extras = [
        json!({"$schema": DRAFT_4, "required": []}),
        json!({"$schema": DRAFT_4, "exclusiveMinimum": true, "enum": [{"id": 1}, {"id": 1}, {"id": "x"}]}),
        json!({"required": ["id", "id"]}),
        json!({"examples": 1, "title": 2, "description": null, "format": [], "default": 3, "$comment": {}}),
        json!({"$id": "not a URI {}", "type": ["object", "object"], "allOf": [], "minProperties": -1}),
        json!({"$schema": DRAFT_2020, "$id": "#fragment", "items": [{}], "$anchor": "1 2", "required": true}),
        json!({"definitions": {"unused": {"$ref": "elsewhere.json"}, "odd": 7}, "additionalProperties": {"type": "int"}}),
    ];
    for mut schema in extras {
        schema["properties"] = json!({"id": {"type": "integer"}});
        assert_tells(schema, r#"{"id": 1}"#, r#"{"id": "x"}"#).await;
    }
}

#[tokio::test]
async fn each_draft_keeps_its_own_meaning() {
    assert_tells(json!({"$schema": DRAFT_4, "minimum": 0, "exclusiveMinimum": true, "const": 5}), "1", "0").await;
    assert_tells(json!({"$schema": DRAFT_4, "type": "integer"}), "23958446825181076828", "0.5").await;
    assert_tells(json!({"items": [{"type": "string"}], "additionalItems": false}), r#"["a"]"#, r#"["a", 1]"#).await;
    assert_tells(json!({"dependencies": {"a": ["b"], "b": {"required": ["c"]}}}), r#"{"c": 1}"#, r#"{"b": 1}"#).await;
    let with_sibling = json!({"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": {"type": "integer"}}});
    assert_tells(with_sibling, "2", "null").await;
    let closed = json!({"$schema": DRAFT_2020, "$ref": "#/$defs/a", "unevaluatedProperties": false, "$defs": {"a": {"properties": {"a": true}}}});
    assert_tells(closed, r#"{"a": 1}"#, r#"{"b": 1}"#).await;
    let list = json!({"$id": "list", "items": {"$dynamicRef": "#item"}, "$defs": {"any": {"$dynamicAnchor": "item"}}});
    let strings = json!({"$schema": DRAFT_2020, "$ref": "list", "$defs": {"list": list, "own": {"$dynamicAnchor": "item", "type": "string"}}});
    assert_tells(strings, r#"["a"]"#, "[1]").await;
}

#[tokio::test]
async fn a_ref_is_found_however_it_is_spelt() {
    let integer = json!({"type": "integer"});
    let cases = [
        ("#/definitions/Page[int]", json!({"definitions": {"Page[int]": integer}})),
        ("#/definitions/Map«a, b»", json!({"definitions": {"Map«a, b»": integer}})),
        ("#/definitions/A%20B", json!({"definitions": {"A B": integer}})),
        ("#/definitions/100%", json!({"definitions": {"100%": integer}})),
        ("#/definitions/a~1b", json!({"definitions": {"a/b": integer}})),
        ("#/$defs/X", json!({"definitions": {"X": integer}})),
        ("#/$defs/X", json!({"$schema": DRAFT_2020, "definitions": {"X": integer}, "$defs": {"Y": false}})),
        ("#/definitions/X", json!({"$defs": {"X": integer}})),
        ("#/components/schemas/X", json!({"components": {"schemas": {"X": integer}}})),
        ("#own", json!({"definitions": {"X": {"id": "#own", "type": "integer"}}})),
        ("urn:shop:x", json!({"definitions": {"X": {"$id": "urn:shop:x", "type": "integer"}}})),
    ];
    for (reference, mut schema) in cases {
        schema["items"] = json!({"$ref": reference});
        assert_tells(schema, "[1]", "[null]").await;
    }
}

#[tokio::test]
async fn a_schema_that_only_refers_to_itself_ends() {
    let other = json!({"allOf": [{"$ref": "#"}]});
    assert_tells(
        json!({"type": "integer", "allOf": [{"$ref": "#/definitions/b"}], "definitions": {"b": other}}),
        "1",
        "null",
    )
    .await;
    Mock::of("JSON", json!({"$ref": "#"})).read(json_schema::<Value>(), b"1").await.good();
}

#[tokio::test]
async fn a_pattern_means_what_it_does_in_java() {
    let cases = [
        (r"^\p{Alpha}+$", "ab", "é"),
        (r"^[\p{Alnum}\p{Punct}]+$", "a1-", "a b"),
        (r"^\P{Digit}\p{XDigit}\p{Space}\p{Upper}$", "af A", "1f A"),
        (r"^\p{IsLatin}\p{javaLowerCase}\p{Lu}$", "éaÉ", "яaÉ"),
        (r"^\Qa.b\E\_\@\-$", "a.b_@-", "axb_@-"),
        (r"\Aa\h+b\z", "a b", "a bc"),
        (r"^ab\Z", "ab", "abc"),
        (r"(?i)^eur$", "EUR", "USD"),
        (r"^a++(?<rest>b)$", "aab", "b"),
        (r"^(?!x)[\w-.]+$", "a-.", "xa"),
        (r"^[a-z&&[^x]]+$", "ab", "ax"),
        (r"^[^a-c[x-z]]+$", "de", "dy"),
        (r"^[\P{Alpha}a]+$", "1a", "1b"),
        (r"^[^[]+$", "a]", "a["),
    ];
    for (pattern, good, bad) in cases {
        assert_tells(json!({"pattern": pattern}), &json!(good).to_string(), &json!(bad).to_string()).await;
    }
    let names = json!({"patternProperties": {r"^\p{Lower}$": true}, "additionalProperties": false});
    assert_tells(names, r#"{"a": 1}"#, r#"{"A": 1}"#).await;
    assert_tells(json!({"pattern": r"\p{InNoSuchBlock}", "maxLength": 1}), r#""a""#, r#""ab""#).await;
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Priced<T> {
    price: T,
}

fn priced(price: Json) -> Mock {
    Mock::of("JSON", json!({"type": "object", "properties": {"price": price}}))
}

#[tokio::test]
async fn connects_base64_is_read_as_its_decimal() {
    let connect = |kind: &str| json!({"type": kind, "title": "org.apache.kafka.connect.data.Decimal", "connect.type": "bytes", "connect.parameters": {"scale": "2"}});
    let price = Priced { price: Decimal::new(1234, 2) };
    for (kind, written) in [("number", r#"{"price":12.34}"#), ("string", r#"{"price":"BNI="}"#)] {
        for mock in [priced(connect(kind)), priced(json!({"oneOf": [{"type": "null"}, connect(kind)]}))] {
            for body in [r#"{"price":"BNI="}"#, r#"{"price":12.34}"#] {
                assert_eq!(mock.read(json_schema::<Priced<Decimal>>(), body.as_bytes()).await.good(), price);
                assert_eq!(mock.show(body.as_bytes()).await, r#"{"price":12.34}"#);
            }
            assert_eq!(mock.write(json_schema(), &price).await.good(), written.as_bytes());
            assert_has(
                mock.read(json_schema::<Value>(), br#"{"price":"!"}"#).await.refused(Undecodable),
                "field price",
            );
            let body = br#"{"price":"BNI=","n":1}"#;
            assert_eq!(mock.repair(body, r#"{"price":12.34,"n":2}"#).await.good(), br#"{"price":"BNI=","n":2}"#);
            let typed = mock.repair(body, r#"{"price":"1000"}"#).await.good();
            assert_eq!(mock.read(json_schema::<Priced<f64>>(), &typed).await.good().price, 1000.0);
        }
    }
    priced(connect("number")).write(json_schema(), &Priced { price: "1234" }).await.refused(Incompatible);
    assert_eq!(
        priced(json!({"type": "number", "connect.type": "bytes"})).show(br#"{"price":"BNI="}"#).await,
        r#"{"price":1234}"#
    );
    assert_eq!(
        priced(json!({"type": "string", "connect.type": "bytes"})).show(br#"{"price":"BNI="}"#).await,
        r#"{"price":"BNI="}"#
    );
}

#[tokio::test]
async fn base64_that_is_copied_from_a_payload_that_breaks_its_schema_does_not_pass_for_digits() {
    let price = json!({"type": "number", "connect.type": "bytes"});
    let mock = Mock::of("JSON", json!({"properties": {"price": price, "n": {"minimum": 1}}}));
    let repaired = mock.repair(br#"{"price":"1234","n":0}"#, r#"{"price":"1234","n":1}"#).await;
    assert_eq!(repaired.good(), br#"{"price":"1234","n":1}"#);
}

#[tokio::test]
async fn a_decimal_is_written_as_a_number_where_the_schema_wants_one() {
    let price = Priced { price: "12.50".parse::<Decimal>().unwrap() };
    let cases = [
        (json!({"type": "number", "multipleOf": 0.01}), "12.50"),
        (json!({"type": ["null", "number"]}), "12.50"),
        (json!({"oneOf": [{"type": "null"}, {"$ref": "#/properties/price/n"}], "n": {"type": "number"}}), "12.50"),
        (json!({"type": ["string", "number"]}), r#""12.50""#),
        (json!({}), r#""12.50""#),
    ];
    for (schema, written) in cases {
        assert_eq!(
            priced(schema).write(json_schema(), &price).await.good(),
            format!(r#"{{"price":{written}}}"#).as_bytes()
        );
    }
    let mixed = Mock::of("JSON", json!({"items": [{"type": "string"}, {"additionalProperties": {"type": "integer"}}]}));
    let five = || Value::Decimal(Decimal::new(5, 0));
    assert_eq!(mixed.write(json_schema(), &(five(), Priced { price: five() })).await.good(), br#"["5",{"price":5}]"#);
    assert_has(
        priced(json!({"type": "number", "maximum": 12})).write(json_schema(), &price).await.refused(Incompatible),
        "maximum",
    );
    priced(json!({"type": "number"})).write(json_schema(), &Priced { price: "12.50" }).await.refused(Incompatible);
    priced(json!({})).write(json_schema(), &Priced { price: f64::NAN }).await.refused(Incompatible);
}

#[tokio::test]
async fn what_the_type_does_not_read_need_only_be_json() {
    let mock =
        Mock::of("JSON", json!({"properties": {"note": {"type": "string", "maxLength": 4}, "n": {"type": "number"}}}));
    let body = br#"{"price":1,"note":"hi \ud83d","n":1e400}"#;
    assert_eq!(mock.read(json_schema::<Priced<u8>>(), body).await.good(), Priced { price: 1 });
    assert_has(mock.read(json_schema::<Value>(), body).await.refused(Incompatible), "surrogate");
    assert_has(mock.show(body).await, "\"hi \u{fffd}\"");
    mock.read(json_schema::<Priced<u8>>(), br#"{"price":1,"note":"hello \ud83d"}"#).await.refused(Undecodable);
}

#[tokio::test]
async fn validation_can_be_turned_off_for_a_writer_that_breaks_its_own_schema() {
    for mock in [priced(json!({"type": "string"})), priced(json!({"$ref": "https://shop.invalid/price.json"}))] {
        let lenient = json_schema::<Priced<u8>>().without_validation();
        assert_eq!(mock.read(lenient.clone(), br#"{"price":1}"#).await.good(), Priced { price: 1 });
        mock.read(lenient, br#"{"price":1"#).await.refused(Undecodable);
    }
}
