//! The decoder and the steps, as a chain in which each stage pulls from the one before.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use klamm_client::batch::RecordRef;
use klamm_schema::{Decoder, Message, Payload, Registry, Verdict};

use super::{Items, RawFilter, Setback, Wiring, accept};
use crate::record::{Meta, WireHeaders};
use crate::state::TimerHeader;
use crate::{Failure, Record};

/// The rest of a chain that has an async step. It does nothing until it is polled.
pub(crate) type Later<T> = BoxFuture<'static, Result<Items<T>, Setback>>;

pub(crate) trait Stage<T>: Send {
    /// Appends what becomes of one record to `out`, or gives the future that yields it.
    fn run(&mut self, meta: Meta, out: &mut Items<T>) -> Result<Option<Later<T>>, Setback>;

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>);
}

pub(crate) struct Decode<D> {
    decoder: D,
    registry: Option<Registry>,
    filters: Vec<RawFilter>,
}

impl<D> Decode<D> {
    pub fn new(decoder: D, wiring: &Wiring) -> Self {
        Self { decoder, registry: wiring.registry.clone(), filters: wiring.raw_filters.clone() }
    }

    /// Shows the payload to `decode`, unless a raw filter drops it.
    #[inline(always)]
    fn show<R>(
        &mut self,
        topic: &str,
        raw: RecordRef<'_>,
        decode: impl FnOnce(&mut D, Payload<'_>) -> R,
        dropped: impl FnOnce() -> R,
    ) -> R {
        let (headers, registry) = (&WireHeaders(raw.headers), self.registry.as_ref());
        let message = Message { topic, key: raw.key, value: raw.value, headers, registry };
        let payload = Payload::new(&message);
        if self.filters.iter().all(|keep| keep(payload)) { decode(&mut self.decoder, payload) } else { dropped() }
    }
}

impl<D: Decoder> Stage<D::Value> for Decode<D> {
    fn run(&mut self, meta: Meta, out: &mut Items<D::Value>) -> Result<Option<Later<D::Value>>, Setback> {
        if let Some(TimerHeader { store, .. }) = TimerHeader::of(&meta) {
            return Err(Failure::validation(format!("it is a timer of the store {store}, which has none now")).into());
        }
        // A value may be large, and each wrapper that it passed through would copy it.
        match self.show(&meta.place().topic, meta.raw(), D::decode, || Verdict::Skip) {
            Verdict::Decoded(value) => out.push_back(Record::from_parts(value, meta)),
            verdict => drop(accept(verdict)?),
        }
        Ok(None)
    }

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        self.show(topic, raw, D::prefetch, || ());
    }
}

/// A step that does not wait: it turns one record into any number.
pub(crate) struct Step<T, F> {
    pub before: Box<dyn Stage<T>>,
    pub received: Items<T>,
    pub step: Arc<F>,
}

impl<T, U, F> Stage<U> for Step<T, F>
where
    T: Send + 'static,
    U: Send + 'static,
    F: Fn(Record<T>, &mut Items<U>) -> Result<(), Setback> + Send + Sync + 'static,
{
    fn run(&mut self, meta: Meta, out: &mut Items<U>) -> Result<Option<Later<U>>, Setback> {
        self.received.clear();
        let Some(later) = self.before.run(meta, &mut self.received)? else {
            while let Some(record) = self.received.pop_front() {
                (self.step)(record, out)?;
            }
            return Ok(None);
        };
        let step = self.step.clone();
        Ok(Some(Box::pin(async move {
            let mut out = Items::new();
            later.await?.into_iter().try_for_each(|record| step(record, &mut out))?;
            Ok(out)
        })))
    }

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        self.before.prefetch(topic, raw);
    }
}

/// Where the timers of one store enter the chain. Any other record passes through.
pub(crate) struct Waking<T, F> {
    pub before: Box<dyn Stage<T>>,
    pub store: Arc<str>,
    pub wake: F,
}

impl<T, F: Fn(Meta, &mut Items<T>) -> Result<(), Setback> + Send> Stage<T> for Waking<T, F> {
    fn run(&mut self, meta: Meta, out: &mut Items<T>) -> Result<Option<Later<T>>, Setback> {
        match TimerHeader::of(&meta).is_some_and(|timer| *timer.store == *self.store) {
            true => (self.wake)(meta, out).map(|()| None),
            false => self.before.run(meta, out),
        }
    }

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        self.before.prefetch(topic, raw);
    }
}

/// An async step.
pub(crate) struct Then<T, F> {
    pub before: Box<dyn Stage<T>>,
    pub step: F,
}

impl<T, U, F, Fut> Stage<U> for Then<T, F>
where
    T: Send + 'static,
    U: Send + 'static,
    F: FnOnce(Record<T>) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<U, Failure>> + Send,
{
    fn run(&mut self, meta: Meta, _: &mut Items<U>) -> Result<Option<Later<U>>, Setback> {
        let mut received = Items::new();
        let later = self.before.run(meta, &mut received)?;
        if later.is_none() && received.is_empty() {
            return Ok(None);
        }
        let step = self.step.clone();
        Ok(Some(Box::pin(async move {
            if let Some(later) = later {
                received = later.await?;
            }
            let mut out = Items::with_capacity(received.len());
            for record in received {
                let meta = record.meta.clone();
                out.push_back(Record::from_parts(step.clone()(record).await?, meta));
            }
            Ok(out)
        })))
    }

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        self.before.prefetch(topic, raw);
    }
}
