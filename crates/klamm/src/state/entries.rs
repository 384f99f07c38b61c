//! One store's keys in one partition: their values, their timers, and which of them have changed.

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use smallvec::SmallVec;

/// Most keys fit here, and then cost no allocation.
pub(crate) type Key = SmallVec<[u8; 16]>;

/// The time of a timer that is not set.
pub(crate) const NEVER: i64 = i64::MAX;

/// Slots come in chunks, so that growing never copies them all, or leaves half of them spare.
const CHUNK: usize = 4096;
/// So many keys are [warmed](Entries::warm) at once.
pub(crate) const WARMED_KEYS: usize = 32;
/// About what a key costs in the index, and a timer in its tree.
const INDEX_BYTES: usize = 15;
const TIMER_BYTES: usize = 28;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry<V> {
    pub value: Option<V>,
    /// When its timer fires, or its window closes.
    pub wake: i64,
    /// The time of the latest record that has changed it.
    pub time: i64,
    /// When it was written to the changelog. [`NEVER`] until then.
    pub written: i64,
}

impl<V> Entry<V> {
    pub const EMPTY: Self = Self { value: None, wake: NEVER, time: i64::MIN, written: NEVER };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.value.is_none() && self.wake == NEVER
    }
}

/// An empty one is free, unless its tombstone has yet to be written.
struct Slot<V> {
    key: Key,
    entry: Entry<V>,
    /// The length of the value when it was last encoded.
    encoded: u32,
    is_dirty: bool,
}

/// A key keeps its slot for as long as it exists, so a walk over the slots can pause while records run.
pub(crate) struct Entries<V> {
    hasher: DefaultHashBuilder,
    /// So many bytes at the end of a key are not hashed, which lets [`siblings`](Self::siblings) find keys that differ there.
    unhashed: usize,
    /// Each slot's number, with its hash, so that growing reads no slot.
    index: HashTable<(u32, u32)>,
    chunks: Vec<Vec<Slot<V>>>,
    free: Vec<u32>,
    dirty: VecDeque<u32>,
    timers: BTreeSet<(i64, u32)>,
    len: usize,
    /// The lengths of the keys that do not fit their slots, and of all values when they were last encoded.
    long_key_bytes: usize,
    encoded_bytes: usize,
    dirty_bytes: usize,
}

