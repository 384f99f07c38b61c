//! JSON under Confluent's framing, validated against its registered JSON Schema.

mod decimals;
mod flatten;
mod pattern;
mod quick;
mod rules;
mod sources;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::rules::Rules;
use self::rules::title;
use super::fields::Sampler;
use crate::combine::nullable_method;
use crate::registry::Format;
use crate::target::{Target, reader_methods, target_methods};
use crate::verdict::decoded;
use crate::writers::Writers;
use crate::{Decoder, Encoder, Output, Payload, Unavailable, Verdict};

/// JSON with its JSON Schema in the registry, to and from `T` through serde. Both ways, it is validated.
///
/// A schema's `$schema` picks the draft, and the default is draft 7. A `$ref` resolves only to the schema itself and
/// to its registered references. `format` is not asserted.
pub fn json_schema<T>() -> JsonSchema<T> {
    JsonSchema {
        writers: Writers::default(),
        validates: true,
        sampler: Sampler::default(),
        target: Target::default(),
        of: PhantomData,
    }
}

/// See [`json_schema`].
pub struct JsonSchema<T> {
    writers: Writers<Arc<Rules>>,
    validates: bool,
    sampler: Sampler,
    target: Target<Arc<Rules>>,
    of: PhantomData<fn() -> T>,
}

impl<T> JsonSchema<T> {
    /// Reads payloads that break their own schema, as Java's deserializer does by default. An encoder still validates.
    pub fn without_validation(self) -> Self {
        Self { validates: false, ..self }
    }

    reader_methods!();
    target_methods!(Format::Json);
    nullable_method!();
}

impl<T> Clone for JsonSchema<T> {
    fn clone(&self) -> Self {
        Self { writers: self.writers.clone(), sampler: self.sampler.clone(), target: self.target.clone(), ..*self }
    }
}

impl<T> fmt::Debug for JsonSchema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "json_schema::<{}>()", std::any::type_name::<T>())
    }
}

impl<T: DeserializeOwned + Send + 'static> Decoder for JsonSchema<T> {
    type Value = T;

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        let (frame, rules) = decoded!(self.writers.open(payload, Some(Format::Json), |it| it.compiled(Rules::of)));
        rules.read(frame, self.validates, self.sampler.next())
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.writers.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        true
    }
}

impl<T: Serialize + 'static> Encoder<T> for JsonSchema<T> {
    fn encode(&mut self, value: &T, out: &mut Output<'_>) -> Verdict<()> {
        let (id, rules) = decoded!(self.target.open(out, Format::Json, title, |it| it.compiled(Rules::of)));
        rules.write(value, out.buffer()).under(id)
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.target.check(title)
    }
}
