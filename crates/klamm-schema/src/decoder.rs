//! The [`Decoder`] trait, and what a decoder is shown.

use std::fmt;

use crate::{Invalid, InvalidKind, Nullable, Registry, Unavailable, Verdict};

/// Turns payloads into typed values, and decides which records are bad.
///
/// Each partition has a clone of its own, so a cache in `self` needs no lock. A payload may be shown more than once.
pub trait Decoder: Clone + Send + Sync + 'static {
    /// What a good payload becomes.
    type Value: Send + 'static;

    /// Judges one payload. It must not block: answer [`Verdict::Wait`] instead.
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<Self::Value>;

    /// While one record waits, this is shown the payloads behind it, so that their lookups can start together.
    fn prefetch(&mut self, _payload: Payload<'_>) {}

    /// Whether a start without a schema registry must be refused.
    fn needs_registry(&self) -> bool {
        false
    }

    /// Finds a mistake in its own settings, so that the start can be refused.
    fn check(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    /// What [`nullable`](Self::nullable) makes of a null payload.
    #[doc(hidden)]
    #[inline]
    fn decode_null(&mut self, _payload: Payload<'_>) -> Verdict<Option<Self::Value>> {
        Verdict::Decoded(None)
    }

    /// Takes a null payload (a tombstone) as `None`.
    fn nullable(self) -> Nullable<Self> {
        Nullable::new(self)
    }
}

/// A record's headers, however the Kafka client keeps them.
#[doc(hidden)]
pub trait HeaderSource {
    /// The value of the last header of this name.
    fn last(&self, name: &str) -> Option<Option<&[u8]>>;
    /// Every name and value, in order.
    fn all(&self) -> Vec<(&[u8], Option<&[u8]>)>;
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> HeaderSource for Vec<(N, Option<V>)> {
    fn last(&self, name: &str) -> Option<Option<&[u8]>> {
        let (_, value) = self.iter().rfind(|(known, _)| known.as_ref() == name.as_bytes())?;
        Some(value.as_ref().map(V::as_ref))
    }

    fn all(&self) -> Vec<(&[u8], Option<&[u8]>)> {
        self.iter().map(|(name, value)| (name.as_ref(), value.as_ref().map(V::as_ref))).collect()
    }
}

/// No headers.
impl HeaderSource for () {
    fn last(&self, _: &str) -> Option<Option<&[u8]>> {
        None
    }

    fn all(&self) -> Vec<(&[u8], Option<&[u8]>)> {
        Vec::new()
    }
}

/// A record, and the registry that knows its schemas.
#[doc(hidden)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a dyn HeaderSource,
    pub registry: Option<&'a Registry>,
}

/// The key or the value of a record, undecoded, with what surrounds it.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    message: &'a Message<'a>,
    is_key: bool,
}

impl<'a> Payload<'a> {
    /// The value of `message`.
    #[doc(hidden)]
    #[inline]
    pub fn new(message: &'a Message<'a>) -> Self {
        Self { message, is_key: false }
    }

    /// The key of the same record.
    #[doc(hidden)]
    #[inline]
    pub fn on_key(self) -> Self {
        Self { is_key: true, ..self }
    }

    /// The topic that the record was first written to.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.message.topic
    }

    /// The bytes to decode. `None` is null, which is not the same as empty.
    #[inline]
    pub fn bytes(&self) -> Option<&'a [u8]> {
        if self.is_key { self.message.key } else { self.message.value }
    }

    /// Whether [`bytes`](Self::bytes) is the record's key.
    #[inline]
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// The value of the last header of this name, unless that is null.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.message.headers.last(name).flatten()
    }

    /// Every header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        self.message.headers.all().into_iter()
    }

    #[inline]
    pub(crate) fn registry(&self) -> Option<&'a Registry> {
        self.message.registry
    }

    /// The bytes, for a decoder that has no value for null.
    #[inline]
    pub(crate) fn required(&self) -> Result<&'a [u8], Invalid> {
        self.bytes().ok_or_else(unwanted_null)
    }
}

#[cold]
pub(crate) fn unwanted_null() -> Invalid {
    let advice = "the payload is null (a tombstone); add .nullable() to the decoder to take it as None";
    Invalid::typed("NullPayload", InvalidKind::Incompatible, advice)
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Payload");
        shown.field("topic", &self.topic()).field("is_key", &self.is_key);
        shown.field("length", &self.bytes().map(<[u8]>::len)).finish()
    }
}
