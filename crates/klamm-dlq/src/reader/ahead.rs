//! Opens and studies a feed's next batches on another thread, while its reader is busy with those before them.

use std::collections::VecDeque;
use std::pin::Pin;

use klamm_client::error::Result;
use klamm_client::fetch::{Event, Feed};

use super::note::Study;
use super::open::OpenBatch;
use crate::client::Client;

/// Less than this is opened sooner than another thread would wake.
const LEAST_BYTES: usize = 8 << 10;
/// What is handed over at a time, as it was fetched.
const SHARE_BYTES: usize = 64 << 10;
/// Once a share has grown to this, its further batches stay closed until their turn.
const OPENED_BYTES: usize = 2 << 20;
/// While a client has more than this open, as it may with many partitions, nothing is opened ahead.
const ALL_OPENED_BYTES: usize = 32 << 20;

pub(super) enum Item<N> {
    Opened(Result<OpenBatch<N>>),
    Event(Event),
}

type Share<N> = Pin<Box<dyn Future<Output = VecDeque<Item<N>>> + Send + Sync>>;

/// It holds two shares at most.
pub(super) struct Ahead<N> {
    ready: VecDeque<Item<N>>,
    /// What follows those.
    coming: Option<Share<N>>,
}

impl<N: Study> Ahead<N> {
    pub fn new() -> Self {
        Self { ready: VecDeque::new(), coming: None }
    }

    /// The feed's events, in their order. Cancel-safe.
    pub async fn next(&mut self, feed: &mut Feed, client: &Client) -> Item<N> {
        loop {
            if let Some(item) = self.ready.pop_front() {
                return item;
            }
            self.ready = match &mut self.coming {
                Some(share) => share.await,
                None => [Item::Event(feed.next().await)].into(),
            };
            self.coming = None;
            if client.budget.opened().used() < ALL_OPENED_BYTES {
                self.hand_over(feed, client);
            }
        }
    }

    fn hand_over(&mut self, feed: &mut Feed, client: &Client) {
        let mut events = Vec::new();
        let mut bytes = 0;
        while bytes < SHARE_BYTES
            && let Some(event) = feed.try_next()
        {
            bytes += if let Event::Batch(raw) = &event { raw.bytes().len() } else { size_of::<Event>() };
            events.push(event);
        }
        if bytes < LEAST_BYTES {
            return self.ready.extend(events.into_iter().map(Item::Event));
        }
        let limit = client.batch_limit;
        let pool = client.budget.opened().clone();
        let mut opened = 0;
        let open = move |event| match event {
            Event::Batch(raw) if opened < OPENED_BYTES => {
                let batch = OpenBatch::new(&raw, limit, &pool).map(OpenBatch::studied);
                opened += batch.as_ref().map_or(OPENED_BYTES, |batch| batch.lease.bytes());
                Item::Opened(batch)
            }
            event => Item::Event(event),
        };
        self.coming = Some(Box::pin(client.cluster.env().compute(|| events.into_iter().map(open).collect())));
    }
}
