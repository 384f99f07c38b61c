//! The description of a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use klamm_schema::{Decoder, Encoder, Unavailable};

use super::codec::Format;
use super::rules::{Rules, Setting, Site};
use super::shard::Shard;
use super::stores::AnyShard;

/// Names the state of a step, and gives the format of its values.
///
/// The values live in memory, and in the compacted topic `{topic}.{group}.{name}.changelog`. A pipeline with a store is
/// [exactly once](crate::Pipeline::exactly_once).
#[must_use]
pub struct Store<V> {
    pub(crate) rules: Rules,
    format: Arc<dyn Format<V>>,
}

impl<V: Send + 'static> Store<V> {
    /// `name` is up to 48 letters, digits, `-` and `_`. The format is a decoder that encodes too, such as `json::<V>()`.
    pub fn new(name: impl Into<String>, format: impl Decoder<Value = V> + Encoder<V>) -> Self {
        Self { rules: Rules { name: name.into().into(), ..Rules::default() }, format: Arc::new(format) }
    }

    /// Removes a key's value when it has not changed for this long, unless it has a timer.
    ///
    /// That goes by the records' times, and by the wall clock as far as the partition has caught up with it.
    pub fn expire_after(mut self, time: Duration) -> Self {
        self.rules.expiry = Some(time);
        self
    }

    pub(crate) fn into_spec(self) -> StoreSpec {
        let Self { rules, format } = self;
        StoreSpec {
            rules,
            needs_registry: format.needs_registry(),
            refusal: format.check().err(),
            open: Box::new(move |rules, site, setting| Arc::new(Shard::new(format.copy(), rules, site, setting))),
        }
    }
}

impl<V> Clone for Store<V> {
    fn clone(&self) -> Self {
        Self { rules: self.rules.clone(), format: self.format.clone() }
    }
}

impl<V> fmt::Debug for Store<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("name", &self.rules.name).finish_non_exhaustive()
    }
}

type OpenShard = Box<dyn Fn(&Rules, &Site, &Arc<Setting>) -> Arc<dyn AnyShard> + Send + Sync>;

/// A store of a pipeline, with its type hidden.
pub(crate) struct StoreSpec {
    pub rules: Rules,
    pub needs_registry: bool,
    /// Why its format cannot work as it was set up.
    pub refusal: Option<Unavailable>,
    open: OpenShard,
}

impl StoreSpec {
    /// An empty shard.
    pub fn open(&self, site: &Site, setting: &Arc<Setting>) -> Arc<dyn AnyShard> {
        (self.open)(&self.rules, site, setting)
    }
}
