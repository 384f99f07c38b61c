//! The span in which user code runs for one record.

use tracing::Span;

use crate::record::Meta;

/// `None` unless a subscriber wants `klamm::record` at debug level.
#[inline]
pub(crate) fn for_record(meta: &Meta) -> Option<Span> {
    tracing::span_enabled!(target: "klamm::record", tracing::Level::DEBUG).then(|| new(meta))
}

#[cold]
fn new(meta: &Meta) -> Span {
    let (place, raw) = (meta.place(), meta.raw());
    let parent = raw.headers.last("traceparent").flatten().and_then(parse_traceparent);
    tracing::debug_span!(
        target: "klamm::record",
        "record",
        topic = &*place.topic,
        partition = place.partition,
        offset = raw.offset,
        attempt = meta.attempt,
        trace_id = parent.map(|(trace, _)| trace),
        parent_span_id = parent.map(|(_, span)| span),
    )
}

/// The trace id and the parent's span id of a W3C Trace Context header.
fn parse_traceparent(header: &[u8]) -> Option<(&str, &str)> {
    let mut parts = str::from_utf8(header).ok()?.trim().split('-');
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let mut hex = |digits| parts.next().filter(|part| part.len() == digits && is_hex(part));
    let (version, trace, span, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    // Later versions may add parts.
    let is_whole = version != "00" || parts.next().is_none();
    (version != "ff" && is_whole && is_set(trace) && is_set(span)).then_some((trace, span))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_continued() {
        let (trace, span) = ("0123456789abcdef0123456789abcdef", "00f067aa0ba902b7");
        for good in [format!("00-{trace}-{span}-01"), format!("01-{trace}-{span}-00-more")] {
            assert_eq!(parse_traceparent(good.as_bytes()), Some((trace, span)));
        }
        let bad = [
            format!("ff-{trace}-{span}-01"),
            format!("00-{trace}-{span}-01-more"),
            format!("00-{trace}-0000000000000000-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{trace}-{span}"),
        ];
        bad.iter().for_each(|header| assert_eq!(parse_traceparent(header.as_bytes()), None, "{header}"));
    }
}
