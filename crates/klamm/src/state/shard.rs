//! One store in one partition.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use klamm_client::batch::{BatchBuilder, HeaderBuf, Headers, RecordRef};
use klamm_client::produce::Outgoing;
use klamm_dlq::stores::{Kind, Times, window_suffix};
use parking_lot::Mutex;

use super::codec::{Codec, Format};
use super::entries::{Entries, Entry, Key, NEVER};
use super::memory::Share;
use super::rules::{Rules, Setting, Site};
use super::watermark::Watermark;
use crate::fault::Fault;
use crate::setback::Setback;

/// A snapshot's batches are about this large.
const DUMP_BYTES: usize = 1 << 20;
/// About what it takes to remember that a key's value does not fit.
const UNFIT_BYTES: usize = 256;
/// A core's own cache holds about this many keys of each of its partitions.
const CACHED_KEYS: usize = 1024;

pub(crate) struct Shard<V> {
    pub(super) head: Head,
    pub(super) inner: Mutex<Inner<V>>,
}

/// What can be read of a shard without waiting for user code.
pub(crate) struct Head {
    pub rules: Rules,
    pub site: Site,
    pub setting: Arc<Setting>,
    keys: AtomicUsize,
    bytes: Share,
}

pub(super) struct Inner<V> {
    pub entries: Entries<V>,
    pub codec: Codec<V>,
    pub watermark: Watermark,
    /// The hashes of the keys that attempts are at, each with its attempt.
    pub claims: HashMap<u32, usize, hashbrown::DefaultHashBuilder>,
    /// The record keys that are blocked. Time stands still for them.
    pub frozen: hashbrown::HashMap<Key, Frozen>,
    /// During a restore, the keys whose latest value cannot be read. A later record may yet replace it.
    unfit: BTreeMap<Key, Fault>,
}

pub(super) struct Frozen {
    /// The time up to which its windows have closed.
    pub closed: i64,
    /// The slots of its timers that have come due meanwhile.
    pub suspended: Vec<u32>,
}

impl Head {
    /// As of the last checkpoint, or of a restore's progress.
    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Whether it goes by the records' own keys, and has too many of them to stay in a cache.
    pub fn gains_by_warming(&self) -> bool {
        self.rules.kind == Kind::Value && self.keys() > CACHED_KEYS
    }

    /// Whether this entry has lain unchanged for too long, by the partition's clock or as a record of this `time` sees it.
    #[inline]
    pub(super) fn has_expired<V>(&self, entry: &Entry<V>, time: i64, clock: i64) -> bool {
        self.rules.expiry.is_some_and(|expiry| {
            let expiry = i64::try_from(expiry.as_millis()).unwrap_or(i64::MAX);
            entry.wake == NEVER
                && (entry.written.saturating_add(expiry) <= clock || entry.time.saturating_add(expiry) < time)
        })
    }
}

impl<V> Shard<V> {
    pub(super) fn new(format: Box<dyn Format<V>>, rules: &Rules, site: &Site, setting: &Arc<Setting>) -> Self {
        let inner = Inner {
            entries: Entries::new(if rules.kind == Kind::Session { window_suffix(0, 0).len() } else { 0 }),
            codec: Codec::new(format, rules, site, setting.registry.clone()),
            watermark: Watermark::new(rules.length, rules.grace, setting.sources, None),
            claims: HashMap::default(),
            frozen: Default::default(),
            unfit: BTreeMap::new(),
        };
        let bytes = setting.memory.share();
        let head = Head { rules: rules.clone(), site: site.clone(), setting: setting.clone(), keys: 0.into(), bytes };
        Self { head, inner: Mutex::new(inner) }
    }

    fn measure(&self, inner: &Inner<V>) {
        self.head.keys.store(inner.entries.len(), Relaxed);
        self.head.bytes.set(inner.entries.bytes() + inner.unfit.len() * UNFIT_BYTES);
    }

    /// The time up to which its timers are due.
    pub(super) fn now(&self, inner: &Inner<V>) -> i64 {
        match &self.head.rules {
            Rules { kind, .. } if kind.has_windows() => inner.watermark.closed(),
            Rules { has_timers: true, .. } => self.head.setting.clock.load(Relaxed),
            _ => i64::MIN,
        }
    }
}

