//! A lane's batches before they are opened: from its feed, or from a test's script.

use std::collections::VecDeque;

use klamm_client::batch::{Batch, RawBatch};
use klamm_client::budget::{Lease, Pool};
use klamm_client::fetch::{Event, Feed};
use klamm_client::partition::Position;

use super::Lane;

/// How far a look ahead goes. Each unknown schema id costs a wait, and those within one look share it.
const LOOK_AHEAD_RECORDS: usize = 16_000;
const LOOK_AHEAD_BYTES: usize = 1 << 20;

pub(crate) struct Supply {
    origin: Origin,
    /// Taken from the origin already, each with its charge on the budget.
    ahead: VecDeque<(Event, Lease)>,
    /// The decoder has been shown the records before this offset.
    shown: i64,
}

enum Origin {
    Feed(Box<Feed>),
    Script { batches: Vec<Scripted>, next: usize },
}

/// A test's record, as a batch of its own, with what a batch cannot say.
pub(crate) struct Scripted {
    pub batch: RawBatch,
    pub redrives: u32,
    pub attempt: u32,
}

impl Supply {
    pub fn feed(feed: Feed) -> Self {
        Self { origin: Origin::Feed(Box::new(feed)), ahead: VecDeque::new(), shown: i64::MIN }
    }

    pub fn script(batches: Vec<Scripted>) -> Self {
        Self { origin: Origin::Script { batches, next: 0 }, ahead: VecDeque::new(), shown: i64::MIN }
    }

    /// Waits until there is an event to [`take`](Self::take), and says whether it is a batch. It is safe to cancel.
    pub(super) async fn peek(&mut self, pool: &Pool) -> bool {
        if self.ahead.is_empty() {
            let event = match (self.origin.try_next(), &mut self.origin) {
                (Some(event), _) => event,
                (None, Origin::Feed(feed)) => feed.next().await,
                (None, Origin::Script { .. }) => std::future::pending().await,
            };
            self.ahead.push_back(charged(event, pool));
        }
        matches!(self.ahead.front(), Some((Event::Batch(_), _)))
    }

    /// How often the records of the batch at `offset` have been redriven, and the number of their first attempt.
    pub(super) fn past(&self, offset: i64) -> (u32, u32) {
        match &self.origin {
            Origin::Script { batches, .. } => batches.get(offset as usize).map(|it| (it.redrives, it.attempt)),
            Origin::Feed(_) => None,
        }
        .unwrap_or((0, 1))
    }

    pub(super) fn take(&mut self) -> Option<Event> {
        self.ahead.pop_front().map(|(event, _)| event)
    }

    pub(super) fn rewind(&mut self, to: Position) {
        // What tells of the feed itself is not sent again.
        self.ahead.retain(|(event, _)| !matches!(event, Event::Batch(_) | Event::Advanced(_) | Event::Lost { .. }));
        match &mut self.origin {
            Origin::Feed(feed) => feed.rewind(to),
            Origin::Script { batches, next } => {
                *next = batches.partition_point(|it| it.batch.next_offset() <= to.offset)
            }
        }
    }

    /// Shows a decoder the buffered records from `position` on, unless it has seen the one before.
    pub(super) fn look_ahead(&mut self, lane: &Lane, open: Option<&Batch>, position: i64) {
        if position <= self.shown {
            return;
        }
        let (mut runner, mut records, mut bytes) = (lane.runner(), 0, 0);
        let mut show = |batch: &Batch| {
            for record in batch.records().map_while(Result::ok).filter(|record| record.offset >= position) {
                runner.prefetch(&lane.source.name, record);
                (self.shown, records) = (record.offset + 1, records + 1);
                if records == LOOK_AHEAD_RECORDS {
                    return false;
                }
            }
            true
        };
        let (budget, mut has_room) = (&lane.runtime.budget, open.is_none_or(&mut show));
        for index in 0.. {
            if !has_room || bytes > LOOK_AHEAD_BYTES {
                return;
            }
            if index == self.ahead.len() {
                let Some(event) = self.origin.try_next() else { return };
                self.ahead.push_back(charged(event, budget.fetched()));
            }
            if let Some((Event::Batch(raw), _)) = self.ahead.get(index) {
                let Ok(batch) = raw.open(budget.batch_limit()) else { return };
                (has_room, bytes) = (show(&batch), bytes + batch.size());
            }
        }
    }
}

fn charged(event: Event, pool: &Pool) -> (Event, Lease) {
    let size = if let Event::Batch(batch) = &event { batch.bytes().len() } else { 0 };
    (event, pool.charge(size))
}

impl Origin {
    fn try_next(&mut self) -> Option<Event> {
        match self {
            Self::Feed(feed) => feed.try_next(),
            Self::Script { batches, next } => {
                let batch = batches.get(*next)?.batch.clone();
                *next += 1;
                Some(Event::Batch(batch))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use klamm_client::batch::{BatchBuilder, Compression, Headers};
    use klamm_client::budget::Budget;

    use super::*;

    #[tokio::test]
    async fn a_batch_that_waits_to_be_opened_counts_against_the_budget() {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(&[7; 1000]), Headers::default());
        let (batch, budget) = (builder.finish(Compression::None), Budget::new(1 << 20));
        let mut supply = Supply::script(vec![Scripted { batch: batch.clone(), redrives: 0, attempt: 1 }]);
        assert!(supply.peek(budget.fetched()).await);
        assert_eq!(budget.used(), batch.bytes().len());
        assert!(supply.take().is_some());
        assert_eq!(budget.used(), 0);
    }
}
