//! Checks Protobuf bytes against their writer's schema and the per-record limits, and builds nothing.
//!
//! prost has no limit on allocation, does not miss a `required` field, and knows no offsets.

use std::collections::BTreeMap;

use prost::encoding::WireType;
use prost_reflect::{Cardinality, DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};

use super::invalid;
use crate::limits::{Allowance, Exceeded, MAX_ALLOCATION, MAX_ITEMS};
use crate::{Invalid, InvalidKind};

/// Messages within a message. It is prost's limit, and that of Google's libraries.
const MAX_NESTING: usize = 100;

/// What a field takes in a generated struct, about: a `String` or a `Vec`.
const FIELD_SIZE: usize = 24;

/// What each message of a schema takes in memory.
pub(super) struct Costs {
    sizes: BTreeMap<String, usize>,
    largest: usize,
    has_required: bool,
}

pub(super) fn read_varint(input: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(input).ok()
}

fn is_required(field: &FieldDescriptor) -> bool {
    field.cardinality() == Cardinality::Required
}

/// A generated struct holds its singular messages in line, unless they lead back to it.
fn size(message: &MessageDescriptor, sizes: &mut BTreeMap<String, usize>, depth: usize) -> usize {
    if let Some(known) = sizes.get(message.full_name()) {
        return *known;
    }
    sizes.insert(message.full_name().to_owned(), FIELD_SIZE);
    let (mut plain, mut choices) = (FIELD_SIZE, BTreeMap::new());
    for field in message.fields() {
        let own = match field.kind() {
            Kind::Message(inner) if field.cardinality() != Cardinality::Repeated && depth < MAX_NESTING => {
                size(&inner, sizes, depth + 1)
            }
            _ => FIELD_SIZE,
        };
        match field.containing_oneof() {
            Some(choice) => {
                let largest = choices.entry(choice.name().to_owned()).or_insert(0);
                *largest = own.max(*largest);
            }
            None => plain += own,
        }
    }
    // No compiler lays out a larger struct: such a type has boxes.
    let total = (plain + choices.values().sum::<usize>()).min(1 << 16);
    sizes.insert(message.full_name().to_owned(), total);
    total
}

impl Costs {
    pub fn of(pool: &DescriptorPool) -> Self {
        let mut sizes = BTreeMap::new();
        // Options import descriptor.proto, whose messages are not in payloads.
        let messages =
            || pool.all_messages().filter(|it| it.parent_file().name() != "google/protobuf/descriptor.proto");
        let largest = messages().map(|message| size(&message, &mut sizes, 0)).max().unwrap_or(FIELD_SIZE);
        Self { sizes, largest, has_required: messages().any(|message| message.fields().any(|it| is_required(&it))) }
    }

    /// Whether a payload of this length could pass prost and yet be invalid or past a limit.
    pub fn needs_walk(&self, length: usize) -> bool {
        self.has_required || length > MAX_ITEMS || length.saturating_mul(self.largest) > MAX_ALLOCATION
    }

    /// `body` begins at byte `start` of its payload.
    pub fn walk(&self, message: &MessageDescriptor, body: &[u8], start: usize) -> Result<(), Invalid> {
        let mut walk = Walk { costs: self, left: Allowance::new(), origin: body.as_ptr().addr().wrapping_sub(start) };
        walk.left.allocate(body.len()).map_err(past)?;
        walk.message(Some(message), &mut { body }, None, 0)
    }
}

fn past(limit: Exceeded) -> Invalid {
    invalid(InvalidKind::Limit, limit.message())
}

fn broken(message: impl std::fmt::Display) -> Invalid {
    invalid(InvalidKind::Undecodable, message)
}

struct Walk<'a> {
    costs: &'a Costs,
    left: Allowance,
    /// The address of the payload's first byte.
    origin: usize,
}

