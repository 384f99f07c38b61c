//! `keep_key_order`: which keys of a partition are blocked, and which of their followers run next. No I/O.
//!
//! The `table` is a store, and is committed with the records that change it. `blocks` says how each does. All else is in
//! memory only: the `queues` of followers, the times of `probes`, and the `brake` on the sources.

mod blocks;
mod brake;
mod probes;
mod queues;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::produce::Destination;
use klamm_client::watch;
use klamm_dlq::stores::BlockCause;
use klamm_dlq::{Envelope, Follower};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::blocks::Blocks;
pub(crate) use self::blocks::{Standing, Verdict};
use self::queues::Queues;
pub(crate) use self::queues::Reading;
use self::table::Table;
use crate::commit::Checkpoints;
use crate::holds::Holds;
use crate::input::{Input, Release};
use crate::state::{Share, Stores};
use crate::{BlockedKey, BlockedKeys};

/// While no key is blocked, one success in this many is noted.
const SAMPLED: i64 = 16;

pub(crate) struct Keys {
    pub deferred: Destination,
    has_blocks: AtomicBool,
    blocks: Mutex<Blocks>,
    most: usize,
    checkpoints: Arc<Checkpoints>,
    /// There may be followers to read or to run.
    pub changed: watch::Sender<()>,
}

/// Followers of one source that go into one call, in order.
pub(crate) struct Work {
    pub source: usize,
    pub is_probe: bool,
    pub inputs: Vec<Input>,
    pub blocks: Vec<u64>,
}

impl Keys {
    /// With no limit on the blocked keys, it only drains those that there are.
    pub fn new(
        stores: &Arc<Stores>,
        checkpoints: &Arc<Checkpoints>,
        sources: &[Arc<str>],
        deferred: &Destination,
        memory: Share,
        most: Option<usize>,
    ) -> Option<Self> {
        let blocks = Blocks {
            table: Table::new(stores, sources)?,
            queues: Queues::new(memory),
            probes: Default::default(),
            brake: Default::default(),
            deferred: deferred.clone(),
            partition: stores.setting.partition,
            is_on: most.is_some(),
            env: stores.setting.env.clone(),
        };
        Some(Self {
            deferred: deferred.clone(),
            has_blocks: false.into(),
            blocks: Mutex::new(blocks),
            most: most.unwrap_or(usize::MAX),
            checkpoints: checkpoints.clone(),
            changed: watch::Sender::new(()),
        })
    }

    /// The store has been restored. `sources` are the holds of the partition's source feeds.
    pub fn restore(&self, sources: Vec<Arc<Holds>>) {
        self.change(|blocks| {
            blocks.brake.sources = sources;
            blocks.restore();
        });
    }

    #[inline]
    pub fn is_blocked(&self, key: Option<&[u8]>) -> bool {
        self.has_blocks.load(Relaxed) && key.is_some_and(|key| self.blocks.lock().table.find(key).is_some())
    }

    #[inline]
    pub fn standing(&self, input: &Input) -> Standing {
        if self.has_blocks.load(Relaxed) || input.release.is_some() {
            self.blocks.lock().standing(input)
        } else {
            Standing::Free
        }
    }

    /// A live record of a key that is not blocked has been handled.
    #[inline]
    pub fn succeeded(&self, offset: i64, key: Option<&[u8]>) {
        if offset % SAMPLED == 0 || self.has_blocks.load(Relaxed) {
            self.blocks.lock().succeeded(key.unwrap_or_default());
        }
    }

    /// It gives the place among its key's followers, if the record is to be written to the deferred topic.
    #[inline]
    pub fn settle(&self, input: &Input, verdict: Verdict<'_>) -> Option<Follower> {
        let is_live = input.release.is_none() && input.envelope.is_none();
        match verdict {
            Verdict::Handled if is_live => self.succeeded(input.offset, input.meta.raw().key),
            Verdict::Passed if is_live => {}
            _ => return self.change(|blocks| blocks.settle(input, verdict)),
        }
        None
    }

    /// Does what a marker in the ledger asks.
    pub fn obey(&self, marker: &Envelope) {
        if self.has_blocks.load(Relaxed) {
            self.change(|blocks| blocks.obey(marker));
        }
    }

    /// An operator ends every wait.
    pub fn resume(&self) {
        self.change(|blocks| {
            blocks.probes.hurry(Instant::now());
            blocks.brake.end_outage();
        });
    }

    /// Starts the probes that are due, and says when to call it again.
    pub fn tick(&self) -> Option<Instant> {
        let blocks = &mut *self.blocks.lock();
        let now = Instant::now();
        if blocks.probes.next().is_some_and(|due| due <= now) {
            self.changed.send_replace(());
        }
        blocks.tick(now)
    }

