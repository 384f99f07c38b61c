//! The endings that write to Kafka.

use std::sync::Arc;

use klamm_client::batch::HeaderBuf;
use klamm_client::produce::Outgoing;
use klamm_schema::{Encoded, Encoder, Output, Registry};

use super::{Ending, Items, Setback, Wiring, accept};
use crate::effects::Effects;
use crate::record::{Changed, is_carried};
use crate::trace::Tracer;
use crate::{Failure, Moment, Record};

/// Where [`Flow::route`](crate::Flow::route) writes one record. The key and headers are as for
/// [`produce`](crate::Flow::produce) unless changed here.
#[derive(Clone, Debug)]
pub struct Route {
    topic: String,
    key: Option<Option<Vec<u8>>>,
    keeps_headers: bool,
    headers: Vec<(String, Vec<u8>)>,
    timestamp: Option<i64>,
}

impl Route {
    /// To this topic, which must exist.
    pub fn to(topic: impl Into<String>) -> Self {
        Self { topic: topic.into(), key: None, keeps_headers: true, headers: Vec::new(), timestamp: None }
    }

    /// Replaces the key.
    #[must_use]
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(Some(key.as_ref().to_vec())), ..self }
    }

    /// Makes the key null.
    #[must_use]
    pub fn without_key(self) -> Self {
        Self { key: Some(None), ..self }
    }

    /// Adds a header, in place of any of the source's with that name.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), value.as_ref().to_vec()));
        self
    }

    /// Sets the timestamp. Retention counts from it, so a topic may delete an old one at once.
    #[must_use]
    pub fn timestamp(self, time: impl Moment) -> Self {
        Self { timestamp: Some(time.millis()), ..self }
    }

    /// Leaves out the source's headers.
    #[must_use]
    pub fn without_source_headers(self) -> Self {
        Self { keeps_headers: false, ..self }
    }
}

type Router<T> = Arc<dyn Fn(&Record<T>) -> Route + Send + Sync>;

pub(crate) enum Routing<T> {
    Fixed(Route),
    ByRecord(Router<T>),
}

impl<T> Clone for Routing<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Fixed(route) => Self::Fixed(route.clone()),
            Self::ByRecord(route) => Self::ByRecord(route.clone()),
        }
    }
}

pub(crate) struct Producing<T, E> {
    routing: Routing<T>,
    /// What the effects know a fixed route's topic as.
    fixed_topic: Option<usize>,
    encoder: E,
    registry: Option<Registry>,
    encoded: Encoded,
    headers: HeaderBuf,
    keeps_timestamps: bool,
    tracer: Tracer,
}

impl<T, E> Producing<T, E> {
    pub fn new(routing: Routing<T>, encoder: E, wiring: &Wiring) -> Self {
        let registry = wiring.registry.clone();
        Self {
            routing,
            fixed_topic: None,
            encoder,
            registry,
            encoded: Encoded::default(),
            headers: HeaderBuf::default(),
            keeps_timestamps: wiring.keeps_timestamps,
            tracer: wiring.tracer.clone(),
        }
    }
}

impl<T, E: Encoder<T>> Ending<T> for Producing<T, E> {
    const IS_BUFFERED: bool = true;

    /// The item stays where it is while a lookup is awaited, so that no step has to run again for it.
    fn start(&mut self, items: &mut Items<T>, _: usize, effects: &mut Effects) -> Result<(), Setback> {
        let Some(record) = items.front() else { return Ok(()) };
        let chosen;
        let (route, topic) = match &self.routing {
            Routing::Fixed(route) => {
                self.fixed_topic = self.fixed_topic.or_else(|| effects.topic(&route.topic));
                (route, self.fixed_topic)
            }
            Routing::ByRecord(route) => {
                chosen = route(record);
                (&chosen, effects.topic(&chosen.topic))
            }
        };
        let topic = topic.ok_or_else(|| Setback::Unresolved(route.topic.clone()))?;
        let mut output = Output::new(&route.topic, self.registry.as_ref(), &mut self.encoded);
        if accept(self.encoder.encode(&**record, &mut output))?.is_some() {
            let source = record.meta.raw();
            if let Some(time @ ..0) = route.timestamp {
                return Err(Failure::validation(format!("Kafka takes no timestamp before 1970, as {time} is")).into());
            }
            let timestamp =
                route.timestamp.or(Some(source.timestamp).filter(|time| self.keeps_timestamps && *time >= 0));
            let new_key = route.key.as_ref().map(Option::as_deref).or(self.encoded.key());
            let key = new_key.unwrap_or(source.key);
            let added = || {
                let own = route.headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_slice())));
                own.chain(self.encoded.headers())
            };
            self.headers.clear();
            if route.keeps_headers && !source.headers.is_empty() {
                let changed = Changed { key: key != source.key, value: self.encoded.value() != source.value };
                for (name, value) in source.headers {
                    if is_carried(name, value, changed) && added().all(|(new, _)| new.as_bytes() != name) {
                        self.headers.push(name, value);
                    }
                }
            }
            added().for_each(|(name, value)| self.headers.push(name, value));

            if let Some(span) = self.tracer.create(&route.topic) {
                span.inject(&mut self.headers);
            }
            let value = self.encoded.value();
            let output = Outgoing { key, value, headers: self.headers.as_headers(), ..Outgoing::default() };
            effects.produce(topic, record.partition(), output, timestamp)?;
        }
        items.pop_front();
        Ok(())
    }
}
