use fastrand::Rng;
use serde_json::{Value as Document, json};

use super::Quick;
use crate::json::schema::flatten::flatten;

const NAMES: [&str; 6] = ["a", "ab", "é", "long", "past sixteen bytes", "past sixteen bytes too"];
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const SCALARS: [&str; 22] = [
    "null",
    "true",
    "false",
    "0",
    "-0",
    "-0.0",
    "1",
    "2",
    "-3",
    "1.0",
    "1.5",
    "1e0",
    "2E-1",
    "9007199254740993",
    "99999999999999999999",
    r#""""#,
    r#""a""#,
    r#""\u0061""#,
    r#""é""#,
    r#""long""#,
    r#""\\""#,
    r#""\",{""#,
];

fn some<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn scalar(rng: &mut Rng) -> Document {
    serde_json::from_str(rng.choice(SCALARS).unwrap()).unwrap()
}

fn schema(rng: &mut Rng, depth: u32) -> Document {
    if depth == 0 || rng.u8(..8) == 0 {
        return json!(rng.u8(..5) > 0);
    }
    let inner = |rng: &mut Rng| schema(rng, depth - 1);
    let keywords = some(rng, |rng| match rng.u8(..15) {
        0..3 => ("type", json!(some(rng, |rng| rng.choice(TYPES)))),
        3 => ("enum", json!(some(rng, scalar))),
        4 => ("const", scalar(rng)),
        5 => {
            let keyword = rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]);
            (keyword.unwrap(), rng.choice([json!(0), json!(1), json!(1.5), json!(9007199254740992u64)]).unwrap())
        }
        6 => (
            rng.choice(["minLength", "maxLength", "minItems", "maxItems", "maxProperties"]).unwrap(),
            json!(rng.u8(..3)),
        ),
        7 | 8 => ("properties", some(rng, |rng| (rng.choice(NAMES).unwrap(), inner(rng))).into_iter().collect()),
        9 => ("required", json!(some(rng, |rng| rng.choice(NAMES)))),
        10 => (rng.choice(["items", "additionalProperties", "not"]).unwrap(), inner(rng)),
        11 => ("$ref", json!("#/$defs/shared")),
        12 => ("pattern", json!(rng.choice(["^a$", "o", "^.$", r"\\", "^(?!l)"]))),
        _ => (rng.choice(["anyOf", "oneOf", "oneOf", "allOf"]).unwrap(), json!(some(rng, inner))),
    });
    keywords.into_iter().collect()
}

fn document(rng: &mut Rng, depth: u32) -> String {
    let comma = rng.choice([",", " ,\r\n\t"]).unwrap();
    let name = |rng: &mut Rng| if rng.u8(..20) == 0 { r"\u0061" } else { rng.choice(NAMES).unwrap() };
    match rng.u8(..if depth == 0 { 1 } else { 3 }) {
        0 => rng.choice(SCALARS).unwrap().to_owned(),
        1 => format!("[{} ]", some(rng, |rng| document(rng, depth - 1)).join(comma)),
        _ => {
            format!("{{ {}}}", some(rng, |rng| format!("\"{}\" : {}", name(rng), document(rng, depth - 1))).join(comma))
        }
    }
}

#[test]
fn what_passes_is_valid_and_broken_text_is_survived() {
    let mut rng = Rng::with_seed(1);
    let mut passed = 0;
    let mut invalid = 0;
    for _ in 0..3000 {
        let mut root = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": {"shared": schema(&mut rng, 2)}});
        root.as_object_mut().unwrap().extend(schema(&mut rng, 3).as_object().cloned().unwrap_or_default());
        let flat = flatten(&root, &[]).document;
        let quick = Quick::new(&flat);
        let validator = jsonschema::draft202012::new(&flat).unwrap();
        for _ in 0..40 {
            let text = document(&mut rng, 2);
            let is_valid = validator.is_valid(&serde_json::from_str(&text).unwrap());
            let passes = quick.passes(text.as_bytes());
            assert!(is_valid || !passes, "{text} does not meet {root}");
            passed += usize::from(passes);
            invalid += usize::from(!is_valid);
            quick.passes(&text.as_bytes()[..rng.usize(..text.len())]);
        }
    }
    assert!(passed > 20_000 && invalid > 20_000, "{passed} passed, and {invalid} were invalid");
}

#[test]
fn a_schema_as_javas_serializer_makes_it_needs_no_validator() {
    let nullable = |schema| json!({"oneOf": [{"type": "null", "title": "Not included"}, schema]});
    let root = json!({
        "type": "object", "additionalProperties": false, "required": ["cents"],
        "properties": {"cents": {"type": "integer", "minimum": 1}, "items": nullable(json!({"type": "array", "items": {"$ref": "#/definitions/Item"}}))},
        "definitions": {"Item": {"type": "object", "properties": {"kind": nullable(json!({"type": "string", "enum": ["A", "B"]}))}}},
    });
    let quick = Quick::new(&flatten(&root, &[]).document);
    assert!(quick.passes(br#"{"cents": 5, "items": [{"kind": "B"}, {"kind": null, "more": "\n"}]}"#));
    assert!(!quick.passes(br#"{"cents": 5, "items": [{"kind": "C"}]}"#));
}

#[test]
fn a_pattern_needs_no_tree() {
    let quick = Quick::new(&flatten(&json!({"items": {"pattern": r"^\p{Upper}{3}$"}}), &[]).document);
    assert!(quick.passes(br#"["EUR", "USD", 7]"#));
    assert!(!quick.passes(br#"["EUR", "usd"]"#));
}

#[test]
fn properties_past_the_sixty_fourth_are_required_too() {
    let names = Vec::from_iter((0..65).map(|number| number.to_string()));
    let quick = Quick::new(&flatten(&json!({"required": names}), &[]).document);
    let most = Document::from_iter(names[..64].iter().map(|name| (name, 0)));
    assert!(!quick.passes(most.to_string().as_bytes()));
}
