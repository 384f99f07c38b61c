//! Finds what an edit has left alone. The edited side has been through JSON, so values are compared as they print.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Value;

/// Pairs of changed items that are compared for likeness. Past it, a changed item is taken for the one in its place.
const MAX_COMPARISONS: usize = 10_000;

impl Value {
    /// The entries of a map or the fields of a record, by name. Any other value has none.
    pub(crate) fn members(&self) -> BTreeMap<&str, &Self> {
        self.entries().unwrap_or_default().iter().map(|(name, value)| (name.as_str(), value)).collect()
    }

    /// Whether both print as the same JSON, but for the order of members.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        self.look() == other.look()
    }

    /// An edit of `original`, with the original's own values, and so their branches, for all that it has left alone.
    #[doc(hidden)]
    pub fn keeping(&self, original: &Self) -> Self {
        let keep = |value: &Self, old: Option<&Self>| old.map_or_else(|| value.clone(), |old| value.keeping(old));
        match (self, original.plain()) {
            _ if self.looks_like(original) => original.clone(),
            (Self::Array(items), Self::Array(olds)) => {
                let origins = align(olds, items).into_iter().map(|origin| origin.map(|origin| &olds[origin]));
                Self::Array(items.iter().zip(origins).map(|(item, old)| keep(item, old)).collect())
            }
            (Self::Map(entries), _) => {
                let olds = original.members();
                let entry = |(name, value): &(String, Self)| (name.clone(), keep(value, olds.get(&**name).copied()));
                Self::Map(entries.iter().map(entry).collect())
            }
            _ => self.clone(),
        }
    }

    fn look(&self) -> String {
        let mut look = String::new();
        self.add_look(&mut look);
        look
    }

    fn add_look(&self, look: &mut String) {
        match self.plain() {
            Self::Array(items) => {
                look.push('[');
                for (index, item) in items.iter().enumerate() {
                    look.extend((index > 0).then_some(','));
                    item.add_look(look);
                }
                look.push(']');
            }
            Self::Map(_) | Self::Record { .. } => {
                look.push('{');
                for (name, value) in self.members() {
                    *look += &format!(",{name:?}:");
                    value.add_look(look);
                }
                look.push('}');
            }
            leaf => *look += &leaf.to_string(),
        }
    }

    fn member_looks(&self) -> BTreeSet<(&str, String)> {
        self.members().into_iter().map(|(name, value)| (name, value.look())).collect()
    }
}

/// For each item of an edited list, the old item that it is, or was made from.
pub(crate) fn align(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let old_looks: Vec<_> = old.iter().map(Value::look).collect();
    let new_looks: Vec<_> = new.iter().map(Value::look).collect();
    let stays = |index: &usize| old.len() == new.len() && old_looks[*index] == new_looks[*index];
    let mut unused = BTreeMap::<_, VecDeque<_>>::new();
    for index in (0..old.len()).filter(|index| !stays(index)) {
        unused.entry(&old_looks[index]).or_default().push_back(index);
    }
    let origin = |index| Some(index).filter(stays).or_else(|| unused.get_mut(&new_looks[index])?.pop_front());
    let mut origins: Vec<_> = (0..new.len()).map(origin).collect();

    let mut unused: BTreeSet<_> = unused.into_values().flatten().collect();
    let changed: Vec<_> = (0..new.len()).filter(|index| origins[*index].is_none()).collect();
    if changed.len() == unused.len() {
        changed.into_iter().zip(unused).for_each(|(index, origin)| origins[index] = Some(origin));
        return origins;
    }
    let is_few = changed.len().saturating_mul(unused.len()) <= MAX_COMPARISONS;
    let candidates: Vec<_> = unused.iter().filter(|_| is_few).map(|it| (*it, old[*it].member_looks())).collect();
    for index in changed {
        let own = new[index].member_looks();
        let free = candidates.iter().filter(|(origin, _)| unused.contains(origin));
        let nearest = free.map(|(origin, looks)| (looks.intersection(&own).count(), *origin)).max();
        let origin = nearest.filter(|(shared, _)| *shared > 0).map_or(index, |(_, origin)| origin);
        origins[index] = unused.take(&origin);
    }
    origins
}
