//! Protobuf under Confluent's framing.

mod descriptor;
mod error;
mod files;
mod known;
mod messages;
mod pool;
mod read;
mod scalar;
mod text;
mod tokens;
mod walk;
mod wire;
mod write;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use prost::Name;

use self::error::invalid;
pub(crate) use self::messages::Messages;
use crate::combine::nullable_method;
use crate::framing::Frame;
use crate::registry::{Format, Schema};
use crate::target::{Prepared, Target, reader_methods, target_methods};
use crate::verdict::decoded;
use crate::writers::Writers;
use crate::{Decoder, Encoder, Invalid, InvalidKind, Output, Payload, Unavailable, Verdict};

/// Protobuf with its schema in the registry, to and from a prost message.
///
/// Protobuf often reads one message as another without complaint, so the message that each payload names is checked
/// against `T`'s own name. `prost_build::Config::enable_type_names` gives generated types theirs.
///
/// `T` must come from prost 0.14: this signature names its trait, so the `protobuf` feature is tied to that version.
pub fn protobuf<T: Name>() -> Protobuf<T> {
    Protobuf { name: T::full_name(), writers: Writers::default(), target: Target::default(), of: PhantomData }
}

/// See [`protobuf`].
pub struct Protobuf<T> {
    name: String,
    writers: Writers<Arc<Messages>>,
    target: Target<Place>,
    of: PhantomData<fn() -> T>,
}

/// Where the encoder's message stands in its schema.
#[derive(Clone)]
struct Place {
    messages: Arc<Messages>,
    number: usize,
}

impl Prepared for Place {
    fn after_id(&self) -> &[u8] {
        &self.messages.get(self.number).indexes
    }
}

impl<T> Protobuf<T> {
    reader_methods!();
    target_methods!(Format::Protobuf);
    nullable_method!();
}

impl<T> Clone for Protobuf<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), writers: self.writers.clone(), target: self.target.clone(), of: PhantomData }
    }
}

impl<T> fmt::Debug for Protobuf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "protobuf::<{}>()", self.name)
    }
}

fn read<T: Name + Default>(messages: &Messages, frame: Frame<'_>, expected: &str) -> Result<T, Invalid> {
    let (message, frame) = messages.open(frame)?;
    if messages.name(message) != expected {
        let cause = format_args!("expected message {expected}, found {}", messages.name(message));
        return Err(invalid(InvalidKind::Incompatible, cause));
    }
    if messages.needs_walk(frame.body.len()) {
        messages.walk(message, frame)?;
    }
    T::decode(frame.body).or_else(|error| {
        messages.walk(message, frame)?;
        Err(invalid(InvalidKind::Incompatible, error).at(frame.start))
    })
}

impl<T: Name + Default + 'static> Decoder for Protobuf<T> {
    type Value = T;

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        let (frame, messages) =
            decoded!(self.writers.open(payload, Some(Format::Protobuf), |it| it.compiled(Messages::of)));
        read(messages, frame, &self.name).map_err(|invalid| invalid.under(frame.id)).into()
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.writers.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        true
    }
}

impl<T: Name + 'static> Encoder<T> for Protobuf<T> {
    fn encode(&mut self, value: &T, out: &mut Output<'_>) -> Verdict<()> {
        let find = |schema: &Schema| {
            let messages = schema.compiled(Messages::of)?;
            let number = messages.find(&self.name);
            Ok(Place {
                number: number.ok_or_else(|| schema.unusable(&format!("it has no message {}", self.name)))?,
                messages,
            })
        };
        let (id, place) = decoded!(self.target.open(out, Format::Protobuf, |_| Some(self.name.clone()), find));
        let start = out.buffer().len();
        let encoded = value.encode(out.buffer()).map_err(|error| invalid(InvalidKind::Limit, error));
        // A type that has drifted from the registered schema must not write what its readers cannot read.
        let frame = Frame { id, body: &out.buffer()[start..], start, header_tail: None };
        let checked = encoded.and_then(|()| place.messages.walk(place.messages.get(place.number), frame));
        checked.map_err(|invalid| invalid.in_writing().under(id)).into()
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.target.check(|_| Some(self.name.clone()))
    }
}
