//! Reads a message that has been walked into a [`Value`].
//!
//! That is Protobuf's JSON mapping, with the schema's own field names, 64-bit integers as numbers, and defaults shown.

use std::collections::BTreeMap;

use super::descriptor::Type;
use super::known::{ANY, has_short_form, shorten};
use super::pool::{Field, Kind, Pool, Presence};
use super::scalar;
use super::walk::{Costs, MAX_NESTING, past};
use super::wire::{Item, items, merged, unpack};
use crate::limits::{Allowance, Exceeded};
use crate::{Invalid, Value};

/// The member that holds, in base64, the fields that the schema lacks.
pub(super) const UNKNOWN: &str = "$unknown";

/// The member that names the type in an `Any`.
pub(super) const TYPE: &str = "@type";

pub(super) type Fields = Vec<(String, Value)>;

pub(super) struct Reader<'a> {
    pool: &'a Pool,
    costs: &'a Costs,
    left: Allowance,
    depth: usize,
}

/// The occurrences of each field that count. One member of a `oneof` ends those before it.
pub(super) fn by_number<'b>(fields: &BTreeMap<u32, Field>, items: &[Item<'b>]) -> BTreeMap<u32, Vec<Item<'b>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut chosen = BTreeMap::new();
    for item in items {
        let rival = fields.get(&item.number).and_then(|field| chosen.insert(field.oneof?, item.number));
        if let Some(rival) = rival.filter(|rival| *rival != item.number) {
            found.remove(&rival);
        }
        found.entry(item.number).or_default().push(*item);
    }
    found
}

/// The type that an `Any` with this URL holds, if the schema has it.
pub(super) fn held_type(pool: &Pool, url: &Value) -> Option<usize> {
    pool.message(url.as_str()?.rsplit('/').next()?)
}

impl<'a> Reader<'a> {
    pub fn new(pool: &'a Pool, costs: &'a Costs) -> Self {
        Self { pool, costs, left: Allowance::new(), depth: 0 }
    }

    pub fn message(&mut self, index: usize, bytes: &[u8]) -> Result<Value, Invalid> {
        if self.depth > MAX_NESTING {
            return Err(past(Exceeded::Nesting));
        }
        self.depth += 1;
        let value = self.fields(index, bytes).map(|fields| {
            let name = &self.pool.messages[index].name;
            let short = if name == ANY { self.any(&fields) } else { shorten(name, &fields) };
            short.unwrap_or(Value::Map(fields))
        });
        self.depth -= 1;
        value
    }

    /// `None` for one whose type is not known, or whose bytes are not of that type.
    fn any(&mut self, fields: &Fields) -> Option<Value> {
        let [(_, url), (_, value)] = &fields[..] else { return None };
        let index = held_type(self.pool, url)?;
        let bytes = scalar::write(Type::Bytes, value)?;
        self.costs.walk(self.pool, index, &bytes, 0).ok()?;
        let inner = match self.message(index, &bytes).ok()? {
            Value::Map(fields) if !has_short_form(&self.pool.messages[index].name) => fields,
            short => vec![("value".to_owned(), short)],
        };
        Some(Value::Map([(TYPE.to_owned(), url.clone())].into_iter().chain(inner).collect()))
    }

    /// In the order of their names.
    pub fn fields(&mut self, index: usize, bytes: &[u8]) -> Result<Fields, Invalid> {
        let known = &self.pool.messages[index].fields;
        let items = items(bytes)?;
        let found = by_number(known, &items);
        let mut fields = Vec::new();
        for (number, field) in known {
            let own = found.get(number).map_or(&[][..], Vec::as_slice);
            if !own.is_empty() || !matches!(field.presence, Presence::Optional | Presence::Required) {
                self.left.allocate(size_of::<String>() + field.name.len()).map_err(past)?;
                fields.push((field.name.clone(), self.field(field, own)?));
            }
        }
        let unknown = items.iter().filter(|item| !known.contains_key(&item.number));
        let unknown: Vec<_> = unknown.flat_map(|item| item.whole).copied().collect();
        if !unknown.is_empty() {
            fields.push((UNKNOWN.to_owned(), scalar::read(Type::Bytes, &unknown)));
        }
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(fields)
    }

    fn field(&mut self, field: &Field, items: &[Item<'_>]) -> Result<Value, Invalid> {
        if let Some(entry) = self.pool.entry(field) {
            let entries = items.iter().map(|item| self.entry(entry, item.content));
            return Ok(Value::Map(entries.collect::<Result<BTreeMap<_, _>, _>>()?.into_iter().collect()));
        }
        if field.is_list() {
            let values = unpack(items, field.wire)?.into_iter().map(|content| self.value(field.kind, content));
            return values.collect::<Result<_, _>>().map(Value::Array);
        }
        match field.kind {
            Kind::Message(_) => self.value(field.kind, &merged(items)),
            kind => self.value(kind, items.last().map_or(&[], |item| item.content)),
        }
    }

    /// The key of a map's entry as text, and its value.
    pub fn entry(&mut self, index: usize, bytes: &[u8]) -> Result<(String, Value), Invalid> {
        let known = &self.pool.messages[index].fields;
        let found = by_number(known, &items(bytes)?);
        let mut part = |number| self.field(&known[&number], found.get(&number).map_or(&[], Vec::as_slice));
        let key = part(1)?;
        Ok((key.as_str().map_or_else(|| key.to_string(), str::to_owned), part(2)?))
    }

    fn value(&mut self, kind: Kind, content: &[u8]) -> Result<Value, Invalid> {
        self.left.count(1).and_then(|()| self.left.allocate(size_of::<Value>())).map_err(past)?;
        match kind {
            Kind::Scalar(kind) => Ok(scalar::read(kind, content)),
            Kind::Enum(index) => Ok(scalar::read_enum(&self.pool.enums[index], content)),
            Kind::Message(index) => self.message(index, content),
        }
    }
}
