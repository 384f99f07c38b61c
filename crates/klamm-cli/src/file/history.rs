//! A record's history as JSON, and the parts of it that `show` and the console tell alike.

use anyhow::Result;
use klamm_client::batch::RecordRef;
use klamm_dlq::{Action, Change, Contents, Event, Letter};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::bytes::Object;
use super::line::{headers, id, payloads_of};
use crate::payload::{Payloads, Side};
use crate::term::time;

#[derive(Serialize)]
struct Step {
    time: Option<String>,
    event: &'static str,
    letter: Option<String>,
    detail: String,
    operator: Option<String>,
    edited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Record>,
}

/// It has the fields of a letter's own record.
#[derive(Serialize)]
struct Record {
    #[serde(flatten)]
    payloads: Object,
    headers: Vec<Object>,
}

pub async fn history(
    letter: &Letter,
    events: &[Event],
    decoded: bool,
    payloads: &mut Payloads,
) -> Result<Box<RawValue>> {
    let mut record = async |contents: Option<&Contents>| {
        let Some(record) = contents.map(Contents::record) else { return anyhow::Ok(None) };
        let payloads = payloads_of(letter, record, decoded, payloads).await?;
        Ok(Some(Record { payloads, headers: headers(record.headers)? }))
    };
    let mut steps = Vec::new();
    for event in events {
        steps.push(Step {
            time: time(event.time),
            event: event.action.map_or("failed", Action::as_str),
            letter: event.letter.map(id),
            detail: event.detail.clone(),
            operator: event.operator.clone(),
            edited: event.edited,
            to: event.to.clone(),
            before: record(event.change.as_ref().and_then(|change| change.before.as_ref())).await?,
            after: record(event.change.as_ref().map(|change| &change.after)).await?,
        });
    }
    Ok(to_raw_value(&steps)?)
}

/// An event's detail, unless that only names the topic once more.
pub fn note(event: &Event) -> Option<&str> {
    let is_topic = event.to.is_some() && event.detail.strip_prefix("to ") == event.to.as_deref();
    Some(&*event.detail).filter(|detail| !detail.is_empty() && !is_topic)
}

/// Each part that a repair changed, as it was and then as it became. A part with no side is the headers.
pub fn differences(change: &Change) -> Vec<(String, Option<Side>, RecordRef<'_>)> {
    let after = change.after.record();
    let before = change.before.as_ref().map(Contents::record);
    let mut parts = Vec::new();
    for (name, side) in [("Key", Some(Side::Key)), ("Value", Some(Side::Value)), ("Headers", None)] {
        let is_same = |before: RecordRef<'_>| match side {
            Some(side) => side.of(before) == side.of(after),
            None => before.headers == after.headers,
        };
        if !before.is_some_and(is_same) {
            parts.extend(before.map(|before| (format!("{name} before"), side, before)));
            parts.push((format!("{name} after"), side, after));
        }
    }
    parts
}
