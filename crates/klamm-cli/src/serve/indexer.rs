//! Keeps the index of one DLQ up to date. Each pass reads only what is new in the DLQ and its ledger.

use std::sync::Arc;
use std::time::Duration;

use klamm_dlq::{Client, Error, Filter, Letter, Result, State, Summary, Target, Watch, WatchedLetter};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::index::{Index, Row, fingerprint};
use super::system::now_ms;
use crate::select::has_plain_key;

/// How long a page waits for a pass before it shows the last one.
const PAGE_PATIENCE: Duration = Duration::from_millis(400);

/// A pass that has taken this long is waiting for a broker, or has much to read.
const SLOW_PASS: Duration = Duration::from_secs(4);

/// After a pass that failed, no page can ask for another any sooner.
const FAULT_PAUSE: Duration = Duration::from_millis(500);

/// A topic's retention seldom changes.
const RETENTION_LASTS: Duration = Duration::from_secs(60);

/// How many letters are read between two reports of progress, at which other tasks get their turn.
const STRIDE: usize = 2000;

/// A pass buffers every partition of its DLQ, so only a few long ones run at once.
const LONG_PASS: u64 = 10_000;
static LONG_PASSES: Semaphore = Semaphore::const_new(3);

#[derive(Clone)]
pub struct Settings {
    pub client: Client,
    pub workers: Handle,
    pub refresh: Duration,
    pub max_letters: usize,
}

#[derive(Clone, Default)]
pub struct Status {
    /// `None` until the whole DLQ has been read once.
    pub index: Option<Arc<Index>>,
    /// How many offsets of how many the first pass has read.
    pub progress: (u64, u64),
    /// Why the last pass failed.
    pub fault: Option<String>,
    /// When the last pass that succeeded ended, in milliseconds since 1970.
    pub read_at: i64,
    /// The offsets for which the index has no room.
    pub unread: u64,
    pub retention: Option<Duration>,
    /// When the last pass that has ended began.
    began: Option<Instant>,
    /// When the pass that is under way began.
    busy_since: Option<Instant>,
}

impl Status {
    /// Why the index may be out of date, if it may.
    pub fn lag(&self) -> Option<&str> {
        let is_slow = self.busy_since.is_some_and(|since| since.elapsed() > SLOW_PASS);
        self.fault.as_deref().or(is_slow.then_some("The console is waiting for Kafka."))
    }
}

