//! Carries out a job.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use klamm_client::batch::{HeaderBuf, RecordRef};
use klamm_client::error::{Error as KafkaError, ErrorKind};
use klamm_client::produce::{Destination, Outgoing, Producer, Writer};
use tokio::time::{Instant, sleep, sleep_until};

use super::fence::Intent;
use super::lock::Lock;
use super::outcomes::Copies;
use super::pace::Pace;
use super::{Job, Outcome, Outcomes, Selection, Signature, Tally};
use crate::client::{Client, Dlq};
use crate::error::{Error, Result};
use crate::format::{Action, Envelope, LetterId, RecordBuilder, name};
use crate::ledger::Key;
use crate::letter::{Facts, Format, Letter};
use crate::topics::{self, Role, Shape};

/// The most that is unacknowledged at once. With `--to`, it is also the most that a kill can send twice.
const CHUNK_LETTERS: usize = 1000;
const CHUNK_BYTES: usize = 4 << 20;

/// How old the proof of the lock may be at a write. A process that was frozen has not yet heard that it lost it.
const PROOF_LASTS: Duration = Duration::from_millis(500);

/// How long a write may go on failing for a reason that passes.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
const FAULT_CHECK: Duration = Duration::from_millis(250);

/// A job under way, which holds the DLQ's lock. End it with [`Run::complete`], or with [`Run::finish`],
/// after an error too.
#[must_use = "a run writes nothing until it is stepped or completed"]
pub struct Run<'a> {
    selection: Selection<'a>,
    client: Client,
    lock: Lock,
    intent: Intent,
    proved: Option<Instant>,
    pace: Option<Pace>,
    producer: Producer,
    writer: Writer,
    destinations: BTreeMap<String, Destination>,
    /// The group and retry topic of the last letter, and their builder.
    builder: (String, Option<String>, RecordBuilder),
    /// The letters and bytes sent since the last flush.
    unsettled: (usize, usize),
    /// The `sent` markers that wait for their copies to be acknowledged.
    markers: Vec<Marker>,
    written: u64,
    acknowledged: u64,
    copies: Copies,
}

/// It has a key and a value only where it keeps a repair.
struct Marker {
    ledger: Destination,
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderBuf,
}

impl Dlq {
    /// Takes the lock, which may take some seconds, and only then reads the ledger.
    pub async fn start<'a>(&self, job: &'a Job) -> Result<Run<'a>> {
        let (selection, client) = (self.select(job)?, self.client.clone());
        let lock = Lock::take(&client.cluster, self.name()).await?;
        let prepare = async {
            if let Some(interrupted) = Intent::parse(&lock.read().await?) {
                interrupted.fence(&client.cluster).await?;
            }
            let producer = Producer::new(&client.cluster, &client.budget)?;
            Ok((Intent { producer: producer.pin_identity().await?, ledgers: Vec::new() }, producer))
        };
        let (intent, producer) = match prepare.await {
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
            intent,
            proved: None,
            pace: job.rate.map(Pace::new),
            writer: producer.writer(),
            producer,
            destinations: BTreeMap::new(),
            builder: (String::new(), None, RecordBuilder::new("", None)),
            unsettled: (0, 0),
            markers: Vec::new(),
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
        if self.unsettled.0 >= CHUNK_LETTERS || self.unsettled.1 >= CHUNK_BYTES {
            self.settle().await?;
        }
        let Some((letter, key)) = self.selection.next_keyed().await? else { return Ok(None) };
        let facts = letter.facts();
        let ledger = self.selection.scan.ledger.topic(facts.retry_topic).to_owned();
        if !self.intent.ledgers.contains(&ledger) {
            self.create_ledger(&ledger).await?;
            self.intent.ledgers.push(ledger.clone());
            self.proved = None;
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
        self.prove().await?;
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
        match (self.selection.redrive(), to) {
            (_, Some(to)) => {
                send_bare(&self.writer, &to, record, letter, facts, now);
                let mut headers = HeaderBuf::default();
                entry.action = Some(Action::Sent);
                entry.note.get_or_insert_with(|| format!("to {}", to.name()));
                let marker = builder.entry(is_repaired.then_some(record), &entry, now);
                headers.extend(marker.headers);
                headers.push(name::SENT_TO, Some(to.name().as_bytes()));
                if is_repaired {
                    headers.push(name::SENT_REPAIRED, Some(b"true"));
                }
                let [key, value] = [marker.key, marker.value].map(|bytes| bytes.map(Into::into));
                self.markers.push(Marker { ledger, partition, key, value, headers });
            }
            (Some(_), None) => {
                (entry.action, entry.redrives) = (Some(Action::Redrive), facts.redrives.saturating_add(1));
                self.writer.send(&ledger, partition, builder.entry(Some(record), &entry, now), 0);
                self.copies.keys.push(key);
            }
            (None, None) => {
                entry.action = Some(Action::Discard);
                self.writer.send(&ledger, partition, builder.entry(None, &entry, now), 0);
            }
        }
        let bytes = [record.key, record.value, Some(record.headers.encoded())].into_iter().flatten().map(<[u8]>::len);
        self.unsettled = (self.unsettled.0 + 1, self.unsettled.1 + bytes.sum::<usize>());
        self.written += 1;
    }

    /// Waits for what was written to be acknowledged. Cancel-safe.
    pub(super) async fn settle(&mut self) -> Result<()> {
        self.flush().await?;
        if !self.markers.is_empty() {
            self.prove().await?;
            let timestamp = self.client.cluster.env().now_ms();
            for Marker { ledger, partition, key, value, headers } in self.markers.drain(..) {
                let marker = Outgoing {
                    timestamp,
                    key: key.as_deref(),
                    value: value.as_deref(),
                    headers: headers.as_headers(),
                    ..Outgoing::default()
                };
                self.writer.send(&ledger, partition, marker, 0);
            }
            self.flush().await?;
        }
        self.unsettled = (0, 0);
        self.acknowledged = self.written;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        tokio::select! {
            biased;
            flushed = flush(&self.writer) => flushed.or_else(|error| self.lock.check().and(Err(error))),
            lost = self.lock.lost() => Err(lost),
        }
    }

    async fn prove(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.proved.is_none_or(|proved| now - proved > PROOF_LASTS) {
            self.lock.write(self.intent.metadata()).await?;
            self.proved = Some(now);
        }
        self.lock.check()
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

/// Writes the record as it was at first, for a topic on which the format's headers mean nothing.
fn send_bare(writer: &Writer, to: &Destination, record: RecordRef<'_>, letter: &Letter, facts: &Facts<'_>, now: i64) {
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
    writer.send(to, partition, Outgoing { timestamp: now, key, value, headers, ..Outgoing::default() }, 0);
}

/// The producer never gives up on a record. An operator would rather be told.
pub(crate) async fn flush(writer: &Writer) -> Result<()> {
    let deadline = Instant::now() + WRITE_PATIENCE;
    loop {
        tokio::select! {
            biased;
            () = writer.flush() => return Ok(()),
            () = sleep(FAULT_CHECK) => match writer.fault() {
                Some(fault) if !fault.is_retriable() || Instant::now() > deadline => return Err(Error::Kafka(fault)),
                _ => {}
            },
        }
    }
}
