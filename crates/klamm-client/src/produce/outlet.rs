//! The writing of one partition: what goes into its next batch, and what each answer means. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use tokio::time::Instant;

use super::batcher::{Batcher, wire_bytes};
use super::destination::{Destination, RECORD_OVERHEAD};
use super::identity::{Identities, Numbering};
use super::lazy_batch::LazyBatch;
use super::queue::Source;
use crate::batch::{BatchBuilder, Compression, HEADER_BYTES, Sequence};
use crate::engine::Setbacks;
use crate::error::{Error, ErrorKind, Result};
use crate::partition::TopicPartition;

/// Kafka's default `max.message.bytes`, near enough. Larger batches gain nothing.
const BATCH_BYTES: usize = 1 << 20;

/// After a broker refuses a batch, smaller ones are sent for this long.
const CAUTION: Duration = Duration::from_secs(60);

/// A record that the broker refuses even alone is tried again this often, in case the topic was mended.
const REFUSED_PAUSE: Duration = Duration::from_secs(2);

/// How a writer's first record is sent. It steps down each time that the broker finds it too large.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Shared,
    Alone,
    Squeezed,
    /// Without its optional headers. With them it took this many bytes.
    Bare(usize),
}

struct Waiting {
    source: Source,
    form: Form,
    not_before: Option<Instant>,
}

/// A batch that has its sequence. It is resent unchanged, even if its writers have gone.
struct Sealed {
    batch: LazyBatch,
    /// Whose records it holds, and how many of each.
    parts: Vec<(Waiting, usize)>,
    /// Whether an earlier try may have been appended.
    in_doubt: bool,
}

pub(super) struct Outlet {
    pub partition: TopicPartition,
    pub numbering: Numbering,
    pub setbacks: Setbacks,
    /// The request whose answer is awaited.
    pub awaits: Option<u64>,
    destination: Destination,
    /// A lower limit on batches, and until when.
    caution: Option<(usize, Instant)>,
    waiting: VecDeque<Waiting>,
    sealed: Option<Sealed>,
    /// Whether the last batch was over half of what one may be, so that waiting would gain little.
    was_full: bool,
}

impl Outlet {
    pub(super) fn new(destination: &Destination, partition: i32) -> Self {
        Self {
            partition: TopicPartition::new(destination.name(), partition),
            numbering: Numbering::default(),
            setbacks: Setbacks::default(),
            awaits: None,
            destination: destination.clone(),
            caution: None,
            waiting: VecDeque::new(),
            sealed: None,
            was_full: false,
        }
    }

    pub(super) fn enlist(&mut self, source: Source) {
        self.waiting.push_back(Waiting { source, form: Form::Shared, not_before: None });
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sealed.is_none() && self.waiting.is_empty()
    }

    /// Whether more has come since a batch that could have been far larger.
    pub(super) fn has_news(&self) -> bool {
        !self.was_full && !self.is_idle()
    }

    /// When it will have a batch to send, which may be `now`. `None` while it is idle or awaits an answer.
    pub(super) fn ready_at(&mut self, now: Instant) -> Option<Instant> {
        if self.awaits.is_some() {
            return None;
        }
        let waiting = self.waiting.iter().map(|waiting| waiting.not_before.map_or(now, |at| at.max(now)));
        let at = if self.sealed.is_some() { now } else { waiting.min()? };
        Some(self.setbacks.waits_until(now).map_or(at, |retry| retry.max(at)))
    }

    /// The batch to send, sealing one if need be.
    pub(super) fn batch(&mut self, batcher: &Batcher, identities: &mut Identities, now: Instant) -> Option<LazyBatch> {
        while self.sealed.is_none() {
            let sequence = match self.numbering.next(identities) {
                Ok(sequence) => sequence?,
                Err(error) => {
                    self.fail(&error.about(&self.partition), batcher, now);
                    return None;
                }
            };
            let sealed = self.seal(sequence, batcher, now)?;
            let is_over = |bytes| wire_bytes(&self.partition, bytes) > batcher.request_room();
            let is_too_large = || is_over(sealed.batch.plain_bytes) && is_over(sealed.batch.raw().bytes().len());
            let exceeded = batcher.request_limit.filter(|_| is_too_large());
            self.sealed = Some(sealed);
            if let Some(limit) = exceeded {
                let doing = format_args!("write to {} within max.request.size={limit}", self.partition);
                self.refused(Error::broker(MessageTooLarge, doing).adding("raise that, if the broker allows it"), now);
            }
        }
        self.sealed.as_ref().map(|sealed| sealed.batch.clone())
    }

