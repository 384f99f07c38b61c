//! Carries out a job.

use std::collections::BTreeMap;
use std::fmt;

use klamm_client::batch::{HeaderBuf, RecordRef};
use klamm_client::error::{Error as KafkaError, ErrorKind};
use klamm_client::produce::{Destination, Outgoing, Producer, Transactor};
use tokio::time::{Instant, sleep_until};

use super::atomic::Atomic;
use super::fence::Intent;
use super::lock::{Lock, lock_name};
use super::outcomes::Copies;
use super::pace::Pace;
use super::stepwise::Stepwise;
use super::{Job, Outcome, Outcomes, Selection, Signature, Tally};
use crate::client::{Client, Dlq};
use crate::error::Result;
use crate::format::{Action, Envelope, LetterId, RecordBuilder, name};
use crate::ledger::Key;
use crate::letter::{Facts, Format, Letter};
use crate::topics::{self, Role, Shape};

/// The most that is unsettled at once without transactions. With `--to`, the letters are the most that a kill can send twice.
const CHUNK_LETTERS: usize = 1000;
const CHUNK_BYTES: usize = 4 << 20;
/// One transaction of this size is written while the next is gathered.
const TRANSACTION_BYTES: usize = 16 << 20;
/// About what an entry's own headers take.
const ENTRY_BYTES: usize = 512;

/// A job under way, which holds the DLQ's lock. End it with [`Run::complete`], or with [`Run::finish`],
/// after an error too.
#[must_use = "a run writes nothing until it is stepped or completed"]
pub struct Run<'a> {
    selection: Selection<'a>,
    client: Client,
    lock: Lock,
    pace: Option<Pace>,
    producer: Producer,
    way: Way,
    ledgers: Vec<String>,
    destinations: BTreeMap<String, Destination>,
    /// The group and retry topic of the last letter, and their builder.
    builder: (String, Option<String>, RecordBuilder),
    /// The letters and bytes sent since they last settled.
    unsettled: (usize, usize),
    written: u64,
    acknowledged: u64,
    copies: Copies,
}

enum Way {
    Atomic(Atomic),
    Stepwise(Stepwise),
}

impl Way {
    fn send(&self, topic: &Destination, partition: i32, record: Outgoing<'_>, letter: u64) {
        match self {
            Self::Atomic(atomic) => atomic.send(topic, partition, record, letter),
            Self::Stepwise(stepwise) => stepwise.writer.send(topic, partition, record, 0),
        }
    }
}

impl Dlq {
    /// Takes the lock, which may take some seconds, and only then reads the ledger.
    pub async fn start<'a>(&self, job: &'a Job) -> Result<Run<'a>> {
        let (selection, client) = (self.select(job)?, self.client.clone());
        let lock = Lock::take(&client.cluster, self.name()).await?;
        let prepare = async {
            let producer = Producer::new(&client.cluster, &client.budget)?;
            // This comes first, since it aborts what a killed run has left open.
            let way = match Transactor::start(&producer, &lock_name(self.name())).await {
                Ok(transactor) => Way::Atomic(Atomic::new(transactor, client.cluster.env())),
                Err(_) => Way::Stepwise(Stepwise::new(&producer).await?),
            };
            if let Some(interrupted) = Intent::parse(&lock.read().await?) {
                interrupted.fence(&client).await?;
            }
            Ok((way, producer))
        };
        let (way, producer) = match prepare.await {
            Ok(prepared) => prepared,
            Err(error) => {
                lock.release().await;
                return Err(error);
            }
        };
        Ok(Run {
            selection,
            client,
            lock,
            pace: job.rate.map(Pace::new),
            producer,
            way,
            ledgers: Vec::new(),
            destinations: BTreeMap::new(),
            builder: (String::new(), None, RecordBuilder::new("", None)),
            unsettled: (0, 0),
            written: 0,
            acknowledged: 0,
            copies: Copies::new(self),
        })
    }
}

