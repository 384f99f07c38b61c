//! What a store holds for one key, as a line of JSON or as a row of a table.

use anyhow::Result;
use klamm_dlq::stores::{Form, StoredValue};
use serde_json::value::{RawValue, to_raw_value};

use super::bytes::{Object, put};
use super::line::as_json;
use crate::payload::{Parts, Payloads, Reading, Side, text_or_hex};
use crate::term::time;

/// More of a binary key or value than a row has room for.
const HEX_BYTES: usize = 200;

/// A stored value as people read it.
pub struct StoredRow {
    pub partition: i32,
    pub key: String,
    /// Its window, or its timer.
    pub time: String,
    pub value: String,
}

fn bytes(value: &StoredValue) -> Option<&[u8]> {
    value.record().value.filter(|_| value.marks.form == Form::Plain)
}

async fn read(changelog: &str, value: &StoredValue, payloads: &mut Payloads) -> Reading {
    payloads.read(&Parts::on(changelog, value.record()), Side::Value).await
}

pub async fn stored_line(changelog: &str, value: &StoredValue, payloads: &mut Payloads) -> Result<Object> {
    let (key, window) = value.key();
    let mut line = Object::from([("partition".to_owned(), to_raw_value(&value.partition())?)]);
    put(&mut line, "key", Some(key))?;
    put(&mut line, "value", bytes(value))?;
    if let Some(json) = as_json(&read(changelog, value, payloads).await, bytes(value)) {
        line.insert("value_decoded".to_owned(), RawValue::from_string(json)?);
    }
    let times = match window {
        Some((start, end)) => vec![("start", start), ("end", end)],
        None => value.marks.wake.map(|wake| ("wake", wake)).into_iter().collect(),
    };
    for (name, ms) in times {
        line.insert(name.to_owned(), to_raw_value(&ms)?);
    }
    Ok(line)
}

pub async fn stored_row(changelog: &str, value: &StoredValue, payloads: &mut Payloads) -> StoredRow {
    let (key, window) = value.key();
    let show = |ms: i64| time(ms).unwrap_or_else(|| ms.to_string());
    StoredRow {
        partition: value.partition(),
        key: text_or_hex(Some(key), HEX_BYTES),
        time: match (window, value.marks.wake) {
            (Some((start, end)), _) => format!("{} to {}", show(start), show(end)),
            (None, Some(wake)) => format!("wakes at {}", show(wake)),
            (None, None) => String::new(),
        },
        value: match read(changelog, value, payloads).await {
            Reading::Decoded(_, value) => value.to_string(),
            _ => text_or_hex(bytes(value), HEX_BYTES),
        },
    }
}
