//! Makes a key or value readable: through the registry where possible, else as text or hex.

mod decoding;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use klamm_client::batch::RecordRef;
use klamm_client::config::{Config, RegistrySettings};
use klamm_dlq::Letter;
use klamm_schema::{
    AnyFormat, Conventions, Decoder, Message, Payload, Registry, RegistryOptions, SchemaId, Unavailable, Value, Verdict,
};
use serde_json::value::RawValue;

pub use self::decoding::Decoding;
use crate::term::{count, say};

/// Longer than the registry takes to confirm that it has no such schema.
const LOOKUP_TIME: Duration = Duration::from_secs(20);

/// Enough of a binary payload to recognize it. `export` has it all.
const DUMP_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    pub fn of(self, record: RecordRef<'_>) -> Option<&[u8]> {
        if self == Self::Key { record.key } else { record.value }
    }
}

/// What the registry makes of a payload.
pub enum Reading {
    /// It names no schema.
    Unframed,
    Decoded(SchemaId, Value),
    Invalid(SchemaId, String),
    /// There is no registry, or it does not answer.
    Unknown(SchemaId, String),
}

pub struct Payloads {
    pub registry: Option<Registry>,
    pub format: AnyFormat,
    /// Why schemas could not be had. One command does not ask twice.
    unavailable: BTreeMap<String, String>,
    /// Whether the first such reason goes to standard error.
    remarks: bool,
}

