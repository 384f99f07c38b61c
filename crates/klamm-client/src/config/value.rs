//! Reads one property's value. An error says what was expected.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::address::Address;
use super::parsed::Parsed;
use super::security::{Mechanism, Protocol};
use super::{Assignor, Secret};

/// Kafka carries times and sizes as `int32`.
const MAX_INT: u64 = i32::MAX as u64;

/// Kafka carries names with an `int16` length.
const MAX_NAME_BYTES: usize = i16::MAX as usize;

pub(super) fn number(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let expected = || format!("{text:?} is not a whole number from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(expected)
}

pub(super) fn millis(text: &str) -> Parsed<Duration> {
    number(text, 1..=MAX_INT).map(Duration::from_millis)
}

pub(super) fn size(text: &str) -> Parsed<usize> {
    number(text, 1..=MAX_INT).map(|size| size as usize)
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub(super) fn flag(text: &str) -> Parsed<bool> {
    choice(text, &[("true", true), ("false", false)])
}

pub(super) fn optional<T: for<'a> From<&'a str>>(text: &str) -> Option<T> {
    (!text.is_empty()).then(|| text.into())
}

pub(super) fn name(text: &str) -> Parsed<Option<String>> {
    if text.len() > MAX_NAME_BYTES {
        Err(format!("it is over {MAX_NAME_BYTES} bytes long"))
    } else {
        Ok(optional(text))
    }
}

pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Each server as `host:port`. One that cannot be read is kept, for `Address::bootstrap` to refuse.
pub(super) fn servers(text: &str) -> Vec<String> {
    list(text).map(|server| Address::parse(server).map_or_else(|| server.into(), |found| found.to_string())).collect()
}

/// Takes librdkafka's names and Java's classes.
pub(super) fn assignors(text: &str) -> Parsed<Vec<Assignor>> {
    let mut assignors = Vec::new();
    for item in list(text) {
        let class = item.rsplit('.').next().unwrap_or(item);
        let assignor = match class.to_ascii_lowercase().replace(['-', '_'], "").trim_end_matches("assignor") {
            "cooperativesticky" => Assignor::CooperativeSticky,
            "range" => Assignor::Range,
            "roundrobin" => Assignor::RoundRobin,
            _ => return Err(format!("{item:?} is not one of cooperative-sticky, range, roundrobin")),
        };
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    if assignors.is_empty() {
        Err("name at least one of cooperative-sticky, range, roundrobin".into())
    } else {
        Ok(assignors)
    }
}

pub(super) fn protocol(text: &str) -> Parsed<Protocol> {
    use Protocol::*;
    choice(text, &[("PLAINTEXT", Plaintext), ("SSL", Ssl), ("SASL_PLAINTEXT", SaslPlaintext), ("SASL_SSL", SaslSsl)])
}

pub(super) fn mechanism(text: &str) -> Parsed<Option<Mechanism>> {
    use Mechanism::*;
    let known = [
        ("PLAIN", Plain),
        ("SCRAM-SHA-256", ScramSha256),
        ("SCRAM-SHA-512", ScramSha512),
        ("OAUTHBEARER", OAuthBearer),
        ("AWS_MSK_IAM", AwsMskIam),
    ];
    if text.is_empty() { Ok(None) } else { choice(text, &known).map(Some) }
}

/// Whether a callback handler's class is one of MSK's.
pub(super) fn is_msk(class: &str) -> bool {
    class.starts_with("software.amazon.msk.auth.iam.")
}

/// Whether `ssl.endpoint.identification.algorithm` turns the check off, as Java or librdkafka spells that.
pub(super) fn any_host_name(text: &str) -> Parsed<bool> {
    if text.is_empty() { Ok(true) } else { choice(text, &[("https", false), ("none", true)]) }
}

/// Whether `ssl.enabled.protocols` rules out TLS 1.2. Older versions are never spoken.
pub(super) fn only_tls13(text: &str) -> Parsed<bool> {
    let has = |version: &str| list(text).any(|listed| listed.eq_ignore_ascii_case(version));
    match (has("TLSv1.2"), has("TLSv1.3")) {
        (false, false) if !text.is_empty() => Err("name TLSv1.2, TLSv1.3 or both".into()),
        (older, newer) => Ok(newer && !older),
    }
}

/// A SASL extension, as RFC 7628 allows them. Anything else could pass for another part of the message.
pub(super) fn extension(name: &str, value: &str) -> Parsed<(String, String)> {
    let good_name = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    if good_name && !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        return Ok((name.into(), value.into()));
    }
    Err("an extension needs a name of letters, other than \"auth\", and a value of printable ASCII".into())
}

pub(super) fn extensions(text: &str) -> Parsed<Vec<(String, String)>> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| extension(name.trim(), value.trim())).collect()
}

pub(super) fn user_info(text: &str) -> Parsed<Option<Secret>> {
    if text.is_empty() || text.contains(':') { Ok(optional(text)) } else { Err("expected user:password".into()) }
}

pub(super) fn token(text: &str) -> Parsed<Option<Secret>> {
    let is_bare = text.bytes().all(|byte| byte.is_ascii_graphic());
    if is_bare { Ok(optional(text)) } else { Err("give the bare token, without \"Bearer\" or spaces".into()) }
}
