//! Decoders and encoders that wrap others.

use crate::verdict::decoded;
use crate::{Decoder, Encoder, Nullable, Output, Payload, Unavailable, Verdict};

/// Gives a codec `.nullable()` without an import, and also where it only encodes.
macro_rules! nullable_method {
    () => {
        /// Takes a null payload (a tombstone) as `None`, and writes `None` as one.
        pub fn nullable(self) -> $crate::Nullable<Self> {
            $crate::Nullable::new(self)
        }
    };
}
pub(crate) use nullable_method;

impl<D: Decoder> Decoder for Nullable<D> {
    type Value = Option<D::Value>;

    #[inline]
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<Self::Value> {
        if payload.bytes().is_none() { self.0.decode_null(payload) } else { self.0.decode(payload).map(Some) }
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        if payload.bytes().is_some() {
            self.0.prefetch(payload);
        }
    }

    fn needs_registry(&self) -> bool {
        self.0.needs_registry()
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.0.check()
    }
}

impl<T, E: Encoder<T>> Encoder<Option<T>> for Nullable<E> {
    fn encode(&mut self, value: &Option<T>, out: &mut Output<'_>) -> Verdict<()> {
        let Some(value) = value else {
            out.set_null();
            return Verdict::Decoded(());
        };
        self.0.encode(value, out)
    }

    fn needs_registry(&self) -> bool {
        self.0.needs_registry()
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.0.check()
    }
}

/// Decodes, or encodes, both the key and the value, as a pair. A record is bad if either is.
pub fn keyed<K, V>(key: K, value: V) -> Keyed<K, V> {
    Keyed { key, value }
}

/// See [`keyed`].
#[derive(Clone, Debug)]
pub struct Keyed<K, V> {
    key: K,
    value: V,
}

impl<K: Decoder, V: Decoder> Decoder for Keyed<K, V> {
    type Value = (K::Value, V::Value);

    #[inline]
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<Self::Value> {
        let key = match self.key.decode(payload.on_key()) {
            Verdict::Invalid(invalid) => return Verdict::Invalid(invalid.in_key()),
            Verdict::Wait(wait) => {
                self.value.prefetch(payload);
                return Verdict::Wait(wait);
            }
            other => decoded!(other),
        };
        self.value.decode(payload).map(|value| (key, value))
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.key.prefetch(payload.on_key());
        self.value.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        self.key.needs_registry() || self.value.needs_registry()
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.key.check().and(self.value.check())
    }
}

impl<A, B, K: Encoder<A>, V: Encoder<B>> Encoder<(A, B)> for Keyed<K, V> {
    fn encode(&mut self, (key, value): &(A, B), out: &mut Output<'_>) -> Verdict<()> {
        match self.key.encode(key, &mut out.on_key()) {
            Verdict::Invalid(invalid) => Verdict::Invalid(invalid.in_key()),
            other => other.and_then(|()| self.value.encode(value, out)),
        }
    }

    fn needs_registry(&self) -> bool {
        self.key.needs_registry() || self.value.needs_registry()
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.key.check().and(self.value.check())
    }
}
