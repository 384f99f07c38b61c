//! The letters of a DLQ that pass a filter, each with its state.

use std::fmt;

use klamm_client::admin::{self, At};
use klamm_client::batch::RecordRef;

use super::Filter;
use crate::client::Dlq;
use crate::error::{Error, Result};
use crate::format::LetterId;
use crate::ledger::{Key, Ledger};
use crate::letter::{Facts, Letter, Studied};
use crate::reader::{Note, Order, Reader, Study};
use crate::state::State;

/// Records that a scan did not give out, for a reason other than its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Passed {
    /// Second copies of a letter, left by a crash between its write and the commit.
    pub duplicates: u64,
    /// Letters of another group or topic that shares the DLQ.
    pub others: u64,
    /// Offsets that retention has removed and that the ledger does not name, as far back as it reaches.
    pub expired: u64,
    /// [Undated](Facts::is_undated) letters that `since` left out, although they may have failed after it.
    pub maybe_since: u64,
}

/// What a job must know of the letter last given. Reading its headers again would double the cost of a dry run.
#[derive(Default)]
pub(crate) struct Gist {
    pub is_undated: bool,
    /// As [`Scan::uncertain`].
    pub is_uncertain: bool,
    pub redrives: u32,
    pub retry_topic: Option<String>,
}

/// Reads a DLQ once. It keeps a few bytes for each letter, and no payloads.
pub struct Scan {
    pub(crate) dlq: Dlq,
    pub(crate) ledger: Ledger,
    pub(crate) last: Gist,
    filter: Filter,
    order: Order,
    reader: Option<Reader<Studied>>,
    /// Whether the ledger has seen the whole DLQ, and so can tell queued from failed again.
    followed: bool,
    /// Whether [`Passed::expired`] is worth reading a ledger for.
    pub(super) counts_expired: bool,
    /// Whether the order must be that of the whole DLQ even where ids name only a part, since it decides what is taken.
    pub(crate) is_limited: bool,
    /// The latest timestamp so far in each partition.
    pub(super) latest: Vec<i64>,
    /// [`Dlq::offsets`], which visits every partition.
    offsets: u64,
    given: u64,
    uncertain: u64,
    passed: Passed,
    scratch: String,
    /// The last letter that no other thread had studied.
    studied: Option<Note<Studied>>,
}

impl Dlq {
    /// The letters that pass `filter`, oldest first, but those of one partition always in its order. Duplicates count
    /// as one.
    pub fn scan(&self, filter: Filter) -> Scan {
        self.scan_in(Order::OldestFirst, filter)
    }

    /// As [`Dlq::scan`], but with the partitions in any order, which takes less memory.
    pub fn scan_unordered(&self, filter: Filter) -> Scan {
        self.scan_in(if filter.limit.is_some() { Order::OldestFirst } else { Order::Any }, filter)
    }

    /// A scan that starts at the end: it gives only what [`Scan::extend`] finds.
    pub fn tail(&self, filter: Filter) -> Scan {
        let nothing = Reader::studying(&self.client, self.extent.after(&self.extent), Order::Any);
        Scan { reader: Some(nothing), followed: true, counts_expired: false, ..self.scan(filter) }
    }

    fn scan_in(&self, order: Order, filter: Filter) -> Scan {
        let (dlq, ledger, passed) = (self.clone(), Ledger::new(self), Passed::default());
        Scan {
            dlq,
            ledger,
            last: Gist::default(),
            is_limited: filter.limit.is_some(),
            latest: Vec::new(),
            filter,
            order,
            reader: None,
            followed: false,
            counts_expired: true,
            offsets: self.offsets(),
            given: 0,
            uncertain: 0,
            passed,
            scratch: String::new(),
            studied: None,
        }
    }
}

impl Scan {
    /// The next letter. If this is cancelled, the scan may leave one out.
    pub async fn next(&mut self) -> Result<Option<Letter>> {
        Ok(self.next_keyed().await?.map(|(letter, _)| letter))
    }

