//! Avro under Confluent's framing.

mod branch;
mod de;
mod error;
mod parse;
mod plan;
mod reader;
mod resolve;
mod time;
mod write;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::plan::Node;
pub(crate) use self::plan::Plan;
use self::reader::Reader;
use self::resolve::ReaderSchema;
pub(crate) use self::write::write;
use crate::combine::nullable_method;
use crate::framing::Frame;
use crate::registry::{Format, Writers};
use crate::target::{Target, target_methods};
use crate::verdict::decoded;
use crate::{Decoder, Encoder, Invalid, Output, Payload, Unavailable, Value, Verdict};

/// The fields that a `duration` is read into, in the order of its bytes.
const DURATION_PARTS: [&str; 3] = ["months", "days", "millis"];

/// Avro with its schema in the registry, to and from `T` through serde. `T` may be [`Value`].
///
/// Each payload is read with the schema that it was written with. Fields then go to `T` by name, by serde's rules,
/// or by the Avro specification's once there is a [`reader_schema`](Avro::reader_schema).
pub fn avro<T>() -> Avro<T> {
    Avro {
        writers: Writers::default(),
        reader: None,
        allow_trailing: false,
        needs_names: false,
        target: Target::default(),
        of: PhantomData,
    }
}

/// See [`avro`].
pub struct Avro<T> {
    writers: Writers<Arc<Plan>>,
    reader: Option<Arc<ReaderSchema>>,
    allow_trailing: bool,
    /// The type has read a payload by name that it refused in turn, as a hand-written visitor may.
    needs_names: bool,
    target: Target<Arc<Plan>>,
    of: PhantomData<fn() -> T>,
}

impl<T> Avro<T> {
    /// Resolves each writer's schema against this one, given as JSON: its defaults, aliases, promotions and enum
    /// defaults apply. One that is not valid stops the start.
    pub fn reader_schema(mut self, schema: impl AsRef<str>) -> Self {
        self.reader = Some(Arc::new(ReaderSchema::new(schema.as_ref())));
        self.writers = Writers::default();
        self
    }

    /// Ignores bytes after the value. They are invalid otherwise, since they mostly mean a wrong schema id.
    pub fn allow_trailing_bytes(mut self) -> Self {
        self.allow_trailing = true;
        self
    }

    target_methods!(Format::Avro);
    nullable_method!();
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self { writers: self.writers.clone(), reader: self.reader.clone(), target: self.target.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "avro::<{}>()", std::any::type_name::<T>())
    }
}

impl<T: DeserializeOwned + Send + 'static> Decoder for Avro<T> {
    type Value = T;

    #[inline(always)]
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        let (frame, plan) = decoded!(self.writers.open(payload, Some(Format::Avro), |schema| match &self.reader {
            Some(reader) => reader.plan_for(schema),
            None => schema.compiled(Plan::of),
        }));
        plan.read(frame, self.allow_trailing, &mut self.needs_names)
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.writers.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.reader.as_ref().map_or(Ok(()), |reader| reader.check().map(drop))
    }
}

impl<T: Serialize + 'static> Encoder<T> for Avro<T> {
    fn encode(&mut self, value: &T, out: &mut Output<'_>) -> Verdict<()> {
        let (id, plan) = decoded!(self.target.open(out, Format::Avro, parse::root_name, |it| it.compiled(Plan::of)));
        // serde cannot carry the names of a Value's records, which pick the branches of unions.
        let written = match (value as &dyn Any).downcast_ref::<Value>() {
            Some(value) => write(plan, value, out.buffer()),
            None => Value::from_serde(value).and_then(|value| write(plan, &value, out.buffer())),
        };
        written.map_err(|invalid| invalid.under(id)).into()
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.target.check(parse::root_name)
    }
}

impl Plan {
    /// The full name of the type at the root of this payload. For a union it is that of the branch.
    pub(crate) fn type_name<'a>(&'a self, frame: Frame<'a>) -> Result<&'a str, Invalid> {
        let Node::Union(branches) = &self.root else { return Ok(self.root.name(&self.records)) };
        let branch = Reader::new(frame.body, frame.start, &self.records).branch(branches);
        Ok(branch.map_err(|error| error.0)?.name(&self.records))
    }
}
