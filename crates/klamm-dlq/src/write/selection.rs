//! The letters that a job acts on. Whatever would stop a run is found here, with nothing written.

use std::collections::BTreeMap;
use std::fmt;

use klamm_client::batch::{HEADER_BYTES, RecordRef};

use super::{Job, Redrive, Verb};
use crate::client::Dlq;
use crate::error::{Error, Result};
use crate::format::ADDED_BYTES;
use crate::ledger::Key;
use crate::letter::Letter;
use crate::read::{Filter, Passed, Scan};
use crate::state::State;
use crate::topics::{Shape, check_name};

/// How many letters a job takes, and how many it leaves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Those that it acts on.
    pub taken: u64,
    /// Of those, the ones that a repair changes.
    pub edited: u64,
    /// Of those, the ones that [do not say when they failed](crate::Facts::is_undated).
    pub undated: u64,
    /// Those left because their record has reached the cap on redrives.
    pub at_cap: u64,
    /// Those left because they are [older than their ledger](Scan::uncertain).
    pub uncertain: u64,
    /// Those left because a later release wrote them.
    pub unreadable: u64,
    /// What the scan left out.
    pub passed: Passed,
    /// The topics that the letters, or their markers, go to.
    pub topics: Vec<String>,
}

impl Tally {
    /// Those that passed the filter, whether they are taken or left.
    pub fn matching(&self) -> u64 {
        self.taken + self.at_cap + self.uncertain + self.unreadable
    }
}

/// Gives the letters of a job, oldest first.
pub struct Selection<'a> {
    pub(super) job: &'a Job,
    pub(super) scan: Scan,
    tally: Tally,
    /// The `max.message.bytes` of each topic written to, where it can be read.
    limits: BTreeMap<String, Option<i64>>,
    /// The same, of each ledger that keeps the repairs which go to another topic.
    ledger_limits: BTreeMap<String, Option<i64>>,
    /// The ledger topics known to be there.
    ledgers: Vec<String>,
}

impl Dlq {
    /// What `job` would do. It takes no lock and writes nothing.
    pub fn select<'a>(&self, job: &'a Job) -> Result<Selection<'a>> {
        let (open, hint): (&[State], _) = match job.verb {
            Verb::Redrive(_) => (&[State::Pending, State::Discarded, State::Sent], "pending, discarded or sent"),
            Verb::Discard => (&[State::Pending], "pending"),
        };
        if let Some(state) = job.filter.states.iter().find(|state| !open.contains(state)) {
            let newer = if *state == State::FailedAgain { "; its record has a newer letter, so use that" } else { "" };
            return Err(Error::Refused(format!("a {state} letter is closed: only a {hint} one can be taken{newer}")));
        }
        if job.rate.is_some_and(|rate| !(rate >= super::pace::LEAST_RATE && rate.is_finite())) {
            return Err(Error::Refused(format!("the rate must be {} a second or more", super::pace::LEAST_RATE)));
        }
        job.signature.check()?;
        // The limit counts the letters taken, so it is applied here and not in the scan.
        let mut filter = Filter { limit: None, ..job.filter.clone() };
        if filter.states.is_empty() {
            filter.states.push(State::Pending);
        }
        let (tally, limits, ledgers) = Default::default();
        let mut scan = self.scan(filter);
        scan.is_limited = job.filter.limit.is_some();
        Ok(Selection { job, scan, tally, limits, ledger_limits: BTreeMap::new(), ledgers })
    }
}

impl<'a> Selection<'a> {
    /// The next letter.
    pub async fn next(&mut self) -> Result<Option<Letter>> {
        Ok(self.next_keyed().await?.map(|(letter, _)| letter))
    }

    pub(super) async fn next_keyed(&mut self) -> Result<Option<(Letter, Key)>> {
        while self.job.filter.limit.is_none_or(|limit| self.tally.taken < limit)
            && let Some((letter, key)) = self.scan.next_keyed().await?
        {
            if !letter.is_readable() {
                self.tally.unreadable += 1;
            } else if self.redrive().is_some_and(|redrive| self.scan.last.redrives >= redrive.max_redrives) {
                self.tally.at_cap += 1;
            } else if self.scan.last.is_uncertain && self.redrive().is_some_and(|redrive| !redrive.without_ledger) {
                self.tally.uncertain += 1;
            } else {
                self.check(&letter).await?;
                self.tally.taken += 1;
                self.tally.undated += u64::from(self.scan.last.is_undated);
                return Ok(Some((letter, key)));
            }
        }
        Ok(None)
    }