    /// A probe, or up to `most` followers of keys that are released.
    pub fn take(&self, is_probe: bool, most: usize) -> Option<Work> {
        let Blocks { queues, table, .. } = &mut *self.blocks.lock();
        let mut work = Work { source: 0, is_probe, inputs: Vec::new(), blocks: Vec::new() };
        let mut left = if is_probe { 1 } else { most };
        let mut source = None;
        let mut takes = |input: &Input| {
            let own = table.source(&input.meta.place().topic);
            let takes = left > 0 && *source.get_or_insert(own) == own;
            left -= usize::from(takes);
            takes
        };
        work.blocks.extend(std::iter::from_fn(|| queues.take(is_probe, &mut takes, &mut work.inputs)));
        Some(Work { source: source?, ..work })
    }

    /// What was taken of these blocks has settled.
    pub fn done(&self, ids: &[u64]) {
        self.change(|blocks| {
            for id in ids {
                blocks.queues.done(*id);
                blocks.end_if_done(*id);
            }
        });
    }

    pub fn reading(&self, lane: usize) -> Reading {
        let blocks = &mut *self.blocks.lock();
        let end = blocks.ends()[lane];
        blocks.queues.reading(lane, end)
    }

    /// A follower has been read, at this offset of its lane. `make` is called if its key has room for it.
    pub fn offer(&self, follower: Follower, offset: i64, bytes: usize, make: impl FnOnce() -> Option<Input>) {
        self.blocks.lock().queues.offer(follower, offset, bytes, |token| {
            let release = Release { block: follower.block, token, follower: Some((follower.number, offset + 1)) };
            make().map(|input| Input { offset: input.meta.slot.offset, release: Some(Box::new(release)), ..input })
        });
    }

    /// The lane has been read up to here, or with `None` is no longer being read.
    pub fn reach(&self, lane: usize, position: Option<i64>) {
        let queues = &mut self.blocks.lock().queues;
        match position {
            Some(position) => queues.reach(lane, position),
            None => queues.rest(lane),
        }
        self.changed.send_replace(());
    }

    /// A follower that is being looked for although its lane has been read to here, which is its end.
    pub fn missing(&self, lane: usize, position: i64) -> Option<Follower> {
        let blocks = self.blocks.lock();
        blocks.queues.first_ahead(lane).filter(|_| position >= blocks.ends()[lane])
    }

    /// In each lane, the offset before which nothing waits.
    pub fn needs(&self) -> [i64; 2] {
        let blocks = self.blocks.lock();
        blocks.table.needs(blocks.ends())
    }

    /// Whether any key's followers are running.
    pub fn is_releasing(&self) -> bool {
        self.blocks.lock().table.counts[BlockCause::Released as usize] > 0
    }

    /// Whether any follower is being probed or released.
    pub fn is_busy(&self) -> bool {
        let counts = self.blocks.lock().table.counts;
        counts[BlockCause::Overload as usize] + counts[BlockCause::Released as usize] > 0
    }

    /// Adds its keys to a pipeline's. With `redacts` it leaves out what may come from records.
    pub fn add_to(&self, all: &mut BlockedKeys, redacts: bool) {
        let Blocks { table, partition, env, .. } = &*self.blocks.lock();
        all.keys += table.len() as u64;
        all.followers += table.followers;
        for (cause, count) in BlockCause::ALL.into_iter().zip(table.counts) {
            *all.causes.entry(cause.as_str()).or_default() += count;
        }
        for (id, key) in table.all().take(BlockedKeys::SHOWN) {
            all.oldest.extend(table.read(id, |block| BlockedKey {
                topic: block.blocker.as_ref().map_or(&*table.sources[0], |blocker| &blocker.topic).to_owned(),
                partition: *partition,
                key: (!redacts).then(|| key[..key.len().min(200)].escape_ascii().to_string()),
                cause: block.cause.as_str(),
                detail: block.detail.to_string(),
                offset: block.blocker.as_ref().map(|blocker| blocker.offset),
                tenant: block.tenant.as_deref().filter(|_| !redacts).map(str::to_owned),
                duration: Duration::from_millis(env.now_ms().saturating_sub(block.since()).max(0) as u64),
                followers: block.followers(),
            }));
        }
        all.oldest.sort_by_key(|key| std::cmp::Reverse(key.duration));
        all.oldest.truncate(BlockedKeys::SHOWN);
    }

    fn change<R>(&self, change: impl FnOnce(&mut Blocks) -> R) -> R {
        let blocks = &mut *self.blocks.lock();
        let result = change(blocks);
        blocks.brake.count_keys(blocks.table.len(), self.most);
        self.has_blocks.store(blocks.table.len() > 0, Relaxed);
        self.checkpoints.touch();
        self.changed.send_replace(());
        result
    }
}
