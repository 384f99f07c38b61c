//! A compacted topic that each process holds whole, for `lookup`.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;
use klamm_client::batch::RecordRef;
use klamm_schema::{Decoder, Invalid, Message, Payload, Registry, Unavailable, Verdict};
use parking_lot::{Mutex, RwLock};

use crate::fault::Fault;
use crate::record::WireHeaders;
use crate::setback::{Setback, accept};

/// What a row costs in the map beyond its own size.
const SPARE_BYTES: usize = 24;

/// A compacted topic to look rows up in: see [`Flow::lookup`](crate::Flow::lookup).
#[must_use]
pub struct Table<K, V>(pub(crate) Arc<Rows<K, V>>);

type Decode<T> = Box<dyn FnMut(Payload<'_>) -> Verdict<T> + Send>;

pub(crate) struct Rows<K, V> {
    topic: Arc<str>,
    needs_registry: bool,
    refusal: Option<Unavailable>,
    decoders: Mutex<(Decode<K>, Decode<V>)>,
    content: RwLock<Content<K, V>>,
}

struct Content<K, V> {
    /// Each with the length of its record.
    rows: HashMap<K, (Row<V>, u32)>,
    record_bytes: usize,
    is_whole: bool,
}

/// A row that cannot be read stays as that, since neither the row before it nor no row would be true.
type Row<V> = Result<V, Invalid>;

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Table<K, V> {
    /// The rows of `topic`, by their keys. A tombstone removes a row.
    pub fn new(topic: impl Into<String>, mut key: impl Decoder<Value = K>, mut value: impl Decoder<Value = V>) -> Self {
        Self(Arc::new(Rows {
            topic: topic.into().into(),
            needs_registry: key.needs_registry() || value.needs_registry(),
            refusal: key.check().and(value.check()).err(),
            decoders: Mutex::new((Box::new(move |it| key.decode(it)), Box::new(move |it| value.decode(it)))),
            content: RwLock::new(Content { rows: HashMap::new(), record_bytes: 0, is_whole: false }),
        }))
    }
}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("topic", &self.0.topic).finish_non_exhaustive()
    }
}

impl<K: Hash + Eq, V> Rows<K, V> {
    #[inline]
    pub fn with_row<R>(&self, key: &K, read: impl FnOnce(Option<&Row<V>>) -> Result<R, Setback>) -> Result<R, Setback> {
        let content = self.content.read();
        if content.is_whole { read(content.rows.get(key).map(|(row, _)| row)) } else { Err(Setback::Busy) }
    }
}

/// A table, with its types hidden.
pub(crate) trait AnyTable: Send + Sync {
    fn topic(&self) -> &Arc<str>;

    fn needs_registry(&self) -> bool;

    /// Why a decoder cannot work as it was set up.
    fn refusal(&self) -> Option<Unavailable>;

    /// Takes in one record. The fault [`Fault::Invalid`] is about its key, and has changed nothing.
    fn load(&self, record: RecordRef<'_>, registry: Option<&Registry>) -> Result<(), Setback>;

    /// Its topic has been read to the end.
    fn set_whole(&self);

    fn clear(&self);

    /// Its rows, and an estimate of their memory.
    fn size(&self) -> (usize, usize);
}

impl<K: Hash + Eq + Send + Sync, V: Send + Sync> AnyTable for Rows<K, V> {
    fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    fn needs_registry(&self) -> bool {
        self.needs_registry
    }

    fn refusal(&self) -> Option<Unavailable> {
        self.refusal.clone()
    }

    fn load(&self, record: RecordRef<'_>, registry: Option<&Registry>) -> Result<(), Setback> {
        let headers = &WireHeaders(record.headers);
        let message = Message { topic: &self.topic, key: record.key, value: record.value, headers, registry };
        let (decode_key, decode_value) = &mut *self.decoders.lock();
        let Some(key) = accept(decode_key(Payload::new(&message).on_key()))? else { return Ok(()) };
        let row = match record.value.map(|_| accept(decode_value(Payload::new(&message)))) {
            None | Some(Ok(None)) => None,
            Some(Ok(Some(value))) => Some(Ok(value)),
            Some(Err(Setback::Fault(Fault::Invalid(invalid)))) => Some(Err(invalid)),
            Some(Err(setback)) => return Err(setback),
        };
        let length = [record.key, record.value].into_iter().flatten().map(<[u8]>::len).sum::<usize>() as u32;
        let content = &mut *self.content.write();
        content.record_bytes += row.as_ref().map_or(0, |_| length as usize);
        let old = match row {
            Some(row) => content.rows.insert(key, (row, length)),
            None => content.rows.remove(&key),
        };
        content.record_bytes -= old.map_or(0, |(_, length)| length as usize);
        Ok(())
    }

    fn set_whole(&self) {
        self.content.write().is_whole = true;
    }

    fn clear(&self) {
        *self.content.write() = Content { rows: HashMap::new(), record_bytes: 0, is_whole: false };
    }

    fn size(&self) -> (usize, usize) {
        let Content { rows, record_bytes, .. } = &*self.content.read();
        (rows.len(), rows.len() * (size_of::<(K, Row<V>)>() + SPARE_BYTES) + 2 * record_bytes)
    }
}
