//! The dead letters of Spring Kafka, Spring Cloud Stream, Kafka Connect, Kafka Streams and SmallRye.
//!
//! A record that fails several times collects several sets of headers. Its first origin is the true one, and its last
//! error the current one.

use std::borrow::Cow;

use klamm_client::batch::Headers;
use uuid::Uuid;

use super::facts::{Facts, Format, UNKNOWN};
use crate::format::{Origin, Reason, name};

const FAILED: &str = "failed";

/// How the names start of the headers that a failure, or a redrive, adds.
const ADDED: [&str; 11] = [
    "kafka_dlt-",
    "kafka_original-",
    "kafka_exception-",
    "kafka_key-exception-",
    "retry_topic-",
    "springDeserializerException",
    "__connect.errors.",
    "__streams.errors.",
    "dead-letter-",
    "deserialization-failure-",
    name::REDRIVES,
];

/// Those of Spring Cloud Stream. A record's own headers often start with `x-`, and even with `x-original-`.
const ADDED_BY_BINDER: [&str; 5] =
    ["x-original-topic", "x-original-partition", "x-original-offset", "x-original-timestamp", "x-exception-"];

/// Tells whether a failure, or a redrive, added a header to a letter of this format.
pub(super) fn is_added(format: Format, name: &[u8]) -> bool {
    let binder = ADDED_BY_BINDER.iter().filter(|_| format == Format::Spring);
    ADDED.iter().chain(binder).any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub(super) fn read(headers: Headers<'_>) -> Facts<'_> {
    // `@RetryableTopic` drops `dlt-` from most of Spring's names.
    let found = spring(Family(headers, &["kafka_dlt-", "kafka_"]))
        .or_else(|| connect(Family(headers, &["__connect.errors."])))
        .or_else(|| streams(Family(headers, &["__streams.errors."])))
        .or_else(|| smallrye(Family(headers, &["dead-letter-", "deserialization-failure-"])))
        .or_else(|| spring(Family(headers, &["x-"])));
    found.unwrap_or(Facts { reason: UNKNOWN, ..Facts::default() })
}

fn spring(family: Family<'_>) -> Option<Facts<'_>> {
    // A bad key has only the `key-exception-` headers.
    let either = |value, key| family.last(value).or_else(|| family.last(key));
    let outer = either("exception-fqcn", "key-exception-fqcn");
    let origin = || {
        Some(Origin {
            topic: family.first_text("original-topic")?.into(),
            topic_id: Uuid::nil(),
            partition: family.first_number("original-partition").and_then(|it| it.try_into().ok()).unwrap_or(-1),
            offset: family.first_number("original-offset")?,
            timestamp: family.first_number("original-timestamp").unwrap_or(-1),
            append_time: family.first_text("original-timestamp-type") == Some("LogAppendTime"),
        })
    };
    let origin = origin();
    let message = either("exception-message", "key-exception-message");
    (outer.is_some() || message.is_some() || origin.is_some()).then(|| {
        let trace = either("exception-stacktrace", "key-exception-stacktrace");
        Facts {
            origin,
            group: family.last("original-consumer-group"),
            error_type: family.last("exception-cause-fqcn").or(outer),
            redrives: family.all("original-topic").count().saturating_sub(1) as u32,
            ..failure(Format::Spring, is_decoding(outer), message, trace)
        }
    })
}

fn connect(family: Family<'_>) -> Option<Facts<'_>> {
    let decoding = family.last("stage")?.ends_with("_CONVERTER");
    Some(Facts {
        origin: family.decimal_origin(),
        group: family.last("connector.name"),
        error_type: family.last("exception.class.name"),
        ..failure(Format::Connect, decoding, family.last("exception.message"), family.last("exception.stacktrace"))
    })
}

fn streams(family: Family<'_>) -> Option<Facts<'_>> {
    let error_type = Some(family.last("exception")?);
    let facts = failure(Format::Streams, is_decoding(error_type), family.last("message"), family.last("stacktrace"));
    Some(Facts { origin: family.decimal_origin(), error_type, ..facts })
}

fn smallrye(family: Family<'_>) -> Option<Facts<'_>> {
    let (message, error_type) = (family.last("reason"), family.last("exception-class-name"));
    let decoding = family.last("deserializer").is_some() || is_decoding(error_type);
    (message.is_some() || error_type.is_some()).then(|| Facts {
        origin: family.decimal_origin(),
        error_type,
        ..failure(Format::SmallRye, decoding, message, family.last("cause"))
    })
}

fn is_decoding(class: Option<&str>) -> bool {
    class.is_some_and(|class| class.ends_with("DeserializationException") || class.ends_with(".SerializationException"))
}

fn failure<'a>(format: Format, decoding: bool, message: Option<&'a str>, trace: Option<&'a str>) -> Facts<'a> {
    // A decode failure's message is only "failed to deserialize". What failed is the last cause in the stack trace.
    let message = message.unwrap_or_default().trim_end_matches([':', ' ']);
    let last = trace.and_then(|trace| trace.rsplit_once("\nCaused by: ")?.1.lines().next());
    let error = match last.map(|line| line.split_once(": ").map_or(line, |(_, text)| text)) {
        Some(cause) if message.is_empty() => cause.into(),
        Some(cause) if !message.contains(cause) => format!("{message}: {cause}").into(),
        _ => Cow::Borrowed(message),
    };
    let reason = if decoding { Reason::Undecodable.as_str() } else { FAILED };
    Facts { format, reason, error, trace, ..Facts::default() }
}

/// The headers whose names start with one of some prefixes.
#[derive(Clone, Copy)]
struct Family<'a>(Headers<'a>, &'static [&'static str]);

impl<'a> Family<'a> {
    fn all(self, rest: &'static str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |(name, value)| {
            let prefix = name.strip_suffix(rest.as_bytes())?;
            value.filter(|_| self.1.iter().any(|known| known.as_bytes() == prefix))
        })
    }

    fn last(self, rest: &'static str) -> Option<&'a str> {
        str::from_utf8(self.all(rest).last()?).ok()
    }

    fn first_text(self, rest: &'static str) -> Option<&'a str> {
        str::from_utf8(self.all(rest).next()?).ok()
    }

    /// Spring writes big-endian bytes, and a header mapper may make text of them. No real number is both.
    fn first_number(self, rest: &'static str) -> Option<i64> {
        let bytes = self.all(rest).next()?;
        let decimal = self.first_text(rest).and_then(|text| text.parse().ok());
        let long = bytes.try_into().ok().map(i64::from_be_bytes);
        decimal.or(long).or(bytes.try_into().ok().map(|int| i32::from_be_bytes(int).into()))
    }

    fn decimal_origin(self) -> Option<Origin> {
        Some(Origin {
            topic: self.first_text("topic")?.into(),
            topic_id: Uuid::nil(),
            partition: self.first_text("partition")?.parse().ok()?,
            offset: self.first_text("offset")?.parse().ok()?,
            timestamp: -1,
            append_time: false,
        })
    }
}
