//! One decoder's own cache of writer schemas, which spares each record the registry's lock.

use std::sync::Arc;

use crate::asker::Asker;
use crate::framing::Frame;
use crate::registry::{Format, Query, Schema, Wanted, topic_subject};
use crate::verdict::decoded;
use crate::{Invalid, InvalidKind, Payload, SchemaId, Unavailable, Verdict};

/// Schemas that one partition keeps at hand. They are searched one by one.
const MAX_WRITERS: usize = 128;

/// What a decoder has prepared for each schema that it has met.
#[derive(Clone)]
pub(crate) struct Writers<P> {
    known: Vec<Writer<P>>,
    asker: Asker,
    last_prefetched: Option<SchemaId>,
    allows_ciphertext: bool,
}

#[derive(Clone)]
struct Writer<P> {
    id: SchemaId,
    is_key: bool,
    topic: Box<str>,
    prepared: P,
}

impl<P> Default for Writers<P> {
    fn default() -> Self {
        Self { known: Vec::new(), asker: Asker::default(), last_prefetched: None, allows_ciphertext: false }
    }
}

fn query(payload: Payload<'_>, id: SchemaId) -> Query {
    Query { subject: topic_subject(payload.topic(), payload.is_key()), wanted: Wanted::Id(id) }
}

impl<P> Writers<P> {
    pub fn allowing_ciphertext(self) -> Self {
        Self { allows_ciphertext: true, ..self }
    }

    pub fn clear(&mut self) {
        self.known.clear();
    }

    #[inline(always)]
    fn position(&self, payload: Payload<'_>, id: SchemaId) -> Option<usize> {
        let matches = |it: &Writer<P>| it.id == id && it.is_key == payload.is_key() && *it.topic == *payload.topic();
        self.known.iter().position(matches)
    }

    /// Takes the payload apart, and finds what was prepared for its schema, which must be in `format` if one is given.
    #[inline(always)]
    pub fn open<'a>(
        &mut self,
        payload: Payload<'a>,
        format: Option<Format>,
        prepare: impl FnOnce(&Arc<Schema>) -> Result<P, Unavailable>,
    ) -> Verdict<(Frame<'a>, &mut P)> {
        let frame = decoded!(Verdict::from(Frame::read(payload)));
        let index = match self.position(payload, frame.id) {
            Some(index) => index,
            None => decoded!(self.learn(payload, frame.id, format, prepare)),
        };
        Verdict::Decoded((frame, &mut self.known[index].prepared))
    }

    #[cold]
    #[inline(never)]
    fn learn(
        &mut self,
        payload: Payload<'_>,
        id: SchemaId,
        format: Option<Format>,
        prepare: impl FnOnce(&Arc<Schema>) -> Result<P, Unavailable>,
    ) -> Verdict<usize> {
        self.last_prefetched = Some(id);
        let schema = match self.asker.ask(payload.registry(), query(payload, id)) {
            Verdict::Invalid(invalid) => return Verdict::Invalid(invalid.under(id)),
            other => decoded!(other),
        };
        if let Some(format) = format.filter(|format| *format != schema.format) {
            let message = format!("expected a schema of type {}, found {}", format.name(), schema.format.name());
            return Verdict::Invalid(Invalid::typed("WrongFormat", InvalidKind::Incompatible, message).under(id));
        }
        let prepared = match schema.check_readable(self.allows_ciphertext).and_then(|()| prepare(&schema)) {
            Ok(prepared) => prepared,
            Err(cause) => return Verdict::Unavailable(cause),
        };
        if self.known.len() == MAX_WRITERS {
            self.known.remove(0);
        }
        self.known.push(Writer { id, is_key: payload.is_key(), topic: payload.topic().into(), prepared });
        Verdict::Decoded(self.known.len() - 1)
    }

    pub fn prefetch(&mut self, payload: Payload<'_>) {
        if let (Some(registry), Some(id)) = (payload.registry(), SchemaId::of(payload))
            && self.last_prefetched.replace(id) != Some(id)
            && self.position(payload, id).is_none()
        {
            registry.prefetch(&query(payload, id));
        }
    }
}
