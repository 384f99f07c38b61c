//! Compares JSON with what a person typed. It works on the text, so that no number loses digits.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Deeper than any payload that a person searches. It bounds the stack.
const MAX_DEPTH: usize = 64;

type Object<'a> = BTreeMap<String, &'a RawValue>;

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Option<T> {
    serde_json::from_str(json).ok()
}

/// Whether `typed` is this value: as JSON in any layout, or as a string without its quotes.
pub fn is(json: &str, typed: &str) -> bool {
    parse::<String>(json).is_some_and(|text| text == typed)
        || parse::<&RawValue>(typed).is_some_and(|typed| same(json.trim(), typed.get(), 0))
}

fn same(one: &str, other: &str, depth: usize) -> bool {
    let same_inside = |(one, other): (&&RawValue, &&RawValue)| same(one.get(), other.get(), depth + 1);
    if one == other || depth > MAX_DEPTH {
        one == other
    } else if let Some((one, other)) = parse::<Object>(one).zip(parse::<Object>(other)) {
        one.keys().eq(other.keys()) && one.values().zip(other.values()).all(same_inside)
    } else if let Some((one, other)) = parse::<Vec<&RawValue>>(one).zip(parse::<Vec<&RawValue>>(other)) {
        one.len() == other.len() && one.iter().zip(&other).all(same_inside)
    } else if let Some((one, other)) = parse::<String>(one).zip(parse::<String>(other)) {
        one == other
    } else {
        number(one).is_some_and(|one| Some(one) == number(other))
    }
}

/// The sign, the significant digits and the power of ten, so that 12.50 is 12.5.
fn number(json: &str) -> Option<(bool, String, i64)> {
    let unsigned = json.strip_prefix('-').unwrap_or(json);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits =
        Some(format!("{whole}{fraction}")).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    let significant = digits.trim_end_matches('0');
    let power = exponent.parse::<i64>().ok()?.checked_add(significant.len().abs_diff(digits.len()) as i64)?;
    Some(match significant.trim_start_matches('0') {
        "" => (false, String::new(), 0),
        significant => (json.starts_with('-'), significant.into(), power.checked_sub(fraction.len() as i64)?),
    })
}

/// Whether the field at `path` is `typed`. With no index, any item of an array will do.
pub fn has(json: &str, path: &str, typed: &str) -> bool {
    has_at(json, path.strip_prefix("$.").unwrap_or(path), typed, 0)
}

fn has_at(json: &str, path: &str, typed: &str, depth: usize) -> bool {
    if path.is_empty() && is(json, typed) {
        return true;
    }
    // A name may have dots in it, so each name is tried against the path.
    let under = |name: &str, inner: &RawValue| {
        let rest = path.strip_prefix('.').unwrap_or(path).strip_prefix(name);
        rest.is_some_and(|rest| {
            (rest.is_empty() || rest.starts_with(['.', '['])) && has_at(inner.get(), rest, typed, depth + 1)
        })
    };
    match json.trim_start().bytes().next().filter(|_| depth < MAX_DEPTH) {
        Some(b'{') => parse::<Object>(json).unwrap_or_default().iter().any(|(name, inner)| under(name, inner)),
        Some(b'[') => parse::<Vec<&RawValue>>(json).unwrap_or_default().iter().enumerate().any(|(index, item)| {
            under(&format!("[{index}]"), item)
                || under(&index.to_string(), item)
                || !path.starts_with('[') && has_at(item.get(), path, typed, depth + 1)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_path_and_compared_with_all_its_digits() {
        let json = r#"{"id":"p-7","n":100000000000000000001,"sum":12.50,"a.b":null,"to":{"iban":"DE 1"},
            "items":[{"sku":"x"},{"sku":"y"}],"tags":["red"],"zip":"007"}"#;
        let found = [
            ("id", "p-7"),
            ("id", "\"p-7\""),
            ("n", "100000000000000000001"),
            ("sum", "12.5"),
            ("sum", "1.25e1"),
            ("a.b", "null"),
            ("$.to.iban", "DE 1"),
            ("to", r#"{ "iban": "DE 1" }"#),
            ("items.sku", "y"),
            ("items[1].sku", "y"),
            ("items.0.sku", "x"),
            ("tags", "red"),
            ("zip", "007"),
        ];
        let absent = [
            ("id", "p-"),
            ("i", "p-7"),
            ("n", "100000000000000000002"),
            ("sum", "125"),
            ("sum", "-12.5"),
            ("iban", "DE 1"),
            ("items[0].sku", "y"),
            ("zip", "7"),
            ("missing", "null"),
        ];
        assert_eq!(found.iter().find(|(path, typed)| !has(json, path, typed)), None);
        assert_eq!(absent.iter().find(|(path, typed)| has(json, path, typed)), None);
    }

    #[test]
    fn depth_does_not_overflow_the_stack() {
        let deep = |inner: &str| format!("{}{inner}{}", "[".repeat(20_000), "]".repeat(20_000));
        assert!(!has(&deep("1"), "a", "1") && !is(&deep("1"), &deep("2")));
    }
}