/// A table takes some of its bits from each end of a hash.
#[inline]
pub(super) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V> Entries<V> {
    pub fn new(unhashed: usize) -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            unhashed,
            index: HashTable::new(),
            chunks: Vec::new(),
            free: Vec::new(),
            dirty: VecDeque::new(),
            timers: BTreeSet::new(),
            len: 0,
            long_key_bytes: 0,
            encoded_bytes: 0,
            dirty_bytes: 0,
        }
    }

    /// Empties it, with room in the index for this many keys.
    pub fn reset(&mut self, keys: usize) {
        *self = Self { index: HashTable::with_capacity(keys), ..Self::new(self.unhashed) };
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// An estimate. A value that owns memory is taken to own twice its encoded length.
    pub fn bytes(&self) -> usize {
        let owned = if std::mem::needs_drop::<V>() { 2 * self.encoded_bytes } else { 0 };
        self.index.len() * Self::KEY_BYTES + self.timers.len() * TIMER_BYTES + self.long_key_bytes + owned
    }

    /// What each key costs at least.
    pub const KEY_BYTES: usize = size_of::<Slot<V>>() + INDEX_BYTES;

    /// About what the changed keys will take in the changelog.
    #[inline]
    pub fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(&key[..key.len().saturating_sub(self.unhashed)]) as u32
    }

    #[inline]
    pub fn get(&self, hash: u32, key: &[u8]) -> Option<&Entry<V>> {
        self.find(hash, key).map(|number| &self.slot(number).entry).filter(|entry| !entry.is_empty())
    }

    /// Reads what a lookup of each key would, and changes nothing. The loops are short, so that their loads overlap.
    pub fn warm(&self, keys: &[&[u8]]) {
        let hashes: SmallVec<[u32; WARMED_KEYS]> = keys.iter().map(|key| self.hash(key)).collect();
        let find = |hash: &u32| self.index.find(spread(*hash), |(_, other)| other == hash);
        let numbers: SmallVec<[u32; WARMED_KEYS]> = hashes.iter().filter_map(find).map(|(number, _)| *number).collect();
        for slot in numbers.iter().map(|number| self.slot(*number)) {
            std::hint::black_box((slot.key.len(), slot.entry.wake, slot.is_dirty));
        }
    }

    /// The entries with this hash, in no order.
    pub fn siblings(&self, hash: u32) -> impl Iterator<Item = (&Key, &Entry<V>)> {
        let slots = self.index.iter_hash(spread(hash)).filter(move |(_, other)| *other == hash);
        slots.map(|(number, _)| self.slot(*number)).map(|slot| (&slot.key, &slot.entry))
    }

    /// The entries in the slots from this one on, each with its slot's number.
    pub fn from(&self, first: u32) -> impl Iterator<Item = (u32, &Key, &Entry<V>)> {
        let slots = (first..self.slots()).map(|number| (number, self.slot(number)));
        slots.filter(|(_, slot)| !slot.entry.is_empty()).map(|(number, slot)| (number, &slot.key, &slot.entry))
    }

    /// The timers that are set for this time or earlier, the earliest first.
    pub fn due(&self, time: i64) -> impl DoubleEndedIterator<Item = (&Key, &Entry<V>)> {
        self.timers
            .range(..=(time, u32::MAX))
            .map(|(_, number)| self.slot(*number))
            .map(|slot| (&slot.key, &slot.entry))
    }

    /// Changes an entry, which the changelog must then learn.
    #[inline]
    pub fn put(&mut self, hash: u32, key: &[u8], entry: Entry<V>) {
        let number = match self.find(hash, key) {
            Some(number) => number,
            None if entry.is_empty() => return,
            None => self.insert(hash, key),
        };
        self.replace(number, Entry { written: NEVER, ..entry });
        self.mark_dirty(number);
    }

    /// A key's value, to change in place.
    pub fn edit(&mut self, key: &[u8]) -> Option<&mut V> {
        let number = self.find(self.hash(key), key)?;
        self.mark_dirty(number);
        self.slot_mut(number).entry.value.as_mut()
    }

    /// Keeps timers from being [due](Self::due), so that the first `most` which are have keys that `suspends` does not
    /// take. That is shown each key with its slot.
    pub fn suspend(&mut self, time: i64, most: usize, mut suspends: impl FnMut(&[u8], u32) -> bool) {
        let due =
            self.timers.range(..=(time, u32::MAX)).map(|timer| (*timer, suspends(&self.slot(timer.1).key, timer.1)));
        let mut others = 0;
        let early = due.take_while(|(_, is_suspended)| {
            others += usize::from(!is_suspended);
            others < most
        });
        let suspended: Vec<_> = early.filter(|(_, is_suspended)| *is_suspended).collect();
        suspended.iter().for_each(|(timer, _)| _ = self.timers.remove(timer));
    }

    /// Lets the timer in this slot be due again.
    pub fn resume(&mut self, number: u32) {
        let wake = self.slot(number).entry.wake;
        self.timers.extend((wake != NEVER).then_some((wake, number)));
    }

    #[inline]
    fn mark_dirty(&mut self, number: u32) {
        let slot = self.slot_mut(number);
        if !std::mem::replace(&mut slot.is_dirty, true) {
            let known = slot.encoded as usize;
            self.dirty_bytes += slot.key.len() + if known > 0 { known } else { self.encoded_bytes / self.index.len() };
            self.dirty.push_back(number);
        }
    }

    /// Clears a key's timer if it is set for `due`, and with `removes` its value too.
    pub fn disarm(&mut self, key: &[u8], due: i64, removes: bool) {
        let hash = self.hash(key);
        if let Some(number) = self.find(hash, key).filter(|number| self.slot(*number).entry.wake == due) {
            let entry = self.replace(number, Entry::EMPTY);
            self.put(hash, key, if removes { Entry::EMPTY } else { Entry { wake: NEVER, ..entry } });
        }
    }

    /// Takes in what the changelog says of a key.
    #[inline]
    pub fn load(&mut self, key: &[u8], entry: Entry<V>, encoded: usize) {
        let hash = self.hash(key);
        let number = self.find(hash, key).unwrap_or_else(|| self.insert(hash, key));
        self.replace(number, entry);
        self.note_written(number, encoded);
    }

    /// The next changed key, and whether it is the last.
    #[inline]
    pub fn next_dirty(&self) -> Option<(&Key, &Entry<V>, bool)> {
        let slot = self.slot(*self.dirty.front()?);
        Some((&slot.key, &slot.entry, self.dirty.len() == 1))
    }

    /// That key has been written, at this time and with a value of this length.
    #[inline]
    pub fn clean_next(&mut self, now_ms: i64, encoded: usize) {
        let Some(number) = self.dirty.pop_front() else { return };
        let slot = self.slot_mut(number);
        slot.is_dirty = false;
        slot.entry.written = now_ms;
        self.note_written(number, encoded);
        if self.dirty.is_empty() {
            self.dirty_bytes = 0;
        }
    }

    #[inline]
    fn note_written(&mut self, number: u32, encoded: usize) {
        let slot = self.slot_mut(number);
        let before = std::mem::replace(&mut slot.encoded, encoded as u32) as usize;
        let gone = slot.entry.is_empty().then(|| std::mem::take(&mut slot.key));
        self.encoded_bytes = self.encoded_bytes + encoded - before;
        if let Some(key) = gone {
            self.long_key_bytes -= long_bytes(&key);
            if let Ok(found) = self.index.find_entry(spread(self.hash(&key)), |(other, _)| *other == number) {
                found.remove();
            }
            self.free.push(number);
        }
    }

    #[inline]
    fn replace(&mut self, number: u32, entry: Entry<V>) -> Entry<V> {
        let wake = entry.wake;
        self.len += usize::from(!entry.is_empty());
        let old = std::mem::replace(&mut self.slot_mut(number).entry, entry);
        self.len -= usize::from(!old.is_empty());
        if old.wake != wake {
            self.timers.remove(&(old.wake, number));
            self.timers.extend((wake != NEVER).then_some((wake, number)));
        }
        old
    }

    #[inline]
    fn find(&self, hash: u32, key: &[u8]) -> Option<u32> {
        let found = self.index.find(spread(hash), |(number, other)| *other == hash && *self.slot(*number).key == *key);
        found.map(|(number, _)| *number)
    }

    fn insert(&mut self, hash: u32, key: &[u8]) -> u32 {
        let slot = Slot { key: Key::from_slice(key), entry: Entry::EMPTY, encoded: 0, is_dirty: false };
        self.long_key_bytes += long_bytes(&slot.key);
        let number = self.free.pop().unwrap_or(self.slots());
        match self.chunks.get_mut(number as usize / CHUNK) {
            Some(chunk) if number as usize % CHUNK < chunk.len() => chunk[number as usize % CHUNK] = slot,
            Some(chunk) => chunk.push(slot),
            // A store that has filled one chunk will fill the next.
            None => self.chunks.push_mut(Vec::with_capacity(if number == 0 { 1 } else { CHUNK })).push(slot),
        }
        self.index.insert_unique(spread(hash), (number, hash), |(_, hash)| spread(*hash));
        number
    }

    fn slots(&self) -> u32 {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK + last.len()) as u32
    }

    #[inline]
    fn slot(&self, number: u32) -> &Slot<V> {
        &self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }

    #[inline]
    fn slot_mut(&mut self, number: u32) -> &mut Slot<V> {
        &mut self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }
}

