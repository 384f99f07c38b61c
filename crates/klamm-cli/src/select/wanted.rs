//! The filters that look at a letter's record: its key, origin, headers and fields, each as the pages and tables print it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use klamm_dlq::{Check, Checker, Checking, Error, Letter, Origin, Result};
use klamm_schema::Registry;
use tokio::sync::Mutex;

use super::json;
use crate::file::as_json;
use crate::payload::{Parts, Payloads, Reading, Side, as_text, text_or_hex};
use crate::term::escape;

/// A letter must have every part.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Wanted {
    pub key: Option<Vec<u8>>,
    /// Any of them.
    pub origins: Vec<Place>,
    pub headers: Vec<Pair>,
    pub fields: Vec<Pair>,
}

/// Where a record came from, as far as a person knows.
#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    topic: Option<String>,
    partition: Option<i32>,
    offset: i64,
}

/// `NAME=VALUE`, or a name alone.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    name: String,
    value: Option<String>,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let (rest, offset) = text.rsplit_once(['@', ':']).unwrap_or(("", text));
            let (topic, partition) = match rest.strip_suffix(']') {
                Some(rest) => rest.split_once('[')?,
                None if rest.bytes().all(|byte| byte.is_ascii_digit()) => ("", rest),
                None => rest.split_once(':').unwrap_or((rest, "")),
            };
            Some(Self {
                topic: (!topic.is_empty()).then(|| topic.into()),
                partition: if matches!(partition, "" | "?") { None } else { Some(partition.parse().ok()?) },
                offset: offset.parse().ok().filter(|offset| *offset >= 0)?,
            })
        };
        parse(text.trim()).ok_or("use the record's place on its topic, as in payments[3]@42, 3:42 or 42")
    }
}

impl Place {
    fn is(&self, origin: &Origin) -> bool {
        origin.offset == self.offset
            && self.partition.is_none_or(|partition| partition == origin.partition)
            && self.topic.as_ref().is_none_or(|topic| **topic == *origin.topic)
    }
}

impl Pair {
    pub fn header(text: &str) -> Result<Self, &'static str> {
        let (name, value) = match text.split_once('=') {
            // `show` prints a space on either side.
            Some((name, value)) if name.ends_with(' ') => (name, Some(value.strip_prefix(' ').unwrap_or(value))),
            Some((name, value)) => (name, Some(value)),
            None => (text, None),
        };
        let pair = Self { name: name.trim().into(), value: value.map(Into::into) };
        if pair.name.is_empty() { Err("use NAME=VALUE, or a name alone") } else { Ok(pair) }
    }

    pub fn field(text: &str) -> Result<Self, &'static str> {
        let pair = Self::header(text).ok().filter(|pair| pair.value.is_some());
        pair.ok_or("use PATH=VALUE, such as id=p-7 or payer.country=DE")
    }

    fn is_header(&self, (name, value): (&[u8], Option<&[u8]>)) -> bool {
        is_printed(Some(name), &self.name) && self.value.as_ref().is_none_or(|typed| is_printed(value, typed))
    }
}

/// Whether `typed` is these bytes, as they are or as they are printed.
fn is_printed(bytes: Option<&[u8]>, typed: &str) -> bool {
    let is_hex = |bytes: &[u8]| as_text(bytes).is_none() && typed.starts_with("0x");
    match bytes {
        Some(bytes) if bytes == typed.as_bytes() => true,
        Some(bytes) if is_hex(bytes) => shows(&text_or_hex(Some(bytes), typed.len()), &typed.to_ascii_lowercase()),
        Some(bytes @ [_, ..]) => as_text(bytes).is_some_and(|text| shows(text, typed)),
        _ => text_or_hex(bytes, 0) == typed,
    }
}

/// A table escapes control characters, and ends with a mark what it has cut.
fn shows(text: &str, typed: &str) -> bool {
    let printed = escape(text);
    printed == typed || typed.strip_suffix('…').is_some_and(|start| !start.is_empty() && printed.starts_with(start))
}

/// Whether only its own bytes can name this text.
fn is_plain(bytes: &[u8]) -> bool {
    as_text(bytes).is_some_and(|text| escape(text) == text && !text.trim_start().starts_with(['{', '[']))
}

