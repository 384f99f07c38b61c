//! What the console needs to keep an index of a DLQ, and to read single letters. Not a stable interface.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::{Event, Filter, Histories, Scan};
use crate::client::{Client, Dlq, Extent};
use crate::error::Result;
use crate::format::{LetterId, Stamp};
use crate::ledger::Key;
use crate::letter::Letter;
use crate::reader::{Order, Reader};
use crate::state::State;

/// Reading past this many records costs less than another round trip.
const NEAR: i64 = 200;

/// Gives each letter of a DLQ once, over many passes, and knows its state from then on.
pub struct Watch {
    scan: Scan,
    filter: Filter,
    /// The next offset to read in each partition.
    reached: Vec<i64>,
    may_have_changed: bool,
    scratch: String,
}

/// What [`Watch::state`] needs to know of a letter.
#[derive(Clone, Copy)]
pub struct WatchedLetter {
    key: Key,
    /// The latest timestamp in its partition up to it. A scan gives letters in the order of this, partition and offset.
    pub rank: i64,
    /// Whether it was pending, and [older than its ledger](Scan::uncertain).
    pub is_uncertain: bool,
}

impl Dlq {
    /// Watches the letters whose headers and payloads pass `filter`. It gives none before the first [`Watch::extend`].
    #[doc(hidden)]
    pub fn watch(&self, filter: Filter) -> Watch {
        let reached = self.extent.ranges.iter().map(|range| range.start).collect();
        let mut scan = self.tail(Filter::default());
        scan.counts_expired = true;
        Watch { scan, filter, reached, may_have_changed: false, scratch: String::new() }
    }

    /// The letters at these places that are still there, in the order given. It reads no ledger, so the caller tells
    /// their states.
    #[doc(hidden)]
    pub async fn letters_at(&self, places: &[(i32, i64, State)]) -> Result<Vec<Letter>> {
        let mut sorted = places.to_vec();
        sorted.sort_unstable();
        let mut runs = vec![VecDeque::<Range<i64>>::new(); self.extent.ranges.len()];
        for (partition, offset, _) in sorted.into_iter().filter(|place| self.holds(place.0, place.1)) {
            let runs = &mut runs[partition as usize];
            match runs.back_mut() {
                Some(run) if offset - run.end < NEAR => run.end = offset + 1,
                _ => runs.push_back(offset..offset + 1),
            }
        }
        let mut found = vec![None; places.len()];
        let asked: HashMap<_, _> = places.iter().enumerate().map(|(at, place)| ((place.0, place.1), at)).collect();
        while runs.iter().any(|runs| !runs.is_empty()) {
            let ranges = runs.iter_mut().map(|runs| runs.pop_front().unwrap_or(0..0)).collect();
            let mut reader = Reader::new(&self.client, Extent { ranges, ..self.extent.clone() }, Order::OldestFirst);
            while let Some(stored) = reader.next().await? {
                let id = LetterId { topic_id: self.extent.id, partition: stored.partition, offset: stored.offset() };
                if let Some(&at) = asked.get(&(id.partition, id.offset)) {
                    found[at] = Some(Letter::new(stored.detached(), id, places[at].2));
                }
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// As [`Dlq::history`], for a caller who knows that the record's other letters are among `places`.
    #[doc(hidden)]
    pub async fn history_among(&self, letter: &Letter, places: &[(i32, i64)]) -> Result<Vec<Event>> {
        let mut extent = self.extent.clone();
        let own = [(letter.id.partition, letter.id.offset)];
        for (partition, range) in (0..).zip(&mut extent.ranges) {
            let offsets = places.iter().chain(&own).filter(|place| place.0 == partition).map(|place| place.1);
            *range = offsets.clone().min().zip(offsets.max()).map_or(0..0, |(first, last)| first..last + 1);
        }
        let mut histories = Histories::new(self);
        histories.want(letter);
        histories.read_in(extent).await?;
        Ok(histories.of(letter))
    }

    /// The same letters, read through other connections.
    #[doc(hidden)]
    pub fn through(&self, client: &Client) -> Self {
        Self { client: client.clone(), ..self.clone() }
    }

    fn holds(&self, partition: i32, offset: i64) -> bool {
        self.extent.ranges.get(partition as usize).is_some_and(|range| range.contains(&offset))
    }
}

impl Watch {
    /// Starts a pass, from where the last one stopped or failed to the DLQ's present end. `false` if letters or a
    /// ledger have gone, so that only a new watch can tell what it holds.
    pub async fn extend(&mut self) -> Result<bool> {
        let ranges = &mut self.scan.dlq.extent.ranges;
        ranges.iter_mut().zip(&self.reached).for_each(|(range, reached)| range.end = *reached);
        let before = ranges.clone();
        let changed = self.scan.extend().await;
        // A read that failed may have entered part of the ledger.
        self.may_have_changed |= !matches!(changed, Ok(false));
        changed?;
        let now = &self.scan.dlq.extent.ranges;
        self.reached.extend(now.iter().skip(before.len()).map(|range| range.start));
        let is_whole = before.iter().zip(now).all(|(before, now)| now.start == before.start && now.end >= before.end);
        Ok(is_whole && !self.scan.ledger.has_lost_topic)
    }

    /// The next letter of this pass, oldest first.
    pub async fn next(&mut self) -> Result<Option<(Letter, WatchedLetter)>> {
        while let Some((letter, key)) = self.scan.next_keyed().await? {
            self.reached[letter.id.partition as usize] = letter.id.offset + 1;
            let stamp = Stamp::read(letter.record().headers);
            self.may_have_changed |= stamp.redrives() > 0;
            self.scan.ledger.book.follow(&stamp);
            if self.filter == Filter::default()
                || self.filter.admits_facts(&letter.facts(), &mut self.scratch)
                    && self.filter.admits_letter(&letter).await?
            {
                let rank = self.scan.latest[letter.id.partition as usize];
                return Ok(Some((letter, WatchedLetter { key, rank, is_uncertain: self.scan.last.is_uncertain })));
            }
        }
        self.reached = self.scan.dlq.extent.ranges.iter().map(|range| range.end).collect();
        Ok(None)
    }

    /// Whether the state of a letter may have changed since it was given, or since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.may_have_changed)
    }

    /// The present state of a letter that was given at this place.
    pub fn state(&mut self, watched: WatchedLetter, partition: i32, offset: i64) -> State {
        let book = &mut self.scan.ledger.book;
        let place = book.place(LetterId { topic_id: self.scan.dlq.extent.id, partition, offset });
        book.state(watched.key).max(book.state(place))
    }

    /// As [`Passed::expired`](super::Passed::expired).
    pub fn expired(&self) -> u64 {
        self.scan.passed().expired
    }

    /// The DLQ, up to the end of this pass.
    pub fn dlq(&self) -> &Dlq {
        &self.scan.dlq
    }

    /// The offsets that this pass has yet to read.
    pub fn unread(&self) -> u64 {
        let ranges = self.scan.dlq.extent.ranges.iter().zip(&self.reached);
        ranges.map(|(range, reached)| (range.end - reached).max(0) as u64).sum()
    }
}
