//! Topics that carry several types of event.

mod arm;
mod skipped;
mod tombstone;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use self::arm::Arm;
use self::skipped::Skipped;
use self::tombstone::{Kinship, kinship};
use crate::any::Compiled;
use crate::combine::nullable_method;
use crate::decoder::unwanted_null;
use crate::verdict::{clip, decoded};
use crate::writers::Writers;
use crate::{Decoder, Invalid, InvalidKind, Payload, SchemaId, Unavailable, Verdict};

/// Picks a decoder by the value of the last header of this name. A record without that header is a dead letter.
pub fn by_header<T>(name: impl Into<String>) -> ByType<T> {
    ByType::new(Selector::Header(name.into()))
}

/// Picks a decoder by the name that the registry gives the payload: that of its Avro record (for a union, of the
/// branch), its Protobuf message, or its JSON Schema's `title`.
pub fn by_record_name<T>() -> ByType<T> {
    // Whether ciphertext is wanted is for each type's own decoder to say.
    ByType::new(Selector::RecordName(Writers::default().allowing_ciphertext()))
}

/// See [`by_header`] and [`by_record_name`]. A type that no [`on`](Self::on) names is a dead letter by default.
pub struct ByType<T> {
    selector: Selector,
    arms: Vec<(String, Box<dyn Arm<T>>)>,
    unknown: Unknown,
    skipped: Skipped,
    tombstone: Option<Arc<dyn Fn() -> T + Send + Sync>>,
}

#[derive(Clone)]
enum Selector {
    Header(String),
    RecordName(Writers<Compiled>),
}

#[derive(Clone, Copy)]
enum Unknown {
    DeadLetter,
    Skip,
    Hold,
}

impl Unknown {
    fn judge<A, T>(self, name: &[u8], arms: &[(String, A)], skipped: &mut Skipped, payload: Payload<'_>) -> Verdict<T> {
        let listed = || format!("{:?}", arms.iter().map(|(known, _)| known).collect::<Vec<_>>());
        let found = String::from_utf8_lossy(name);
        let cause = || clip(format_args!("expected an event type among {}, found {found:?}", listed()));
        match self {
            Self::DeadLetter => Verdict::Invalid(invalid(cause(), payload)),
            Self::Hold => Verdict::Unavailable(Unavailable::new(cause() + "; upgrade the program, or skip the record")),
            Self::Skip => {
                skipped.note(payload.topic(), &found, &listed);
                Verdict::Skip
            }
        }
    }
}

/// Whose tombstone a record is, unless it is known to be that of a type that is not listed.
enum Owner {
    Arm(usize),
    Unknown,
}

impl<T> ByType<T> {
    fn new(selector: Selector) -> Self {
        Self { selector, arms: Vec::new(), unknown: Unknown::DeadLetter, skipped: Skipped::default(), tombstone: None }
    }

    /// Reads events of this type with `decoder`, and makes each a `T` with `wrap`, such as a variant of an enum.
    ///
    /// A record name with no dot in it matches that name in any namespace.
    pub fn on<D, F>(mut self, name: impl Into<String>, decoder: D, wrap: F) -> Self
    where
        D: Decoder,
        F: Fn(D::Value) -> T + Clone + Send + Sync + 'static,
    {
        self.arms.push((name.into(), Box::new((decoder, wrap))));
        self
    }

    /// Makes the value of a tombstone whose type cannot be known, so that the handler can tell it from any other.
    ///
    /// A tombstone's type is known from its header, or from the name of its key's schema: `db.orders.Key` goes with
    /// `db.orders.Envelope` or `db.orders.Value`, and `OrderKey` with `Order`.
    pub fn on_tombstone(self, make: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self { tombstone: Some(Arc::new(make)), ..self }
    }

    /// Settles events of other types unread, with one warning for each type.
    pub fn skip_unknown(self) -> Self {
        Self { unknown: Unknown::Skip, ..self }
    }

    /// Holds the partition at an event of another type, until the program is upgraded or an operator skips it.
    pub fn hold_unknown(self) -> Self {
        Self { unknown: Unknown::Hold, ..self }
    }

    nullable_method!();

    fn owner(&mut self, payload: Payload<'_>) -> Verdict<Owner> {
        let (name, kinships): (_, Vec<_>) = match &mut self.selector {
            Selector::Header(header) => {
                let Some(name) = payload.header(header) else { return Verdict::Decoded(Owner::Unknown) };
                let kinship = |known: &str| if known.as_bytes() == name { Kinship::Own } else { Kinship::Other };
                (name, self.arms.iter().map(|(known, _)| kinship(known)).collect())
            }
            Selector::RecordName(writers) => {
                // A small big-endian number begins as the id 0 would, which no registry gives out.
                let is_framed = SchemaId::of(payload.on_key()).is_some_and(|id| id.number() != Some(0));
                let key = match is_framed.then(|| type_name(writers, payload.on_key())) {
                    None | Some(Verdict::Invalid(_)) => return Verdict::Decoded(Owner::Unknown),
                    Some(verdict) => decoded!(verdict),
                };
                (key.as_bytes(), self.arms.iter().map(|(known, _)| kinship(key, known)).collect())
            }
        };
        match kinships.iter().position(|kinship| *kinship == Kinship::Own) {
            Some(index) => Verdict::Decoded(Owner::Arm(index)),
            None if kinships.contains(&Kinship::Unknown) => Verdict::Decoded(Owner::Unknown),
            None => self.unknown.judge(name, &self.arms, &mut self.skipped, payload),
        }
    }
}

