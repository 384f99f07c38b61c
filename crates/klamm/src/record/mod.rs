//! A value together with where it came from.

mod carried;
mod loan;
mod wire;

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use klamm_client::batch::{self, HeaderBuf, RecordRef, Slot};
use tokio::sync::oneshot;
use uuid::Uuid;

pub(crate) use self::carried::{Changed, is_carried};
use self::loan::Loan;
pub(crate) use self::wire::{WireHeaders, schema_id};

/// A decoded value and its Kafka metadata. It derefs to the value.
///
/// A redriven record shows its original topic, partition, offset, timestamp and headers.
#[derive(Clone)]
pub struct Record<T> {
    value: Loan<T>,
    pub(crate) meta: Meta,
}

/// A view of one record's bytes. Those of a whole batch are shared, so nothing is copied per record.
#[derive(Clone)]
pub(crate) struct Meta {
    pub shared: Arc<Shared>,
    pub slot: Slot,
    pub attempt: u32,
    /// Tells the children of a `flat_map` apart; 0 without one.
    pub child: u64,
}

pub(crate) struct Shared {
    pub batch: batch::Batch,
    pub place: Place,
}

/// What the records of a batch have in common.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub topic: Arc<str>,
    pub topic_id: Uuid,
    pub partition: i32,
    pub redrives: u32,
    pub edited: bool,
    pub chosen: Chosen,
}

/// What a program has set on a record. A producer sends that, where it would otherwise choose for itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chosen {
    pub partition: bool,
    pub timestamp: bool,
    pub key: bool,
    /// So many of its last headers.
    pub headers: usize,
}

impl Meta {
    /// A copy that keeps no other record's bytes alive.
    pub fn owned(record: RecordRef<'_>, place: Place) -> Self {
        let (batch, slot) = batch::Batch::single(record);
        Self { shared: Arc::new(Shared { batch, place }), slot, attempt: 1, child: 0 }
    }

    #[inline]
    pub fn raw(&self) -> RecordRef<'_> {
        self.shared.batch.record(&self.slot)
    }

    #[inline]
    pub fn place(&self) -> &Place {
        &self.shared.place
    }

    pub fn child(&self, index: usize) -> Self {
        // An odd multiplier keeps the paths of nested children apart. Ids depend on it, so it is permanent.
        let child = self.child.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(index as u64 + 1);
        Self { child, ..self.clone() }
    }
}

impl<T> Record<T> {
    #[inline]
    pub(crate) fn from_parts(value: T, meta: Meta) -> Self {
        Self { value: Loan::new(value), meta }
    }

    /// If the record is dropped with its value untouched, that value comes back here.
    pub(crate) fn lend(&mut self) -> oneshot::Receiver<T> {
        self.value.lend()
    }

    /// The value, without its metadata.
    #[inline]
    pub fn into_value(self) -> T {
        self.value.take()
    }

    /// The topic that the record was written to.
    pub fn topic(&self) -> &str {
        &self.meta.place().topic
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.meta.place().partition
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.meta.slot.offset
    }

    /// Its key, as bytes.
    pub fn key(&self) -> Option<&[u8]> {
        self.meta.raw().key
    }

    /// Its headers, in order. Names may repeat, and a value may be null.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Option<&[u8]>)> {
        self.meta.raw().headers.iter().map(|(name, value)| (String::from_utf8_lossy(name), value))
    }

    /// The value of the last header with this name, unless it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.meta.raw().headers.last(name).flatten()
    }

    /// Its Kafka timestamp, in milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.meta.raw().timestamp
    }

    /// Which attempt this is, from 1. The count starts again after a restart, a rebalance, a redrive or parking.
    pub fn attempt(&self) -> u32 {
        self.meta.attempt
    }

    /// How often an operator has redriven the record.
    pub fn redrives(&self) -> u32 {
        self.meta.place().redrives
    }

    /// A key with which the downstream can recognize a repeat.
    ///
    /// It stays the same across attempts, restarts and redrives. It differs for a recreated topic, for each child of a
    /// `flat_map`, and for a payload that an operator edited.
    pub fn id(&self) -> RecordId {
        let place = self.meta.place();
        let mut name =
            format!("{}:{}:{}:{}", place.topic, place.partition, self.offset(), self.meta.child).into_bytes();
        if place.edited {
            let raw = self.meta.raw();
            for part in [raw.key, raw.value] {
                name.extend(format!(":{}:", part.map_or(-1, |bytes| bytes.len() as i64)).bytes());
                name.extend(part.unwrap_or_default());
            }
        }
        RecordId(Uuid::new_v5(&place.topic_id, &name))
    }
}