    fn seal(&mut self, sequence: Sequence, batcher: &Batcher, now: Instant) -> Option<Sealed> {
        let cautious = self.caution.filter(|(_, until)| now < *until).map(|(bytes, _)| bytes);
        let room = batcher.request_room().saturating_sub(wire_bytes(&self.partition, 0));
        let limit =
            [self.destination.max_bytes(), cautious, Some(room)].into_iter().flatten().fold(BATCH_BYTES, usize::min);
        let mut builder = BatchBuilder::new();
        let (mut parts, mut passed, mut form) = (Vec::new(), Vec::new(), Form::Shared);
        while form == Form::Shared
            && let Some(waiting) = self.waiting.pop_front()
        {
            if waiting.not_before.is_some_and(|at| at > now) || (waiting.form != Form::Shared && !parts.is_empty()) {
                passed.push(waiting);
                continue;
            }
            match fill(&mut builder, &waiting, limit) {
                None => {}
                Some(0) => {
                    passed.push(waiting);
                    break;
                }
                Some(count) => {
                    form = waiting.form;
                    parts.push((waiting, count));
                }
            }
        }
        passed.into_iter().rev().for_each(|waiting| self.waiting.push_front(waiting));
        if parts.is_empty() {
            return None;
        }
        self.was_full = builder.size() > limit / 2;
        let codec = if matches!(form, Form::Shared | Form::Alone) { batcher.codec } else { batcher.strongest };
        let batch = LazyBatch::new(builder, codec, sequence, batcher.is_transactional, &batcher.pool);
        if !batcher.hands_over(codec) {
            batch.raw();
        }
        Some(Sealed { batch, parts, in_doubt: false })
    }

    /// Takes in the broker's answer to the sealed batch.
    pub(super) fn answered(&mut self, outcome: Result<i64>, pinned: bool, batcher: &mut Batcher, now: Instant) {
        let Some(sealed) = &mut self.sealed else { return };
        let error = match outcome {
            Err(error) if error.code() != Some(DuplicateSequenceNumber) => error,
            outcome => return self.acknowledged(outcome.unwrap_or(-1)),
        };
        let codec = sealed.batch.raw().compression().unwrap_or(Compression::None);
        match error.code() {
            Some(UnsupportedForMessageFormat | UnsupportedCompressionType) if codec != Compression::None => {
                batcher.give_up(codec);
                self.unseal();
            }
            Some(MessageTooLarge | RecordListTooLarge | InvalidRecord | InvalidTimestamp) => self.refused(error, now),
            // The broker has forgotten us. A possible duplicate is better than a loss.
            Some(UnknownProducerId | OutOfOrderSequenceNumber | InvalidProducerEpoch | ProducerFenced) if !pinned => {
                self.unseal();
                self.numbering.abandon();
                // This is routine after an idle day, so it counts as a failure that passes.
                self.fail(&Error::new(ErrorKind::Network, error), batcher, now);
            }
            // These are decided before anything is appended.
            Some(TopicAuthorizationFailed | NotEnoughReplicas | UnknownTopicId) if !sealed.in_doubt => {
                self.unseal();
                self.fail(&error, batcher, now);
            }
            _ => {
                sealed.in_doubt = true;
                self.fail(&error, batcher, now);
            }
        }
    }

    /// `offset` is the batch's, or -1.
    fn acknowledged(&mut self, mut offset: i64) {
        let Some(sealed) = self.sealed.take() else { return };
        self.numbering.advance(sealed.batch.count);
        self.setbacks = Setbacks::default();
        for (waiting, count) in sealed.parts {
            if let Some(source) = waiting.source.acknowledge(count, offset) {
                self.enlist(source);
            }
            if offset >= 0 {
                offset = offset.saturating_add(count as i64);
            }
        }
    }

