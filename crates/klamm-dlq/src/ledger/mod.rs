//! The ledger of one DLQ, read from its topics.
//!
//! Each letter names its ledger topic, so a DLQ that several groups share has several. Each is read when first named.

mod book;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use uuid::Uuid;

pub(crate) use self::book::{Book, Key};
use crate::client::{Client, Dlq, Extent};
use crate::error::{Error, Result};
use crate::format::{LetterId, Stamp};
use crate::letter::{Facts, Format};
use crate::reader::{Order, Reader};
use crate::topics::ledger_name;

/// Far more than the groups that share a DLQ. Past it, headers are not to be trusted.
const MAX_TOPICS: usize = 256;

pub(crate) struct Ledger {
    client: Client,
    dlq: Extent,
    fallback: String,
    /// How far each topic has been read; `None` while it does not exist.
    topics: BTreeMap<String, Option<Extent>>,
    pub book: Book,
    /// For each partition of the DLQ.
    gone: Vec<Gone>,
    /// Whether a topic was deleted after it had been read, so that the book knows more than a new reader would.
    pub has_lost_topic: bool,
}

/// What the ledger says of the letters that are gone from one partition.
#[derive(Clone, Default)]
struct Gone {
    /// The offsets that it names.
    named: BTreeSet<i64>,
    /// klamm itself removed the letters before this offset, all of them closed.
    trimmed: Option<i64>,
}

impl Ledger {
    pub fn new(dlq: &Dlq) -> Self {
        Self {
            client: dlq.client.clone(),
            dlq: dlq.extent.clone(),
            fallback: ledger_name(dlq.name()),
            topics: BTreeMap::new(),
            book: Book::new(dlq.extent.id),
            gone: vec![Gone::default(); dlq.extent.ranges.len()],
            has_lost_topic: false,
        }
    }

    /// The ledger topic of a letter that names this retry topic.
    pub fn topic<'a>(&'a self, retry_topic: Option<&'a str>) -> &'a str {
        retry_topic.unwrap_or(&self.fallback)
    }

    /// The ledger topic of this letter, if it has yet to be read and the letter's batch must not wait in memory for that.
    pub fn must_load_first(&self, facts: &Facts<'_>) -> Option<String> {
        let topic = self.topic(facts.retry_topic);
        (self.client.is_shared && !self.topics.contains_key(topic)).then(|| topic.to_owned())
    }

    /// The two keys under which entries can name a letter: its identity, and its place. It reads the letter's ledger
    /// if that is new.
    pub async fn keys(&mut self, id: LetterId, facts: &Facts<'_>) -> Result<(Key, Key)> {
        if !self.topics.contains_key(self.topic(facts.retry_topic)) {
            self.load(self.topic(facts.retry_topic).to_owned()).await?;
        }
        let place = self.book.place(id);
        let origin = facts.origin.as_ref().filter(|_| facts.format == Format::Klamm);
        Ok((origin.map_or(place, |it| self.book.identity(facts.group, it, facts.redrives, facts.first_failure)), place))
    }

    /// Whether the retry topic that a letter was written beside has since been deleted, and its entries with it.
    pub fn is_lost_for(&self, retry_topic: Option<&str>, id_then: Option<Uuid>) -> bool {
        let now = self.topics.get(self.topic(retry_topic)).map(|now| now.as_ref().map(|now| now.id));
        id_then.zip(now).is_some_and(|(then, now)| now != Some(then))
    }

    pub async fn load(&mut self, topic: String) -> Result<()> {
        if self.topics.len() >= MAX_TOPICS {
            let dlq = &self.dlq.topic;
            return Err(Error::Refused(format!(
                "the letters of {dlq} name over {MAX_TOPICS} retry topics; name a group"
            )));
        }
        self.read(topic).await.map(drop)
    }

    /// Reads what has been written since. Says whether there was any.
    pub async fn catch_up(&mut self) -> Result<bool> {
        let mut changed = false;
        for topic in self.topics.keys().cloned().collect::<Vec<_>>() {
            changed |= self.read(topic).await?;
        }
        Ok(changed)
    }

    async fn read(&mut self, topic: String) -> Result<bool> {
        let now = self.client.whole_extent(&topic).await?;
        let before = self.topics.get(&topic).and_then(Option::as_ref);
        let changed = now.as_ref() != before;
        self.has_lost_topic |= before.is_some_and(|before| now.as_ref().is_none_or(|now| now.id != before.id));
        if let Some(now) = &now {
            let unread = before.map_or_else(|| now.clone(), |before| now.after(before));
            let has_lost = self.has_lost_letters();
            let mut reader = Reader::new(&self.client, unread, Order::Any);
            while let Some(entry) = reader.next().await? {
                let stamp = Stamp::read(entry.record().headers);
                let place = || format!("{topic}[{}] at offset {}", entry.partition, entry.offset());
                let said = self.book.enter(&stamp).map_err(|error| Error::Refused(format!("{}: {error}", place())))?;
                if has_lost {
                    self.note_gone(stamp.acts_on().filter(|_| said.is_some()), stamp.trimmed());
                }
            }
        }
        self.topics.insert(topic, now);
        Ok(changed)
    }

    fn has_lost_letters(&self) -> bool {
        self.dlq.ranges.iter().any(|range| range.start > 0)
    }

    fn note_gone(&mut self, named: Option<LetterId>, trimmed: Option<LetterId>) {
        let Some(letter) = named.or(trimmed).filter(|letter| letter.topic_id == self.dlq.id) else { return };
        let index = letter.partition as usize;
        let (Some(range), Some(gone)) = (self.dlq.ranges.get(index), self.gone.get_mut(index)) else { return };
        if named.is_none() {
            gone.trimmed = gone.trimmed.max(Some(letter.offset.clamp(0, range.start)));
        } else if (0..range.start).contains(&letter.offset) {
            gone.named.insert(letter.offset);
        }
    }

    /// Where retention has been at work and no letter has named a ledger, reads the ones with the usual names.
    pub async fn load_usual(&mut self) {
        if self.topics.is_empty() && self.has_lost_letters() {
            let retry = self.dlq.topic.strip_suffix(".dlq").map(|stem| format!("{stem}.retry"));
            for topic in retry.into_iter().chain([self.fallback.clone()]) {
                // It is only a guess, and this user may have no right to that topic.
                let _ = self.read(topic).await;
            }
        }
    }

    /// How many offsets retention has removed that no entry names, as far back as the ledger reaches.
    pub fn expired(&self) -> u64 {
        let is_whole = self.topics.values().flatten().flat_map(|ledger| &ledger.ranges).all(|range| range.start == 0);
        let expired = |(range, gone): (&Range<i64>, &Gone)| {
            let reach = if is_whole { 0 } else { gone.named.first().copied().unwrap_or(range.start) };
            let from = gone.trimmed.unwrap_or(reach);
            (range.start - from) as u64 - gone.named.range(from..).count() as u64
        };
        self.dlq.ranges.iter().zip(&self.gone).map(expired).sum()
    }

    /// Finds the letters in `part` of the DLQ that are copies which failed again.
    pub async fn follow(&mut self, part: Extent) -> Result<()> {
        let mut reader = Reader::new(&self.client, part, Order::Any);
        while let Some(letter) = reader.next().await? {
            self.book.follow(&Stamp::read(letter.record().headers));
        }
        Ok(())
    }
}
