//! Checks each line of a file against its letter, and encodes what it gives as JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use klamm_client::batch::RecordRef;
use klamm_dlq::{Dlq, Filter, Letter, Repair};
use klamm_schema::{SchemaId, Value, Verdict, patch_json};

use super::line::as_json;
use super::parse::{Content, Entry, parse, read};
use crate::payload::{Parts, Payloads, Reading, Side, as_text, json_body, refusal, settle};

/// The repairs in a file, by letter. One bad line refuses them all.
pub async fn read_repairs(path: &Path, dlq: &Dlq, payloads: &mut Payloads) -> Result<BTreeMap<(i32, i64), Repair>> {
    let repairs = async {
        let mut entries = parse(&read(path)?)?;
        let (mut filter, mut repairs) = (Filter::default(), BTreeMap::new());
        filter.ids = entries.keys().copied().collect();
        let mut scan = dlq.scan_unordered(filter);
        while !entries.is_empty()
            && let Some(letter) = scan.next().await?
        {
            let id = (letter.id().partition, letter.id().offset);
            let Some(entry) = entries.remove(&id) else { continue };
            let line = format!("line {}", entry.line);
            let mut repair = repair(entry, dlq, &letter, payloads).await.context(line.clone())?;
            repair.label = format!("{}: {line}", path.display());
            repairs.insert(id, repair);
        }
        if let Some(((partition, offset), Entry { line, .. })) = entries.iter().min_by_key(|(_, entry)| entry.line) {
            let why = "it has expired, is of another topic or group, or is a duplicate of another line's letter";
            bail!("line {line}: {} has no letter {partition}:{offset}; the id is wrong, or {why}", dlq.name());
        }
        Ok(repairs)
    };
    repairs.await.with_context(|| path.display().to_string())
}

async fn repair(entry: Entry, dlq: &Dlq, letter: &Letter, payloads: &mut Payloads) -> Result<Repair> {
    if let Some(other) = entry.dlq.filter(|name| name.trim() != dlq.name()) {
        bail!("it was exported from {other}, not from {}", dlq.name());
    }
    let same_topic = entry.dlq_id.is_none_or(|id| id.trim().eq_ignore_ascii_case(&dlq.topic_id().to_string()));
    ensure!(same_topic, "it was exported from another topic of this name, whose ids mean nothing here");
    let headers = entry.headers.unwrap_or_else(|| letter.original_headers());
    let record = RecordRef { headers: headers.as_headers(), ..letter.record() };
    let key = encode(entry.key, Side::Key, letter, record, payloads).await.context("key_decoded")?;
    let value = encode(entry.value, Side::Value, letter, record, payloads).await.context("value_decoded")?;
    let mut repair = Repair::default();
    (repair.key, repair.value, repair.headers) = (key, value, Some(headers));
    Ok(repair)
}

/// `None` keeps the letter's own bytes.
pub async fn encode(
    content: Content,
    side: Side,
    letter: &Letter,
    record: RecordRef<'_>,
    payloads: &mut Payloads,
) -> Result<Option<Option<Vec<u8>>>> {
    let (json, named) = match content {
        Content::Absent => return Ok(None),
        Content::Bytes(bytes) => return Ok(Some(bytes)),
        Content::Decoded(json, named) => (json, named),
    };
    let parts = Parts::new(letter, record);
    let own = parts.schema_id(side);
    let other = named.filter(|named| own.is_none_or(|own| own.to_string() != *named));
    let reading = payloads.read(&parts, side).await;
    // A payload that was exported and not changed keeps its bytes, and so its record keeps its id.
    if other.is_none() && as_json(&reading, side.of(record)).as_ref() == Some(&json) {
        return Ok(None);
    }
    let original = side.of(record);
    if own.is_none() && other.is_none() {
        let advice = || format!("the letter names no schema, so name one in {}_schema_id", side.name());
        let text = original.and_then(as_text).with_context(advice)?;
        let is_json = json_body(text.as_bytes()).is_some();
        let patched = is_json.then(|| patch_json(text, &json).ok()).flatten();
        return Ok(Some(Some(patched.unwrap_or(json).into_bytes())));
    }
    let Payloads { registry, format, .. } = payloads;
    let registry = registry.as_ref().context("encoding it needs the registry; add --registry URL")?;
    let mut value = match serde_json::from_str::<Value>(&json) {
        // Half a surrogate pair that the original has keeps its bytes, as all else does.
        Err(_) if other.is_none() && original.and_then(json_body).is_some() => Value::from_json_lossy(&json)?,
        parsed => parsed?,
    };
    if let (Some(_), Reading::Decoded(_, old)) = (&other, &reading) {
        value = value.keeping(old);
    }
    let mut bytes = Vec::new();
    let other = other.map(|id| id.parse::<u32>().map(SchemaId::from)).transpose();
    let other = other.ok().with_context(|| format!("{}_schema_id must be a whole number", side.name()))?;
    let verdict = settle(|| match other {
        Some(id) => format.write(parts.topic(), side == Side::Key, registry, id, &value, &mut bytes),
        None => parts.with(side, Some(registry), |original| format.rewrite(original, &value, &mut bytes)),
    });
    match verdict.await {
        Verdict::Decoded(()) => {}
        verdict => bail!(refusal(verdict)),
    }
    let written = Parts::new(letter, RecordRef { key: Some(&bytes), value: Some(&bytes), ..record }).schema_id(side);
    ensure!(written == other.or(own), "the header __{}_schema_id names another schema; remove it", side.name());
    Ok(Some(Some(bytes)))
}