/// With what an allocator adds.
fn long_bytes(key: &Key) -> usize {
    if key.spilled() { key.len() + 16 } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_and_so_does_what_is_restored_from_its_changes() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut entries = Entries::<u8>::new(random.usize(..2));
            let mut restored = Entries::<u8>::new(0);
            let mut model = BTreeMap::new();
            let keys = if seed == 0 { 3 * CHUNK as u32 } else { 40 };
            for step in (0..keys * 5).rev() {
                let number = random.u32(..keys);
                let key = number.to_be_bytes().repeat(1 + number as usize % 6);
                let wake = if random.bool() { NEVER } else { random.i64(..9) };
                let entry = Entry { value: (random.u8(..4) > 0).then(|| random.u8(..)), wake, ..Entry::EMPTY };
                model.insert(key.clone(), (entry.value, entry.wake));
                entries.put(entries.hash(&key), &key, entry);
                if random.u8(..8) == 0 && wake != NEVER {
                    entries.disarm(&key, wake, false);
                    model.entry(key).and_modify(|(_, wake)| *wake = NEVER);
                }
                while let Some((key, entry, _)) = entries.next_dirty().filter(|_| step % 17 == 0) {
                    restored.load(key, entry.clone(), 0);
                    entries.clean_next(0, 0);
                }
            }
            model.retain(|_, entry| *entry != (None, NEVER));
            for entries in [&entries, &restored] {
                let all = entries.from(0).map(|(_, key, entry)| (key.to_vec(), (entry.value, entry.wake)));
                assert_eq!((BTreeMap::from_iter(all), entries.len()), (model.clone(), model.len()), "seed {seed}");
                assert!(model.keys().all(|key| entries.get(entries.hash(key), key).is_some()), "seed {seed}");
                assert_eq!(entries.due(4).count(), model.values().filter(|(_, wake)| *wake <= 4).count());
            }
            assert_eq!(entries.bytes(), restored.bytes(), "seed {seed}");
        }
    }
}
