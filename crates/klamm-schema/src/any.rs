//! Payloads in whichever format the registry says, for tools that know no types.

use std::sync::Arc;

use crate::avro::{self, Plan};
use crate::framing::Frame;
use crate::registry::{Format, Schema};
use crate::verdict::decoded;
use crate::writers::Writers;
use crate::{Decoder, Invalid, Message, Payload, Registry, SchemaId, Unavailable, Value, Verdict};

#[cfg(feature = "json-schema")]
use crate::json::schema::Rules;
#[cfg(feature = "protobuf")]
use crate::protobuf::Messages;

/// A schema in any format that this build has.
#[derive(Clone)]
pub(crate) enum Compiled {
    Avro(Arc<Plan>),
    #[cfg(feature = "json-schema")]
    Json(Arc<Rules>),
    #[cfg(feature = "protobuf")]
    Protobuf(Arc<Messages>),
}

impl Compiled {
    pub fn of(schema: &Arc<Schema>) -> Result<Self, Unavailable> {
        match schema.format {
            Format::Avro => schema.compiled(Plan::of).map(Self::Avro),
            #[cfg(feature = "json-schema")]
            Format::Json => schema.compiled(Rules::of).map(Self::Json),
            #[cfg(feature = "protobuf")]
            Format::Protobuf => schema.compiled(Messages::of).map(Self::Protobuf),
            _ => Err(schema.unusable("this build reads no such format; see the features json-schema and protobuf")),
        }
    }

    /// Every name that [`type_name`](Self::type_name) may give.
    pub fn type_names(&self) -> Vec<&str> {
        match self {
            Self::Avro(plan) => plan.type_names(),
            #[cfg(feature = "json-schema")]
            Self::Json(rules) => vec![&rules.title],
            #[cfg(feature = "protobuf")]
            Self::Protobuf(messages) => messages.names(),
        }
    }

    pub fn type_name<'a>(&'a self, frame: Frame<'a>) -> Result<&'a str, Invalid> {
        match self {
            Self::Avro(plan) => plan.type_name(frame),
            #[cfg(feature = "json-schema")]
            Self::Json(rules) => Ok(&rules.title),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(messages) => messages.open(frame).map(|(message, _)| messages.name(message)),
        }
    }
}

/// Reads any registry-framed payload into a [`Value`], and writes a repaired one back. Encrypted fields are ciphertext.
pub fn any_format() -> AnyFormat {
    AnyFormat(Writers::default().allowing_ciphertext())
}

/// See [`any_format`].
#[derive(Clone)]
pub struct AnyFormat(Writers<(Compiled, Arc<Schema>)>);

fn prepare(schema: &Arc<Schema>) -> Result<(Compiled, Arc<Schema>), Unavailable> {
    Ok((Compiled::of(schema)?, schema.clone()))
}

impl Decoder for AnyFormat {
    type Value = Value;

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<Value> {
        let (frame, (compiled, _)) = decoded!(self.0.open(payload, None, prepare));
        match compiled {
            Compiled::Avro(plan) => plan.read(frame, false, &mut Default::default()),
            #[cfg(feature = "json-schema")]
            Compiled::Json(rules) => rules.show(frame),
            #[cfg(feature = "protobuf")]
            Compiled::Protobuf(messages) => messages.read_value(frame).map_err(|it| it.under(frame.id)).into(),
        }
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.0.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        true
    }
}

impl AnyFormat {
    /// Replaces `into` with `value`, in the schema and framing of `original`. A schema id header stays valid.
    ///
    /// Each part of `value` that prints as that part of `original` does is written with the bytes that it had.
    pub fn rewrite(&mut self, original: Payload<'_>, value: &Value, into: &mut Vec<u8>) -> Verdict<()> {
        self.encode(original, true, value, into)
    }

    fn encode(&mut self, original: Payload<'_>, has_body: bool, value: &Value, into: &mut Vec<u8>) -> Verdict<()> {
        let (frame, (compiled, schema)) = decoded!(self.0.open(original, None, prepare));
        decoded!(Verdict::from(schema.check_writable()));
        into.clear();
        if frame.header_tail.is_none() {
            frame.id.write(into);
        }
        let written = match compiled {
            Compiled::Avro(plan) => avro::patch(plan, has_body.then_some(frame), value, into),
            #[cfg(feature = "json-schema")]
            Compiled::Json(rules) => rules.rewrite(frame, value, into),
            #[cfg(feature = "protobuf")]
            Compiled::Protobuf(messages) => messages.rewrite(frame, value, into).into(),
        };
        written.under(frame.id)
    }

    /// Replaces `into` with `value`, prefixed with `id`. In Protobuf it is the schema's first message.
    pub fn write(
        &mut self,
        topic: &str,
        is_key: bool,
        registry: &Registry,
        id: SchemaId,
        value: &Value,
        into: &mut Vec<u8>,
    ) -> Verdict<()> {
        let mut prefix = Vec::new();
        id.write(&mut prefix);
        prefix.push(0);
        let message =
            Message { topic, key: Some(&prefix), value: Some(&prefix), headers: &(), registry: Some(registry) };
        let payload = Payload::new(&message);
        self.encode(if is_key { payload.on_key() } else { payload }, false, value, into)
    }
}