/// Records built by hand: for a [`Producer`](crate::Producer), for testing a handler, or for a [`Driver`](crate::testing::Driver).
impl<T> Record<T> {
    /// A record at offset 0 of partition 0 of the topic `test`, with no key and no headers.
    pub fn new(value: T) -> Self {
        static BLANK: LazyLock<Meta> = LazyLock::new(|| {
            let headers = batch::Headers::default();
            let raw = RecordRef { offset: 0, timestamp: 0, append_time: false, key: None, value: None, headers };
            Meta::owned(raw, Place { topic: "test".into(), ..Place::default() })
        });
        Self::from_parts(value, BLANK.clone())
    }

    /// Sets the topic.
    #[must_use]
    pub fn with_topic(self, topic: impl AsRef<str>) -> Self {
        self.with_place(|place| place.topic = topic.as_ref().into())
    }

    /// Sets the partition.
    #[must_use]
    pub fn with_partition(self, partition: i32) -> Self {
        self.with_place(|place| {
            place.partition = partition;
            place.chosen.partition = true;
        })
    }

    /// Sets the count of redrives.
    #[must_use]
    pub fn with_redrives(self, redrives: u32) -> Self {
        self.with_place(|place| place.redrives = redrives)
    }

    /// Sets the offset.
    #[must_use]
    pub fn with_offset(self, offset: i64) -> Self {
        Self { meta: self.meta.rebuilt(RecordRef { offset, ..self.meta.raw() }), ..self }
    }

    /// Sets the timestamp, in milliseconds since 1970.
    #[must_use]
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        let meta = self.meta.changed(RecordRef { timestamp, ..self.meta.raw() }, |place| place.chosen.timestamp = true);
        Self { meta, ..self }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        let raw = RecordRef { key: Some(key.as_ref()), ..self.meta.raw() };
        Self { meta: self.meta.changed(raw, |place| place.chosen.key = true), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let mut headers = HeaderBuf::default();
        headers.extend(self.meta.raw().headers);
        headers.push(name.as_ref(), Some(value.as_ref()));
        let raw = RecordRef { headers: headers.as_headers(), ..self.meta.raw() };
        Self { meta: self.meta.changed(raw, |place| place.chosen.headers += 1), ..self }
    }

    /// Sets the number of the attempt.
    #[must_use]
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.meta.attempt = attempt;
        self
    }

    fn with_place(self, change: impl FnOnce(&mut Place)) -> Self {
        Self { meta: self.meta.changed(self.meta.raw(), change), ..self }
    }
}

impl Meta {
    /// The same place and attempt, around a copy of `raw`.
    pub fn rebuilt(&self, raw: RecordRef<'_>) -> Self {
        self.changed(raw, |_| ())
    }

    fn changed(&self, raw: RecordRef<'_>, change: impl FnOnce(&mut Place)) -> Self {
        let mut place = self.place().clone();
        change(&mut place);
        Self { attempt: self.attempt, child: self.child, ..Self::owned(raw, place) }
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.get()
    }
}

impl<T> DerefMut for Record<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: fmt::Debug> fmt::Debug for Record<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("value", self.value.get())
            .finish_non_exhaustive()
    }
}

/// An idempotency key: see [`Record::id`]. It prints as a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(Uuid);

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Records of one partition, in order. It derefs to a slice of them.
#[derive(Clone, Debug)]
pub struct Batch<T>(Vec<Record<T>>);

impl<T> Deref for Batch<T> {
    type Target = [Record<T>];

    fn deref(&self) -> &[Record<T>] {
        &self.0
    }
}

impl<T> FromIterator<Record<T>> for Batch<T> {
    fn from_iter<I: IntoIterator<Item = Record<T>>>(records: I) -> Self {
        Self(records.into_iter().collect())
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = Record<T>;
    type IntoIter = std::vec::IntoIter<Record<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a Record<T>;
    type IntoIter = std::slice::Iter<'a, Record<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Record<()> {
        Record::new(()).with_topic("payments").with_partition(3).with_offset(42)
    }

    /// Downstreams store ids, so a later release must compute the same ones. The values are Python's `uuid.uuid5`.
    #[test]
    fn ids_never_change() {
        assert_eq!(record().id().to_string(), "3c071827-5de6-5887-ace2-5d1a718a8da4");
        let child = Record::from_parts((), record().meta.child(1));
        assert_eq!(child.id().to_string(), "79c14c41-375b-578a-8895-241498edb82d");
    }

    #[test]
    fn an_id_ignores_attempts_and_redrives_but_not_edits_or_a_recreated_topic() {
        assert_eq!(record().with_attempt(4).with_redrives(2).with_key("k").id(), record().id());
        let edited = |key| record().with_key(key).with_place(|place| place.edited = true).id();
        let recreated = record().with_place(|place| place.topic_id = Uuid::max()).id();
        let ids = std::collections::BTreeSet::from([record().id(), edited("a"), edited("b"), recreated]);
        assert_eq!(ids.len(), 4);
    }

    #[test]
    fn the_last_header_of_a_name_wins() {
        let record = record().with_header("a", "1").with_header("b", "x").with_header("a", "2");
        assert_eq!(record.header("a"), Some(&b"2"[..]));
        assert_eq!(record.headers().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "b", "a"]);
    }
}
