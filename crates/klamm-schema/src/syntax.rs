//! JSON as it was written: each value with its own text, so that numbers keep their digits and parts can be replaced.
//!
//! It takes more than JSON, as the parsers of registries do: comments, `NaN`, raw control characters, and text after
//! the value. A payload is checked by serde_json first.

use std::borrow::Cow;

use serde_json::{Number, Value as Document};

use crate::limits::{Allowance, Exceeded, MAX_DIGITS};
use crate::{Invalid, InvalidKind};

/// What a value takes in memory beside its text, about.
const VALUE_SIZE: usize = 56;

pub(crate) struct Node<'a> {
    pub text: &'a str,
    pub kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    Null,
    Bool(bool),
    Number,
    String(Text<'a>),
    Array(Vec<Node<'a>>),
    Object(Vec<Member<'a>>),
}

pub(crate) struct Member<'a> {
    pub name: Text<'a>,
    /// The name as it was written, in its quotes.
    pub quoted: &'a str,
    pub value: Node<'a>,
}

/// The content of a string.
pub(crate) struct Text<'a> {
    pub content: Cow<'a, str>,
    /// Half a surrogate pair, which Rust's strings cannot hold, was replaced with U+FFFD.
    pub is_lossy: bool,
}

impl<'a> Node<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        Parser { rest: text.trim_start_matches('\u{feff}'), end: text.len(), left: Allowance::new() }.value()
    }

    /// A number that no `f64` reaches becomes the nearest that one does.
    pub fn to_document(&self) -> Document {
        match &self.kind {
            Kind::Null => Document::Null,
            Kind::Bool(value) => (*value).into(),
            Kind::Number => self.text.parse::<Number>().map_or_else(
                |_| self.text.parse().map_or(Document::Null, |number: f64| number.clamp(f64::MIN, f64::MAX).into()),
                Document::Number,
            ),
            Kind::String(text) => (*text.content).into(),
            Kind::Array(items) => items.iter().map(Self::to_document).collect(),
            Kind::Object(members) => members.iter().map(|it| (&*it.name.content, it.value.to_document())).collect(),
        }
    }
}

/// The text of a schema, as a document.
pub(crate) fn document(text: &str) -> Result<Document, String> {
    Node::parse(text).map(|root| root.to_document()).map_err(|error| format!("it is not JSON: {error}"))
}

/// `whole`, with new text for some of its own slices, which must be in order.
pub(crate) fn splice<'a>(whole: &'a str, changes: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let mut spliced = String::with_capacity(whole.len());
    let mut copied = 0;
    for (old, new) in changes {
        let start = old.as_ptr().addr() - whole.as_ptr().addr();
        spliced.extend([&whole[copied..start], &new]);
        copied = start + old.len();
    }
    spliced + &whole[copied..]
}

