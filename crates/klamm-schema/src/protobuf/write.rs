//! Writes a [`Value`] as a message. What an edit has left alone keeps the bytes that it had, and their order.

use std::collections::{BTreeMap, BTreeSet};

use prost::encoding::WireType;

use super::descriptor::Type;
use super::error::invalid;
use super::known::{ANY, expand, has_short_form, shorten};
use super::pool::{Field, Kind, Message, Pool, Presence};
use super::read::{Reader, TYPE, UNKNOWN, by_number, held_type};
use super::scalar;
use super::walk::{Costs, MAX_NESTING, past};
use super::wire::{Item, items, merged, occurrence, unpack};
use crate::limits::Exceeded;
use crate::value::align;
use crate::verdict::clip;
use crate::{Invalid, InvalidKind, Value};

type Written = Result<Vec<u8>, Invalid>;

#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub pool: &'a Pool,
    pub costs: &'a Costs,
    pub depth: usize,
}

fn misfit(expected: impl std::fmt::Display, found: &Value) -> Invalid {
    invalid(InvalidKind::Incompatible, format_args!("expected {expected}, found {}", found.kind()))
}

impl Writer<'_> {
    fn reader(&self) -> Reader<'_> {
        Reader::new(self.pool, self.costs)
    }

    /// `old` has been walked, or is empty.
    pub fn message(self, index: usize, old: &[u8], new: &Value) -> Written {
        if self.depth > MAX_NESTING {
            return Err(past(Exceeded::Nesting));
        }
        let inner = Self { depth: self.depth + 1, ..self };
        let message = &self.pool.messages[index];
        let before = self.reader().fields(index, old)?;
        let was_in_full = !old.is_empty() && new.entries().is_some() && shorten(&message.name, &before).is_none();
        let before = Value::Map(before);
        let expanded = match new.get(TYPE) {
            Some(url) if message.name == ANY => Some(inner.any(&before, url, new)?),
            _ if was_in_full => None,
            _ => expand(&message.name, new),
        };
        inner.fields(message, old, &before, expanded.as_ref().unwrap_or(new))
    }

    /// The fields of an `Any`, from its short form.
    fn any(self, before: &Value, url: &Value, new: &Value) -> Result<Value, Invalid> {
        let index = held_type(self.pool, url).ok_or_else(|| misfit("a type of the schema", url).within(TYPE))?;
        let old = before.get("value").filter(|_| before.get("type_url") == Some(url));
        let old = old.and_then(|value| scalar::write(Type::Bytes, value));
        let old = old.filter(|bytes| self.costs.walk(self.pool, index, bytes, 0).is_ok()).unwrap_or_default();
        let rest =
            Value::Map(new.entries().unwrap_or_default().iter().filter(|(name, _)| name != TYPE).cloned().collect());
        let short = new.get("value").filter(|_| has_short_form(&self.pool.messages[index].name));
        let bytes = self.message(index, &old, short.unwrap_or(&rest))?;
        Ok(Value::Map(vec![
            ("type_url".to_owned(), url.clone()),
            ("value".to_owned(), scalar::read(Type::Bytes, &bytes)),
        ]))
    }

    /// The value of each field that `new` sets.
    fn given<'v>(self, message: &Message, new: &'v Value) -> Result<BTreeMap<u32, &'v Value>, Invalid> {
        let refuse = |what: &str, name: &str| {
            invalid(InvalidKind::Incompatible, format_args!("expected {what} of {}", message.name)).within(clip(name))
        };
        let mut given = BTreeMap::new();
        let mut oneofs = BTreeSet::new();
        for (name, value) in
            new.entries().ok_or_else(|| misfit(&message.name, new))?.iter().filter(|it| it.0 != UNKNOWN)
        {
            let by_name = message.fields.iter().find(|(_, field)| field.name == *name);
            let found = by_name.or_else(|| message.fields.iter().find(|(_, field)| field.json_name == *name));
            let (number, field) = found.ok_or_else(|| refuse("only fields", name))?;
            let holds_null =
                || matches!(&*self.pool.type_name(field.kind), "google.protobuf.Value" | "google.protobuf.NullValue");
            if *value == Value::Null && (field.is_list() || !holds_null()) {
                continue;
            }
            if given.insert(*number, value).is_some() || field.oneof.is_some_and(|oneof| !oneofs.insert(oneof)) {
                return Err(refuse("one value for each field and each oneof", name));
            }
        }
        Ok(given)
    }

    fn fields(self, message: &Message, old: &[u8], before: &Value, new: &Value) -> Written {
        let given = self.given(message, new)?;
        let shown = before.members();
        let is_same = |number: &u32, field: &Field| match (shown.get(&*field.name), given.get(number)) {
            (Some(old), Some(new)) => old.looks_like(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        let changed: BTreeMap<_, _> = message.fields.iter().filter(|(number, field)| !is_same(number, field)).collect();
        // A member that lost to a changed one must not come to count.
        let oneofs: BTreeSet<_> = changed.values().filter_map(|field| field.oneof).collect();
        let is_rewritten = |number: &u32, field: &Field| {
            changed.contains_key(number) || field.oneof.is_some_and(|oneof| oneofs.contains(&oneof))
        };
        let items = items(old)?;
        let found = by_number(&message.fields, &items);
        let mut fresh = BTreeMap::<u32, std::vec::IntoIter<_>>::new();
        for (number, field) in changed.iter().filter(|(number, _)| given.contains_key(number)) {
            let olds = found.get(number).map_or(&[][..], Vec::as_slice);
            let written = self.field(**number, field, olds, shown.get(&*field.name).copied(), given[number]);
            fresh.insert(**number, written.map_err(|error| error.within(&*field.name))?.into_iter());
        }
        let unknown = new.get(UNKNOWN).filter(|unknown| before.get(UNKNOWN) != Some(unknown));

        // Each occurrence takes the place of an old one, and the last place takes all that are left.
        let last: BTreeMap<_, _> = items.iter().enumerate().map(|(place, item)| (item.number, place)).collect();
        let mut out = Vec::new();
        for (place, item) in items.iter().enumerate() {
            match message.fields.get(&item.number) {
                Some(field) if is_rewritten(&item.number, field) => {
                    let count = if last[&item.number] == place { usize::MAX } else { 1 };
                    out.extend(fresh.get_mut(&item.number).into_iter().flat_map(|it| it.take(count)).flatten());
                }
                None if unknown.is_some() => {}
                _ => {
                    let earlier = fresh.extract_if(..item.number, |number, _| !last.contains_key(number));
                    out.extend(earlier.flat_map(|(_, occurrences)| occurrences).flatten());
                    out.extend(item.whole);
                }
            }
        }
        out.extend(fresh.into_values().flatten().flatten());
        if let Some(unknown) = unknown.filter(|unknown| **unknown != Value::Null) {
            out.extend(scalar::write(Type::Bytes, unknown).ok_or_else(|| misfit("base64", unknown).within(UNKNOWN))?);
        }
        Ok(out)
    }

    /// Each occurrence of the field, with its key.
    fn field(
        self,
        number: u32,
        field: &Field,
        olds: &[Item<'_>],
        shown: Option<&Value>,
        new: &Value,
    ) -> Result<Vec<Vec<u8>>, Invalid> {
        let values = match self.pool.entry(field) {
            Some(entry) => self.map(entry, olds, new)?,
            None if field.is_list() => self.list(field, olds, shown, new)?,
            None => vec![self.value(field.kind, &merged(olds), new)?],
        };
        if olds.first().map_or(field.presence == Presence::Packed, |old| old.wire != field.wire) && !values.is_empty() {
            return Ok(vec![occurrence(number, WireType::LengthDelimited, &values.concat())]);
        }
        let is_default = |content: &[u8]| match field.wire {
            WireType::LengthDelimited => content.is_empty(),
            _ => content.iter().all(|byte| *byte == 0),
        };
        let written = values.iter().filter(|content| field.presence != Presence::Implicit || !is_default(content));
        Ok(written.map(|content| occurrence(number, field.wire, content)).collect())
    }

    fn list(
        self,
        field: &Field,
        olds: &[Item<'_>],
        shown: Option<&Value>,
        new: &Value,
    ) -> Result<Vec<Vec<u8>>, Invalid> {
        let Value::Array(values) = new.plain() else { return Err(misfit("an array", new)) };
        let shown = if let Some(Value::Array(shown)) = shown { &shown[..] } else { &[] };
        let olds = unpack(olds, field.wire)?;
        let write = |(index, (value, origin)): (usize, (&Value, Option<usize>))| {
            // An item that has moved and changed may be a new one, which must not inherit another's unknown fields.
            let is_own = |origin: &usize| *origin == index || shown[*origin].get(UNKNOWN) == value.get(UNKNOWN);
            match origin {
                Some(origin) if shown[origin].looks_like(value) => Ok(olds[origin].to_vec()),
                _ => self
                    .value(field.kind, origin.filter(is_own).map_or(&[], |origin| olds[origin]), value)
                    .map_err(|error| error.within(format!("[{index}]"))),
            }
        };
        values.iter().zip(align(shown, values)).enumerate().map(write).collect()
    }

    /// The entries that were there keep their order, and new ones follow.
    fn map(self, entry: usize, olds: &[Item<'_>], new: &Value) -> Result<Vec<Vec<u8>>, Invalid> {
        new.entries().ok_or_else(|| misfit("a map", new))?;
        let mut before = BTreeMap::new();
        for (place, old) in olds.iter().enumerate() {
            let (key, value) = self.reader().entry(entry, old.content)?;
            before.insert(key, (place, value));
        }
        let mut entries = Vec::new();
        for (key, value) in new.members() {
            let pair = || {
                Value::Map(vec![("key".to_owned(), Value::String(key.to_owned())), ("value".to_owned(), value.clone())])
            };
            let (place, written) = match before.get(key) {
                Some((place, old)) if old.looks_like(value) => (*place, Ok(olds[*place].content.to_vec())),
                Some((place, _)) => (*place, self.message(entry, olds[*place].content, &pair())),
                None => (usize::MAX, self.message(entry, &[], &pair())),
            };
            entries.push((place, written.map_err(|error| error.within(clip(format_args!("[{key:?}]"))))?));
        }
        entries.sort_by_key(|(place, _)| *place);
        Ok(entries.into_iter().map(|(_, content)| content).collect())
    }

    fn value(self, kind: Kind, old: &[u8], new: &Value) -> Written {
        let content = match kind {
            Kind::Message(index) => return self.message(index, old, new),
            Kind::Enum(index) => scalar::write_enum(&self.pool.enums[index], new),
            Kind::Scalar(scalar) => scalar::write(scalar, new),
        };
        content.ok_or_else(|| misfit(format_args!("a value that {} holds exactly", self.pool.type_name(kind)), new))
    }
}