impl Run<'_> {
    /// Writes one more letter; `false` if there is none. If this is cancelled, the run can only be finished.
    pub async fn step(&mut self) -> Result<bool> {
        Ok(self.write_next().await?.is_some())
    }

    pub(super) async fn write_next(&mut self) -> Result<Option<LetterId>> {
        match &mut self.way {
            Way::Atomic(atomic) if self.unsettled.1 >= TRANSACTION_BYTES => {
                atomic.advance(&self.lock, self.written).await?;
                self.unsettled = (0, 0);
            }
            Way::Stepwise(_) if self.unsettled.0 >= CHUNK_LETTERS || self.unsettled.1 >= CHUNK_BYTES => {
                self.settle().await?
            }
            _ => {}
        }
        let Some((letter, key)) = self.selection.next_keyed().await? else { return Ok(None) };
        let facts = letter.facts();
        let ledger = self.selection.scan.ledger.topic(facts.retry_topic).to_owned();
        if !self.ledgers.contains(&ledger) {
            self.create_ledger(&ledger).await?;
            self.ledgers.push(ledger.clone());
            if let Way::Stepwise(stepwise) = &mut self.way {
                stepwise.will_write(&ledger);
            }
        }
        let ledger = self.destination(&ledger).await?;
        let to = match self.selection.redrive().and_then(|redrive| redrive.to.as_deref()) {
            Some(topic) => Some(self.destination(topic).await?),
            None => None,
        };
        if let Some(due) = self.pace.as_mut().map(|pace| pace.take(Instant::now()))
            && due > Instant::now()
        {
            self.settle().await?;
            sleep_until(due).await;
        }
        match &mut self.way {
            Way::Atomic(_) => self.lock.check()?,
            Way::Stepwise(stepwise) => stepwise.prove(&self.lock).await?,
        }
        self.send(&letter, key, &facts, ledger, to);
        Ok(Some(letter.id()))
    }

    /// Writes every letter that is left, and then [finishes](Self::finish).
    pub async fn complete(mut self) -> Result<(Tally, Outcomes)> {
        let mut more = Ok(true);
        while let Ok(true) = more {
            more = self.step().await;
        }
        more.and(self.finish().await)
    }

    /// How many letters it has written so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// False where the broker, its ACLs or the engine allow no transactions. A kill can then send the last 1,000 records
    /// of a redrive to [another topic](crate::Redrive::to) twice.
    pub fn is_transactional(&self) -> bool {
        matches!(self.way, Way::Atomic(_))
    }

    /// When the rate allows the next step.
    pub(super) fn due(&self) -> Option<Instant> {
        self.pace.as_ref()?.next()
    }

    /// How the copies written so far stand. Cancel-safe.
    pub(super) async fn outcome(&mut self) -> Result<Outcome> {
        self.copies.check(&mut self.selection.scan).await
    }

    /// Waits for what was written to be acknowledged, and gives up the lock.
    pub async fn finish(self) -> Result<(Tally, Outcomes)> {
        let (settled, tally, outcomes) = self.end().await;
        settled.map(|()| (tally, outcomes))
    }

    /// As [`Run::finish`], but after a failure too it tells of the letters that were acknowledged.
    pub(super) async fn end(mut self) -> (Result<()>, Tally, Outcomes) {
        let settled = self.settle().await;
        if settled.is_ok() {
            // If this fails, the next run only fences one that did not need it.
            let _ = self.lock.write(String::new()).await;
        }
        self.lock.release().await;
        let tally = Tally { taken: self.acknowledged, ..self.selection.tally() };
        self.copies.keys.truncate(self.acknowledged as usize);
        (settled, tally, Outcomes { scan: self.selection.scan, copies: self.copies })
    }

    fn send(&mut self, letter: &Letter, key: Key, facts: &Facts<'_>, ledger: Destination, to: Option<Destination>) {
        let (original, now) = (letter.original_headers(), self.client.cluster.env().now_ms());
        let record = self.selection.job.record(letter, &original);
        let is_repaired =
            self.selection.job.repair(letter).is_some_and(|repair| repair.changes(letter.original(&original)));
        let Signature { operator, note } = self.selection.job.signature.clone();
        let mut entry = Envelope {
            // Another framework's origin does not tell one pass from the next, so its letters go by their place alone.
            origin: facts.origin.clone().filter(|_| facts.format == Format::Klamm),
            redrives: facts.redrives,
            first_failure: facts.first_failure,
            previous: Some(letter.id()),
            edited: facts.edited || is_repaired,
            operator,
            note,
            ..Envelope::default()
        };
        let (group, partition) = (facts.group.unwrap_or_default(), letter.id().partition);
        if (self.builder.0.as_str(), self.builder.1.as_deref()) != (group, facts.retry_topic) {
            self.builder =
                (group.into(), facts.retry_topic.map(Into::into), RecordBuilder::new(group, facts.retry_topic));
        }
        let builder = &mut self.builder.2;
        let number = self.written;
        match (self.selection.redrive(), to) {
            (_, Some(to)) => {
                send_bare(&to, record, letter, facts, now, |partition, bare| {
                    self.way.send(&to, partition, bare, number)
                });
                let mut headers = HeaderBuf::default();
                entry.action = Some(Action::Sent);
                entry.note.get_or_insert_with(|| format!("to {}", to.name()));
                let marker = builder.entry(is_repaired.then_some(record), &entry, now);
                headers.extend(marker.headers);
                headers.push(name::SENT_TO, Some(to.name().as_bytes()));
                if is_repaired {
                    headers.push(name::SENT_REPAIRED, Some(b"true"));
                }
                let marker = Outgoing { headers: headers.as_headers(), ..marker };
                match &mut self.way {
                    Way::Atomic(atomic) => atomic.send(&ledger, partition, marker, number),
                    Way::Stepwise(stepwise) => stepwise.send_later(ledger, partition, marker),
                }
            }
            (Some(_), None) => {
                (entry.action, entry.redrives) = (Some(Action::Redrive), facts.redrives.saturating_add(1));
                self.way.send(&ledger, partition, builder.entry(Some(record), &entry, now), number);
                self.copies.keys.push(key);
            }
            (None, None) => {
                entry.action = Some(Action::Discard);
                self.way.send(&ledger, partition, builder.entry(None, &entry, now), number);
            }
        }
        let bytes = [record.key, record.value, Some(record.headers.encoded())].into_iter().flatten().map(<[u8]>::len);
        self.unsettled = (self.unsettled.0 + 1, self.unsettled.1 + ENTRY_BYTES + bytes.sum::<usize>());
        self.written += 1;
    }

    /// Waits for what was written to be acknowledged. Cancel-safe.
    pub(super) async fn settle(&mut self) -> Result<()> {
        match &mut self.way {
            Way::Atomic(atomic) => {
                let settled = atomic.settle(&self.lock).await;
                self.acknowledged = atomic.first_pending().unwrap_or(self.written);
                settled?;
            }
            Way::Stepwise(stepwise) => stepwise.settle(&mut self.lock).await?,
        }
        self.unsettled = (0, 0);
        self.acknowledged = self.written;
        Ok(())
    }

    async fn destination(&mut self, topic: &str) -> Result<Destination> {
        if !self.destinations.contains_key(topic) {
            self.destinations.insert(topic.to_owned(), self.producer.topic(topic).await?);
        }
        Ok(self.destinations[topic].clone())
    }

    /// Only `{dlq}.ledger` can be missing here, since the selection refuses a missing retry topic.
    async fn create_ledger(&self, name: &str) -> Result<()> {
        let cluster = &self.client.cluster;
        if self.client.extent(name).await?.is_some() {
            return Ok(());
        }
        let dlq = Shape::read(cluster, self.selection.scan.dlq.name()).await?;
        let wanted = Role::Ledger.plan(name, &dlq, Some(&dlq));
        let created = match cluster.settings().create_topics {
            true => topics::ensure(cluster, &wanted).await,
            false => Err(KafkaError::new(ErrorKind::Config, "there is no ledger, and klamm.create.topics is false")),
        };
        created.map_err(|error| error.adding(topics::commands(cluster, &[wanted])).into())
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("selection", &self.selection)
            .field("written", &self.written)
            .finish_non_exhaustive()
    }
}

/// Gives `send` a partition and the record as it was at first, for a topic on which the format's headers mean nothing.
fn send_bare(
    to: &Destination,
    record: RecordRef<'_>,
    letter: &Letter,
    facts: &Facts<'_>,
    now: i64,
    send: impl FnOnce(i32, Outgoing<'_>),
) {
    let partition = match (&facts.origin, record.key) {
        (Some(origin), _) if *origin.topic == *to.name() && origin.partition >= 0 => origin.partition,
        (_, Some(key)) => to.partition_for(key),
        (_, None) => letter.id().partition,
    };
    let mut headers = HeaderBuf::default();
    headers.extend(record.headers);
    // Other frameworks carry a record's headers into their DLQs, so the count comes back and the cap holds.
    if facts.format != Format::Klamm {
        headers.push(name::REDRIVES, Some(itoa::Buffer::new().format(facts.redrives.saturating_add(1)).as_bytes()));
    }
    let (key, value, headers) = (record.key, record.value, headers.as_headers());
    send(partition, Outgoing { timestamp: now, key, value, headers, ..Outgoing::default() });
}
