//! Carries an edit over to the JSON that it was made from, so that what it left alone keeps its bytes.

use std::collections::BTreeMap;

use crate::syntax::{Kind, Node, splice};
use crate::value::align;
use crate::{Invalid, Value};

/// `original`, with the values that `edited` has changed. Both must be JSON.
#[doc(hidden)]
pub fn patch_json(original: &str, edited: &str) -> Result<String, Invalid> {
    patch(original, &Value::from_json_lossy(original)?, edited)
}

/// `shown` is what the editor was given for `original`.
pub(super) fn patch(original: &str, shown: &Value, edited: &str) -> Result<String, Invalid> {
    let root = Node::parse(original)?;
    let edited = Node::parse(edited)?;
    let patched = part(&root, shown, &edited, &Value::of(&edited, true)?);
    Ok(splice(original, [(root.text, patched)]))
}

fn part(old: &Node<'_>, shown: &Value, new: &Node<'_>, wanted: &Value) -> String {
    if shown.looks_like(wanted) {
        return old.text.to_owned();
    }
    match (&old.kind, shown, &new.kind, wanted) {
        (Kind::Array(olds), Value::Array(shown), Kind::Array(news), Value::Array(wanted)) => {
            let item = |(index, origin): (usize, Option<usize>)| match origin {
                Some(origin) => part(&olds[origin], &shown[origin], &news[index], &wanted[index]),
                None => news[index].text.to_owned(),
            };
            let items: Vec<_> = align(shown, wanted).into_iter().enumerate().map(item).collect();
            if items.len() == olds.len() {
                return splice(old.text, olds.iter().map(|it| it.text).zip(items));
            }
            format!("[{}]", items.join(","))
        }
        (Kind::Object(olds), Value::Map(shown), Kind::Object(news), Value::Map(wanted)) => {
            let places = |entries: &[(String, Value)]| -> BTreeMap<String, usize> {
                entries.iter().enumerate().map(|(index, (name, _))| (name.clone(), index)).collect()
            };
            let origins = places(shown);
            let targets = places(wanted);
            let value = |origin: usize, index: usize| {
                part(&olds[origin].value, &shown[origin].1, &news[index].value, &wanted[index].1)
            };
            if origins.keys().eq(targets.keys()) {
                let pairs: BTreeMap<_, _> = origins.into_values().zip(targets.into_values()).collect();
                let change = |(origin, index): (usize, usize)| (olds[origin].value.text, value(origin, index));
                return splice(old.text, pairs.into_iter().map(change));
            }
            let member = |(index, (name, _)): (usize, &(String, Value))| match origins.get(name) {
                Some(origin) => format!("{}:{}", olds[*origin].quoted, value(*origin, index)),
                None => format!("{}:{}", news[index].quoted, news[index].value.text),
            };
            format!("{{{}}}", wanted.iter().enumerate().map(member).collect::<Vec<_>>().join(","))
        }
        _ => new.text.to_owned(),
    }
}
