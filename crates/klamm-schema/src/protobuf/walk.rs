//! Checks Protobuf bytes against their writer's schema and the per-record limits, and builds nothing.
//!
//! prost has no limit on allocation, does not miss a `required` field, and knows no offsets.

use std::collections::{BTreeMap, BTreeSet};

use prost::encoding::WireType;

use super::descriptor::Type;
use super::error::invalid;
use super::pool::{Field, Kind, Message, Pool, Presence};
use super::wire::{broken, read_key, take};
use crate::limits::{Allowance, Exceeded, MAX_ALLOCATION, MAX_ITEMS};
use crate::{Invalid, InvalidKind};

/// Messages within a message. It is prost's limit, and that of Google's libraries.
pub(super) const MAX_NESTING: usize = 100;

/// What a field takes in a generated struct, about: a `String` or a `Vec`.
const FIELD_SIZE: usize = 24;

/// What each message of a schema takes in memory.
pub(super) struct Costs {
    sizes: BTreeMap<usize, usize>,
    largest: usize,
    has_required: bool,
}

/// A generated struct holds its singular messages in line, unless they lead back to it.
fn size(pool: &Pool, message: usize, sizes: &mut BTreeMap<usize, usize>, depth: usize) -> usize {
    if let Some(known) = sizes.get(&message) {
        return *known;
    }
    sizes.insert(message, FIELD_SIZE);
    let mut plain = FIELD_SIZE;
    let mut choices = BTreeMap::new();
    for field in pool.messages[message].fields.values() {
        let own = match field.kind {
            Kind::Message(inner) if !field.is_list() && depth < MAX_NESTING => size(pool, inner, sizes, depth + 1),
            _ => FIELD_SIZE,
        };
        match field.oneof {
            Some(choice) => {
                let largest = choices.entry(choice).or_insert(0);
                *largest = own.max(*largest);
            }
            None => plain += own,
        }
    }
    // No compiler lays out a larger struct: such a type has boxes.
    let total = (plain + choices.values().sum::<usize>()).min(1 << 16);
    sizes.insert(message, total);
    total
}

fn required(message: &Message) -> impl Iterator<Item = (&u32, &Field)> {
    message.fields.iter().filter(|(_, field)| field.presence == Presence::Required)
}

impl Costs {
    /// `reached` are the messages that a payload may hold.
    pub fn of(pool: &Pool, reached: &BTreeSet<usize>) -> Self {
        let mut sizes = BTreeMap::new();
        let largest = reached.iter().map(|message| size(pool, *message, &mut sizes, 0)).max().unwrap_or(FIELD_SIZE);
        let has_required = reached.iter().any(|message| required(&pool.messages[*message]).next().is_some());
        Self { sizes, largest, has_required }
    }

    /// Whether a payload of this length could pass prost and yet be invalid or past a limit.
    pub fn needs_walk(&self, length: usize) -> bool {
        self.has_required || length > MAX_ITEMS || length.saturating_mul(self.largest) > MAX_ALLOCATION
    }

    /// `body` begins at byte `start` of its payload.
    pub fn walk(&self, pool: &Pool, message: usize, body: &[u8], start: usize) -> Result<(), Invalid> {
        let origin = body.as_ptr().addr().wrapping_sub(start);
        let mut walk = Walk { pool, costs: self, left: Allowance::new(), origin };
        walk.left.allocate(body.len()).map_err(past)?;
        walk.message(Some(&pool.messages[message]), &mut { body }, None, 0)
    }
}

pub(super) fn past(limit: Exceeded) -> Invalid {
    invalid(InvalidKind::Limit, limit.message())
}

struct Walk<'a> {
    pool: &'a Pool,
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
        message: Option<&Message>,
        input: &mut &[u8],
        group: Option<u32>,
        depth: usize,
    ) -> Result<(), Invalid> {
        if depth > MAX_NESTING {
            return Err(past(Exceeded::Nesting));
        }
        let mut missing: Vec<_> = match message {
            Some(message) if self.costs.has_required => required(message).collect(),
            _ => Vec::new(),
        };
        let mut counts = BTreeMap::new();
        while !input.is_empty() || group.is_some() {
            let offset = self.offset(input);
            let (number, wire) = read_key(input).map_err(|error| error.at(offset))?;
            if wire == WireType::EndGroup && group == Some(number) {
                break;
            }
            let field = message.and_then(|message| message.fields.get(&number));
            missing.retain(|(required, _)| **required != number);
            let index = field
                .filter(|it| it.presence == Presence::Repeated)
                .map(|_| *counts.entry(number).and_modify(|index| *index += 1).or_insert(0usize));
            self.field(field, number, wire, input, depth).map_err(|error| {
                let name = field.map_or_else(|| format!("#{number}"), |field| field.name.clone());
                error.at(offset).within(index.map_or_else(|| name.clone(), |index| format!("{name}[{index}]")))
            })?;
        }
        match missing.first() {
            Some((_, field)) => Err(broken("expected this required field").at(self.offset(input)).within(&*field.name)),
            None => Ok(()),
        }
    }

    fn field(
        &mut self,
        field: Option<&Field>,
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
        if wire != field.wire {
            if !field.is_list() || wire != WireType::LengthDelimited || field.wire == WireType::StartGroup {
                let kind = self.pool.type_name(field.kind);
                return Err(broken(format_args!("expected wire type {:?} for {kind}, found {wire:?}", field.wire)));
            }
            return self.packed(field.wire, take(wire, input)?);
        }
        let Kind::Message(inner) = field.kind else {
            self.left.allocate(FIELD_SIZE).map_err(past)?;
            let content = take(wire, input)?;
            let is_valid = field.kind != Kind::Scalar(Type::String) || smoothutf8::verify(content);
            return if is_valid { Ok(()) } else { Err(broken("expected a string, found bytes that are not UTF-8")) };
        };
        self.left.allocate(*self.costs.sizes.get(&inner).unwrap_or(&FIELD_SIZE)).map_err(past)?;
        let inner = Some(&self.pool.messages[inner]);
        match wire {
            WireType::StartGroup => self.message(inner, input, Some(number), depth + 1),
            _ => self.message(inner, &mut take(wire, input)?, None, depth + 1),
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
