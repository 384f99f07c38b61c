//! Everything that has happened to some records, from one reading of the DLQ and its ledger.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use klamm_client::batch::{HeaderBuf, RecordRef};
use uuid::Uuid;

use super::{Change, Contents, Event};
use crate::client::{Dlq, Extent};
use crate::error::Result;
use crate::format::{Action, Envelope, LetterId, Origin, Stamp, name, original_headers};
use crate::letter::{Facts, Format, Letter};
use crate::reader::{Order, Reader};
use crate::state::State;
use crate::topics::ledger_name;

/// The histories of many letters: [`want`](Self::want) each, [`read`](Self::read) once, and ask for each with
/// [`of`](Self::of).
pub struct Histories {
    dlq: Dlq,
    /// A number for each group and source partition.
    sources: HashMap<Source, usize>,
    steps: HashMap<Record, Vec<Step>>,
    /// The record and pass of each letter that the ledger names by its place alone.
    places: HashMap<(i32, i64), (Record, u32)>,
    ledgers: BTreeSet<String>,
    /// The letters that edited copies were made from.
    originals: HashMap<LetterId, Contents>,
}

type Source = (Option<String>, Arc<str>, Uuid, i32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Record {
    /// By the number of its source, and its offset there.
    From(usize, i64),
    /// Its letter names no origin.
    At(i32, i64),
}

/// An [`Event`], small enough to keep for each letter of a large DLQ.
struct Step {
    time: i64,
    /// How often the record had been redriven.
    pass: u32,
    action: Option<Action>,
    edited: bool,
    letter: Option<LetterId>,
    /// The place of the letter whose redrive led to this failure.
    previous: Option<(i32, i64)>,
    words: Arc<Words>,
    copy: Option<Box<Contents>>,
}

/// All entries of one job share these.
#[derive(Default, PartialEq, Eq)]
struct Words {
    detail: String,
    operator: Option<String>,
    to: Option<String>,
}

impl Dlq {
    /// Each failure of the record in `letter`, and each ledger entry about it, in order.
    pub async fn history(&self, letter: &Letter) -> Result<Vec<Event>> {
        let mut histories = Histories::new(self);
        histories.want(letter);
        histories.read().await?;
        Ok(histories.of(letter))
    }
}

impl Histories {
    /// With no letters yet.
    pub fn new(dlq: &Dlq) -> Self {
        Self {
            dlq: dlq.clone(),
            sources: HashMap::new(),
            steps: HashMap::new(),
            places: HashMap::new(),
            ledgers: BTreeSet::new(),
            originals: HashMap::new(),
        }
    }

    /// Adds a letter to those whose histories are read.
    pub fn want(&mut self, letter: &Letter) {
        let facts = letter.facts();
        if let Some(origin) = &facts.origin {
            let number = self.sources.len();
            self.sources.entry(source(facts.group, origin)).or_insert(number);
        }
        if let Some(record) = self.record_of(letter.id(), &facts) {
            self.steps.entry(record).or_default();
        }
        self.ledgers.insert(facts.retry_topic.map_or_else(|| ledger_name(self.dlq.name()), Into::into));
    }

    /// Reads the DLQ and its ledger.
    pub async fn read(&mut self) -> Result<()> {
        self.read_in(self.dlq.extent.clone()).await
    }

    pub(super) async fn read_in(&mut self, letters: Extent) -> Result<()> {
        if self.steps.is_empty() {
            return Ok(());
        }
        self.steps.values_mut().for_each(Vec::clear);
        let mut reader = Reader::new(&self.dlq.client, letters, Order::Any);
        while let Some(stored) = reader.next().await? {
            self.add_failure(stored.partition, stored.record());
        }
        let mut words = Arc::default();
        for ledger in self.ledgers.clone() {
            let Some(extent) = self.dlq.client.whole_extent(&ledger).await? else { continue };
            let mut reader = Reader::new(&self.dlq.client, extent, Order::Any);
            while let Some(stored) = reader.next().await? {
                self.add_entry(stored.record(), &mut words);
            }
        }
        let edited = self.steps.values().flatten().filter(|step| step.copy.is_some()).filter_map(|step| step.letter);
        let places: Vec<_> = edited.map(|letter| (letter.partition, letter.offset, State::Pending)).collect();
        for letter in self.dlq.letters_at(&places).await? {
            self.originals.insert(letter.id(), Contents::new(letter.record(), letter.original_headers()));
        }
        Ok(())
    }

    /// The history of a letter that was wanted, in order.
    pub fn of(&self, letter: &Letter) -> Vec<Event> {
        let steps = self.record_of(letter.id(), &letter.facts()).and_then(|record| self.steps.get(&record));
        in_order(steps.map_or(&[], Vec::as_slice)).into_iter().map(|step| self.event(step)).collect()
    }

    fn event(&self, step: &Step) -> Event {
        let before = step.letter.and_then(|letter| self.originals.get(&letter));
        // A copy stays marked as edited on every later pass.
        let after = step.copy.as_deref().filter(|after| before != Some(after));
        Event {
            time: step.time,
            action: step.action,
            letter: step.letter,
            detail: step.words.detail.clone(),
            operator: step.words.operator.clone(),
            edited: step.edited,
            to: step.words.to.clone(),
            change: after.map(|after| Change { before: before.cloned(), after: after.clone() }),
        }
    }

    fn record_from(&self, group: Option<&str>, origin: &Origin) -> Option<Record> {
        Some(Record::From(*self.sources.get(&source(group, origin))?, origin.offset))
    }

    fn record_of(&self, letter: LetterId, facts: &Facts<'_>) -> Option<Record> {
        match &facts.origin {
            Some(origin) => self.record_from(facts.group, origin),
            None => Some(Record::At(letter.partition, letter.offset)),
        }
    }

    fn add_failure(&mut self, partition: i32, stored: RecordRef<'_>) -> Option<()> {
        let facts = Facts::read(stored, &Stamp::read(stored.headers));
        let letter = LetterId { topic_id: self.dlq.extent.id, partition, offset: stored.offset };
        let record = self.record_of(letter, &facts)?;
        let steps = self.steps.get_mut(&record)?;
        // Most records have one to three steps.
        steps.reserve_exact(usize::from(steps.is_empty()));
        steps.push(Step {
            time: stored.timestamp,
            pass: facts.redrives,
            action: None,
            edited: facts.edited,
            letter: Some(letter),
            previous: facts.previous.map(|previous| (previous.partition, previous.offset)),
            words: Arc::new(Words { detail: format!("{}: {}", facts.reason, facts.message()), ..Words::default() }),
            copy: None,
        });
        if facts.format != Format::Klamm || facts.origin.is_none() {
            self.places.insert((partition, stored.offset), (record, facts.redrives));
        }
        Some(())
    }

    fn add_entry(&mut self, stored: RecordRef<'_>, last_words: &mut Arc<Words>) -> Option<()> {
        let entry = Envelope::read(stored.headers).ok()?;
        if entry.previous.is_some_and(|previous| previous.topic_id != self.dlq.extent.id) {
            return None;
        }
        let action = entry.action.unwrap_or(Action::Redrive);
        let (record, pass) = match entry.previous.and_then(|letter| self.places.get(&(letter.partition, letter.offset)))
        {
            Some((record, pass)) => (*record, entry.redrives.max(*pass)),
            None => (self.record_from(entry.group.as_deref(), entry.origin.as_ref()?)?, entry.redrives),
        };
        let steps = self.steps.get_mut(&record)?;
        let text = |name| Some(str::from_utf8(stored.headers.last(name)??).ok()?.to_owned());
        let to = text(name::SENT_TO).filter(|_| action == Action::Sent);
        let words = Words { detail: entry.note.unwrap_or_default(), operator: entry.operator, to };
        if **last_words != words {
            *last_words = Arc::new(words);
        }
        let has_record = entry.action == Some(Action::Redrive) || text(name::SENT_REPAIRED).is_some();
        let copy = (entry.edited && has_record).then(|| {
            let mut headers = HeaderBuf::default();
            original_headers(stored.headers, &mut headers);
            Box::new(Contents::new(stored, headers))
        });
        steps.push(Step {
            time: stored.timestamp,
            pass,
            action: Some(action),
            edited: entry.edited,
            letter: entry.previous,
            previous: None,
            words: last_words.clone(),
            copy,
        });
        Some(())
    }
}

fn source(group: Option<&str>, origin: &Origin) -> Source {
    (group.map(Into::into), origin.topic.clone(), origin.topic_id, origin.partition)
}

/// By time, but no step before what led to it, since the clocks of pipelines and operators may differ.
fn in_order(steps: &[Step]) -> Vec<&Step> {
    let phase = |step: &Step| match step.action {
        Some(Action::Redrive) => 0,
        Some(Action::Skip) => 1,
        None => 2,
        Some(_) => 3,
    };
    let mut steps: Vec<_> = steps.iter().map(|step| (step.time, step)).collect();
    steps.sort_by_key(|(time, step)| (step.pass, phase(step), *time));
    let mut latest_about = HashMap::new();
    let mut preceding = i64::MIN;
    for (time, step) in &mut steps {
        let own = step.letter.map(|letter| (letter.partition, letter.offset));
        let cause = if step.action.is_none() { step.previous } else { own };
        *time = (*time).max(cause.and_then(|cause| latest_about.get(&cause).copied()).unwrap_or(preceding));
        latest_about.extend(own.map(|own| (own, *time)));
        preceding = *time;
    }
    steps.sort_by_key(|(time, _)| *time);
    steps.into_iter().map(|(_, step)| step).collect()
}

impl fmt::Debug for Histories {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histories").field("dlq", &self.dlq).field("records", &self.steps.len()).finish_non_exhaustive()
    }
}
