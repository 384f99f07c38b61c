//! The span in which user code runs for one record.

use tracing::Span;

use crate::record::Meta;
use crate::trace::TraceParent;

/// `None` unless a subscriber wants `klamm::record` at debug level.
#[inline]
pub(crate) fn for_record(meta: &Meta) -> Option<Span> {
    tracing::span_enabled!(target: "klamm::record", tracing::Level::DEBUG).then(|| new(meta))
}

#[cold]
fn new(meta: &Meta) -> Span {
    let (place, raw) = (meta.place(), meta.raw());
    let parent = TraceParent::of(raw.headers);
    tracing::debug_span!(
        target: "klamm::record",
        "record",
        topic = &*place.topic,
        partition = place.partition,
        offset = raw.offset,
        attempt = meta.attempt,
        trace_id = parent.map(|parent| parent.trace),
        parent_span_id = parent.map(|parent| parent.span),
    )
}
