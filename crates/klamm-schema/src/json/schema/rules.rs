//! A compiled JSON Schema, and the reading and writing of payloads under it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value as Document;
use serde_json::value::RawValue;

use super::decimals::{Place, convert};
use super::flatten::flatten;
use super::quick::Quick;
use crate::framing::Frame;
use crate::json::error::invalid;
use crate::json::patch::patch;
use crate::json::{self, parse};
use crate::notices::Notices;
use crate::registry::{Schema, contain_panic};
use crate::syntax::{Node, document};
use crate::verdict::{clip, decoded};
use crate::{Invalid, InvalidKind, Unavailable, Value, Verdict};

pub(crate) struct Rules {
    pub title: String,
    /// Only those who validate are held up by a schema that cannot do that.
    validator: Result<Validator, Unavailable>,
    /// The hold if the validator panics.
    broken: Unavailable,
    quick: Quick,
    flat: Document,
    has_connect_decimals: bool,
}

pub(super) fn title(text: Option<&str>) -> Option<String> {
    Some(document(text?).ok()?.get("title")?.as_str()?.to_owned())
}

impl Rules {
    pub fn of(schema: &Schema) -> Result<Self, String> {
        let root = document(&schema.text)?;
        let mut imports = Vec::new();
        for (name, text) in &schema.imports {
            imports.push((&**name, document(text).map_err(|cause| format!("its reference {name}: {cause}"))?));
        }
        let flat = flatten(&root, &imports);
        let validator = match flat.unresolved {
            Some(reference) => {
                Err(clip(format_args!("its $ref {reference} is not in it or its registered references")))
            }
            None => jsonschema::options().with_draft(Draft::Draft202012).offline().build(&flat.document).map_err(clip),
        };
        let advise = |cause: &str| schema.unusable(&format!("{cause}; a decoder can read it .without_validation()"));
        Ok(Self {
            title: root["title"].as_str().unwrap_or_default().to_owned(),
            validator: validator.map_err(|cause| advise(&cause)),
            broken: advise("its validator panicked"),
            quick: Quick::new(&flat.document),
            flat: flat.document,
            has_connect_decimals: flat.has_connect_decimals,
        })
    }

    pub fn read<T: DeserializeOwned>(
        &self,
        frame: Frame<'_>,
        validates: bool,
        notices: Option<&Notices>,
    ) -> Verdict<T> {
        // A payload that cannot be read goes on to the validator, whose error comes first.
        if validates
            && self.validator.is_ok()
            && !self.has_connect_decimals
            && self.quick.passes(frame.body)
            && let Ok(value) = parse(frame.body, frame.start, notices)
        {
            return Verdict::Decoded(value);
        }
        if validates {
            decoded!(self.validate(frame.body, frame.start, InvalidKind::Undecodable).under(frame.id));
        }
        let value = if self.has_connect_decimals {
            self.with_numbers(frame).and_then(|text| parse(text.as_bytes(), frame.start, notices))
        } else {
            parse(frame.body, frame.start, notices)
        };
        Verdict::from(value).under(frame.id)
    }

    /// For a person to read, so half a surrogate pair does not hide the rest.
    pub fn show(&self, frame: Frame<'_>) -> Verdict<Value> {
        decoded!(self.validate(frame.body, frame.start, InvalidKind::Undecodable).under(frame.id));
        Verdict::from(self.with_numbers(frame).and_then(|text| Value::from_json_lossy(&text))).under(frame.id)
    }

    /// The payload, with numbers for Connect's decimals.
    fn with_numbers(&self, frame: Frame<'_>) -> Result<String, Invalid> {
        convert(&self.flat, checked_text(frame.body, frame.start)?, &Place::read)
    }

    /// A decimal is text where the schema allows that, and otherwise a number.
    pub fn write<T: Serialize>(&self, value: &T, into: &mut Vec<u8>) -> Verdict<()> {
        let mut decimals = BTreeSet::new();
        let mut written = Vec::new();
        decoded!(Verdict::from(json::write(value, Some(&mut decimals), &mut written)));
        self.finish(&String::from_utf8_lossy(&written), &decimals, true, into)
    }

