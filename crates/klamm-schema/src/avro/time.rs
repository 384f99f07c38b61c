//! Dates, times and timestamps as ISO 8601 text, which is what the usual crates' types read and write through serde.

use std::fmt;
use std::io::{Cursor, Write};

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

const NANOS_IN_SECOND: i128 = 1_000_000_000;

/// Room for the longest form, `-009999-01-01T00:00:00.000000001Z`.
pub(super) type Buffer = [u8; 40];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Days,
    Millis,
    Micros,
    Nanos,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Days => "days",
            Self::Millis => "milliseconds",
            Self::Micros => "microseconds",
            Self::Nanos => "nanoseconds",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Time {
    Date,
    OfDay(Unit),
    Instant(Unit),
    Local(Unit),
}

impl Time {
    pub fn of_int(logical_type: &str) -> Option<Self> {
        match logical_type {
            "date" | "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => Some(Self::Date),
            "time-millis" | "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => {
                Some(Self::OfDay(Unit::Millis))
            }
            _ => None,
        }
    }

    pub fn of_long(logical_type: &str) -> Option<Self> {
        Some(match logical_type {
            "time-micros" | "io.debezium.time.MicroTime" => Self::OfDay(Unit::Micros),
            "io.debezium.time.NanoTime" => Self::OfDay(Unit::Nanos),
            "timestamp-millis" | "org.apache.kafka.connect.data.Timestamp" => Self::Instant(Unit::Millis),
            "timestamp-micros" => Self::Instant(Unit::Micros),
            "timestamp-nanos" => Self::Instant(Unit::Nanos),
            "local-timestamp-millis" | "io.debezium.time.Timestamp" => Self::Local(Unit::Millis),
            "local-timestamp-micros" | "io.debezium.time.MicroTimestamp" => Self::Local(Unit::Micros),
            "local-timestamp-nanos" | "io.debezium.time.NanoTimestamp" => Self::Local(Unit::Nanos),
            _ => return None,
        })
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Date => Unit::Days,
            Self::OfDay(unit) | Self::Instant(unit) | Self::Local(unit) => unit,
        }
    }

    fn nanos_in_unit(self) -> i128 {
        match self.unit() {
            Unit::Days => 86_400 * NANOS_IN_SECOND,
            Unit::Millis => 1_000_000,
            Unit::Micros => 1_000,
            Unit::Nanos => 1,
        }
    }

    /// `None` outside the years -9999 to 9999, or outside the day.
    pub(super) fn format(self, count: i64, buffer: &mut Buffer) -> Option<&str> {
        let nanos = i128::from(count) * self.nanos_in_unit();
        let since = SignedDuration::new((nanos / NANOS_IN_SECOND).try_into().ok()?, (nanos % NANOS_IN_SECOND) as i32);
        // A civil date reaches 9999-12-31, which databases use for "never" and jiff's Timestamp stops short of.
        let moment = EPOCH.checked_add(since).ok()?;
        let mut out = Cursor::new(&mut buffer[..]);
        let written = match self {
            Self::Date => write!(out, "{}", moment.date()),
            Self::OfDay(_) if moment.date() == EPOCH.date() => write!(out, "{}", moment.time()),
            Self::OfDay(_) => return None,
            Self::Instant(_) => write!(out, "{moment}Z"),
            Self::Local(_) => write!(out, "{moment}"),
        };
        let length = written.ok().map(|()| out.position() as usize)?;
        str::from_utf8(&buffer[..length]).ok()
    }

    /// Unless it must be exact, what the type has no place for is dropped, as Java drops it.
    pub fn parse(self, text: &str, is_exact: bool) -> Option<i64> {
        let has_offset = || Pieces::parse(text).is_ok_and(|pieces| pieces.offset().is_some());
        if is_exact && !matches!(self, Self::Instant(_)) && has_offset() {
            return None;
        }
        let (moment, offset) = match self {
            Self::OfDay(_) => (EPOCH.date().to_datetime(text.parse::<civil::Time>().ok()?), 0),
            Self::Date | Self::Local(_) => (text.parse().ok()?, 0),
            Self::Instant(_) => {
                let pieces = Pieces::parse(text).ok()?;
                (pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset()?.seconds())
            }
        };
        let nanos = DateTime::duration_since(moment, EPOCH).as_nanos() - i128::from(offset) * NANOS_IN_SECOND;
        let count = nanos.div_euclid(self.nanos_in_unit()).try_into().ok();
        count.filter(|_| !is_exact || nanos % self.nanos_in_unit() == 0)
    }
}
