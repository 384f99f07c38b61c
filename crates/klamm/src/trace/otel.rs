//! Spans by OpenTelemetry's conventions for messaging. Keys and values never go into one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::batch::{HeaderBuf, Headers, RecordRef};
use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::trace::{
    Link, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, Tracer as _,
};
use opentelemetry::{Context, ContextGuard, InstrumentationScope, KeyValue};

use super::parent::{HEADER, TraceParent};
use crate::record::Meta;

const STATE_HEADER: &str = "tracestate";
/// What SDKs keep by default.
const MAX_LINKS: usize = 128;

#[derive(Clone)]
pub(crate) struct Tracer(Arc<Shared>);

struct Shared {
    tracer: BoxedTracer,
    common: Vec<KeyValue>,
    /// False once a span has shown that the program has no provider.
    is_on: AtomicBool,
}

/// It ends when it is dropped, even if user code has kept its context.
pub(crate) struct Span(Box<Context>);

impl Tracer {
    pub fn new(group: Option<&str>, client: &str) -> Self {
        let scope = InstrumentationScope::builder("klamm").with_version(env!("CARGO_PKG_VERSION")).build();
        let mut common = vec![text("messaging.system", "kafka"), text("messaging.client.id", client)];
        common.extend(group.map(|group| text("messaging.consumer.group.name", group)));
        Self(Arc::new(Shared { tracer: global::tracer_with_scope(scope), common, is_on: true.into() }))
    }

    /// One attempt at a record, in the trace that the record came with.
    #[inline]
    pub fn process(&self, meta: &Meta) -> Option<Span> {
        self.is_on().then(|| self.start_process(meta))?
    }

    /// One call with a batch. It starts a trace, and is linked to those of its records.
    #[inline]
    pub fn process_all<'a>(&self, records: impl Iterator<Item = &'a Meta>) -> Option<Span> {
        let records: Vec<_> = self.is_on().then(|| records.collect())?;
        let place = records.first()?.place();
        let attributes =
            [partition(place.partition), KeyValue::new("messaging.batch.message_count", records.len() as i64)];
        let links = records.iter().filter_map(|meta| extract(meta.raw().headers)).take(MAX_LINKS);
        let builder = self.builder("process", SpanKind::Consumer, &place.topic, attributes);
        self.start(builder.with_links(links.map(Link::with_context).collect()), Context::new())
    }

    /// A record that is written later, with others.
    #[inline]
    pub fn create(&self, topic: &str) -> Option<Span> {
        self.is_on().then(|| self.start(self.builder("create", SpanKind::Producer, topic, []), Context::current()))?
    }

    /// A producer's record. Outside any span, it continues the trace in the record's own headers.
    #[inline]
    pub fn send(&self, topic: &str, headers: Headers<'_>, is_in_transaction: bool) -> Option<Span> {
        let mut parent = self.is_on().then(Context::current)?;
        if let Some(remote) = extract(headers).filter(|_| !parent.has_active_span()) {
            parent = parent.with_remote_span_context(remote);
        }
        self.start(
            self.builder(if is_in_transaction { "create" } else { "send" }, SpanKind::Producer, topic, []),
            parent,
        )
    }

    #[inline]
    fn is_on(&self) -> bool {
        self.0.is_on.load(Relaxed)
    }

    #[cold]
    fn start_process(&self, meta: &Meta) -> Option<Span> {
        let place = meta.place();
        let raw = meta.raw();
        let attributes = [
            partition(place.partition),
            KeyValue::new("messaging.kafka.offset", raw.offset),
            KeyValue::new("klamm.attempt", i64::from(meta.attempt)),
            KeyValue::new("klamm.redrives", i64::from(place.redrives)),
        ];
        let tombstone = raw.value.is_none().then(|| KeyValue::new("messaging.kafka.message.tombstone", true));
        let builder =
            self.builder("process", SpanKind::Consumer, &place.topic, attributes.into_iter().chain(tombstone));
        match extract(raw.headers) {
            Some(remote) => self.start(
                builder.with_links(vec![Link::with_context(remote.clone())]),
                Context::new().with_remote_span_context(remote),
            ),
            None => self.start(builder, Context::new()),
        }
    }

    fn builder(
        &self,
        operation: &str,
        kind: SpanKind,
        topic: &str,
        more: impl IntoIterator<Item = KeyValue>,
    ) -> SpanBuilder {
        let attributes = [
            text("messaging.operation.name", operation),
            text("messaging.operation.type", operation),
            text("messaging.destination.name", topic),
        ];
        let attributes = self.0.common.iter().cloned().chain(attributes).chain(more);
        SpanBuilder::from_name(format!("{operation} {topic}")).with_kind(kind).with_attributes(attributes)
    }

    fn start(&self, builder: SpanBuilder, parent: Context) -> Option<Span> {
        let context = parent.with_span(self.0.tracer.build_with_context(builder, &parent));
        // The provider that does nothing gives back the parent's id. A span that is merely not sampled has its own.
        let is_real = context.span().span_context().span_id() != parent.span().span_context().span_id();
        if !is_real && !parent.is_telemetry_suppressed() {
            self.0.is_on.store(false, Relaxed);
        }
        is_real.then(|| Span(Box::new(context)))
    }
}

impl Span {
    /// Makes it the current one on this thread.
    pub fn enter(&self) -> ContextGuard {
        Context::clone(&self.0).attach()
    }

    /// Makes it the parent that these headers name.
    pub fn inject(&self, headers: &mut HeaderBuf) {
        let before = std::mem::take(headers);
        for (name, value) in before.as_headers() {
            if name != HEADER.as_bytes() && name != STATE_HEADER.as_bytes() {
                headers.push(name, value);
            }
        }
        let span = self.0.span();
        let own = span.span_context();
        let parent = format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), u8::from(own.is_sampled()));
        headers.push(HEADER, Some(parent.as_bytes()));
        let state = own.trace_state().header();
        if !state.is_empty() {
            headers.push(STATE_HEADER, Some(state.as_bytes()));
        }
    }

    /// Gives this trace to a record that came with none, so that its next attempts, its letter and its redrive share it.
    pub fn adopt(&self, meta: &mut Meta) {
        let raw = meta.raw();
        if raw.headers.last(HEADER).is_none() && raw.headers.last(STATE_HEADER).is_none() {
            let mut headers = HeaderBuf::default();
            headers.extend(raw.headers);
            self.inject(&mut headers);
            *meta = meta.rebuilt(RecordRef { headers: headers.as_headers(), ..raw });
        }
    }

    pub fn written(&self, number: i32, offset: i64) {
        self.0.span().set_attributes([partition(number), KeyValue::new("messaging.kafka.offset", offset)]);
    }

    pub fn fail(&self, kind: &str, message: String) {
        self.0.span().set_attribute(text("error.type", kind));
        self.0.span().set_status(Status::error(message));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.0.span().end();
    }
}

fn extract(headers: Headers<'_>) -> Option<SpanContext> {
    let TraceParent { trace, span, flags } = TraceParent::of(headers)?;
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    let state = headers.last(STATE_HEADER).flatten().and_then(|state| str::from_utf8(state).ok()?.parse().ok());
    Some(SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        flags,
        true,
        state.unwrap_or_default(),
    ))
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, value.to_owned())
}

fn partition(number: i32) -> KeyValue {
    KeyValue::new("messaging.destination.partition.id", number.to_string())
}
