//! Says whether a letter would decode if it were redriven, as far as that can be known without the program.

use klamm_client::batch::RecordRef;
use klamm_dlq::{Contents, Facts, Format, Job, Letter};
use klamm_schema::{Decoder, Verdict};
use serde::de::IgnoredAny;

use super::{Parts, Payloads, Reading, Side};

/// How many of the records that would be sent have each prospect.
#[derive(Clone, Copy, Default)]
pub struct Decoding {
    pub valid: u64,
    pub invalid: u64,
    /// They name no schema and are not JSON, and no decoder has failed on them.
    pub unframed: u64,
    /// The registry cannot say, or only the program's own types can.
    pub unknown: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Prospect {
    Valid,
    Invalid,
    Unframed,
    Unknown,
}

/// The decoder that failed, which a letter's error type gives away.
#[derive(Clone, Copy, PartialEq)]
enum Failed {
    Json,
    Text,
    Registry,
    /// The program's own, or that of another framework; or it chose no format, for a null or a type of event.
    Other,
}

impl Failed {
    fn of(facts: &Facts<'_>) -> Option<Self> {
        let is_of_decoding = matches!(facts.reason, "undecodable" | "incompatible" | "limit" | "unknown-schema");
        if is_of_decoding && facts.format != Format::Klamm {
            return Some(Self::Other);
        }
        Some(match facts.error_type.filter(|_| is_of_decoding)? {
            "JsonError" if facts.schema_id.is_none() => Self::Json,
            "Utf8Error" => Self::Text,
            "JsonError" | "AvroError" | "ProtobufError" | "DecimalError" | "FramingError" | "UnknownSchema"
            | "WrongFormat" => Self::Registry,
            _ => Self::Other,
        })
    }
}

impl Decoding {
    pub async fn add(&mut self, page: &[Letter], job: &Job, payloads: &mut Payloads) {
        payloads.prefetch(page);
        for letter in page {
            let headers = letter.original_headers();
            let original = RecordRef { headers: headers.as_headers(), ..letter.record() };
            let before = Parts::new(letter, original);
            let repaired = job.repaired(letter);
            let after = Parts::new(letter, repaired.as_ref().map_or(original, Contents::record));
            *match prospect(&letter.facts(), &before, &after, payloads).await {
                Prospect::Valid => &mut self.valid,
                Prospect::Invalid => &mut self.invalid,
                Prospect::Unframed => &mut self.unframed,
                Prospect::Unknown => &mut self.unknown,
            } += 1;
        }
    }
}

async fn prospect(facts: &Facts<'_>, before: &Parts<'_>, after: &Parts<'_>, payloads: &mut Payloads) -> Prospect {
    let failed = Failed::of(facts);
    let in_key = failed.is_some() && facts.error.starts_with("in the key: ");
    let (side, other) = if in_key { (Side::Key, Side::Value) } else { (Side::Value, Side::Key) };
    let own = match failed {
        Some(failed) => by_decoder(failed, facts, [before, after], side, payloads).await,
        None => match by_repair(before, after, side, payloads).await {
            Prospect::Valid => by_itself(after, side, payloads).await,
            doubt => doubt,
        },
    };
    if own == Prospect::Valid { by_repair(before, after, other, payloads).await } else { own }
}

fn is_changed(before: &Parts<'_>, after: &Parts<'_>, side: Side) -> bool {
    side.of(before.record) != side.of(after.record) || before.schema_id(side) != after.schema_id(side)
}

fn takes(mut decoder: impl Decoder, parts: &Parts<'_>, side: Side) -> Prospect {
    match parts.with(side, None, |payload| decoder.decode(payload)) {
        Verdict::Decoded(_) => Prospect::Valid,
        _ => Prospect::Invalid,
    }
}

/// By the schema that it names, or else as JSON.
async fn by_itself(parts: &Parts<'_>, side: Side, payloads: &mut Payloads) -> Prospect {
    match payloads.read(parts, side).await {
        Reading::Decoded(..) => Prospect::Valid,
        Reading::Unframed if takes(klamm_schema::json::<IgnoredAny>(), parts, side) == Prospect::Valid => {
            Prospect::Valid
        }
        Reading::Unframed => Prospect::Unframed,
        Reading::Invalid(..) => Prospect::Invalid,
        Reading::Unknown(..) => Prospect::Unknown,
    }
}

/// What a repair has done to a side that the pipeline could decode. One that named a schema must still fit one.
async fn by_repair(before: &Parts<'_>, after: &Parts<'_>, side: Side, payloads: &mut Payloads) -> Prospect {
    if !is_changed(before, after, side) || side.of(after.record).is_none() {
        return Prospect::Valid;
    }
    match (before.schema_id(side), after.schema_id(side)) {
        (Some(_), Some(_)) => by_itself(after, side, payloads).await,
        (Some(_), None) => Prospect::Invalid,
        (None, Some(_)) => Prospect::Unknown,
        (None, None) => Prospect::Valid,
    }
}

async fn by_decoder(
    failed: Failed,
    facts: &Facts<'_>,
    parts: [&Parts<'_>; 2],
    side: Side,
    payloads: &mut Payloads,
) -> Prospect {
    let [before, after] = parts;
    let prospect = match failed {
        _ if side.of(after.record).is_none() => Prospect::Unknown,
        Failed::Json => takes(klamm_schema::json::<IgnoredAny>(), after, side),
        Failed::Text => takes(klamm_schema::text(), after, side),
        Failed::Registry if after.schema_id(side).is_none() => Prospect::Invalid,
        Failed::Registry | Failed::Other => by_itself(after, side, payloads).await,
    };
    // Where the bytes were good and the type was not, only the program knows. A redacted error may be the key's.
    let was_in_bytes = matches!(facts.reason, "undecodable" | "unknown-schema") && failed != Failed::Other;
    let is_explained = is_changed(before, after, side) || (failed == Failed::Registry && !facts.error.is_empty());
    if prospect == Prospect::Valid && !(was_in_bytes && is_explained) { Prospect::Unknown } else { prospect }
}
