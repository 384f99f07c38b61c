//! What the feeds of a partition with state commit together.
//!
//! Its stores hold the changes of every feed's records, so no feed can be cut by itself. The partition's task instead
//! seals a checkpoint now and then: it writes the keys that have changed, and notes each feed's position. A transaction
//! takes whole checkpoints. The feeds share their queues, so output keeps the order in which its records settled.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use futures_util::future::BoxFuture;
use klamm_client::error::Error;
use klamm_client::produce::{Destination, Outgoing, Staging};
use klamm_client::watch;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::sink::{Queue, Sink};

/// A write's tag is its checkpoint's number times this, plus a count of the records with output before it.
const UNIT: i64 = 1 << 26;

/// Tells a record from the partition's others, whichever feed it comes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Author {
    /// The index of its source topic.
    pub source: usize,
    pub offset: i64,
    pub redrives: u32,
}

/// Records that follow one another both in their tags and in their offsets.
struct Authors {
    tags: Range<i64>,
    first: Author,
}

impl Authors {
    #[inline]
    fn at(&self, tag: i64) -> Author {
        Author { offset: self.first.offset.wrapping_add(tag - self.tags.start), ..self.first }
    }
}

pub(crate) struct Checkpoints {
    pub output: Box<dyn Queue>,
    letters: Box<dyn Queue>,
    pub changelogs: Box<dyn Queue>,
    /// Only the partition's task changes it.
    tag: AtomicI64,
    /// The records whose output is not committed yet, by tag.
    authors: Mutex<VecDeque<Authors>>,
    has_changes: AtomicBool,
    is_asked: AtomicBool,
    asked: Notify,
    /// How many checkpoints have been sealed, and how many of them are stored.
    sealed: watch::Sender<i64>,
    stored: watch::Sender<i64>,
}

impl Checkpoints {
    pub fn new(sink: &dyn Sink) -> Self {
        Self {
            output: sink.output(),
            letters: sink.letters(),
            changelogs: sink.letters(),
            tag: 0.into(),
            authors: Mutex::default(),
            has_changes: false.into(),
            is_asked: false.into(),
            asked: Notify::new(),
            sealed: watch::Sender::new(0),
            stored: watch::Sender::new(0),
        }
    }

    /// One feed's queues for output and for letters.
    pub(super) fn queues(self: &Arc<Self>) -> [Box<dyn Queue>; 2] {
        [true, false].map(|is_output| Box::new(Shared { checkpoints: self.clone(), is_output }) as _)
    }

    /// The tag of whatever is written now.
    #[inline]
    pub fn tag(&self) -> i64 {
        self.tag.load(Relaxed)
    }

    /// The number of the checkpoint that is open.
    pub fn open(&self) -> i64 {
        self.tag() / UNIT
    }

    /// The output that follows is this record's.
    #[inline]
    pub fn begin(&self, author: Author) {
        let tag = self.tag() + i64::from(self.tag() % UNIT < UNIT - 1);
        self.tag.store(tag, Relaxed);
        let mut authors = self.authors.lock();
        match authors.back_mut() {
            Some(last) if last.tags.end == tag && last.at(tag) == author => last.tags.end += 1,
            _ => authors.push_back(Authors { tags: tag..tag + 1, first: author }),
        }
    }

    pub fn author(&self, tag: i64) -> Option<Author> {
        self.authors.lock().iter().find(|run| run.tags.contains(&tag)).map(|run| run.at(tag))
    }

    /// The open checkpoint differs from the last.
    #[inline]
    pub fn touch(&self) {
        self.has_changes.store(true, Relaxed);
    }

    pub(super) fn has_changes(&self) -> bool {
        self.has_changes.load(Relaxed)
    }

    /// Asks the task to seal the open checkpoint. False if it has yet to answer the last such request.
    pub fn ask(&self) -> bool {
        let is_first = !self.is_asked.swap(true, Relaxed);
        if is_first {
            self.asked.notify_one();
        }
        is_first
    }

    pub async fn until_asked(&self) {
        self.asked.notified().await;
    }

    /// The open checkpoint has all of its writes and positions.
    pub fn seal(&self) {
        let sealed = self.open() + 1;
        self.tag.store(sealed * UNIT, Relaxed);
        self.has_changes.store(false, Relaxed);
        self.is_asked.store(false, Relaxed);
        self.sealed.send_replace(sealed);
    }

    pub(super) async fn until_sealed(&self, number: i64) {
        drop(self.sealed.subscribe().wait_for(|sealed| *sealed > number).await);
    }

    pub async fn until_stored(&self, number: i64) {
        drop(self.stored.subscribe().wait_for(|stored| *stored > number).await);
    }

    /// Whether every checkpoint that has been sealed is stored.
    pub fn is_stored(&self) -> bool {
        *self.stored.borrow() == self.open()
    }

    pub(super) fn stagings(&self) -> impl Iterator<Item = &Staging> {
        self.all().into_iter().filter_map(|queue| queue.staging())
    }

    /// How many checkpoints the next transaction may hold, and the tag before which their writes lie.
    pub(super) fn ready(&self) -> (i64, i64) {
        let sealed = *self.sealed.borrow();
        let before = self.stagings().filter_map(|staging| staging.limit(UNIT)).fold(sealed * UNIT, i64::min);
        (before / UNIT, before)
    }

    /// This many checkpoints are stored.
    pub(super) fn confirm(&self, count: i64) {
        if count > *self.stored.borrow() {
            let mut authors = self.authors.lock();
            let stored = authors.partition_point(|run| run.tags.end <= count * UNIT);
            authors.drain(..stored);
            self.stored.send_replace(count);
        }
    }

    #[inline]
    fn all(&self) -> [&dyn Queue; 3] {
        [&*self.output, &*self.letters, &*self.changelogs]
    }

    /// Waits until there is room for all that a record can write.
    pub async fn room(&self) {
        for queue in self.all() {
            queue.room(self.tag() + 1).await;
        }
    }
}

/// One feed's way to the partition's queues. Its writes go by the open checkpoint, whatever their offsets.
struct Shared {
    checkpoints: Arc<Checkpoints>,
    is_output: bool,
}

impl Shared {
    #[inline]
    fn queue(&self) -> &dyn Queue {
        if self.is_output { &*self.checkpoints.output } else { &*self.checkpoints.letters }
    }
}

impl Queue for Shared {
    fn send(&self, topic: &Destination, partition: i32, record: &Outgoing<'_>, _: i64) {
        self.queue().send(topic, partition, record, self.checkpoints.tag());
    }

    fn has_room(&self) -> bool {
        self.checkpoints.all().iter().all(|queue| queue.has_room())
    }

    fn room(&self, _: i64) -> BoxFuture<'_, ()> {
        Box::pin(self.checkpoints.room())
    }

    fn flush(&self, _: i64) -> BoxFuture<'_, ()> {
        self.queue().flush(self.checkpoints.tag() + 1)
    }

    fn faulted(&self) -> BoxFuture<'_, Error> {
        self.queue().faulted()
    }

    fn healed(&self) -> BoxFuture<'_, ()> {
        self.queue().healed()
    }
}
