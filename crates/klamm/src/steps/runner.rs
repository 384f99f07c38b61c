//! The only door into user code. It turns panics into setbacks, and shows the watchdog who is inside.

use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use klamm_client::batch::RecordRef;
use tracing::Span;

use super::{Executor, Halfway, Latency, Reached, Setback, span};
use crate::effects::Effects;
use crate::fault::Fault;
use crate::record::Meta;
use crate::trace::{self, Tracer};
use crate::{Failure, panics};

/// Counts a feed's entries into user code and its exits, so it is odd while a thread is in there.
#[derive(Default)]
pub(crate) struct Pulse(AtomicU64);

impl Pulse {
    /// Identifies the visit to user code that is going on, if one is.
    pub fn visit(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|count| count % 2 == 1)
    }

    /// Only the feed's own task beats, so this needs no atomic addition.
    #[inline]
    fn beat(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

/// Runs one attempt at a time.
pub(crate) struct Runner<'a> {
    executor: Box<dyn Executor>,
    pulse: &'a Pulse,
    timeout: Duration,
    redacts: bool,
    pub latency: Latency,
    pub effects: Effects,
    /// That of the record under way.
    span: Option<Span>,
    tracer: &'a Tracer,
    /// OpenTelemetry's, likewise, or that of a batch's call.
    traced: Option<trace::Span>,
}

impl<'a> Runner<'a> {
    pub fn new(
        executor: Box<dyn Executor>,
        pulse: &'a Pulse,
        timeout: Duration,
        redacts: bool,
        latency: Latency,
        effects: Effects,
        tracer: &'a Tracer,
    ) -> Self {
        Self { executor, pulse, timeout, redacts, latency, effects, span: None, tracer, traced: None }
    }

    /// Decodes a record and runs its steps. After `false`, [`finish`](Self::finish) runs the rest of them.
    #[inline]
    pub fn prepare(&mut self, meta: Meta) -> Result<bool, Setback> {
        self.begin_span(&meta);
        self.enter(|executor, _| executor.prepare(meta))?
    }

    /// Takes a record of a source topic as far as it goes without waiting, in one visit to user code. A call that is
    /// due to be timed is left for [`call`](Self::call).
    #[inline]
    pub fn attempt(&mut self, meta: Meta, cx: &mut Context<'_>) -> Reached {
        self.begin_span(&meta);
        let may_call = !self.latency.is_due();
        let reached = self.enter(|executor, effects| executor.attempt(meta, may_call, effects, cx));
        let reached = reached.unwrap_or_else(|panic| Reached::Halfway(Halfway::Prepared(Err(panic))));
        if matches!(reached, Reached::Handled | Reached::Halfway(Halfway::Called(_))) {
            self.latency.pass();
        }
        if matches!(reached, Reached::Handled | Reached::Dropped) {
            self.end_span();
        }
        reached
    }

    #[inline]
    fn begin_span(&mut self, meta: &Meta) {
        self.span = span::for_record(meta);
        self.traced = self.tracer.process(meta);
    }

    /// Begins the span of a call for which no steps have just run.
    #[inline]
    pub fn trace_call<'m>(&mut self, is_batch: bool, mut records: impl Iterator<Item = &'m Meta>) {
        if self.traced.is_none() {
            self.traced = if is_batch {
                self.tracer.process_all(records)
            } else {
                records.next().and_then(|it| self.tracer.process(it))
            };
        }
    }

    /// Marks the span as failed, and ties the record that is to blame to its trace.
    #[inline]
    pub fn trace_fault(&self, fault: &Fault, record: Option<&mut Meta>) {
        if let Some(span) = &self.traced {
            span.fail(fault.type_name(), fault.describe(self.redacts));
            record.into_iter().for_each(|record| span.adopt(record));
        }
    }

    /// User code runs in the span of the record that was last prepared, until this is called.
    #[inline]
    pub fn end_span(&mut self) {
        self.span = None;
        self.traced = None;
    }

    /// A panic here is met again when the record's own turn comes.
    pub fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        let _ = self.enter(|executor, _| executor.prefetch(topic, raw));
    }

    /// How many items wait for the ending.
    #[inline]
    pub fn len(&self) -> usize {
        self.executor.len()
    }

    /// As [`Executor::lend`].
    pub fn lend(&mut self, count: usize) {
        let _ = self.enter(|executor, _| executor.lend(count));
    }

    /// As [`Executor::take_back`].
    pub fn take_back(&mut self, count: usize) -> bool {
        self.enter(|executor, _| executor.take_back(count)).unwrap_or(false)
    }

    /// As [`Executor::renew`].
    pub fn renew(&mut self, count: usize, record: &Meta) {
        self.executor.renew(count, record);
    }

    /// Drops what is under way, and all but the first `items` and the state changes of the first `members`. A panic in
    /// their `Drop` changes no outcome.
    pub fn cancel(&mut self, items: usize, members: usize) {
        let _ = self.enter(|executor, _| executor.cancel(items));
        let _ = self.enter(|_, effects| effects.cancel(members));
    }

    #[inline]
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Setback>> {
        self.enter(|executor, _| executor.poll_ready(cx))?.map_err(Setback::from)
    }

    /// Calls the ending with the first `count` items. After `Pending`, [`finish`](Self::finish) waits for it.
    #[inline]
    pub fn call(&mut self, count: usize, cx: &mut Context<'_>) -> Poll<Result<(), Setback>> {
        self.enter(|executor, effects| executor.call(count, effects, cx))?
    }

    /// Waits for the async step or the call that is under way. Only such a wait pays for a timer.
    pub async fn finish(&mut self) -> Result<(), Setback> {
        let limit = self.timeout;
        let answer = tokio::time::timeout(limit, poll_fn(|cx| self.enter(|executor, _| executor.poll(cx))?)).await;
        answer.unwrap_or_else(|_| Err(Failure::timed_out(limit).into()))
    }

    #[inline]
    fn enter<R>(&mut self, visit: impl FnOnce(&mut dyn Executor, &mut Effects) -> R) -> Result<R, Setback> {
        let _entered = self.span.as_ref().map(Span::enter);
        let _current = self.traced.as_ref().map(trace::Span::enter);
        self.pulse.beat();
        let result = panics::contain(self.redacts, || visit(&mut *self.executor, &mut self.effects));
        self.pulse.beat();
        result.map_err(|text| Setback::Fault(Fault::Panic(text)))
    }
}
