//! One letter as JSON.

use anyhow::Result;
use klamm_client::batch::{Headers, RecordRef};
use klamm_dlq::{Dlq, Letter, LetterId};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::bytes::{Object, compact, put};
use crate::payload::{Parts, Payloads, Reading, Side};
use crate::term::time;

/// The fields that only describe a letter. A repair may keep or drop them.
pub(super) const DESCRIPTIVE: [&str; 25] = [
    "partition",
    "offset",
    "state",
    "timestamp",
    "format",
    "original_topic",
    "original_partition",
    "original_offset",
    "original_timestamp",
    "group",
    "reason",
    "error",
    "error_type",
    "schema_id",
    "attempts",
    "redrives",
    "first_failure",
    "previous",
    "edited",
    "trace",
    "history",
    "followers",
    "stored_headers",
    "key_problem",
    "value_problem",
];

/// How much a line holds.
#[derive(Clone, Copy)]
pub struct Detail {
    /// Payloads are decoded where they can be, in place of their bytes.
    pub decoded: bool,
    /// Every stored header is there, the framework's too.
    pub stored_headers: bool,
}

#[derive(Serialize)]
pub struct Line {
    id: String,
    dlq: String,
    dlq_id: String,
    partition: i32,
    offset: i64,
    state: &'static str,
    timestamp: Option<String>,
    format: &'static str,
    original_topic: Option<String>,
    original_partition: Option<i32>,
    original_offset: Option<i64>,
    original_timestamp: Option<String>,
    group: Option<String>,
    reason: String,
    error: String,
    error_type: Option<String>,
    schema_id: Value,
    attempts: Option<u32>,
    redrives: u32,
    first_failure: Option<String>,
    previous: Option<String>,
    edited: bool,
    #[serde(flatten)]
    payloads: Object,
    headers: Vec<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_headers: Option<Vec<Object>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Box<RawValue>>,
    /// How many records wait for it, if it blocks its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followers: Option<u64>,
}

impl Line {
    pub async fn new(dlq: &Dlq, letter: &Letter, detail: Detail, payloads: &mut Payloads) -> Result<Self> {
        let facts = letter.facts();
        let record = letter.record();
        let origin = facts.origin.as_ref();
        Ok(Self {
            id: id(letter.id()),
            dlq: dlq.name().to_owned(),
            dlq_id: dlq.topic_id().to_string(),
            partition: letter.id().partition,
            offset: letter.id().offset,
            state: letter.state().as_str(),
            timestamp: time(record.timestamp),
            format: facts.format.as_str(),
            original_topic: origin.map(|origin| origin.topic.to_string()),
            original_partition: origin.map(|origin| origin.partition).filter(|partition| *partition >= 0),
            original_offset: origin.map(|origin| origin.offset),
            original_timestamp: origin.and_then(|origin| time(origin.timestamp)),
            group: facts.group.map(str::to_owned),
            reason: facts.reason.to_owned(),
            error: facts.error.to_string(),
            error_type: facts.error_type.map(str::to_owned),
            schema_id: schema_id(facts.schema_id),
            attempts: facts.attempts,
            redrives: facts.redrives,
            first_failure: facts.first_failure.and_then(time),
            previous: facts.previous.map(id),
            edited: facts.edited,
            payloads: payloads_of(letter, record, detail.decoded, payloads).await?,
            headers: headers(letter.original_headers().as_headers())?,
            stored_headers: detail.stored_headers.then(|| headers(record.headers)).transpose()?,
            trace: None,
            history: None,
            followers: None,
        })
    }
}

/// The key and value of `record`, which is the letter's or a repair of it.
pub(super) async fn payloads_of(
    letter: &Letter,
    record: RecordRef<'_>,
    decoded: bool,
    payloads: &mut Payloads,
) -> Result<Object> {
    let parts = Parts::new(letter, record);
    let mut object = Object::new();
    for side in [Side::Key, Side::Value] {
        if !decoded || !put_decoded(&mut object, payloads.read(&parts, side).await, side, side.of(record))? {
            put(&mut object, side.name(), side.of(record))?;
        }
    }
    Ok(object)
}

/// A letter's place, as `--id` takes it.
pub fn id(letter: LetterId) -> String {
    format!("{}:{}", letter.partition, letter.offset)
}

/// A number, unless it is a GUID.
pub fn schema_id(id: Option<&str>) -> Value {
    id.map_or(Value::Null, |id| id.parse::<i64>().map_or_else(|_| id.into(), Value::from))
}

pub fn letter_id(text: &str) -> Result<(i32, i64), String> {
    let parse = |(partition, offset): (&str, &str)| Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?));
    let id = text.split_once(':').and_then(parse).filter(|(partition, offset)| *partition >= 0 && *offset >= 0);
    id.ok_or_else(|| "an id is PARTITION:OFFSET, such as 0:42, as `klamm dlq list` shows it".into())
}

/// Where a record came from, as in `payments[3]@42`.
pub fn origin(letter: &Letter) -> String {
    let Some(origin) = letter.facts().origin else { return "-".into() };
    let partition = if origin.partition < 0 { "?".into() } else { origin.partition.to_string() };
    format!("{}[{partition}]@{}", origin.topic, origin.offset)
}

/// A payload as JSON: by its schema, or as it is if it is a JSON object or array.
pub fn as_json(reading: &Reading, bytes: Option<&[u8]>) -> Option<String> {
    match reading {
        Reading::Decoded(_, value) => Some(value.to_string()),
        Reading::Unframed => {
            let json: &RawValue = serde_json::from_slice(bytes?).ok()?;
            json.get().starts_with(['{', '[']).then(|| compact(json.get()))
        }
        Reading::Invalid(..) | Reading::Unknown(..) => None,
    }
}

fn put_decoded(object: &mut Object, reading: Reading, side: Side, bytes: Option<&[u8]>) -> Result<bool> {
    let (name, json) = (side.name(), as_json(&reading, bytes));
    match reading {
        Reading::Decoded(id, _) => {
            object.insert(format!("{name}_schema_id"), to_raw_value(&schema_id(Some(&id.to_string())))?)
        }
        Reading::Invalid(_, why) | Reading::Unknown(_, why) => {
            object.insert(format!("{name}_problem"), to_raw_value(&why)?)
        }
        Reading::Unframed => None,
    };
    let Some(json) = json else { return Ok(false) };
    object.insert(format!("{name}_decoded"), RawValue::from_string(json)?);
    Ok(true)
}

pub(super) fn headers(headers: Headers<'_>) -> Result<Vec<Object>> {
    let header = |(name, value)| {
        let mut object = Object::new();
        put(&mut object, "name", Some(name))?;
        put(&mut object, "value", value).map(|()| object)
    };
    headers.iter().map(header).collect()
}