/// A record in the form that decoders take.
pub struct Parts<'a> {
    topic: String,
    record: RecordRef<'a>,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> Parts<'a> {
    /// `record` is the letter's, perhaps repaired. Its subject comes from the original topic.
    pub fn new(letter: &Letter, record: RecordRef<'a>) -> Self {
        Self::on(letter.facts().origin.as_ref().map_or("", |origin| &origin.topic), record)
    }

    pub fn on(topic: &str, record: RecordRef<'a>) -> Self {
        Self { topic: topic.to_owned(), record, headers: record.headers.iter().collect() }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub fn with<T>(&self, side: Side, registry: Option<&Registry>, act: impl FnOnce(Payload<'_>) -> T) -> T {
        let RecordRef { key, value, .. } = self.record;
        let message = Message { topic: &self.topic, key, value, headers: &self.headers, registry };
        act(if side == Side::Key { Payload::new(&message).on_key() } else { Payload::new(&message) })
    }

    pub fn schema_id(&self, side: Side) -> Option<SchemaId> {
        // No registry gives out the id 0, and a small big-endian number begins with just those five bytes.
        self.with(side, None, SchemaId::of).filter(|id| id.number() != Some(0))
    }
}

impl Payloads {
    pub fn new(config: &Config) -> Result<Self> {
        let connect = |it: RegistrySettings| {
            let options =
                RegistryOptions { urls: it.urls, basic: it.basic, bearer: it.bearer, tls: it.tls, http: None };
            Registry::with(options, Conventions { headers: it.headers, tokens: it.tokens, ..Conventions::default() })
        };
        let registry = config.registry()?.map(connect).transpose()?;
        Ok(Self { remarks: true, ..Self::quiet(registry) })
    }

    /// For one request to the console, whose pages say what was not decoded.
    pub fn quiet(registry: Option<Registry>) -> Self {
        Self { registry, format: klamm_schema::any_format(), unavailable: BTreeMap::new(), remarks: false }
    }

    /// Starts the lookups for these letters together.
    pub fn prefetch(&mut self, letters: &[Letter]) {
        for letter in letters.iter().filter(|_| self.registry.is_some()) {
            let parts = Parts::new(letter, letter.record());
            for side in [Side::Key, Side::Value].into_iter().filter(|side| parts.schema_id(*side).is_some()) {
                parts.with(side, self.registry.as_ref(), |payload| self.format.prefetch(payload));
            }
        }
    }

    pub async fn read(&mut self, parts: &Parts<'_>, side: Side) -> Reading {
        let Some(id) = parts.schema_id(side) else { return Reading::Unframed };
        if let Some(why) = self.unavailable.get(&id.to_string()) {
            return Reading::Unknown(id, why.clone());
        }
        let why = match &self.registry {
            None => "no registry is set; add --registry URL".to_owned(),
            Some(registry) => {
                match settle(|| parts.with(side, Some(registry), |payload| self.format.decode(payload))).await {
                    Verdict::Decoded(value) => return Reading::Decoded(id, value),
                    Verdict::Invalid(invalid) => return Reading::Invalid(id, invalid.to_string()),
                    verdict => refusal(verdict),
                }
            }
        };
        if self.remarks && self.unavailable.is_empty() {
            say(format_args!("note: payloads with schema {id} are not decoded: {why}"));
        }
        self.unavailable.insert(id.to_string(), why.clone());
        Reading::Unknown(id, why)
    }

    /// One line: decoded, else text, else hex.
    pub async fn brief(&mut self, letter: &Letter, side: Side, bytes: usize) -> String {
        match (self.read(&Parts::new(letter, letter.record()), side).await, side.of(letter.record())) {
            (Reading::Decoded(_, value), _) => value.to_string(),
            (Reading::Invalid(..), Some(payload)) if json_body(payload).is_some() => raw(Some(payload)),
            (_, payload) => text_or_hex(payload, bytes),
        }
    }
}

/// Repeats a call to a decoder or encoder until it no longer waits for the registry.
pub async fn settle<T>(mut call: impl FnMut() -> Verdict<T>) -> Verdict<T> {
    let settled = async {
        loop {
            match call() {
                Verdict::Wait(wait) => wait.await,
                verdict => return verdict,
            }
        }
    };
    let late = |_| Verdict::Unavailable(Unavailable::new("the registry does not answer"));
    tokio::time::timeout(LOOKUP_TIME, settled).await.unwrap_or_else(late)
}

pub fn refusal<T>(verdict: Verdict<T>) -> String {
    match verdict {
        Verdict::Invalid(invalid) => invalid.to_string(),
        Verdict::Unavailable(unavailable) => unavailable.to_string(),
        _ => "the decoder gave no value".to_owned(),
    }
}

/// The bytes as text, unless they hold the small numbers that mark a binary format.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(|c| c < '\t'))
}

/// Hex is cut after `limit` bytes.
pub fn text_or_hex(bytes: Option<&[u8]>, limit: usize) -> String {
    match bytes.map(|bytes| (bytes, as_text(bytes))) {
        None => "null".to_owned(),
        Some((_, Some(""))) => "\"\"".to_owned(),
        Some((_, Some(text))) => text.to_owned(),
        Some((bytes, None)) => {
            let hex: String = bytes.iter().take(limit).map(|byte| format!("{byte:02x}")).collect();
            format!("0x{hex}{}", if bytes.len() > limit { "…" } else { "" })
        }
    }
}

/// Whether a key is what a person typed: its text, or its bytes as [`text_or_hex`] prints them.
pub fn is_key(key: &[u8], typed: &str) -> bool {
    key == typed.as_bytes() || (typed.len() == 2 * key.len() + 2 && text_or_hex(Some(key), usize::MAX) == typed)
}

/// The JSON object or array that a payload is, after any schema id or GUID in front.
pub fn json_body(bytes: &[u8]) -> Option<&str> {
    let body = match bytes {
        [0, ..] => bytes.get(5..)?,
        [1, ..] => bytes.get(17..)?,
        _ => bytes,
    };
    let json: &RawValue = serde_json::from_str(str::from_utf8(body).ok()?.trim_start_matches('\u{feff}')).ok()?;
    Some(json.get()).filter(|json| json.starts_with(['{', '[']))
}

/// Text, or the JSON behind a schema id, or else a hex dump.
pub fn raw(payload: Option<&[u8]>) -> String {
    let Some(bytes) = payload.filter(|bytes| as_text(bytes).is_none()) else { return text_or_hex(payload, 0) };
    if let Some(json) = json_body(bytes) {
        return json.to_owned();
    }
    let row = |chunk: &[u8]| {
        let hex: String = chunk.iter().map(|byte| format!("{byte:02x} ")).collect();
        let text: String = chunk.iter().map(|byte| if byte.is_ascii_graphic() { *byte as char } else { '.' }).collect();
        format!("{hex:48} {text}\n")
    };
    let mut dump: String = bytes[..bytes.len().min(DUMP_BYTES)].chunks(16).map(row).collect();
    if bytes.len() > DUMP_BYTES {
        dump += &format!("… {} bytes in all; `klamm dlq export` has them", count(bytes.len() as u64));
    }
    dump
}
