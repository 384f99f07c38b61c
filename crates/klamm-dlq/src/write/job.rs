//! What an operator asks for.

use std::collections::BTreeMap;

use klamm_client::batch::{HeaderBuf, RecordRef};

use crate::error::{Error, Result};
use crate::format::limit;
use crate::letter::Letter;
use crate::read::{Contents, Filter};

/// A record that has failed after three redrives needs a person to look at it.
const MAX_REDRIVES: u32 = 3;

/// Something to do to some letters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// What to do.
    pub verb: Verb,
    /// To which letters. If it names no state, they are the pending ones.
    pub filter: Filter,
    /// At most this many letters a second.
    pub rate: Option<f64>,
    /// What the ledger says about the job.
    pub signature: Signature,
}

impl Job {
    /// A job that runs as fast as it can.
    pub fn new(verb: Verb, filter: Filter, signature: Signature) -> Self {
        Self { verb, filter, rate: None, signature }
    }

    /// The record that this job delivers in place of the letter's own, if it has a repair for that letter.
    pub fn repaired(&self, letter: &Letter) -> Option<Contents> {
        self.repair(letter)?;
        let original = letter.original_headers();
        let record = self.record(letter, &original);
        let mut headers = HeaderBuf::default();
        headers.extend(record.headers);
        Some(Contents::new(record, headers))
    }

    pub(super) fn repair(&self, letter: &Letter) -> Option<&Repair> {
        let Verb::Redrive(redrive) = &self.verb else { return None };
        redrive.repairs.get(&(letter.id().partition, letter.id().offset))
    }

    /// The record that a redrive of `letter` delivers. `original` is [`Letter::original_headers`].
    pub(super) fn record<'a>(&'a self, letter: &'a Letter, original: &'a HeaderBuf) -> RecordRef<'a> {
        let record = letter.original(original);
        self.repair(letter).map_or(record, |repair| repair.apply(record))
    }
}

/// Who acts, and why. The ledger keeps both whole, so a job is refused if either is too long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Who.
    pub operator: Option<String>,
    /// Why.
    pub note: Option<String>,
}

impl Signature {
    /// Either may be left out.
    pub fn new(operator: Option<String>, note: Option<String>) -> Self {
        Self { operator, note }
    }

    /// Refuses a name of over 256 bytes, and a note of over 1,024.
    pub fn check(&self) -> Result<()> {
        for (what, text, most) in [("name", &self.operator, limit::OPERATOR), ("note", &self.note, limit::NOTE)] {
            if let Some(text) = text.as_ref().filter(|text| text.len() > most) {
                let over = text[text.floor_char_boundary(most)..].chars().count();
                return Err(Error::Refused(format!(
                    "the {what} has {} bytes, and the ledger keeps {most}; shorten it by {over} character{}",
                    text.len(),
                    if over == 1 { "" } else { "s" }
                )));
            }
        }
        Ok(())
    }
}

/// What to do to a letter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Verb {
    /// Have its record processed again.
    Redrive(Redrive),
    /// Close it.
    Discard,
}

/// How to redrive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Redrive {
    /// The topic to write the original record to, in place of the retry topic that its letter names.
    pub to: Option<String>,
    /// A letter whose record has been redriven this often stays where it is.
    pub max_redrives: u32,
    /// Whether to take the letters that are [older than their ledger](crate::Scan::uncertain).
    pub without_ledger: bool,
    /// What to write in place of some letters' own bytes, by their partition and offset.
    pub repairs: BTreeMap<(i32, i64), Repair>,
}

impl Default for Redrive {
    fn default() -> Self {
        Self { to: None, max_redrives: MAX_REDRIVES, without_ledger: false, repairs: BTreeMap::new() }
    }
}

/// New parts for a record. What is `None` stays as it was; an inner `None` is null.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// Names the repair in an error, as in `line 7`.
    pub label: String,
    /// The key.
    pub key: Option<Option<Vec<u8>>>,
    /// The value.
    pub value: Option<Option<Vec<u8>>>,
    /// The record's own headers.
    #[doc(hidden)]
    pub headers: Option<HeaderBuf>,
}

impl Repair {
    pub(super) fn apply<'a>(&'a self, original: RecordRef<'a>) -> RecordRef<'a> {
        RecordRef {
            key: self.key.as_ref().map_or(original.key, Option::as_deref),
            value: self.value.as_ref().map_or(original.value, Option::as_deref),
            headers: self.headers.as_ref().map_or(original.headers, HeaderBuf::as_headers),
            ..original
        }
    }

    pub(super) fn changes(&self, original: RecordRef<'_>) -> bool {
        let new = self.apply(original);
        (new.key, new.value, new.headers) != (original.key, original.value, original.headers)
    }
}