    pub(crate) async fn next_keyed(&mut self) -> Result<Option<(Letter, Key)>> {
        while !self.is_full() {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                None => self.reader.insert(self.narrowed().await?),
            };
            let Some((stored, studied)) = reader.next_studied().await? else { break };
            let record = stored.record();
            let partition = stored.partition as usize;
            self.latest.resize(self.latest.len().max(partition + 1), i64::MIN);
            self.latest[partition] = self.latest[partition].max(record.timestamp);
            if !self.filter.admits_record(stored.partition, record) {
                continue;
            }
            let studied = studied.unwrap_or_else(|| self.study(record));
            let Studied { ref located, retry_topic_id, .. } = *studied;
            let facts = Facts::of(record, located.as_ref());
            let is_too_old = self.filter.is_too_old(record.timestamp);
            if is_too_old && !facts.is_undated {
                continue;
            }
            if !self.is_meant(&facts) {
                self.passed.others += 1;
                continue;
            }
            if !self.filter.admits_facts(&facts, &mut self.scratch) {
                continue;
            }
            if let Some(topic) = self.ledger.must_load_first(&facts)
                && let Some(reader) = &mut self.reader
            {
                reader.put_back(stored);
                self.ledger.load(topic).await?;
                continue;
            }
            let id = LetterId { topic_id: self.dlq.extent.id, partition: stored.partition, offset: record.offset };
            let (key, state) = self.look_up(id, &facts).await?;
            if !self.filter.admits(state) {
                continue;
            }
            if self.filter.checker.is_some() {
                let letter = Letter::new(stored.clone(), id, state);
                if !self.filter.admits_letter(&letter).await? {
                    continue;
                }
            }
            if is_too_old {
                self.passed.maybe_since += 1;
                continue;
            }
            if self.ledger.book.claim(key) {
                self.given += 1;
                self.last.is_undated = facts.is_undated;
                self.last.is_uncertain =
                    state == State::Pending && self.ledger.is_lost_for(facts.retry_topic, retry_topic_id);
                self.uncertain += u64::from(self.last.is_uncertain);
                self.last.redrives = facts.redrives;
                if self.last.retry_topic.as_deref() != facts.retry_topic {
                    self.last.retry_topic = facts.retry_topic.map(Into::into);
                }

                return Ok(Some((Letter { stored, id, state, studied: Some(studied) }, key)));
            }
            self.passed.duplicates += 1;
        }
        if self.counts_expired {
            self.ledger.load_usual().await;
        }
        Ok(None)
    }

    fn study(&mut self, record: RecordRef<'_>) -> Note<Studied> {
        let studied = Studied::of(record, self.studied.as_deref());
        match &mut self.studied {
            Some(last) => {
                last.replace(studied);
                last.clone()
            }
            none => none.insert(Note::single(studied)).clone(),
        }
    }

    /// Starts and ends each partition where the filter allows.
    async fn narrowed(&self) -> Result<Reader<Studied>> {
        let mut extent = self.dlq.extent.clone();
        if let Some(since) = self.filter.since
            && !self.starts_undated().await?
        {
            let starts = admin::list_offsets(&self.dlq.client.cluster, &extent.partitions(), At::Time(since)).await?;
            extent.ranges.iter_mut().zip(starts).for_each(|(range, start)| range.start = range.start.max(start));
        }
        let partition_of = |id: Option<&(i32, i64)>| id.map(|(partition, _)| *partition);
        let keeps_starts =
            self.is_limited && partition_of(self.filter.ids.first()) != partition_of(self.filter.ids.last());
        for (partition, range) in (0..).zip(&mut extent.ranges).filter(|_| !self.filter.ids.is_empty()) {
            let ids = self.filter.ids.range((partition, 0)..=(partition, i64::MAX)).map(|(_, offset)| *offset);
            let (first, last) = (ids.clone().next().unwrap_or(i64::MAX), ids.clone().next_back().unwrap_or(-1));
            let start = if keeps_starts { range.start } else { range.start.max(first) };
            *range = start..range.end.min(last.saturating_add(1));
        }
        Ok(Reader::studying(&self.dlq.client, extent, self.order))
    }

    /// Where letters are undated, those before `since` must be read too, to be counted.
    async fn starts_undated(&self) -> Result<bool> {
        let first = Reader::new(&self.dlq.client, self.dlq.extent.clone(), Order::Any).next().await?;
        Ok(first.is_some_and(|first| Facts::of(first.record(), None).is_undated))
    }

    fn is_meant(&self, facts: &Facts<'_>) -> bool {
        let agree =
            |wanted: &Option<String>, found: Option<&str>| wanted.as_deref().zip(found).is_none_or(|(a, b)| a == b);
        agree(&self.dlq.target.group, facts.group)
            && agree(&self.dlq.target.topic, facts.origin.as_ref().map(|origin| &*origin.topic))
    }

    async fn look_up(&mut self, id: LetterId, facts: &Facts<'_>) -> Result<(Key, State)> {
        let (key, place) = self.ledger.keys(id, facts).await?;
        let wanted = self.filter.admits(State::Queued) || self.filter.admits(State::FailedAgain);
        if wanted && !self.followed && self.ledger.book.state(key) == State::Queued {
            self.ledger.follow(self.dlq.extent.clone()).await?;
            self.followed = true;
        }
        Ok((key, self.ledger.book.state(key).max(self.ledger.book.state(place))))
    }

    /// Moves the end of a scan that has reached it to the DLQ's present end. Says whether the ledger has changed,
    /// and with it perhaps the states of the letters given so far.
    pub async fn extend(&mut self) -> Result<bool> {
        let now = self.dlq.client.existing(self.dlq.name()).await?;
        if now.id != self.dlq.extent.id {
            return Err(Error::Refused(format!("{} was deleted and created anew; start again", now.topic)));
        }
        let new = now.after(&self.dlq.extent);
        let changed = self.ledger.catch_up().await?;
        self.reader = Some(Reader::studying(&self.dlq.client, new, self.order));
        self.offsets = now.len();
        self.dlq.extent = now;
        Ok(changed)
    }

    /// Whether it has given as many letters as the filter's limit.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        self.filter.limit.is_some_and(|limit| self.given >= limit)
    }

    /// How many of [`Dlq::offsets`] it has passed.
    #[doc(hidden)]
    pub fn position(&self) -> u64 {
        self.reader.as_ref().map_or(0, |reader| self.offsets.saturating_sub(reader.remaining()))
    }

    /// How many of the letters given so far are pending and older than their ledger. The retry topic was deleted after
    /// they were written, so they may have been closed.
    pub fn uncertain(&self) -> u64 {
        self.uncertain
    }

    /// What it has left out so far.
    pub fn passed(&self) -> Passed {
        Passed { expired: self.ledger.expired() + self.reader.as_ref().map_or(0, |reader| reader.lost), ..self.passed }
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("dlq", &self.dlq).field("filter", &self.filter).finish_non_exhaustive()
    }
}
