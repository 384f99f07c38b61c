//! Builds a pipeline: the source, the steps and the ending.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use klamm_schema::{Decoder, Encoder, Payload};
use parking_lot::Mutex;

use super::{Pipeline, Topics};
use crate::setback::Setback;
use crate::spec::{Source, Spec};
use crate::steps::{Decode, Ending, Handler, Items, Pack, Producing, Routing, Stage, Step, Then, Tower, Typed, Wiring};
use crate::{Batch, Failure, LONGEST_WAIT, Record, Route, Service};

impl Pipeline {
    /// Starts a pipeline that consumes as a member of this group.
    pub fn group(name: impl Into<String>) -> Group {
        Group(name.into())
    }
}

/// A consumer group that has no source yet: see [`Pipeline::group`].
#[derive(Debug)]
#[must_use]
pub struct Group(String);

impl Group {
    /// Reads one topic or several, and decodes each value. A value that the decoder finds invalid becomes a dead letter.
    pub fn consume<D: Decoder>(self, topics: impl Topics, decoder: D) -> Flow<D::Value> {
        let (needs_registry, refusal) = (decoder.needs_registry(), decoder.check().err());
        let source = Source {
            group: self.0,
            topics: topics.names(),
            pattern: topics.pattern(),
            needs_registry,
            refusal,
            ..Source::default()
        };
        Flow { source, build: Box::new(move |wiring| Box::new(Decode::new(decoder.clone(), wiring))) }
    }
}

pub(super) type Build<T> = Box<dyn Fn(&Wiring) -> Box<dyn Stage<T>> + Send + Sync>;

/// Records of type `T` on their way to an ending.
///
/// A second attempt replays a record from its bytes, so steps run again and must be repeatable.
#[must_use = "a flow needs an ending, such as `for_each`"]
pub struct Flow<T> {
    pub(super) source: Source,
    pub(super) build: Build<T>,
}

