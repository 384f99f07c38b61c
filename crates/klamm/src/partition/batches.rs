//! A feed's batches before they are opened.

use std::collections::VecDeque;

use klamm_client::batch::Batch;
use klamm_client::budget::{Lease, Pool};
use klamm_client::fetch::Event;
use klamm_client::partition::Position;

use super::context::Log;
use super::feed::Feed;

/// How far a look ahead goes. Each unknown schema id costs a wait, and those within one look share it.
const LOOK_AHEAD_RECORDS: usize = 16_000;
const LOOK_AHEAD_BYTES: usize = 1 << 20;

pub(super) struct Batches {
    pub log: Box<dyn Log>,
    /// Taken from the log already, each with its charge on the budget.
    ahead: VecDeque<(Event, Lease)>,
    /// The decoder has been shown the records before this offset.
    shown: i64,
}

impl Batches {
    pub fn new(log: Box<dyn Log>) -> Self {
        Self { log, ahead: VecDeque::new(), shown: i64::MIN }
    }

    /// Waits until there is an event to [`take`](Self::take), and says whether it is a batch. It is safe to cancel.
    pub async fn peek(&mut self, pool: &Pool) -> bool {
        if self.ahead.is_empty() {
            let event = match self.log.try_next() {
                Some(event) => event,
                None => self.log.next().await,
            };
            self.ahead.push_back(charged(event, pool));
        }
        matches!(self.ahead.front(), Some((Event::Batch(_), _)))
    }

    pub fn take(&mut self) -> Option<Event> {
        self.ahead.pop_front().map(|(event, _)| event)
    }

    pub fn rewind(&mut self, to: Position) {
        // What tells of the log itself is not sent again.
        self.ahead.retain(|(event, _)| !matches!(event, Event::Batch(_) | Event::Advanced(_) | Event::Lost { .. }));
        self.log.rewind(to);
    }

    /// Shows a decoder the buffered records from `position` on, unless it has seen the one before.
    pub fn look_ahead(&mut self, feed: &Feed<'_>, open: Option<&Batch>, position: i64) {
        if position <= self.shown {
            return;
        }
        let mut runner = feed.runner();
        let mut records = 0;
        let mut bytes = 0;
        let mut show = |batch: &Batch| {
            for record in batch.records().map_while(Result::ok).filter(|record| record.offset >= position) {
                runner.prefetch(&feed.view.source.name, record);
                (self.shown, records) = (record.offset + 1, records + 1);
                if records == LOOK_AHEAD_RECORDS {
                    return false;
                }
            }
            true
        };
        let budget = &feed.context.budget;
        let mut has_room = open.is_none_or(&mut show);
        for index in 0.. {
            if !has_room || bytes > LOOK_AHEAD_BYTES {
                return;
            }
            if index == self.ahead.len() {
                let Some(event) = self.log.try_next() else { return };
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

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;
    use klamm_client::batch::{BatchBuilder, Compression, Headers, RawBatch};
    use klamm_client::budget::Budget;
    use klamm_client::fetch::Control;

    use super::*;

    impl Log for RawBatch {
        fn next(&mut self) -> BoxFuture<'_, Event> {
            Box::pin(std::future::pending())
        }

        fn try_next(&mut self) -> Option<Event> {
            Some(Event::Batch(self.clone()))
        }

        fn rewind(&mut self, _: Position) {}

        fn control(&self) -> Option<Control> {
            None
        }
    }

    #[tokio::test]
    async fn a_batch_that_waits_to_be_opened_counts_against_the_budget() {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(&[7; 1000]), Headers::default());
        let batch = builder.finish(Compression::None);
        let budget = Budget::new(1 << 20);
        let mut batches = Batches::new(Box::new(batch.clone()));
        assert!(batches.peek(budget.fetched()).await);
        assert_eq!(budget.used(), batch.bytes().len());
        assert!(batches.take().is_some());
        assert_eq!(budget.used(), 0);
    }
}
