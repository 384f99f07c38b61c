//! Avro under Confluent's framing.

mod branch;
mod de;
mod error;
mod logical;
mod parse;
mod patch;
mod plan;
mod planner;
mod reader;
mod resolve;
mod root;
mod time;
mod twins;
mod units;
mod write;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::patch::patch;
use self::plan::Node;
pub(crate) use self::plan::Plan;
use self::planner::{Planner, Plans};
use self::reader::Reader;
use self::write::{Mode, Writer};
use crate::asker::Asker;
use crate::combine::nullable_method;
use crate::framing::Frame;
use crate::registry::Format;
use crate::target::{Target, reader_methods, target_methods};
use crate::verdict::decoded;
use crate::writers::Writers;
use crate::{Decoder, Encoder, Invalid, Output, Payload, Unavailable, Value, Verdict};

/// Avro with its schema in the registry, to and from `T` through serde. `T` may be [`Value`].
///
/// Each payload is read with the schema that it was written with. Fields then go to `T` by name, by serde's rules,
/// or by the Avro specification's once there is a [`reader_schema`](Avro::reader_schema).
pub fn avro<T>() -> Avro<T> {
    Avro {
        writers: Writers::default(),
        planner: Arc::new(Planner::new(None, false)),
        asker: Asker::default(),
        reader_schema: None,
        has_length: false,
        allow_trailing: false,
        needs_names: false,
        target: Target::default(),
        of: PhantomData,
    }
}

/// See [`avro`].
pub struct Avro<T> {
    writers: Writers<Arc<Plans>>,
    planner: Arc<Planner>,
    /// For the other versions of a subject.
    asker: Asker,
    reader_schema: Option<Arc<str>>,
    has_length: bool,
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
        self.reader_schema = Some(schema.as_ref().into());
        self.replanned()
    }

    /// Reads and writes a schema that is just `bytes`, or a decimal of them, with a length in front. Avro's
    /// specification and older Python serializers have one there, and Confluent's Java serializer has none.
    pub fn length_prefixed(self) -> Self {
        Self { has_length: true, ..self }.replanned()
    }

    fn replanned(mut self) -> Self {
        self.planner = Arc::new(Planner::new(self.reader_schema.as_deref(), self.has_length));
        self.writers.clear();
        self
    }

    /// Ignores bytes after the value. They are invalid otherwise, since they mostly mean a wrong schema id.
    pub fn allow_trailing_bytes(mut self) -> Self {
        self.allow_trailing = true;
        self
    }

    reader_methods!();
    target_methods!(Format::Avro);
    nullable_method!();
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self {
            writers: self.writers.clone(),
            planner: self.planner.clone(),
            asker: self.asker.clone(),
            reader_schema: self.reader_schema.clone(),
            target: self.target.clone(),
            ..*self
        }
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
        let (frame, plans) = decoded!(self.writers.open(payload, Some(Format::Avro), |it| self.planner.plans_for(it)));
        let plan = plans.current();
        plan.read_or(frame, self.allow_trailing, &mut self.needs_names, |invalid| {
            if !plans.is_provisional(plan) {
                return Verdict::Invalid(invalid);
            }
            read_with_units(&self.planner, &mut self.asker, plans, payload, self.allow_trailing)
        })
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.writers.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.planner.reader().map(drop)
    }
}

/// Settles the units of the writer's times, and reads again.
#[cold]
#[inline(never)]
fn read_with_units<T: DeserializeOwned>(
    planner: &Planner,
    asker: &mut Asker,
    plans: &Plans,
    payload: Payload<'_>,
    allow_trailing: bool,
) -> Verdict<T> {
    let versions = decoded!(asker.versions(payload));
    let plan = decoded!(Verdict::from(planner.check_units(plans, &versions)));
    Verdict::from(Frame::read(payload)).and_then(|frame| plan.read(frame, allow_trailing, &mut false))
}

impl<T: Serialize + 'static> Encoder<T> for Avro<T> {
    fn encode(&mut self, value: &T, out: &mut Output<'_>) -> Verdict<()> {
        let (id, plan) = decoded!(self.target.open(out, Format::Avro, parse::root_name, |it| it.compiled(Plan::of)));
        let mut write = |value: &Value, mode| {
            let mut writer = Writer::new(&plan.records, out.buffer(), mode);
            let written = match plan.root {
                Node::Rest(meaning) if self.has_length => writer.value(&Node::Bytes(meaning), value),
                _ => writer.value(&plan.root, value),
            };
            written.map_err(|error| error.0)
        };
        let written = match (value as &dyn Any).downcast_ref::<Value>() {
            Some(value) => write(value, Mode::Exact),
            None => Value::from_serde(value).and_then(|value| write(&value, Mode::Typed)),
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
    /// The full names of the types that a payload may have at its root.
    pub(crate) fn type_names(&self) -> Vec<&str> {
        let roots = if let Node::Union(branches) = &self.root { branches } else { std::slice::from_ref(&self.root) };
        roots.iter().map(|root| root.name(&self.records)).collect()
    }

    /// The full name of the type at the root of this payload. For a union it is that of the branch.
    pub(crate) fn type_name<'a>(&'a self, frame: Frame<'a>) -> Result<&'a str, Invalid> {
        let Node::Union(branches) = &self.root else { return Ok(self.root.name(&self.records)) };
        let branch = Reader::new(frame.body, frame.start, &self.records).branch(branches);
        Ok(branch.map_err(|error| error.0)?.name(&self.records))
    }
}
