//! The steps that read a store or a table: `stateful`, `dedup` and `lookup`.

use std::hash::Hash;

use klamm_schema::{Decoder, Encoder, Output, Payload, Verdict};
use serde::Serialize;

use super::Setback;
use crate::record::Meta;
use crate::state::{AnyTable, Changes, Entry, Key, NEVER, Rows};
use crate::{Failure, Record, State};

/// Fails for a record whose key has its state in another partition's store.
#[inline]
fn check_partition<V>(changes: &Changes<V>, meta: &Meta) -> Result<(), Setback> {
    match meta.place().partition {
        own if own == changes.partition() => Ok(()),
        other => Err(refusal(format!("its state is in partition {other}, and it came through another's retry topic"))),
    }
}

/// The key that a record's state goes by.
#[inline]
pub(super) fn key_of<'a, V>(changes: &Changes<V>, meta: &'a Meta) -> Result<&'a [u8], Setback> {
    check_partition(changes, meta)?;
    meta.raw().key.ok_or_else(|| refusal(format!("it has no key, and the store {} goes by key", changes.rules().name)))
}

#[cold]
pub(super) fn refusal(why: String) -> Setback {
    Failure::validation(why).into()
}

/// Runs `step` on the state of this record's key.
#[inline]
pub(crate) fn with_state<V, U>(
    changes: &Changes<V>,
    meta: &Meta,
    step: impl FnOnce(&mut State<'_, V>) -> Result<U, Failure>,
) -> Result<U, Setback> {
    let key = key_of(changes, meta)?;
    let mut store = changes.open(Some(key));
    let hash = store.claim(key)?;
    let time = store.time_of(meta.raw().timestamp);
    let stored = store.get(hash, key, time);
    let (time, wake) = stored.map_or((time, NEVER), |stored| (time.max(stored.time), stored.wake));
    let mut state = State::new(stored);
    let result = step(&mut state)?;
    if let Some(entry) = state.into_change() {
        if ![wake, NEVER].contains(&entry.wake) && !changes.rules().has_timers {
            return Err(refusal("`wake_at` needs a callback; use `stateful_with_timer`".to_owned()));
        }
        store.put(hash, key, Entry { time, ..entry })?;
    }
    Ok(result)
}

/// Says whether no record with this id has passed, and notes that this one has.
pub(crate) fn is_new(changes: &Changes<Key>, meta: &Meta, id: &impl Serialize) -> Result<bool, Setback> {
    check_partition(changes, meta)?;
    let id = serde_json::to_vec(id).map_err(|error| refusal(format!("its id cannot be written as JSON: {error}")))?;
    let record = meta.raw();
    let mut store = changes.open(record.key);
    let hash = store.claim(&id)?;
    let time = store.time_of(record.timestamp);
    if store.get(hash, &id, time).is_some() {
        return Ok(false);
    }
    let value = Some(Key::from_slice(record.key.unwrap_or_default()));
    store.put(hash, &id, Entry { value, time, ..Entry::EMPTY }).map(|()| true)
}

/// The format of `dedup`'s store, whose values are the keys of records.
#[derive(Clone)]
pub(crate) struct KeyBytes;

impl Decoder for KeyBytes {
    type Value = Key;

    fn decode(&mut self, payload: Payload<'_>) -> Verdict<Key> {
        Verdict::Decoded(Key::from_slice(payload.bytes().unwrap_or_default()))
    }
}

impl Encoder<Key> for KeyBytes {
    fn encode(&mut self, key: &Key, out: &mut Output<'_>) -> Verdict<()> {
        out.buffer().extend_from_slice(key);
        Verdict::Decoded(())
    }
}

pub(crate) fn look_up<T, K: Hash + Eq + Send + Sync, V: Send + Sync, U>(
    table: &Rows<K, V>,
    key: &K,
    record: Record<T>,
    join: impl FnOnce(Record<T>, Option<&V>) -> Result<U, Failure>,
) -> Result<U, Setback> {
    table.with_row(key, |row| match row.map(Result::as_ref).transpose() {
        Ok(row) => Ok(join(record, row)?),
        Err(invalid) => {
            let why = format!("its row in {} cannot be read: {invalid}", table.topic());
            Err(refusal(why))
        }
    })
}