/// Among such letters, [`Wanted::plain_key`] takes those with exactly its bytes.
pub fn has_plain_key(letter: &Letter) -> bool {
    letter.key().is_none_or(is_plain) && letter.record().headers.last("__key_schema_id").is_none()
}

impl Wanted {
    /// The key, if nothing else is wanted and it stands for no other bytes than its own.
    pub fn plain_key(&self) -> Option<&[u8]> {
        let is_alone = self.origins.is_empty() && self.headers.is_empty() && self.fields.is_empty();
        let is_sign = |key: &[u8]| matches!(key, b"null" | b"\"\"") || key.ends_with("…".as_bytes());
        self.key.as_deref().filter(|key| is_alone && is_plain(key) && !is_sign(key))
    }

    pub fn checker(&self, registry: Option<&Registry>) -> Option<Checker> {
        let finder = || Finder { wanted: self.clone(), payloads: Mutex::new(Payloads::quiet(registry.cloned())) };
        (*self != Self::default()).then(|| Checker(Arc::new(finder())))
    }
}

struct Finder {
    wanted: Wanted,
    payloads: Mutex<Payloads>,
}

impl Check for Finder {
    fn passes<'a>(&'a self, letter: &'a Letter) -> Checking<'a> {
        Box::pin(async move {
            Ok(self.has_origin(letter)
                && self.has_headers(letter)
                && self.has_key(letter).await?
                && self.has_fields(letter).await?)
        })
    }
}

impl Finder {
    fn has_origin(&self, letter: &Letter) -> bool {
        let places = &self.wanted.origins;
        places.is_empty() || letter.facts().origin.is_some_and(|origin| places.iter().any(|place| place.is(&origin)))
    }

    fn has_headers(&self, letter: &Letter) -> bool {
        self.wanted.headers.iter().all(|pair| {
            letter.record().headers.iter().any(|header| pair.is_header(header))
                || pair.name.starts_with("dlq.")
                    && letter.original_headers().as_headers().iter().any(|header| pair.is_header(header))
        })
    }

    async fn has_key(&self, letter: &Letter) -> Result<bool> {
        let Some(key) = &self.wanted.key else { return Ok(true) };
        let Ok(typed) = str::from_utf8(key) else { return Ok(letter.key() == Some(key)) };
        if is_printed(letter.key(), typed) || has_plain_key(letter) {
            return Ok(is_printed(letter.key(), typed));
        }
        let has_registry = self.payloads.lock().await.registry.is_some();
        // Hex names bytes. So does a bare word where there is no registry, since such keys are printed as hex.
        let needs_schema = !typed.starts_with("0x") && (has_registry || typed.starts_with(['{', '[', '"']));
        match self.decoded(letter, Side::Key).await {
            Err(_) if !needs_schema => Ok(false),
            key => Ok(key?.is_some_and(|key| json::is(&key, typed) || shows(&key, typed))),
        }
    }

    async fn has_fields(&self, letter: &Letter) -> Result<bool> {
        if self.wanted.fields.is_empty() {
            return Ok(true);
        }
        let Some(value) = self.decoded(letter, Side::Value).await? else { return Ok(false) };
        let has = |field: &Pair| json::has(&value, &field.name, field.value.as_deref().unwrap_or_default());
        Ok(self.wanted.fields.iter().all(has))
    }

    /// A payload whose schema cannot be had might match, so it must not pass for one that does not.
    async fn decoded(&self, letter: &Letter, side: Side) -> Result<Option<String>> {
        let mut payloads = self.payloads.lock().await;
        let reading = payloads.read(&Parts::new(letter, letter.record()), side).await;
        let Reading::Unknown(id, why) = reading else { return Ok(as_json(&reading, side.of(letter.record()))) };
        // The console tries again, and must then ask the registry again.
        *payloads = Payloads::quiet(payloads.registry.clone());
        let side = side.name();
        Err(Error::Refused(format!("the filter must decode each {side}, and schema {id} could not be had: {why}")))
    }
}

/// It shows nothing that was typed, which may be personal data.
impl fmt::Debug for Finder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finder").finish_non_exhaustive()
    }
}