/// The length of the string at the front of `text`, with its quotes.
fn string_length(text: &str) -> Option<usize> {
    let mut at = 1;
    loop {
        at += text.as_bytes().get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
        if text.as_bytes()[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The length of the number or word at the front of `text`.
fn word_length(text: &str) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')).count()
}

/// Strings, numbers, words and marks, one after another.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let length = match rest.chars().next()? {
            '"' => string_length(rest)?,
            first => word_length(rest).max(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

fn is_number(token: &str) -> bool {
    matches!(token.as_bytes(), [b'-' | b'0'..=b'9', ..])
}

/// The numbers that serde_json would give as an `f64`, each with that.
pub(crate) fn floats(json: &str) -> impl Iterator<Item = (&str, f64)> {
    let is_integer = |token: &str| token != "-0" && (token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok());
    let inexact = tokens(json).filter(move |token| is_number(token) && !is_integer(token));
    inexact.filter_map(|token| Some((token, token.parse().ok().filter(|number: &f64| number.is_finite())?)))
}

/// Pays for what `json` would take as a value.
pub(crate) fn measure(json: &str, left: &mut Allowance) -> Result<(), Exceeded> {
    left.allocate(json.len())?;
    for token in tokens(json) {
        match token {
            "[" | "{" => left.descend()?,
            "]" | "}" => left.ascend(),
            _ if token.len() > MAX_DIGITS && is_number(token) => return Err(Exceeded::Digits),
            _ => {}
        }
        if matches!(token, "[" | "{" | ",") {
            left.count(1).and_then(|()| left.allocate(VALUE_SIZE))?;
        }
    }
    Ok(())
}

struct Parser<'a> {
    rest: &'a str,
    end: usize,
    left: Allowance,
}

impl<'a> Parser<'a> {
    fn fail(&self, kind: InvalidKind, message: &'static str) -> Invalid {
        Invalid::typed("JsonError", kind, message).at(self.end - self.rest.len())
    }

    fn broken(&self, message: &'static str) -> Invalid {
        self.fail(InvalidKind::Undecodable, message)
    }

    fn pass_space(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let end = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.split_once(['\n', '\r']),
                [b'/', b'*', ..] => self.rest[2..].split_once("*/"),
                _ => return,
            };
            self.rest = end.map_or("", |(_, rest)| rest);
        }
    }

    fn takes(&mut self, mark: char) -> bool {
        self.pass_space();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self) -> Result<Node<'a>, Invalid> {
        self.pass_space();
        let start = self.rest;
        let kind = if self.takes('[') {
            Kind::Array(self.list(']', Self::value)?)
        } else if self.takes('{') {
            Kind::Object(self.list('}', Self::member)?)
        } else {
            self.scalar()?
        };
        Ok(Node { text: &start[..start.len() - self.rest.len()], kind })
    }

    fn list<T>(&mut self, close: char, read: fn(&mut Self) -> Result<T, Invalid>) -> Result<Vec<T>, Invalid> {
        self.left.descend().map_err(|limit| self.fail(InvalidKind::Limit, limit.message()))?;
        let mut items = Vec::new();
        while !self.takes(close) {
            if !items.is_empty() && !self.takes(',') {
                return Err(self.broken("expected a comma or a closing bracket"));
            }
            self.left.count(1).map_err(|limit| self.fail(InvalidKind::Limit, limit.message()))?;
            items.push(read(self)?);
        }
        self.left.ascend();
        Ok(items)
    }

    fn member(&mut self) -> Result<Member<'a>, Invalid> {
        self.pass_space();
        let (quoted, name) = self.string()?;
        if !self.takes(':') {
            return Err(self.broken("expected a colon"));
        }
        Ok(Member { name, quoted, value: self.value()? })
    }

    fn scalar(&mut self) -> Result<Kind<'a>, Invalid> {
        let (word, rest) = self.rest.split_at(word_length(self.rest));
        let kind = match word {
            "" if rest.starts_with('"') => return self.string().map(|(_, text)| Kind::String(text)),
            "null" => Kind::Null,
            "true" | "false" => Kind::Bool(word == "true"),
            "NaN" | "Infinity" | "-Infinity" => Kind::String(Text { content: word.into(), is_lossy: false }),
            _ if is_number(word) && word.parse::<f64>().is_ok() => Kind::Number,
            _ => return Err(self.broken("expected a value")),
        };
        self.rest = rest;
        Ok(kind)
    }

    fn string(&mut self) -> Result<(&'a str, Text<'a>), Invalid> {
        let length = self.rest.starts_with('"').then(|| string_length(self.rest)).flatten();
        let (quoted, rest) = self.rest.split_at(length.ok_or_else(|| self.broken("expected a string in quotes"))?);
        let text = unescape(&quoted[1..quoted.len() - 1]).ok_or_else(|| self.broken("expected a valid escape"))?;
        self.rest = rest;
        Ok((quoted, text))
    }
}

fn unescape(mut rest: &str) -> Option<Text<'_>> {
    if !rest.contains('\\') {
        return Some(Text { content: rest.into(), is_lossy: false });
    }
    let mut units = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (letter, after) = escaped.split_at_checked(1)?;
        rest = after;
        units.push(if letter == "u" {
            rest = after.get(4..)?;
            u16::from_str_radix(&after[..4], 16).ok()?
        } else {
            b"\"\\/\x08\x0c\n\r\t"["\"\\/bfnrt".find(letter)?].into()
        });
    }
    units.extend(rest.encode_utf16());
    let exact = String::from_utf16(&units);
    Some(Text { is_lossy: exact.is_err(), content: exact.unwrap_or_else(|_| String::from_utf16_lossy(&units)).into() })
}
