//! A producer for one topic and one type.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use klamm_client::produce::{Destination, Outgoing};
use klamm_schema::Encoder;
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
    /// One for each thread that has encoded at once.
    drafts: Mutex<Vec<Draft<T>>>,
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
            new_draft: Box::new(move || Draft::new(encoder.clone())),
            drafts: Mutex::default(),
        }))
    }

    /// Writes a record, and waits until all in-sync replicas have it. Sends that run at once share their requests.
    ///
    /// The error's [kind](crate::ErrorKind) says whether to send it again. If this future is dropped, the record may
    /// still be written.
    pub async fn send(&self, record: Record<T>) -> Result<Sent, Error> {
        self.enqueue(record).await?.await
    }

    /// Waits only for room in the buffer. Records that are enqueued one after another keep that order in their partition.
    pub async fn enqueue(&self, record: Record<T>) -> Result<Delivery, Error> {
        let owner = &self.0.owner;
        let deadline = owner.deadline();
        let span = self.span(&record, false);
        let send = |topic: &Destination, partition, record: Outgoing<'_>| {
            owner.publisher.send(topic, partition, &record, deadline)
        };
        let outcome = self.write(record, deadline, span.as_ref(), send).await?;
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
        send: impl FnOnce(&Destination, i32, Outgoing<'_>) -> R,
    ) -> Result<R, Error> {
        let Topic { owner, name, new_draft, drafts, .. } = &*self.0;
        let write = async move {
            let topic = match self.0.destination.get() {
                Some(topic) => topic,
                None => Box::pin(self.look_up(deadline)).await?,
            };
            loop {
                owner.room(deadline).await?;
                owner.check_open()?;
                let wait = {
                    let spare = drafts.lock().pop();
                    let mut draft = scopeguard::guard(spare.unwrap_or_else(new_draft), |it| drafts.lock().push(it));
                    match draft.encode(owner, name, &record)? {
                        Some(wait) => wait,
                        None => {
                            let (partition, outgoing) = draft.finish(owner, topic, &record.meta, span)?;
                            return Ok(send(topic, partition, outgoing));
                        }
                    }
                };
                Box::pin(timeout_at(deadline, wait)).await.map_err(|_| owner.late("the encoder had no answer"))?;
            }
        };
        write.await.inspect_err(|error: &Error| {
            owner.failed.fetch_add(1, Relaxed);
            super::delivery::trace_failure(span, error);
        })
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
