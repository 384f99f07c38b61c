//! Turns a feed's batches into records, one batch at a time and within the byte budget.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::batch::{Batch, Cursor, RawBatch, Slot};
use klamm_client::budget::Lease;
use klamm_client::error::Error;
use klamm_client::fetch::Event;
use tokio::time::{Instant, sleep_until};

use super::batches::Batches;
use super::context::Log;
use super::entries::{self, Entries, Entry};
use super::feed::Feed;
use super::gate::GIVE_BACK_AFTER;
use super::view::Restart;
use crate::assignment::Role;
use crate::commit::Ahead;
use crate::holds::{CLOSING, Closed, Held, NO_CALL, NO_FETCH, NO_LIVE, NO_NEW, RESTING};
use crate::input::Input;
use crate::record::{Meta, Place, Shared};
use crate::state::Stores;
use crate::{HoldReason, LONGEST_WAIT};

/// A feed lets other tasks run after this many records, even if its handler never waits.
const TURN: u32 = 256;
/// Quick records get several turns in a row, for this long at most, since each change of partition empties the caches.
const QUICK_TURNS: u32 = 8;
const QUICK_TIME: Duration = Duration::from_millis(1);
/// A corrupt batch is fetched again this often, since another replica may have it whole.
const CORRUPT_BACKOFF: Duration = Duration::from_secs(5);

pub(super) enum Read {
    Record(Input),
    /// The position has moved over offsets that hold nothing for the pipeline, or a batch has been opened.
    Passed,
    /// The feed is held, and others need its memory: call [`Reader::give_back`].
    Wanted,
}

pub(super) struct Reader<'a> {
    feed: &'a Feed<'a>,
    batches: Batches,
    /// Reads the `dlq.` headers on a retry or parked topic.
    entries: Option<Entries>,
    /// What the last reader settled past its commit, until this one has passed all of that.
    settled: Option<Ahead>,
    /// Whether there is neither of those two.
    is_plain: bool,
    open: Option<Open>,
    /// The offset after the last one handed out or passed over.
    position: i64,
    turn: u32,
    /// When it last let others run, and the turns that it has had since.
    yielded: (Instant, u32),
    has_given_back: bool,
    /// The next record cannot be read before this time.
    blocked_until: Option<Instant>,
    blocked: Option<Held>,
    /// It lasts through each new try, until reading has passed this position.
    corrupt: Option<(Held, i64)>,
    unfetchable: Option<Held>,
}

/// The batch that is being read.
pub(super) struct Open {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    cursor: Cursor,
    end: i64,
    first_attempt: u32,
}

impl Open {
    #[inline]
    pub fn key(&self, slot: &Slot) -> Option<&[u8]> {
        self.shared.batch.record(slot).key
    }

    #[inline]
    pub fn meta(&self, slot: Slot) -> Meta {
        Meta { shared: self.shared.clone(), slot, attempt: self.first_attempt, child: 0 }
    }

    #[inline]
    pub fn input(&self, slot: Slot) -> Input {
        Input { lease: Some(self.lease.clone()), ..Input::new(self.meta(slot), slot.offset) }
    }
}

impl<'a> Reader<'a> {
    pub async fn new(feed: &'a Feed<'a>, log: Box<dyn Log>) -> Result<Self, Closed> {
        let entries = match feed.view.assigned().role {
            Role::Source => None,
            Role::Retry | Role::Parked(_) => Some(feed.holds.unless_closing(Box::pin(Entries::new(feed))).await?),
        };
        let outbox = &feed.view.outbox;
        let settled = Some(outbox.ahead(|ahead| ahead.clone())).filter(|ahead| ahead.end() > outbox.passed());
        Ok(Self {
            is_plain: entries.is_none() && settled.is_none(),
            settled,
            corrupt: None,
            feed,
            batches: Batches::new(log),
            entries,
            open: None,
            position: feed.view.outbox.passed(),
            turn: 0,
            yielded: (Instant::now(), 0),
            has_given_back: false,
            blocked_until: None,
            blocked: None,
            unfetchable: None,
        })
    }

    #[inline]
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Whether it has given out the last record that it ever will.
    pub fn has_ended(&self) -> bool {
        self.batches.log.end().is_some_and(|end| self.position >= end)
    }

    /// The next record, if it needs no waiting and no interpreting.
    #[inline]
    pub fn try_next(&mut self) -> Option<Input> {
        self.try_next_slot().map(|(open, slot)| open.input(slot))
    }

    /// As [`try_next`](Self::try_next), for a caller that may have no need of a whole [`Input`].
    #[inline(always)]
    pub fn try_next_slot(&mut self) -> Option<(&Open, Slot)> {
        let open = self.open.as_mut().filter(|_| self.turn < TURN && self.is_plain)?;
        let mut cursor = open.cursor;
        let slot = open.shared.batch.next_whole(&mut cursor).filter(|slot| slot.offset >= self.position)?;
        (open.cursor, self.position, self.turn) = (cursor, slot.offset + 1, self.turn + 1);
        Some((open, slot))
    }