    /// The broker will not take this batch. Halves are sent until the culprit is alone, and only its writer waits.
    fn refused(&mut self, error: Error, now: Instant) {
        let Some(sealed) = &mut self.sealed else { return };
        self.setbacks = Setbacks::default();
        if sealed.batch.count > 1 {
            self.caution = Some(((sealed.batch.plain_bytes + HEADER_BYTES) / 2, now + CAUTION));
            return self.unseal();
        }
        self.caution = None;
        let too_large = matches!(error.code(), Some(MessageTooLarge | RecordListTooLarge));
        let (culprit, _) = &mut sealed.parts[0];
        culprit.form = match culprit.form {
            Form::Shared | Form::Alone if too_large => Form::Squeezed,
            Form::Squeezed if too_large => {
                // A topic that refuses a batch under its limit has recompressed it.
                let squeezed = sealed.batch.raw().bytes().len();
                Form::Bare(if self.destination.max_bytes().is_some_and(|max| squeezed <= max) {
                    sealed.batch.plain_bytes
                } else {
                    squeezed
                })
            }
            form => {
                // A time that came from this machine's clock is no fault of the record.
                let is_its_own = error.code() != Some(InvalidTimestamp) || self.destination.has_chosen_times();
                let error = match form {
                    Form::Bare(needed) if too_large => error.adding(format_args!(
                        "one record needs max.message.bytes={needed}; raise it with kafka-configs --alter --topic {} \
                         --add-config max.message.bytes={needed}",
                        self.partition.topic
                    )),
                    _ => error,
                };
                if is_its_own && culprit.source.refuse(&error) {
                    sealed.parts.clear();
                    return self.unseal();
                }
                culprit.source.fail(&error);
                culprit.not_before = Some(now + REFUSED_PAUSE);
                Form::Alone
            }
        };
        self.unseal();
    }

    /// Returns the sealed records to their places in the queue.
    fn unseal(&mut self) {
        let Some(sealed) = self.sealed.take() else { return };
        if sealed.in_doubt {
            self.numbering.abandon();
        }
        for (waiting, _) in sealed.parts.into_iter().rev() {
            waiting.source.unseal(sealed.in_doubt);
            self.waiting.push_front(waiting);
        }
    }

    /// Forgets all but what it has learned of the broker's limit.
    pub(super) fn start_over(&mut self) {
        *self = Self { caution: self.caution, ..Self::new(&self.destination, self.partition.partition) };
    }

    /// The topic was recreated: forgets the batch and the sequence, and gives up every source.
    pub(super) fn reset(&mut self) -> Vec<Source> {
        self.unseal();
        self.numbering.abandon();
        (self.awaits, self.caution) = (None, None);
        self.setbacks.hurry();
        self.waiting.drain(..).map(|waiting| waiting.source).collect()
    }

    /// The partition cannot be written now. A transaction is told at once, since others wait for it.
    pub(super) fn fail(&mut self, error: &Error, batcher: &Batcher, now: Instant) {
        self.waiting.retain(|waiting| waiting.source.is_wanted());
        if self.setbacks.fail(error, now, |pause| batcher.env.jitter(pause)) || batcher.is_transactional {
            let sealed = self.sealed.iter().flat_map(|sealed| &sealed.parts).map(|(waiting, _)| waiting);
            sealed.chain(&self.waiting).for_each(|waiting| waiting.source.fail(error));
        }
    }
}

/// Copies a writer's first records into the batch, and says how many. `None` if the writer is gone.
fn fill(builder: &mut BatchBuilder, waiting: &Waiting, limit: usize) -> Option<usize> {
    let most = if waiting.form == Form::Shared { usize::MAX } else { 1 };
    waiting.source.seal(|backlog| {
        let before = builder.count();
        builder.reserve(backlog.cost().min(limit.saturating_sub(builder.size())));
        for (timestamp, record) in backlog.records().take(most) {
            let bare = matches!(waiting.form, Form::Bare(_)).then(|| record.bare_body());
            let body = bare.as_deref().unwrap_or(record.body());
            if builder.count() > 0 && builder.size() + RECORD_OVERHEAD + body.len() > limit {
                break;
            }
            builder.push_body(timestamp, body);
        }
        builder.count() - before
    })
}
