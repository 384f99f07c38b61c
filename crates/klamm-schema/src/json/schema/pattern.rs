//! Patterns in Java's dialect, which is the one that Confluent's registry and serializers run.

use serde_json::json;

/// Java's POSIX classes are of ASCII only.
const CLASSES: [(&str, &str); 23] = [
    ("Lower", "a-z"),
    ("Upper", "A-Z"),
    ("ASCII", r"\x00-\x7F"),
    ("Alpha", "a-zA-Z"),
    ("Digit", "0-9"),
    ("Alnum", "a-zA-Z0-9"),
    ("Punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E"),
    ("Graph", r"\x21-\x7E"),
    ("Print", r"\x20-\x7E"),
    ("Blank", r"\x20\t"),
    ("Cntrl", r"\x00-\x1F\x7F"),
    ("XDigit", "0-9a-fA-F"),
    ("Space", r"\x20\x09-\x0D"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaLetter", r"\p{L}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaWhitespace", r"\p{White_Space}\x1C-\x1F"),
    ("IsAlnum", r"\p{Alphabetic}\p{Nd}"),
    ("L1", r"\x00-\xFF"),
];

const HORIZONTAL_SPACE: &str = r"\t\p{Zs}";

/// Classes within classes. Real patterns have two or three.
const MAX_NESTING: usize = 32;

/// The pattern as the validator takes it. One that it cannot run is not asserted, since the records may well be good.
pub(super) fn translate(pattern: &str) -> Option<String> {
    let runs = |pattern: &String| jsonschema::options().build(&json!({"pattern": pattern})).is_ok();
    let translated = rewrite(pattern).filter(runs).or_else(|| Some(pattern.to_owned()).filter(runs));
    if translated.is_none() {
        tracing::warn!(
            pattern = crate::verdict::clip(pattern),
            "a JSON Schema's pattern cannot be run, so is not checked"
        );
    }
    translated
}

/// `None` for what Java would not take.
fn rewrite(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(letter) = take(&mut rest) {
        match letter {
            '[' => out += &class(&mut rest, 0)?,
            '\\' => match escape(&mut rest)? {
                Escape::Text(text) => out += &text,
                Escape::Members(members) => out += &format!("[{members}]"),
                Escape::Complement(members) => out += &format!("[^{members}]"),
            },
            _ => out.push(letter),
        }
    }
    Some(out)
}

enum Escape {
    Text(String),
    Members(&'static str),
    Complement(&'static str),
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str) -> Option<Escape> {
    let letter = take(rest)?;
    let set = if letter.is_uppercase() { Escape::Complement } else { Escape::Members };
    Some(Escape::Text(match letter {
        'p' | 'P' if rest.starts_with('{') => {
            let name;
            (name, *rest) = rest[1..].split_once('}')?;
            match CLASSES.iter().find(|(known, _)| *known == name) {
                Some((_, members)) => return Some(set(members)),
                None => format!(r"\{letter}{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
            }
        }
        'h' | 'H' => return Some(set(HORIZONTAL_SPACE)),
        'Q' => {
            let quoted;
            (quoted, *rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            quoted.chars().map(literally).collect()
        }
        'A' => "^".into(),
        'z' => "$".into(),
        'Z' => r"(?=\r?\n?$)".into(),
        'R' => r"(?:\r\n|[\x0A-\x0D\x85\u2028\u2029])".into(),
        'a' => r"\x07".into(),
        'e' => r"\x1B".into(),
        _ if letter.is_ascii_alphanumeric() => format!(r"\{letter}"),
        _ => literally(letter),
    }))
}

/// Reads what follows a `[`. ECMAScript has no classes within a class and no `&&`, so those become groups.
fn class(rest: &mut &str, depth: usize) -> Option<String> {
    let is_negated = takes(rest, "^");
    let mut operands = Vec::new();
    loop {
        let (members, mut inner) = operand(rest, depth)?;
        let is_last = takes(rest, "]");
        if is_last && operands.is_empty() && inner.is_empty() {
            return Some(format!("[{}{members}]", if is_negated { "^" } else { "" }));
        }
        inner.extend((!members.is_empty()).then(|| format!("[{members}]")));
        operands.extend((!inner.is_empty()).then(|| format!("(?={})", inner.join("|"))));
        if is_last {
            let all = operands.concat();
            return Some(if is_negated { format!(r"(?:(?!{all})[\s\S])") } else { format!(r"(?:{all}[\s\S])") });
        }
        takes(rest, "&&");
    }
}

/// The members of a class up to its end or an `&&`, and the classes among them.
fn operand(rest: &mut &str, depth: usize) -> Option<(String, Vec<String>)> {
    let mut members = String::new();
    let mut inner = Vec::new();
    while !rest.starts_with(']') && !rest.starts_with("&&") {
        let is_set = rest.strip_prefix('\\').is_some_and(|name| name.starts_with(|it| "dDsSwWhHpP".contains(it)));
        match take(rest)? {
            '[' if depth == MAX_NESTING => return None,
            '[' => inner.push(class(rest, depth + 1)?),
            '\\' => match escape(rest)? {
                Escape::Text(text) => members += &text,
                Escape::Members(own) => members += own,
                Escape::Complement(own) => inner.push(format!("[^{own}]")),
            },
            '^' => members += r"\^",
            letter => members.push(letter),
        }
        // No range begins at a set, as in `[\w-.]`.
        if is_set && takes(rest, "-") {
            members += r"\-";
        }
    }
    Some((members, inner))
}

fn takes(rest: &mut &str, mark: &str) -> bool {
    rest.strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn take(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

fn literally(letter: char) -> String {
    if r"^$\.*+?()[]{}|-".contains(letter) { format!(r"\{letter}") } else { letter.into() }
}