impl Walk<'_> {
    fn offset(&self, rest: &[u8]) -> usize {
        rest.as_ptr().addr().wrapping_sub(self.origin)
    }

    /// Reads fields to the end of `input`, or of `group`. With no `message`, all of them are unknown.
    fn message(
        &mut self,
        message: Option<&MessageDescriptor>,
        input: &mut &[u8],
        group: Option<u32>,
        depth: usize,
    ) -> Result<(), Invalid> {
        if depth > MAX_NESTING {
            return Err(past(Exceeded::Nesting));
        }
        let mut missing: Vec<_> = match message {
            Some(message) if self.costs.has_required => message.fields().filter(is_required).collect(),
            _ => Vec::new(),
        };
        let mut counts = BTreeMap::new();
        while !input.is_empty() || group.is_some() {
            let offset = self.offset(input);
            let key = prost::encoding::decode_key(input);
            let (number, wire) = key.map_err(|_| broken("expected a field's number and wire type").at(offset))?;
            if wire == WireType::EndGroup && group == Some(number) {
                break;
            }
            let field = message.and_then(|message| message.get_field(number));
            missing.retain(|required| required.number() != number);
            let index = field
                .as_ref()
                .filter(|it| it.is_list() && !it.is_packed())
                .map(|_| *counts.entry(number).and_modify(|index| *index += 1).or_insert(0usize));
            self.field(field.as_ref(), number, wire, input, depth).map_err(|error| {
                let name = field.map_or_else(|| format!("#{number}"), |field| field.name().to_owned());
                error.at(offset).within(index.map_or_else(|| name.clone(), |index| format!("{name}[{index}]")))
            })?;
        }
        match missing.first() {
            Some(field) => Err(broken("expected this required field").at(self.offset(input)).within(field.name())),
            None => Ok(()),
        }
    }

    fn field(
        &mut self,
        field: Option<&FieldDescriptor>,
        number: u32,
        wire: WireType,
        input: &mut &[u8],
        depth: usize,
    ) -> Result<(), Invalid> {
        self.left.count(1).map_err(past)?;
        let Some(field) = field else {
            return match wire {
                WireType::StartGroup => self.message(None, input, Some(number), depth + 1),
                _ => take(wire, input).map(drop),
            };
        };
        let kind = field.kind();
        let expected = if field.is_group() { WireType::StartGroup } else { kind.wire_type() };
        if wire != expected {
            if !field.is_list() || wire != WireType::LengthDelimited || field.is_group() {
                return Err(broken(format_args!("expected wire type {expected:?} for {kind:?}, found {wire:?}")));
            }
            return self.packed(expected, take(wire, input)?);
        }
        let size = kind.as_message().and_then(|inner| self.costs.sizes.get(inner.full_name()));
        self.left.allocate(*size.unwrap_or(&FIELD_SIZE)).map_err(past)?;
        match &kind {
            Kind::Message(inner) if field.is_group() => self.message(Some(inner), input, Some(number), depth + 1),
            Kind::Message(inner) => self.message(Some(inner), &mut take(wire, input)?, None, depth + 1),
            Kind::String if smoothutf8::verify(take(wire, input)?) => Ok(()),
            Kind::String => Err(broken("expected a string, found bytes that are not UTF-8")),
            _ => take(wire, input).map(drop),
        }
    }

    fn packed(&mut self, wire: WireType, mut items: &[u8]) -> Result<(), Invalid> {
        while !items.is_empty() {
            self.left.count(1).and_then(|()| self.left.allocate(size_of::<u64>())).map_err(past)?;
            take(wire, &mut items)?;
        }
        Ok(())
    }
}

/// Passes one value, and gives its bytes unless it is a varint.
fn take<'a>(wire: WireType, input: &mut &'a [u8]) -> Result<&'a [u8], Invalid> {
    let mut varint = || read_varint(input).ok_or_else(|| broken("expected a varint, found a cut-off or overlong one"));
    let length = match wire {
        WireType::Varint => varint().map(|_| 0)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => usize::try_from(varint()?).unwrap_or(usize::MAX),
        WireType::StartGroup | WireType::EndGroup => return Err(broken("expected a value, found the end of a group")),
    };
    let left = input.len();
    input.split_off(..length).ok_or_else(|| broken(format_args!("expected {length} bytes, found {left}")))
}
