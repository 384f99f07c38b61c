//! W3C Trace Context's header.

use klamm_client::batch::Headers;

pub(super) const HEADER: &str = "traceparent";

/// Each part is in hex.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TraceParent<'a> {
    pub trace: &'a str,
    pub span: &'a str,
    pub flags: &'a str,
}

impl<'a> TraceParent<'a> {
    pub fn of(headers: Headers<'a>) -> Option<Self> {
        parse_traceparent(headers.last(HEADER)??)
    }
}

fn parse_traceparent(header: &[u8]) -> Option<TraceParent<'_>> {
    let mut parts = str::from_utf8(header).ok()?.trim().split('-');
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let mut hex = |digits| parts.next().filter(|part| part.len() == digits && is_hex(part));
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    // Later versions may add parts.
    let is_whole = version != "00" || parts.next().is_none();
    (version != "ff" && is_whole && is_set(trace) && is_set(span)).then_some(TraceParent { trace, span, flags })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_continued() {
        let (trace, span) = ("0123456789abcdef0123456789abcdef", "00f067aa0ba902b7");
        for good in [format!("00-{trace}-{span}-01"), format!("01-{trace}-{span}-00-more")] {
            assert_eq!(parse_traceparent(good.as_bytes()).map(|it| (it.trace, it.span)), Some((trace, span)));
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