    /// The open batch, and how far it has been read.
    pub fn ahead(&self) -> Option<(&Batch, Cursor)> {
        self.open.as_ref().filter(|_| self.is_plain).map(|open| (&open.shared.batch, open.cursor))
    }

    /// The next record, or `None` for [`Read::Passed`]. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Input>, Closed> {
        loop {
            match self.next_or_wanted(true).await? {
                Read::Record(input) => return Ok(Some(input)),
                Read::Passed => return Ok(None),
                Read::Wanted => self.give_back(None),
            }
        }
    }

    /// As [`next`](Self::next), for a caller with memory of its own to give back. It reads only if `has_room`.
    pub async fn next_or_wanted(&mut self, has_room: bool) -> Result<Read, Closed> {
        if has_room && let Some(input) = self.try_next() {
            return Ok(Read::Record(input));
        }
        let feed = self.feed;
        loop {
            let keeps_memory = !self.has_given_back;
            let is_blocked = self.blocked_until.is_some();
            tokio::select! {
                biased;
                () = feed.holds.until_any(CLOSING) => return Err(Closed),
                () = feed.look_ahead.notified() => self.look_ahead(),
                read = self.read(), if has_room => {
                    if let Some(read) = read? {
                        return Ok(read);
                    }
                }
                () = wanted(feed, is_blocked), if keeps_memory => return Ok(Read::Wanted),
            }
        }
    }

    /// Does the reader's chores while its caller waits on a record.
    pub async fn idle(&mut self) -> Infallible {
        let feed = self.feed;
        // Boxed, because this future is made for every record and hardly ever polled.
        Box::pin(async {
            loop {
                tokio::select! {
                    biased;
                    () = feed.look_ahead.notified() => self.look_ahead(),
                    () = wanted(feed, false), if !self.has_given_back => self.give_back(None),
                }
            }
        })
        .await
    }

    /// Drops all that is buffered. Reading goes on at the position, or at `from` if that is earlier.
    pub fn give_back(&mut self, from: Option<i64>) {
        self.position = from.map_or(self.position, |from| from.min(self.position));
        (self.open, self.has_given_back) = (None, true);
        self.batches.rewind(self.feed.view.outbox.position(self.position));
    }

    /// Takes one step towards the next record.
    async fn read(&mut self) -> Result<Option<Read>, Closed> {
        let feed = self.feed;
        if self.turn >= TURN {
            self.turn = 0;
            self.yielded.1 += 1;
            if self.yielded.1 >= QUICK_TURNS || self.yielded.0.elapsed() >= QUICK_TIME {
                tokio::task::yield_now().await;
                self.yielded = (Instant::now(), 0);
            }
        }
        if let Some(until) = self.blocked_until {
            let offset = self.position;
            let skipped = tokio::select! {
                biased;
                () = sleep_until(until) => false,
                _ = feed.view.until_skipped(offset), if feed.holds.waits_on(offset) => true,
            };
            (self.blocked_until, self.blocked) = (None, None);
            self.set_resting(false);
            if skipped {
                tracing::warn!(partition = %feed.view.partition(), offset, "an operator skipped an unreadable ledger entry");
                self.position += 1;
                return Ok(Some(Read::Passed));
            }
        }
        self.corrupt.take_if(|(_, at)| self.position > *at);
        if self.settled.take_if(|ahead| ahead.end() <= feed.view.outbox.passed()).is_some() {
            self.is_plain = self.entries.is_none();
        }
        if self.open.is_some() {
            return Ok(self.read_open());
        }
        if self.batches.peek(feed.context.budget.fetched()).await {
            // The feed's earlier batches settle without this one, so waiting here cannot deadlock.
            feed.context.budget.opened().room().await;
        }
        match self.batches.take() {
            Some(Event::Batch(batch)) => {
                self.open(&batch);
                return Ok(Some(Read::Passed));
            }
            Some(Event::Advanced(to)) => {
                feed.view.outbox.note_epoch(self.position, to.epoch);
                self.position = self.position.max(to.offset);
                return Ok(Some(Read::Passed));
            }
            Some(Event::Lost { from, to }) => {
                tracing::error!(partition = %feed.view.partition(), from, to, "retention deleted records before they were read");
                feed.view.counters.expired.add(to.abs_diff(from));
                feed.view.outbox.note_epoch(self.position, -1);
                self.position = self.position.max(to);
                return Ok(Some(Read::Passed));
            }
            Some(Event::Truncated(to)) => {
                tracing::error!(partition = %feed.view.partition(), to = to.offset, "the log was truncated; reading again from where it diverged");
                return Err(feed.restart(Restart::At(to)));
            }
            Some(Event::Recreated) => {
                tracing::error!(partition = %feed.view.partition(), "the topic was recreated; reading the new one from its beginning");
                return Err(feed.restart(Restart::Beginning));
            }
            Some(Event::Fault(error)) => {
                feed.holds.keep(&mut self.unfetchable, HoldReason::Fetch, 0, error.to_string(), None);
            }
            Some(Event::Healed) => self.unfetchable = None,
            None => {}
        }
        Ok(None)
    }

    fn open(&mut self, raw: &RawBatch) {
        let feed = self.feed;
        let budget = &feed.context.budget;
        let batch = match raw.open(budget.batch_limit()) {
            Ok(batch) => batch,
            Err(error) => return self.corrupt(&error),
        };
        feed.view.outbox.note_epoch(raw.base_offset(), raw.leader_epoch());
        if let Some(times) = feed.siblings.batch_times.get(feed.settler.source)
            && self.entries.is_none()
            && feed.settler.stores.is_some_and(Stores::needs_clock)
        {
            times.lock().push_back((raw.next_offset(), raw.header().append_time.unwrap_or(raw.max_timestamp())));
        }
        let (redrives, first_attempt) = self.batches.log.past(raw.base_offset());
        let place = Place { redrives, ..entries::place(feed.view.assigned()) };
        let cursor = batch.cursor();
        let lease = Arc::new(budget.opened().charge(batch.size()));
        let shared = Arc::new(Shared { batch, place });
        self.open = Some(Open { shared, lease, cursor, end: raw.next_offset(), first_attempt });
        (self.has_given_back, self.turn) = (false, self.turn + 1);
    }

    fn read_open(&mut self) -> Option<Read> {
        let open = self.open.as_mut()?;
        let (slot, after) = loop {
            let mut after = open.cursor;
            match open.shared.batch.next(&mut after) {
                Some(Ok(slot)) if slot.offset < self.position => open.cursor = after,
                Some(Ok(slot)) => break (slot, after),
                Some(Err(error)) => {
                    self.corrupt(&error);
                    return None;
                }
                None => {
                    (self.position, self.open) = (self.position.max(open.end), None);
                    return Some(Read::Passed);
                }
            }
        };
        self.position = slot.offset;
        let entry = match &mut self.entries {
            _ if self.settled.as_ref().is_some_and(|ahead| ahead.has_settled(slot.offset)) => Entry::Marker,
            Some(entries) => entries.read(self.feed, open.shared.batch.record(&slot)),
            None => Entry::Record(open.input(slot)),
        };
        let read = match entry {
            Entry::Record(input) if input.lease.is_some() => Read::Record(input),
            Entry::Record(input) => {
                let lease = Some(Arc::new(self.feed.context.budget.opened().charge(input.meta.shared.batch.size())));
                Read::Record(Input { lease, ..input })
            }
            Entry::Marker => Read::Passed,
            Entry::NotDue(wait) => {
                self.block(HoldReason::NotDue, format!("the first record is due in {wait:?}"), None, wait);
                return Some(Read::Passed);
            }
            Entry::Unreadable(cause) => {
                self.block(HoldReason::Unreadable, cause, Some(slot.offset), LONGEST_WAIT);
                return Some(Read::Passed);
            }
        };
        (open.cursor, self.position, self.turn) = (after, slot.offset + 1, self.turn + 1);
        Some(read)
    }

    fn corrupt(&mut self, error: &Error) {
        let wait = self.feed.context.env.jitter(CORRUPT_BACKOFF);
        let mut held = self.corrupt.take().map(|(held, _)| held);
        self.feed.holds.keep(&mut held, HoldReason::Unreadable, 0, error.to_string(), None);
        self.corrupt = held.map(|held| (held, self.position));
        self.blocked_until = Some(Instant::now() + wait);
        self.set_resting(true);
        self.give_back(None);
    }

    fn set_resting(&self, is_resting: bool) {
        self.batches.log.control().inspect(|fetching| fetching.set_reason(RESTING, is_resting));
    }

    fn block(&mut self, reason: HoldReason, detail: String, offset: Option<i64>, wait: Duration) {
        self.feed.holds.keep(&mut self.blocked, reason, NO_FETCH, detail, offset);
        self.blocked_until = Some(Instant::now() + wait.min(LONGEST_WAIT));
    }

    /// Shows the decoder the records behind one that waits, so that their lookups run together.
    fn look_ahead(&mut self) {
        let open = self.open.as_ref().map(|open| &open.shared.batch);
        self.batches.look_ahead(self.feed, open, self.position);
    }
}

/// Resolves when the feed has been held for a while and another feed waits for memory.
async fn wanted(feed: &Feed<'_>, is_blocked: bool) {
    let effects = if is_blocked { NO_FETCH } else { NO_NEW | NO_LIVE | NO_CALL };
    loop {
        feed.holds.until_lasting(effects, GIVE_BACK_AFTER).await;
        tokio::select! {
            biased;
            () = feed.holds.until_none(effects) => {}
            () = feed.context.budget.opened().wanted() => return,
            () = feed.context.budget.fetched().wanted() => return,
        }
    }
}
