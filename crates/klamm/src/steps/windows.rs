//! The step that folds records into windows, and gives their results.

use klamm_dlq::stores::{split_window_key, window_suffix};

use super::stateful::{key_of, refusal};
use super::{Items, Setback};
use crate::fault::Fault;
use crate::record::Meta;
use crate::state::{Changes, Entry, Key, Merges, Open, Span, TimerHeader};
use crate::{Failure, Record, Window, Windows};

pub(crate) struct Folding<M, F> {
    pub windows: Windows<M>,
    pub fold: F,
}

/// A window that a record goes into.
struct Target<V> {
    start: i64,
    end: i64,
    /// It closes when event time, less the grace, has reached this.
    closes: i64,
    value: V,
}

impl<M, F> Folding<M, F> {
    pub fn run<T, V>(&self, changes: &Changes<V>, record: &Record<T>, out: &mut Items<Window<V>>) -> Result<(), Setback>
    where
        V: Clone + Default,
        M: Merges<V>,
        F: Fn(&mut V, &Record<T>) -> Result<(), Failure>,
    {
        let key = key_of(changes, &record.meta)?;
        let time = record.timestamp();
        if !(0..=Span::LATEST).contains(&time) {
            return Err(refusal(format!("its time is {time}, which puts it in no window")));
        }
        let mut store = changes.open(Some(key));
        let closed = store.closed();
        let mut add = |store: &mut Open<'_, V>, Target { start, end, closes, mut value }: Target<V>, number| {
            (self.fold)(&mut value, record)?;
            if self.windows.has_early_results {
                let window = Window { start, end, value: value.clone(), is_final: false };
                out.push_back(Record::from_parts(window, record.meta.child(number)));
            }
            let key = window_key(key, start, end);
            let hash = store.claim(&key)?;
            store.put(hash, &key, Entry { value: Some(value), wake: closes, ..Entry::EMPTY })
        };
        match self.windows.span {
            Span::Hopping { size, advance } => {
                for (number, window) in Span::hops(size, advance, time).enumerate() {
                    if window.end <= closed {
                        return Err(late(changes, time, closed));
                    }
                    let key = window_key(key, window.start, window.end);
                    let hash = store.claim(&key)?;
                    let value = store.get(hash, &key, time).and_then(|entry| entry.value.clone()).unwrap_or_default();
                    add(
                        &mut store,
                        Target { start: window.start, end: window.end, closes: window.end, value },
                        number,
                    )?;
                }
            }
            Span::Session { gap } => {
                let session =
                    self.join(&mut store, key, time, gap, closed)?.ok_or_else(|| late(changes, time, closed))?;
                add(&mut store, session, 0)?;
            }
        }
        store.observe(record.offset(), time);
        Ok(())
    }

    /// Takes the sessions that `time` touches out of the store, as one. `None` if it could touch one that has closed.
    fn join<V>(
        &self,
        store: &mut Open<'_, V>,
        key: &[u8],
        time: i64,
        gap: i64,
        closed: i64,
    ) -> Result<Option<Target<V>>, Setback>
    where
        V: Clone + Default,
        M: Merges<V>,
    {
        let hash = store.claim(&window_key(key, 0, 0))?;
        let mut joined: Option<(i64, i64, V)> = None;
        for stored in store.siblings(hash) {
            let Some((_, start, end)) = split_window_key(&stored).filter(|(other, ..)| *other == key) else { continue };
            let is_near = (start.saturating_sub(gap)..=end.saturating_add(gap)).contains(&time);
            let open = store.get(hash, &stored, time).filter(|entry| is_near && entry.wake > closed);
            let Some(value) = open.and_then(|entry| entry.value.clone()) else { continue };
            store.put(hash, &stored, Entry::EMPTY)?;
            match &mut joined {
                None => joined = Some((start, end, value)),
                Some((_, last, earlier)) => {
                    self.windows.merge.merge(earlier, value);
                    *last = end;
                }
            }
        }
        // Only a record that begins a session, or moves its start, can reach back to a closed one.
        if time < closed && joined.as_ref().is_none_or(|(start, ..)| time < *start) {
            return Ok(None);
        }
        let (start, end, value) = joined.unwrap_or((time, time, V::default()));
        let end = end.max(time);
        Ok(Some(Target { start: start.min(time), end, closes: end + gap + 1, value }))
    }
}

/// The result of the window whose closing this record stands for.
pub(crate) fn final_result<V>(changes: &Changes<V>, meta: Meta, out: &mut Items<Window<V>>) -> Result<(), Setback> {
    let window = TimerHeader::of(&meta).and_then(|timer| timer.window);
    let (start, end) = window.ok_or_else(|| refusal("it is a timer, and its store now holds windows".to_owned()))?;
    let value = changes.open(None).decode(meta.raw())?;
    out.extend(value.map(|value| Record::from_parts(Window { start, end, value, is_final: true }, meta)));
    Ok(())
}

fn window_key(key: &[u8], start: i64, end: i64) -> Key {
    let mut joined = Key::with_capacity(key.len() + size_of::<i128>());
    joined.extend_from_slice(key);
    joined.extend_from_slice(&window_suffix(start, end));
    joined
}

#[cold]
fn late<V>(changes: &Changes<V>, time: i64, closed: i64) -> Setback {
    let name = &changes.rules().name;
    Setback::Fault(Fault::Late(format!("its time is {time}, and the windows of {name} have closed up to {closed}")))
}