    /// Writes `value`, with the bytes of `original` for all that it has left alone.
    pub fn rewrite(&self, original: Frame<'_>, value: &Value, into: &mut Vec<u8>) -> Verdict<()> {
        let copied = self.shown_in_base64(original);
        let read = |place: &Place, node: &Node<'_>| {
            if copied.contains(node.text) { place.read(node) } else { place.typed(node) }
        };
        let edited = decoded!(Verdict::from(convert(&self.flat, &value.to_string(), &read)));
        let patched = checked_text(original.body, original.start).and_then(|text| {
            let shown = self.with_numbers(original);
            patch(text, &Value::from_json_lossy(shown.as_deref().unwrap_or(text))?, &edited)
        });
        self.finish(&patched.unwrap_or(edited), &BTreeSet::new(), false, into)
    }

    /// A payload that breaks its schema is shown as it was written. These are Connect's decimals in it, in quotes.
    fn shown_in_base64(&self, frame: Frame<'_>) -> BTreeSet<String> {
        let found = RefCell::new(BTreeSet::new());
        let note = |place: &Place, node: &Node<'_>| {
            found.borrow_mut().extend(place.read(node).ok().flatten().map(|_| node.text.to_owned()));
            Ok(None)
        };
        if self.has_connect_decimals && !matches!(self.show(frame), Verdict::Decoded(_)) {
            drop(checked_text(frame.body, frame.start).and_then(|text| convert(&self.flat, text, &note)));
        }
        found.into_inner()
    }

    /// Tries `text` with ever more of its decimals as numbers. Text that `is_new` has no base64 in it yet.
    fn finish(&self, text: &str, decimals: &BTreeSet<String>, is_new: bool, into: &mut Vec<u8>) -> Verdict<()> {
        let ways: [fn(&Place) -> bool; 3] = [|_| false, |it| it.takes_number && !it.takes_text, |it| it.takes_number];
        let mut verdict = Verdict::Decoded(());
        for (attempt, as_number) in ways.iter().enumerate().take(if decimals.is_empty() { 1 } else { ways.len() }) {
            let change = |place: &Place, node: &Node<'_>| {
                if is_new && place.is_misleading(node, decimals) {
                    return Err(invalid(InvalidKind::Incompatible, "expected a decimal, found a string"));
                }
                place.write(node, decimals, as_number(place))
            };
            let converted = (attempt > 0 || self.has_connect_decimals).then(|| convert(&self.flat, text, &change));
            let converted = decoded!(Verdict::from(converted.transpose()));
            let bytes = converted.as_deref().unwrap_or(text).as_bytes();
            verdict = self.validate(bytes, into.len(), InvalidKind::Incompatible);
            if !matches!(verdict, Verdict::Invalid(_)) {
                return verdict.map(|()| into.extend(bytes));
            }
        }
        verdict
    }

    fn validate(&self, bytes: &[u8], start: usize, kind: InvalidKind) -> Verdict<()> {
        let validator = decoded!(Verdict::from(self.validator.as_ref().map_err(Clone::clone)));
        let instance = decoded!(Verdict::from(instance(bytes, start)));
        let judge = || {
            if validator.is_valid(&instance) {
                return Ok(());
            }
            validator.validate(&instance).map_err(|error| violation(&error, bytes, start, kind))
        };
        contain_panic(judge).map_or_else(|_| Verdict::Unavailable(self.broken.clone()), Verdict::from)
    }
}

fn checked_text(bytes: &[u8], start: usize) -> Result<&str, Invalid> {
    parse::<IgnoredAny>(bytes, start, None)?;
    Ok(str::from_utf8(bytes).unwrap_or_default())
}

/// Valid JSON is validated even if serde_json cannot hold it: half a surrogate pair, or a number past `f64`.
fn instance(bytes: &[u8], start: usize) -> Result<Document, Invalid> {
    json::parse_rounding(bytes, start).or_else(|error| match error.kind() {
        InvalidKind::Incompatible => Node::parse(str::from_utf8(bytes).unwrap_or_default()).map(|it| it.to_document()),
        _ => Err(error),
    })
}

/// Follows the error's path through the text, since the validator knows no offsets.
fn violation(error: &ValidationError<'_>, bytes: &[u8], start: usize, kind: InvalidKind) -> Invalid {
    let whole = str::from_utf8(bytes).unwrap_or_default();
    let mut text = whole.trim_start_matches('\u{feff}').trim_start();
    let mut steps = Vec::new();
    for step in error.instance_path().as_str().split('/').skip(1) {
        let step = step.replace("~1", "/").replace("~0", "~");
        let inner = if text.starts_with('[') {
            steps.push(format!("[{step}]"));
            serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()
                .and_then(|items| items.get(step.parse::<usize>().ok()?).copied())
        } else {
            steps.push(clip(&step));
            serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok().and_then(|mut fields| fields.remove(&step))
        };
        text = inner.map_or(text, RawValue::get);
    }
    let gave_up = matches!(error.kind(), ValidationErrorKind::BacktrackLimitExceeded { .. });
    let message =
        clip(format_args!("expected it to meet the schema's \"{}\": {}", error.kind().keyword(), error.masked()));
    let invalid = invalid(if gave_up { InvalidKind::Limit } else { kind }, message);
    let offset = start + text.as_ptr().addr().saturating_sub(whole.as_ptr().addr());
    steps.iter().rev().fold(invalid.at(offset), |invalid, step| invalid.within(step))
}
