//! Builds the steps that have state.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use klamm_dlq::stores::Kind;
use klamm_schema::Unavailable;
use serde::Serialize;

use super::flow::{Build, Flow};
use crate::record::Meta;
use crate::setback::Setback;
use crate::state::{AnyTable, Changes};
use crate::steps::{Folding, Items, KeyBytes, Step, Waking, final_result, is_new, look_up, with_state};
use crate::{Failure, Merges, Record, State, Store, Table, Window, Windows};

impl<T: Send + 'static> Flow<T> {
    /// Replaces each value, with the state of its key at hand. A record with no key is a dead letter.
    ///
    /// If this step, a later one or the ending fails, the state stays as it was.
    ///
    /// ```
    /// use klamm::prelude::*;
    ///
    /// let balances = Pipeline::group("bank").consume("amounts", json::<i64>()).stateful(
    ///     klamm::Store::new("totals", json::<i64>()),
    ///     |cents, state| {
    ///         let total = state.get().copied().unwrap_or(0) + *cents;
    ///         state.set(total);
    ///         if total < 0 { Err(Failure::permanent("overdrawn")) } else { Ok(total) }
    ///     },
    /// );
    /// ```
    pub fn stateful<V: Send + 'static, U: Send + 'static>(
        self,
        store: Store<V>,
        step: impl Fn(Record<T>, &mut State<'_, V>) -> Result<U, Failure> + Send + Sync + 'static,
    ) -> Flow<U> {
        self.step_on(store, move |changes, record, out| {
            let meta = record.meta.clone();
            let value = with_state(changes, &meta, |state| step(record, state))?;
            out.push_back(Record::from_parts(value, meta));
            Ok(())
        })
    }

    /// As [`stateful`](Self::stateful), with a callback for the timers that [`State::wake_at`] sets.
    ///
    /// The callback gets a record with the key, and the timer's time as its timestamp. What it returns goes on to the next
    /// step. If that fails, the timer is tried again, dead-lettered and redriven as a record is.
    pub fn stateful_with_timer<V: Send + 'static, U: Send + 'static>(
        self,
        mut store: Store<V>,
        step: impl Fn(Record<T>, &mut State<'_, V>) -> Result<U, Failure> + Send + Sync + 'static,
        wake: impl Fn(Record<()>, &mut State<'_, V>) -> Result<Option<U>, Failure> + Send + Sync + 'static,
    ) -> Flow<U> {
        store.rules.has_timers = true;
        self.stateful(store, step).waking(move |changes, meta, out| {
            let value = with_state(changes, &meta, |state| wake(Record::from_parts((), meta.clone()), state))?;
            out.extend(value.map(|value| Record::from_parts(value, meta)));
            Ok(())
        })
    }

    /// Drops each record whose id has passed here in its partition within `time`. The ids are a store called `name`.
    ///
    /// A record that fails later on has not passed, so its redrive is no duplicate.
    pub fn dedup<I: Serialize>(
        self,
        name: impl Into<String>,
        time: Duration,
        id: impl Fn(&Record<T>) -> I + Send + Sync + 'static,
    ) -> Self {
        let mut store = Store::new(name, KeyBytes).expire_after(time);
        store.rules.kind = Kind::Seen;
        self.step_on(store, move |changes, record, out| {
            let is_new = is_new(changes, &record.meta, &id(&record))?;
            out.extend(is_new.then_some(record));
            Ok(())
        })
    }

    /// Gives each record another timestamp for the steps after this one, in milliseconds since 1970.
    pub fn event_time(self, time: impl Fn(&Record<T>) -> i64 + Send + Sync + 'static) -> Self {
        self.step(move |mut record, out| {
            record.meta.slot = record.meta.slot.with_timestamp(time(&record));
            out.push_back(record);
            Ok(())
        })
    }

    /// Folds each key's records into windows, by their timestamps, and gives each window's result when it closes.
    ///
    /// A value starts as `V::default()`. A record for a window that has closed is a dead letter with the reason `late`.
    pub fn window<V: Clone + Default + Send + 'static>(
        mut self,
        mut store: Store<V>,
        windows: Windows<impl Merges<V>>,
        fold: impl Fn(&mut V, &Record<T>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Flow<Window<V>> {
        self.source.refuse(windows.apply_to(&mut store.rules).err().map(Unavailable::new));
        let folding = Folding { windows, fold };
        self.step_on(store, move |changes, record, out| folding.run(changes, &record, out)).waking(final_result)
    }

    /// Replaces each value, with the row at hand that has its `key` in a table. A missing row is `None`.
    ///
    /// Each process reads the whole table before its first record, and then follows it. The row is today's, for a
    /// redriven record too. A record whose row cannot be decoded is a dead letter.
    pub fn lookup<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static, U: Send + 'static>(
        mut self,
        table: Table<K, V>,
        key: impl Fn(&Record<T>) -> K + Send + Sync + 'static,
        join: impl Fn(Record<T>, Option<&V>) -> Result<U, Failure> + Send + Sync + 'static,
    ) -> Flow<U> {
        let Table(rows) = table;
        self.source.needs_registry |= rows.needs_registry();
        self.source.refuse(rows.refusal());
        self.source.tables.push(rows.clone());
        self.step(move |record, out| {
            let meta = record.meta.clone();
            out.push_back(Record::from_parts(look_up(&rows, &key(&record), record, &join)?, meta));
            Ok(())
        })
    }

    fn step_on<V: Send + 'static, U: Send + 'static>(
        self,
        store: Store<V>,
        step: impl Fn(&Changes<V>, Record<T>, &mut Items<U>) -> Result<(), Setback> + Send + Sync + 'static,
    ) -> Flow<U> {
        let Self { mut source, build } = self;
        let store = store.into_spec();
        source.needs_registry |= store.needs_registry;
        source.refuse(store.refusal.clone());
        let index = source.stores.len();
        source.stores.push(store);
        let step = Arc::new(step);
        let build: Build<U> = Box::new(move |wiring| {
            let changes = wiring.changes(index);
            let step = step.clone();
            let step = Arc::new(move |record, out: &mut Items<U>| step(&changes, record, out));
            Box::new(Step { before: build(wiring), received: Items::new(), step })
        });
        Flow { source, build }
    }

    /// Lets the timers of the last step's store enter here.
    fn waking<V: Send + 'static>(
        self,
        wake: impl Fn(&Changes<V>, Meta, &mut Items<T>) -> Result<(), Setback> + Send + Sync + 'static,
    ) -> Self {
        let Self { source, build } = self;
        let index = source.stores.len() - 1;
        let wake = Arc::new(wake);
        let build: Build<T> = Box::new(move |wiring| {
            let changes = wiring.changes::<V>(index);
            let store = changes.rules().name.clone();
            let wake = wake.clone();
            let wake = move |meta, out: &mut Items<T>| wake(&changes, meta, out);
            Box::new(Waking { before: build(wiring), store, wake })
        });
        Flow { source, build }
    }
}