/// Its task ends when it is dropped.
pub struct Indexer {
    status: watch::Receiver<Status>,
    wanted: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Indexer {
    /// Indexes the letters that pass `filter`.
    pub fn start(settings: &Settings, dlq: &str, filter: Filter) -> Self {
        let ((sender, status), wanted) = (watch::channel(Status::default()), Arc::new(Notify::new()));
        let task = Task { settings: settings.clone(), dlq: dlq.to_owned(), filter, status: sender };
        let running = settings.workers.spawn(task.run(wanted.clone()));
        Self { status, wanted, _task: AbortOnDropHandle::new(running) }
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// After a pass that began after this call.
    pub async fn fresh(&self) -> Status {
        let asked = Some(Instant::now());
        self.wanted.notify_one();
        let _ = self.status.clone().wait_for(|status| status.began >= asked).await;
        self.status()
    }

    /// Waits until Kafka fails or is slow, and says which.
    pub async fn lag(&self) -> String {
        loop {
            sleep(FAULT_PAUSE).await;
            if let Some(lag) = self.recent().await.lag() {
                return lag.to_owned();
            }
        }
    }

    /// As fresh as can be had without keeping a person waiting.
    pub async fn recent(&self) -> Status {
        timeout(PAGE_PATIENCE, self.fresh()).await.unwrap_or_else(|_| self.status())
    }
}

struct Task {
    settings: Settings,
    dlq: String,
    filter: Filter,
    status: watch::Sender<Status>,
}

/// An index in the making. Readers keep the last copy until a pass is complete.
struct Draft {
    watch: Watch,
    index: Arc<Index>,
    /// One for each row.
    watched: Vec<WatchedLetter>,
    summary: Summary,
    is_changed: bool,
    is_sorted: bool,
}

impl Task {
    async fn run(self, wanted: Arc<Notify>) {
        let (mut draft, mut retention_read) = (None, None);
        loop {
            let began = Instant::now();
            self.status.send_modify(|status| status.busy_since = Some(began));
            let passed = self.pass(&mut draft, &mut retention_read).await;
            let fault = passed.as_ref().err().map(Error::to_string);
            self.status.send_modify(|status| {
                status.fault = fault;
                status.began = Some(began);
                status.busy_since = None;
            });
            match passed {
                Ok(()) => {}
                // The pass can go on from where it was.
                Err(Error::Kafka(_)) => sleep(FAULT_PAUSE).await,
                // The topics have changed, or a search has failed. Reading all again must not take all the time.
                Err(_) => {
                    draft = None;
                    sleep(FAULT_PAUSE.max(began.elapsed())).await;
                }
            }
            let _ = timeout(self.settings.refresh, wanted.notified()).await;
        }
    }

    async fn pass(&self, kept: &mut Option<Draft>, retention_read: &mut Option<Instant>) -> Result<()> {
        let draft = loop {
            if let Some(draft) = kept
                && draft.watch.extend().await?
            {
                break draft;
            }
            let dlq = self.settings.client.open(Target::named(&self.dlq)).await?;
            *kept = Some(Draft {
                watch: dlq.watch(self.filter.clone()),
                index: Arc::new(Index::new(dlq, self.filter != Filter::default())),
                watched: Vec::new(),
                summary: Summary::default(),
                is_changed: true,
                is_sorted: true,
            });
        };
        let (total, limit) = (draft.watch.unread(), self.settings.max_letters);
        let _turn = if total > LONG_PASS { LONG_PASSES.acquire().await.ok() } else { None };
        while draft.has_room(limit)
            && let Some((letter, watched)) = draft.watch.next().await?
        {
            draft.add(&letter, watched);
            if draft.watched.len() % STRIDE == 1 {
                self.status.send_modify(|status| status.progress = (total - draft.watch.unread(), total));
                yield_now().await;
            }
        }
        draft.restate();
        draft.sort();
        if draft.index.expired != draft.watch.expired() {
            draft.edit().expired = draft.watch.expired();
        }
        if retention_read.is_none_or(|read| read.elapsed() > RETENTION_LASTS) {
            let retention = draft.watch.dlq().retention().await?;
            self.status.send_modify(|status| status.retention = retention);
            *retention_read = Some(Instant::now());
        }
        if std::mem::take(&mut draft.is_changed) {
            let index = Arc::make_mut(&mut draft.index);
            index.dlq = draft.watch.dlq().clone();
            let rows = index.rows.iter().zip(&draft.watched);
            index.uncertain =
                rows.filter(|(row, watched)| watched.is_uncertain && row.state == State::Pending).count() as u64;
            index.sum_up(now_ms());
        }
        let (index, unread) = (Some(draft.index.clone()), draft.watch.unread());
        self.status.send_modify(|status| (status.index, status.unread, status.read_at) = (index, unread, now_ms()));
        Ok(())
    }
}

impl Draft {
    fn edit(&mut self) -> &mut Index {
        self.is_changed = true;
        Arc::make_mut(&mut self.index)
    }

    fn add(&mut self, letter: &Letter, watched: WatchedLetter) {
        let kind = self.summary.add(letter);
        let new_kind = self.summary.groups().get(self.index.kinds.len()).map(Into::into);
        let has_mixed_kind = self.summary.is_full();
        let facts = letter.facts();
        let origin = facts.origin.as_ref().map(|origin| (&origin.topic, origin.partition, origin.offset));
        let row = Row {
            time: letter.timestamp(),
            offset: letter.id().offset,
            key: fingerprint(letter.key()),
            record: if origin.is_some() { fingerprint((facts.group, origin)) } else { fingerprint(letter.id()) },
            partition: letter.id().partition,
            kind: kind as u16,
            source: self.edit().source(&facts),
            state: letter.state(),
        };
        let last = self.index.rows.last().zip(self.watched.last());
        self.is_sorted &= last.is_none_or(|(last, last_watched)| order(last, last_watched) < order(&row, &watched));
        self.watched.push(watched);
        let index = self.edit();
        index.kinds.extend(new_kind);
        index.has_mixed_kind = has_mixed_kind;
        index.has_odd_keys = index.has_odd_keys || !has_plain_key(letter);
        index.rows.push(row);
    }

    /// Each pass is in order, but may hold letters that are older than those of the last.
    fn sort(&mut self) {
        if std::mem::replace(&mut self.is_sorted, true) {
            return;
        }
        let rows = std::mem::take(&mut self.edit().rows);
        let mut both: Vec<_> = rows.into_iter().zip(std::mem::take(&mut self.watched)).collect();
        both.sort_by_key(|(row, watched)| order(row, watched));
        (self.edit().rows, self.watched) = both.into_iter().unzip();
    }

    fn restate(&mut self) {
        if !self.watch.take_changed() {
            return;
        }
        self.is_changed = true;
        for (row, watched) in Arc::make_mut(&mut self.index).rows.iter_mut().zip(&self.watched) {
            if row.state != State::Recovered {
                row.state = self.watch.state(*watched, row.partition, row.offset);
            }
        }
    }

    /// Where the index is full and there is more to read, closed letters give way.
    fn has_room(&mut self, limit: usize) -> bool {
        if self.watched.len() < limit || self.watch.unread() == 0 {
            return true;
        }
        self.restate();
        let is_open = |row: &Row| row.state == State::Pending;
        let closed = self.index.rows.iter().filter(|row| !is_open(row)).count();
        // Making room takes a walk over all rows, which a few letters' worth would not repay.
        if closed <= limit / 100 {
            return false;
        }
        let mut rows = self.index.rows.iter();
        self.watched.retain(|_| rows.next().is_some_and(is_open));
        let index = self.edit();
        index.rows.retain(is_open);
        index.dropped += closed as u64;
        true
    }
}

fn order(row: &Row, watched: &WatchedLetter) -> (i64, (i32, i64)) {
    (watched.rank, row.place())
}