impl<T: Send + 'static> Flow<T> {
    /// Drops the records for which `keep` is false. It runs before decoding, wherever it stands among the steps.
    pub fn filter_raw(mut self, keep: impl Fn(Payload<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.source.raw_filters.push(Arc::new(keep));
        self
    }

    /// Drops the records for which `keep` is false. They count as settled.
    pub fn filter(self, keep: impl Fn(&Record<T>) -> bool + Send + Sync + 'static) -> Self {
        self.step(move |record, out| {
            out.extend(keep(&record).then_some(record));
            Ok(())
        })
    }

    /// Dead-letters the records that `check` refuses, with its message.
    pub fn validate<E: fmt::Display>(
        self,
        check: impl Fn(&Record<T>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.step(move |record, out| {
            check(&record).map_err(Failure::validation)?;
            out.push_back(record);
            Ok(())
        })
    }

    /// Replaces each value.
    pub fn map<U: Send + 'static>(self, convert: impl Fn(Record<T>) -> U + Send + Sync + 'static) -> Flow<U> {
        self.try_map(move |record| Ok(convert(record)))
    }

    /// Replaces each value, or fails as a handler does.
    pub fn try_map<U: Send + 'static>(
        self,
        convert: impl Fn(Record<T>) -> Result<U, Failure> + Send + Sync + 'static,
    ) -> Flow<U> {
        self.step(move |record, out| {
            let meta = record.meta.clone();
            out.push_back(Record::from_parts(convert(record)?, meta));
            Ok(())
        })
    }

    /// Replaces each value with any number of children.
    ///
    /// The record settles when all of them have. A child that fails is tried again without those that finished, unless its
    /// call took or changed its value: then all are sent again. If one fails for good, the whole record becomes a dead letter.
    pub fn flat_map<I>(self, expand: impl Fn(Record<T>) -> I + Send + Sync + 'static) -> Flow<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.step(move |record, out| {
            let meta = record.meta.clone();
            out.extend(
                expand(record).into_iter().enumerate().map(|(n, value)| Record::from_parts(value, meta.child(n))),
            );
            Ok(())
        })
    }

    /// Replaces each value through an async call, which is throttled, timed and retried as a handler is.
    pub fn then<U, F, Fut>(self, step: F) -> Flow<U>
    where
        U: Send + 'static,
        F: FnOnce(Record<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<U, Failure>> + Send,
    {
        let Self { source, build } = self;
        Flow { source, build: Box::new(move |wiring| Box::new(Then { before: build(wiring), step: step.clone() })) }
    }

    /// Gathers up to `max` records of one partition, for at most `linger` after the first.
    pub fn batch(self, max: usize, linger: Duration) -> Batches<T> {
        Batches { flow: self, max, linger: linger.min(LONGEST_WAIT) }
    }

    /// Ends in a handler. Each partition has one call at a time, in order, unless [`Pipeline::ordered_by_key`] allows more.
    ///
    /// The handler is cloned for each call, so what it captures must be cheap to clone, as an `Arc` is.
    pub fn for_each<F, Fut>(self, handler: F) -> Pipeline
    where
        F: FnOnce(Record<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send,
    {
        self.end(move |_| Handler::new(handler.clone()))
    }

    /// Ends in a tower service. While it is not ready, the partition waits.
    pub fn call(self, service: impl Service<Record<T>>) -> Pipeline {
        self.end_in_service(service)
    }

    /// Ends in a topic, which must exist. A record settles when the broker has acknowledged its output.
    ///
    /// The output has the source's key and headers, less credentials and those that describe bytes which have changed. Its
    /// partition is the one that Java's producer picks for that key; with no key, it follows the source's partition.
    pub fn produce(self, topic: impl Into<String>, encoder: impl Encoder<T>) -> Pipeline {
        let topic = topic.into();
        let mut pipeline = self.end_in_kafka(Routing::Fixed(Route::to(&topic)), encoder);
        pipeline.0.output_topic = Some(topic);
        pipeline
    }

    /// As [`produce`](Self::produce), with the topic, key and headers chosen for each record.
    pub fn route(
        self,
        route: impl Fn(&Record<T>) -> Route + Send + Sync + 'static,
        encoder: impl Encoder<T>,
    ) -> Pipeline {
        self.end_in_kafka(Routing::ByRecord(Arc::new(route)), encoder)
    }

    pub(super) fn step<U: Send + 'static>(
        self,
        step: impl Fn(Record<T>, &mut Items<U>) -> Result<(), Setback> + Send + Sync + 'static,
    ) -> Flow<U> {
        let (Self { source, build }, step) = (self, Arc::new(step));
        let build: Build<U> = Box::new(move |wiring| {
            Box::new(Step { before: build(wiring), received: Items::new(), step: step.clone() })
        });
        Flow { source, build }
    }

    fn end_in_service<I: Pack<T> + 'static>(self, service: impl Service<I>) -> Pipeline {
        let service = Mutex::new(service);
        self.end(move |_| Tower::new(service.lock().clone()))
    }

    fn end_in_kafka(mut self, routing: Routing<T>, encoder: impl Encoder<T>) -> Pipeline {
        self.source.needs_registry |= encoder.needs_registry();
        self.source.refuse(encoder.check().err());
        let mut pipeline = self.end(move |wiring| Producing::new(routing.clone(), encoder.clone(), wiring));
        pipeline.0.has_output = true;
        pipeline
    }

    fn end<E: Ending<T> + 'static>(self, ending: impl Fn(&Wiring) -> E + Send + Sync + 'static) -> Pipeline {
        let Self { source, build } = self;
        Pipeline(Spec::new(source, Box::new(move |wiring| Box::new(Typed::new(build(wiring), ending(wiring))))))
    }
}

/// [`Batch`]es on their way to an ending.
///
/// A permanent failure with [`at`](Failure::at) dead-letters that record. Without it, the batch is halved, in order, until
/// the culprit stands alone. Overload never splits a batch. A batch that fails must leave nothing behind, or be safe to
/// repeat: its other records are sent again.
#[must_use = "batches need an ending, such as `for_each`"]
pub struct Batches<T> {
    flow: Flow<T>,
    max: usize,
    linger: Duration,
}

impl<T: Send + 'static> Batches<T> {
    /// Ends in a handler.
    pub fn for_each<F, Fut>(self, handler: F) -> Pipeline
    where
        F: FnOnce(Batch<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send,
    {
        self.end(|flow| flow.end(move |_| Handler::new(handler.clone())))
    }

    /// Ends in a tower service. While it is not ready, the partition waits.
    pub fn call(self, service: impl Service<Batch<T>>) -> Pipeline {
        self.end(|flow| flow.end_in_service(service))
    }

    fn end(self, end: impl FnOnce(Flow<T>) -> Pipeline) -> Pipeline {
        let mut pipeline = end(self.flow);
        pipeline.0.batch = Some((self.max, self.linger));
        pipeline
    }
}

impl<T> fmt::Debug for Flow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.describe(f.debug_struct("Flow"))
    }
}

impl<T> fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.flow.source.describe(f.debug_struct("Batches"))
    }
}
