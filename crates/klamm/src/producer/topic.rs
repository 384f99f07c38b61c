//! A producer for one topic and one type.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use klamm_client::produce::{Destination, Outgoing};
use klamm_schema::{Encoder, Wait};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::delivery::{Delivery, Sent};
use super::draft::Draft;
use super::shared::Owner;
use crate::trace::Span;
use crate::{Error, Record};

/// Writes values of type `T` to one topic: see [`Producer::topic`](super::Producer::topic). It is cheap to clone.
///
/// A record's partition is the one that Java's producer picks for its key, and its timestamp is the time of the send,
/// unless [`Record::with_partition`] or [`Record::with_timestamp`] says otherwise.
pub struct TopicProducer<T>(Arc<Topic<T>>);

struct Topic<T> {
    owner: Arc<Owner>,
    name: Arc<str>,
    /// Why the encoder cannot work.
    refusal: Option<Error>,
    destination: OnceLock<Destination>,
    new_draft: Box<dyn Fn() -> Draft<T> + Send + Sync>,
    draft: Mutex<Draft<T>>,
    /// One for each further thread that has encoded at once.
    spares: Mutex<Vec<Draft<T>>>,
}

impl<T> TopicProducer<T> {
    pub(super) fn new(owner: Arc<Owner>, name: &str, encoder: impl Encoder<T>) -> Self {
        let advice = "this format needs a schema registry: set SCHEMA_REGISTRY_URL, or call `Config::schema_registry`";
        let lacks_registry = (encoder.needs_registry() && owner.registry.is_none()).then(|| Error::config(advice));
        Self(Arc::new(Topic {
            owner,
            name: name.into(),
            refusal: encoder.check().err().map(Error::config).or(lacks_registry),
            destination: OnceLock::new(),
            draft: Mutex::new(Draft::new(encoder.clone())),
            new_draft: Box::new(move || Draft::new(encoder.clone())),
            spares: Mutex::default(),
        }))
    }

    /// Writes a record, and waits until all in-sync replicas have it. Sends that run at once share their requests.
    ///
    /// The error's [kind](crate::ErrorKind) says whether to send it again. If this future is dropped, the record may
    /// still be written.
    pub async fn send(&self, record: Record<T>) -> Result<Sent, Error> {
        let delivery = self.enqueue(record).await?;
        self.0.owner.publisher.hurry();
        delivery.await
    }

    /// Waits only for room in the buffer. Records that are enqueued one after another keep that order in their partition.
    pub async fn enqueue(&self, record: Record<T>) -> Result<Delivery, Error> {
        let owner = &self.0.owner;
        let deadline = owner.deadline();
        let span = self.span(&record, false);
        let send = |topic: &Destination, partition, record: Outgoing<'_>| {
            owner.publisher.send(topic, partition, &record, deadline)
        };
        // Most records need no waiting, and are spared the futures for it.
        let outcome = match self.0.destination.get().filter(|_| owner.pool.is_open()) {
            Some(topic) => self
                .try_write(topic, &record, span.as_ref(), send)
                .inspect_err(|error| self.note_failure(span.as_ref(), error))?
                .ok(),
            None => None,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => Box::pin(self.write(record, deadline, span.as_ref(), send)).await?,
        };
        Ok(Delivery::new(outcome, span))
    }

    pub(super) fn belongs_to(&self, owner: &Arc<Owner>) -> bool {
        Arc::ptr_eq(&self.0.owner, owner)
    }

    #[inline]
    pub(super) fn span(&self, record: &Record<T>, is_in_transaction: bool) -> Option<Span> {
        self.0.owner.tracer.send(&self.0.name, record.meta.raw().headers, is_in_transaction)
    }

    /// Encodes a record, and gives it to `send` when the buffer has room.
    pub(super) async fn write<R>(
        &self,
        record: Record<T>,
        deadline: Instant,
        span: Option<&Span>,
        mut send: impl FnMut(&Destination, i32, Outgoing<'_>) -> R,
    ) -> Result<R, Error> {
        let owner = &self.0.owner;
        let write = async move {
            let topic = match self.0.destination.get() {
                Some(topic) => topic,
                None => Box::pin(self.look_up(deadline)).await?,
            };
            loop {
                owner.room(deadline).await?;
                let wait = match self.try_write(topic, &record, span, &mut send)? {
                    Ok(sent) => return Ok(sent),
                    Err(wait) => wait,
                };
                Box::pin(timeout_at(deadline, wait)).await.map_err(|_| owner.late("the encoder had no answer"))?;
            }
        };
        write.await.inspect_err(|error| self.note_failure(span, error))
    }

    /// The inner error is what the encoder must wait for.
    #[inline]
    fn try_write<R>(
        &self,
        topic: &Destination,
        record: &Record<T>,
        span: Option<&Span>,
        send: impl FnOnce(&Destination, i32, Outgoing<'_>) -> R,
    ) -> Result<Result<R, Wait>, Error> {
        let Topic { owner, name, new_draft, draft, spares, .. } = &*self.0;
        owner.check_open()?;
        let mut own = draft.try_lock();
        let mut spare;
        let draft = match &mut own {
            Some(draft) => &mut **draft,
            None => {
                let known = spares.lock().pop();
                spare = scopeguard::guard(known.unwrap_or_else(new_draft), |it| spares.lock().push(it));
                &mut *spare
            }
        };
        if let Some(wait) = draft.encode(owner, name, record)? {
            return Ok(Err(wait));
        }
        let (partition, outgoing) = draft.finish(owner, topic, &record.meta, span)?;
        Ok(Ok(send(topic, partition, outgoing)))
    }

    fn note_failure(&self, span: Option<&Span>, error: &Error) {
        self.0.owner.failed.fetch_add(1, Relaxed);
        super::delivery::trace_failure(span, error);
    }

    async fn look_up(&self, deadline: Instant) -> Result<&Destination, Error> {
        let Topic { owner, name, refusal, destination, .. } = &*self.0;
        refusal.clone().map_or(Ok(()), Err)?;
        let found = owner.destination(name, deadline).await?;
        Ok(destination.get_or_init(|| found))
    }
}

impl<T> Clone for TopicProducer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for TopicProducer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicProducer").field("topic", &self.0.name).finish_non_exhaustive()
    }
}
