//! A store's entries as records of its changelog.

use klamm_client::batch::{HeaderBuf, Headers, RecordRef};
use klamm_client::produce::Outgoing;
use klamm_dlq::stores::{Form, Marks};
use klamm_schema::{Decoder, Encoded, Encoder, Message, Output, Payload, Registry, Unavailable, Verdict};

use super::entries::{Entry, NEVER};
use super::rules::{Rules, Site};
use crate::fault::Fault;
use crate::record::WireHeaders;
use crate::setback::{Setback, accept};

/// A decoder that is an encoder too, with its type hidden.
pub(super) trait Format<V>: Send + Sync {
    fn encode(&mut self, value: &V, out: &mut Output<'_>) -> Verdict<()>;
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<V>;
    fn needs_registry(&self) -> bool;
    fn check(&self) -> Result<(), Unavailable>;
    fn copy(&self) -> Box<dyn Format<V>>;
}

impl<V, C: Decoder<Value = V> + Encoder<V>> Format<V> for C {
    fn encode(&mut self, value: &V, out: &mut Output<'_>) -> Verdict<()> {
        Encoder::encode(self, value, out)
    }

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<V> {
        Decoder::decode(self, payload)
    }

    fn needs_registry(&self) -> bool {
        Decoder::needs_registry(self) || Encoder::needs_registry(self)
    }

    fn check(&self) -> Result<(), Unavailable> {
        Decoder::check(self).and(Encoder::check(self))
    }

    fn copy(&self) -> Box<dyn Format<V>> {
        Box::new(self.clone())
    }
}

pub(super) struct Codec<V> {
    format: Box<dyn Format<V>>,
    rules: Rules,
    site: Site,
    registry: Option<Registry>,
    encoded: Encoded,
    headers: HeaderBuf,
    text: String,
}

impl<V> Codec<V> {
    pub fn new(format: Box<dyn Format<V>>, rules: &Rules, site: &Site, registry: Option<Registry>) -> Self {
        Self {
            format,
            rules: rules.clone(),
            site: site.clone(),
            registry,
            encoded: Encoded::default(),
            headers: HeaderBuf::default(),
            text: String::new(),
        }
    }

    /// The payload, and the headers that the format adds.
    pub fn encode_value(&mut self, value: &V) -> Result<&Encoded, Setback> {
        let mut output = Output::new(self.site.destination.name(), self.registry.as_ref(), &mut self.encoded);
        let why = match accept(self.format.encode(value, &mut output)) {
            Ok(Some(())) if self.encoded.key().is_none() => return Ok(&self.encoded),
            Ok(_) => "its encoder skips it, or sets a key".to_owned(),
            Err(Setback::Fault(Fault::Invalid(invalid))) => invalid.to_string(),
            Err(setback) => return Err(setback),
        };
        Err(unstorable(&self.rules, &why))
    }

    pub fn decode_value(&mut self, value: Option<&[u8]>, headers: Headers<'_>) -> Result<Option<V>, Setback> {
        let headers = &WireHeaders(headers);
        let topic = self.site.destination.name();
        let message = Message { topic, key: None, value, headers, registry: self.registry.as_ref() };
        accept(self.format.decode(Payload::new(&message)))
    }

    /// An empty entry is a tombstone. `more` are further headers.
    #[inline]
    pub fn encode<'a>(
        &'a mut self,
        key: &'a [u8],
        entry: &Entry<V>,
        timestamp: i64,
        more: Headers<'_>,
    ) -> Result<Outgoing<'a>, Setback> {
        self.headers.clear();
        let form = match &entry.value {
            Some(value) if self.encode_value(value)?.value().is_some() => Form::Plain,
            Some(_) => Form::Null,
            None if entry.is_empty() => Form::Plain,
            None => Form::Unset,
        };
        if entry.value.is_some() {
            self.encoded.headers().for_each(|(name, value)| self.headers.push(name, value));
        }
        let time = self.rules.expiry.filter(|_| !entry.is_empty()).map(|_| entry.time);
        let wake = Some(entry.wake).filter(|wake| *wake != NEVER);
        Marks { kind: self.rules.kind, form, time, wake }.write(&mut self.headers, &mut self.text);
        self.headers.extend(more);
        let value = match form {
            Form::Plain => self.encoded.value().filter(|_| entry.value.is_some()),
            Form::Null | Form::Unset => Some(&[][..]),
        };
        let record =
            Outgoing { timestamp, key: Some(key), value, headers: self.headers.as_headers(), ..Outgoing::default() };
        match self.site.destination.exceeded_by(&record) {
            Some(limit) => {
                Err(unstorable(&self.rules, &format!("it is over the changelog's max.message.bytes={limit}")))
            }
            None => Ok(record),
        }
    }

    #[inline]
    pub fn decode(&mut self, record: RecordRef<'_>) -> Result<Entry<V>, Setback> {
        let Some(bytes) = record.value else { return Ok(Entry::EMPTY) };
        let marks = Marks::read(record.headers).map_err(|why| Setback::Fault(Fault::Refused(why)))?;
        if marks.kind != self.rules.kind {
            let why = format!("it was stored by another kind of step ({})", marks.kind.as_str());
            return Err(Setback::Fault(Fault::Refused(why)));
        }
        let value = match marks.form {
            Form::Plain => self.decode_value(Some(bytes), record.headers)?,
            Form::Null => self.decode_value(None, record.headers)?,
            Form::Unset => None,
        };
        let time = marks.time.unwrap_or(record.timestamp);
        Ok(Entry { value, wake: marks.wake.unwrap_or(NEVER), time, written: record.timestamp })
    }
}

#[cold]
fn unstorable(rules: &Rules, why: &str) -> Setback {
    Setback::Fault(Fault::Unstorable(format!("a value cannot go into the store {}: {why}", rules.name)))
}