/// What a restore does to a shard.
pub(crate) trait Restoring {
    /// Empties it, with room for about this many keys.
    fn reset(&self, keys: u64);

    /// Takes in records of its changelog. After a setback, the record that met it is the one to show again.
    fn load(&self, records: &mut dyn Iterator<Item = RecordRef<'_>>) -> Result<(), (i64, Setback)>;

    /// How many keys have a value that cannot be read, and the first of them.
    fn take_unfit(&self) -> Option<(usize, Key, Fault)>;

    fn set_times(&self, times: Option<Times>);
}

impl<V> Restoring for Shard<V> {
    fn reset(&self, keys: u64) {
        let inner = &mut *self.inner.lock();
        inner.entries.reset(keys.min((self.head.setting.memory.limit / Entries::<V>::KEY_BYTES) as u64) as usize);
        inner.unfit.clear();
        self.measure(inner);
    }

    fn load(&self, records: &mut dyn Iterator<Item = RecordRef<'_>>) -> Result<(), (i64, Setback)> {
        let inner = &mut *self.inner.lock();
        for record in records {
            let Some(key) = record.key else { continue };
            if !inner.unfit.is_empty() {
                inner.unfit.remove(key);
            }
            match inner.codec.decode(record) {
                Ok(entry) => inner.entries.load(key, entry, record.value.map_or(0, <[u8]>::len)),
                Err(Setback::Fault(fault @ (Fault::Invalid(_) | Fault::Refused(_)))) => {
                    inner.unfit.insert(Key::from_slice(key), fault);
                }
                Err(setback) => return Err((record.offset, setback)),
            }
        }
        self.measure(inner);
        Ok(())
    }

    fn take_unfit(&self) -> Option<(usize, Key, Fault)> {
        let mut unfit = std::mem::take(&mut self.inner.lock().unfit);
        let count = unfit.len();
        unfit.pop_first().map(|(key, fault)| (count, key, fault))
    }

    fn set_times(&self, times: Option<Times>) {
        let Head { rules, setting, .. } = &self.head;
        self.inner.lock().watermark = Watermark::new(rules.length, rules.grace, setting.sources, times);
    }
}

/// What a checkpoint and a snapshot take from a shard.
pub(crate) trait Saving {
    /// Encodes each key that has changed. The last record also gets `sources`. After a setback it goes on where it was.
    fn drain(&self, now_ms: i64, sources: Headers<'_>, send: &mut dyn FnMut(Outgoing<'_>)) -> Result<(), Setback>;

    /// Encodes some entries, from the slot `first` on. It gives the slot to go on with, if there are more.
    fn dump(&self, first: u32, now_ms: i64, into: &mut BatchBuilder) -> Result<Option<u32>, Setback>;

    /// For a store of windows.
    fn times(&self) -> Option<Times>;
}

impl<V> Saving for Shard<V> {
    fn drain(&self, now_ms: i64, sources: Headers<'_>, send: &mut dyn FnMut(Outgoing<'_>)) -> Result<(), Setback> {
        let mut last = HeaderBuf::default();
        last.extend(sources);
        self.times().inspect(|times| times.write(&mut last));
        let inner = &mut *self.inner.lock();
        while let Some((key, entry, is_last)) = inner.entries.next_dirty() {
            let more = if is_last { last.as_headers() } else { Headers::default() };
            let record = inner.codec.encode(key, entry, now_ms, more)?;
            let length = record.value.map_or(0, <[u8]>::len);
            send(record);
            inner.entries.clean_next(now_ms, length);
        }
        self.measure(inner);
        Ok(())
    }

    fn dump(&self, first: u32, now_ms: i64, into: &mut BatchBuilder) -> Result<Option<u32>, Setback> {
        let Inner { entries, codec, .. } = &mut *self.inner.lock();
        for (slot, key, entry) in entries.from(first) {
            if into.size() > DUMP_BYTES {
                return Ok(Some(slot));
            }
            let record = codec.encode(key, entry, entry.written.min(now_ms), Headers::default())?;
            into.push(record.timestamp, record.key, record.value, record.headers);
        }
        Ok(None)
    }

    fn times(&self) -> Option<Times> {
        self.head.rules.kind.has_windows().then(|| self.inner.lock().watermark.times())
    }
}