    pub(super) fn redrive(&self) -> Option<&'a Redrive> {
        match &self.job.verb {
            Verb::Redrive(redrive) => Some(redrive),
            Verb::Discard => None,
        }
    }

    async fn check(&mut self, letter: &Letter) -> Result<()> {
        let retry_topic = self.scan.last.retry_topic.as_deref();
        let ledger = self.scan.ledger.topic(retry_topic);
        let topic = match self.redrive() {
            None => ledger,
            Some(redrive) => redrive.to.as_deref().or(retry_topic).ok_or_else(|| no_retry_topic(letter))?,
        };
        let is_bare = self.redrive().is_some_and(|redrive| redrive.to.is_some());
        let (client, dlq) = (&self.scan.dlq.client, self.scan.dlq.name());
        if topic == dlq || ledger == dlq || (is_bare && topic == ledger) {
            return Err(Error::Refused(format!("{topic} is this DLQ or its ledger, so letters cannot be sent to it")));
        }
        if !self.ledgers.iter().any(|known| known == ledger) {
            check_name(ledger).map_err(Error::Refused)?;
            if retry_topic.is_some() && client.extent(ledger).await?.is_none() {
                let fix = "start the pipeline, which creates it, or see `klamm doctor --print`";
                return Err(Error::Refused(format!("the retry topic {ledger} does not exist; {fix}")));
            }
            self.ledgers.push(ledger.to_owned());
        }
        if !self.limits.contains_key(topic) {
            if is_bare {
                client.existing(topic).await?;
            }
            let shape = Shape::find(&client.cluster, topic).await?;
            self.limits.insert(topic.to_owned(), shape.and_then(|shape| shape.number("max.message.bytes")));
        }
        let Some(repair) = self.job.repair(letter) else { return Ok(()) };
        let original = letter.original_headers();
        if repair.changes(letter.original(&original)) {
            self.tally.edited += 1;
            let size = size(self.job.record(letter, &original));
            // The ledger keeps a repair that goes to another topic too. One that is yet to be made follows the DLQ.
            if is_bare && !self.ledger_limits.contains_key(ledger) {
                let shape = match Shape::find(&client.cluster, ledger).await? {
                    None => Shape::find(&client.cluster, dlq).await?,
                    found => found,
                };
                self.ledger_limits.insert(ledger.to_owned(), shape.and_then(|shape| shape.number("max.message.bytes")));
            }
            let limits = [(topic, self.limits[topic]), (ledger, self.ledger_limits.get(ledger).copied().flatten())];
            // A letter that was this large already got there compressed, and so will its copy.
            let is_over = |(_, limit): &(&str, i64)| size > *limit && self::size(letter.record()) <= *limit;
            if let Some((topic, limit)) =
                limits.into_iter().filter_map(|(topic, limit)| Some((topic, limit?))).find(is_over)
            {
                let label = &repair.label;
                return Err(Error::Refused(format!(
                    "{label}: the record needs {size} bytes, and {topic} takes {limit}"
                )));
            }
        }
        Ok(())
    }

    /// The counts so far.
    pub fn tally(&self) -> Tally {
        Tally { passed: self.scan.passed(), topics: self.limits.keys().cloned().collect(), ..self.tally }
    }
}

fn size(record: RecordRef<'_>) -> i64 {
    let payload = record.key.unwrap_or_default().len() + record.value.unwrap_or_default().len();
    (HEADER_BYTES + ADDED_BYTES + payload + record.headers.encoded().len()) as i64
}

fn no_retry_topic(letter: &Letter) -> Error {
    let (partition, offset, facts) = (letter.id().partition, letter.id().offset, letter.facts());
    let topic = facts.origin.as_ref().map_or("TOPIC", |origin| &origin.topic);
    Error::Refused(format!(
        "letter {partition}:{offset} names no retry topic, so say where it goes: `--to {topic}`. Every group that reads \
         that topic will see it"
    ))
}

impl fmt::Debug for Selection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("scan", &self.scan).field("tally", &self.tally()).finish_non_exhaustive()
    }
}
