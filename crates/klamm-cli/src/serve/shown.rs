//! A key or value as a person reads and edits it.

use crate::file::{as_json, compact};
use crate::payload::{Parts, Payloads, Reading, Side, as_text, json_body, raw};
use crate::term::count;

/// Deeper levels are indented no further, so that the text grows no faster than the payload.
const MAX_INDENT: usize = 16;

#[derive(Clone)]
pub struct Shown {
    /// What it is and how large, as in "Schema 7, 41 bytes".
    pub caption: String,
    /// Why the schema that it names did not decode it.
    pub problem: Option<String>,
    /// JSON, else text, else a hex dump.
    pub text: String,
    pub is_json: bool,
}

impl Shown {
    pub async fn new(payloads: &mut Payloads, parts: &Parts<'_>, side: Side, bytes: Option<&[u8]>) -> Self {
        let reading = payloads.read(parts, side).await;
        let json = match &reading {
            // JSON that breaks its schema is what a repair starts from.
            Reading::Invalid(..) => bytes.and_then(json_body).map(compact),
            _ => as_json(&reading, bytes),
        };
        let form = match &reading {
            Reading::Decoded(id, _) => format!("Schema {id}"),
            _ if json.is_some() => "JSON".into(),
            _ if bytes.and_then(as_text).is_some() => "Text".into(),
            _ => "Binary".into(),
        };
        let problem = match reading {
            Reading::Invalid(id, why) => Some(format!("Schema {id} does not decode it: {why}")),
            Reading::Unknown(id, why) => Some(format!("It names schema {id}, which could not be had: {why}")),
            _ => None,
        };
        let caption = bytes.map_or("Null".into(), |bytes| format!("{form}, {} bytes", count(bytes.len() as u64)));
        Self { caption, problem, is_json: json.is_some(), text: json.map_or_else(|| raw(bytes), |json| indent(&json)) }
    }
}

/// Lays out compact JSON. Parsing it would reorder its fields and round its numbers.
fn indent(json: &str) -> String {
    let (mut text, mut depth, mut in_string, mut escaped) = (String::new(), 0_usize, false, false);
    let new_line = |text: &mut String, depth: usize| text.extend(["\n", &"  ".repeat(depth.min(MAX_INDENT))]);
    let mut last = ' ';
    for c in json.chars() {
        let (closes, was_opened) = (matches!(c, '}' | ']'), matches!(last, '{' | '['));
        if !in_string {
            depth = (depth + usize::from(was_opened)).saturating_sub(usize::from(closes));
            match last {
                _ if was_opened != closes => new_line(&mut text, depth),
                ',' => new_line(&mut text, depth),
                ':' => text.push(' '),
                _ => {}
            }
        }
        in_string ^= c == '"' && !escaped;
        escaped = in_string && c == '\\' && !escaped;
        text.push(c);
        last = c;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_laid_out_as_usual_and_keeps_its_digits_and_order() {
        for json in [r#"{"a":[1,{"b":"x,\"{:\\"},[],{}],"c":{},"d":null}"#, "[]", "[[],[[]]]", "\"{\""] {
            assert_eq!(indent(json), format!("{:#}", json.parse::<serde_json::Value>().unwrap()));
        }
        assert_eq!(indent(r#"{"z":1.10,"a":1e400}"#), "{\n  \"z\": 1.10,\n  \"a\": 1e400\n}");
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        assert!(indent(&deep).len() < 40 * deep.len() && compact(&indent(&deep)) == deep);
    }
}