fn type_name<'a>(writers: &'a mut Writers<Compiled>, payload: Payload<'a>) -> Verdict<&'a str> {
    let (frame, compiled) = decoded!(writers.open(payload, None, Compiled::of));
    Verdict::from(compiled.type_name(frame)).under(frame.id)
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn invalid(message: impl Into<Cow<'static, str>>, payload: Payload<'_>) -> Invalid {
    let invalid = Invalid::typed("UnknownEventType", InvalidKind::Incompatible, message);
    match SchemaId::of(payload) {
        Some(id) => invalid.under(id),
        None => invalid,
    }
}

impl<T: Send + 'static> Decoder for ByType<T> {
    type Value = T;

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        if payload.bytes().is_none() {
            return match (decoded!(self.owner(payload)), &self.tombstone) {
                (Owner::Arm(index), _) => self.arms[index].1.decode(payload),
                (_, Some(make)) => Verdict::Decoded(make()),
                (_, None) => Verdict::Invalid(unwanted_null()),
            };
        }
        if let (Selector::RecordName(_), Unknown::Skip) = (&self.selector, self.unknown)
            && let Err(wait) = self.skipped.compare(payload, self.arms.iter().map(|(name, _)| &**name))
        {
            return Verdict::Wait(wait);
        }
        let (name, short) = match &mut self.selector {
            Selector::Header(header) => match payload.header(header) {
                Some(name) => (name, name),
                None => {
                    return Verdict::Invalid(invalid(format!("expected the event's type in header {header}"), payload));
                }
            },
            Selector::RecordName(writers) => {
                let name = decoded!(type_name(writers, payload));
                (name.as_bytes(), short(name).as_bytes())
            }
        };
        let find = |wanted: &[u8]| self.arms.iter().position(|(known, _)| known.as_bytes() == wanted);
        match find(name).or_else(|| find(short)) {
            Some(index) => self.arms[index].1.decode(payload),
            None => self.unknown.judge(name, &self.arms, &mut self.skipped, payload),
        }
    }

    /// `None` is the tombstone of a listed type. Where other types are skipped, it takes proof of that.
    fn decode_null(&mut self, payload: Payload<'_>) -> Verdict<Option<T>> {
        match (decoded!(self.owner(payload)), &self.tombstone, self.unknown) {
            (Owner::Unknown, Some(make), _) => Verdict::Decoded(Some(make())),
            (Owner::Unknown, None, Unknown::Skip) => Verdict::Invalid(Invalid::typed(
                "NullPayload",
                InvalidKind::Incompatible,
                "nothing says whether this tombstone is of a listed type or a skipped one; add .on_tombstone(..)",
            )),
            _ => Verdict::Decoded(None),
        }
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        match &mut self.selector {
            Selector::RecordName(writers) => writers.prefetch(payload),
            Selector::Header(header) => {
                let name = payload.header(header);
                if let Some((_, arm)) = self.arms.iter_mut().find(|(known, _)| Some(known.as_bytes()) == name) {
                    arm.prefetch(payload);
                }
            }
        }
    }

    fn needs_registry(&self) -> bool {
        matches!(self.selector, Selector::RecordName(_)) || self.arms.iter().any(|(_, arm)| arm.needs_registry())
    }

    fn check(&self) -> Result<(), Unavailable> {
        if self.arms.is_empty() {
            return Err(Unavailable::new("by_header and by_record_name need at least one .on(..)"));
        }
        self.arms.iter().enumerate().try_for_each(|(index, (name, arm))| {
            if self.arms[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Unavailable::new(format_args!("the event type {name:?} has two .on(..); remove one")));
            }
            arm.check()
        })
    }
}

impl<T> Clone for ByType<T> {
    fn clone(&self) -> Self {
        let arms = self.arms.iter().map(|(name, arm)| (name.clone(), arm.boxed_clone())).collect();
        Self {
            selector: self.selector.clone(),
            arms,
            unknown: self.unknown,
            skipped: self.skipped.clone(),
            tombstone: self.tombstone.clone(),
        }
    }
}

impl<T> fmt::Debug for ByType<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.arms.iter().map(|(name, _)| name)).finish()
    }
}
