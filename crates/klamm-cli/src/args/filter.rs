//! The filters, which are the same for every command and for the console.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};
use klamm_dlq::{Filter, Reason, State};
use klamm_schema::Registry;

use crate::file::letter_id;
use crate::select::{Pair, Place, Wanted};
use crate::term::say;

/// What other frameworks' letters have, beside `undecodable`.
const FOREIGN_REASONS: [&str; 2] = ["failed", "unknown"];

/// Epoch milliseconds have had this many digits since 1973; a shorter number is more likely seconds, or a slip.
const EPOCH_MS_DIGITS: usize = 12;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// pending, queued, recovered, failed-again, discarded, sent or all [default: pending]
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<Option<State>>,
    /// undecodable, unknown-schema, incompatible, limit, rejected, exhausted, panic, crash or operator
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// Text in the error, its type or its causes, or a pattern from `summary`
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// The payload's schema id
    #[arg(long, value_delimiter = ',', value_name = "ID")]
    schema_id: Vec<String>,
    /// The record's key, as `list` prints it
    #[arg(long)]
    key: Option<std::ffi::OsString>,
    /// Where the record came from: payments[3]@42, 3:42 or 42; may be repeated
    #[arg(long, visible_alias = "original-offset", value_delimiter = ',', value_name = "PLACE")]
    origin: Vec<Place>,
    /// A header of the record, or its name alone; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Pair::header)]
    header: Vec<Pair>,
    /// A field of the decoded value, such as id=p-7 or payer.country=DE; may be repeated
    #[arg(long, value_name = "PATH=VALUE", value_parser = Pair::field)]
    field: Vec<Pair>,
    /// Failed at or after this: 15m, 2h, 3d, 2026-01-31 or 2026-01-31T03:00:00Z (UTC unless it says)
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Failed before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
    /// The letter's own place in the DLQ; may be repeated
    #[arg(long, value_delimiter = ',', value_name = "PARTITION:OFFSET", value_parser = letter_id)]
    id: Vec<(i32, i64)>,
    /// At most this many, the oldest first
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
}

impl Filters {
    /// As the flag of this name would. `false` if there is none.
    pub fn add(&mut self, name: &str, text: &str) -> Result<bool, String> {
        let items = text.split(',').map(str::trim);
        match name {
            "state" => self.state.extend(items.map(state).collect::<Result<Vec<_>, _>>()?),
            "reason" => self.reason.extend(items.map(Into::into)),
            "schema-id" => self.schema_id.extend(items.map(Into::into)),
            "origin" => self.origin.extend(items.map(str::parse).collect::<Result<Vec<Place>, _>>()?),
            "id" => self.id.extend(items.map(letter_id).collect::<Result<Vec<_>, _>>()?),
            "header" => self.header.push(Pair::header(text)?),
            "field" => self.field.push(Pair::field(text)?),
            "error" => once(&mut self.error, text.trim().into())?,
            "key" => once(&mut self.key, text.into())?,
            "since" => once(&mut self.since, time(text)?)?,
            "until" => once(&mut self.until, time(text)?)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn add_ids(&mut self, ids: &[(i32, i64)]) {
        self.id.extend(ids);
    }

    pub fn wanted(&self) -> Wanted {
        Wanted {
            key: self.key.clone().map(|key| key.into_encoded_bytes()),
            origins: self.origin.clone(),
            headers: self.header.clone(),
            fields: self.field.clone(),
        }
    }

    /// For reading. A letter asked for by its id is shown in any state.
    pub fn reading(&self, registry: Option<&Registry>) -> Filter {
        self.filter(if self.id.is_empty() { &[State::Pending] } else { &[] }, &[], registry)
    }

    /// For a job, which can take letters in the `open` states.
    pub fn writing(&self, open: &[State], registry: Option<&Registry>) -> Filter {
        self.filter(&[State::Pending], open, registry)
    }

    /// A later release may write other reasons, so an unknown one is no error.
    pub fn remark_on_reasons(&self) {
        let known = || Reason::ALL.iter().map(|reason| reason.as_str()).chain(FOREIGN_REASONS);
        for reason in self.reason.iter().filter(|reason| !known().any(|known| known.eq_ignore_ascii_case(reason))) {
            say(format_args!("note: {reason:?} is none of {}", known().collect::<Vec<_>>().join(", ")));
        }
    }

    fn filter(&self, default: &[State], all: &[State], registry: Option<&Registry>) -> Filter {
        let mut filter = Filter::default();
        filter.states = match self.state.iter().copied().collect::<Option<Vec<_>>>() {
            Some(named) if named.is_empty() => default.to_vec(),
            Some(named) => named,
            None => all.to_vec(),
        };
        filter.reasons.clone_from(&self.reason);
        filter.schema_ids.clone_from(&self.schema_id);
        filter.error.clone_from(&self.error);
        filter.since = self.since;
        filter.until = self.until;
        filter.limit = self.limit;
        filter.ids = self.id.iter().copied().collect();
        filter.checker = self.wanted().checker(registry);
        filter
    }
}

fn once<T>(slot: &mut Option<T>, value: T) -> Result<(), &'static str> {
    slot.replace(value).map_or(Ok(()), |_| Err("give it only once"))
}

/// `None` is all.
fn state(text: &str) -> Result<Option<State>, String> {
    let word = text.trim().to_ascii_lowercase().replace(['_', ' '], "-");
    let found = State::ALL.iter().copied().find(|state| state.as_str() == word);
    if found.is_some() || word == "all" {
        return Ok(found);
    }
    Err(format!("use {} or all", State::ALL.iter().map(|state| state.as_str()).collect::<Vec<_>>().join(", ")))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.map(|span| span.unsigned_abs()).map_err(|_| "use a number and a unit, such as 90s, 15m, 2h or 3d".into())
}

pub fn time(text: &str) -> Result<i64, String> {
    time_from(text.trim().trim_end_matches(" UTC"), Timestamp::now().as_millisecond()).ok_or_else(|| {
        "use an age such as 15m, 2h or 3d, a time such as 2026-01-31T03:00:00Z, or milliseconds since 1970".into()
    })
}

fn time_from(text: &str, now_ms: i64) -> Option<i64> {
    if let Ok(ms) = text.parse() {
        return (text.len() >= EPOCH_MS_DIGITS).then_some(ms);
    }
    // jiff would read 03:00:00 as three hours, where a person means three o'clock.
    if let Some(age) = duration(text).ok().filter(|_| !text.contains(':')) {
        return now_ms.checked_sub(age.as_millis().try_into().ok()?);
    }
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    text.parse().ok().or_else(in_utc).map(Timestamp::as_millisecond)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_or_a_date_and_never_a_guess() {
        const NOW: i64 = 1_767_225_600_000;
        const HOUR: i64 = 3_600_000;
        let cases = [
            ("2h", Some(NOW - 2 * HOUR)),
            ("1d 12h ago", Some(NOW - 36 * HOUR)),
            ("2026-01-01", Some(NOW)),
            ("2026-01-01 03:00", Some(NOW + 3 * HOUR)),
            ("2026-01-01 03:00:01", Some(NOW + 3 * HOUR + 1000)),
            ("1d02h", Some(NOW - 26 * HOUR)),
            ("2026-01-01T03:00:00+02:00", Some(NOW + HOUR)),
            ("1767225600001", Some(NOW + 1)),
            ("1767225600", None),
            ("15", None),
            ("03:00:00", None),
            ("01/02/2026", None),
        ];
        for (text, expected) in cases {
            assert_eq!(time_from(text, NOW), expected, "{text}");
        }
    }
}
