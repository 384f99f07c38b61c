//! Fills a partition's stores from their snapshots and changelogs, and checks them against the group's commit.

use std::future::pending;
use std::time::Duration;

use klamm_client::batch::{Batch, RawBatch};
use klamm_client::fetch::Event;
use klamm_client::group::Committed;
use klamm_dlq::stores::{BLOCKED, SourceMark, StoreNote, Times, WITH_STATE, reset_command, short_id, state_words};
use tokio::time::{Instant, sleep};

use super::partition::{HeldAll, Partition};
use super::snapshot::Snapshot;
use crate::HoldReason;
use crate::assignment::Role;
use crate::holds::{NO_FETCH, RESTING};
use crate::partition::replay::{self, BACKOFF};
use crate::state::AnyShard;

/// How often a restore that found too little memory looks again.
const FULL_CHECK: Duration = Duration::from_secs(2);

enum Problem {
    /// Another try may go through.
    Passing(String),
    /// The store had come to this many bytes.
    Full(usize),
    /// With the remedy, which needs a restart.
    Wrong(String),
}

/// One store's restore.
struct Restore<'a> {
    partition: &'a Partition<'a>,
    shard: &'a dyn AnyShard,
    /// What the commit says of the store, unless the offsets were moved or the store is new.
    note: Option<StoreNote>,
    held: &'a mut HeldAll,
    /// What the changelog's last checkpoint says, where that is needed in the note's place.
    sources: Vec<SourceMark>,
    times: Option<Times>,
}

/// It takes as long as it takes. It gives, for each store, the changelog's offset that a sound snapshot has reached.
pub(super) async fn run(partition: &Partition<'_>, found: &[(Option<Committed>, bool)]) -> Vec<Option<i64>> {
    let context = partition.context();
    let began = Instant::now();
    let mut held = HeldAll::default();
    held.keep(partition.sources(), HoldReason::Restore, NO_FETCH, "restoring its stores");
    let rest = |is_resting| {
        for fetching in partition.feeds.iter().filter_map(|feed| feed.holds.fetching()) {
            fetching.set_reason(RESTING, is_resting);
        }
    };
    rest(true);
    if let Some(guard) = &context.state.changelogs.guard {
        let mut trouble = guard.trouble.subscribe();
        while let Some(why) = { guard.trouble.borrow().clone() } {
            held.keep(partition.sources(), HoldReason::State, NO_FETCH, &why);
            let _ = trouble.changed().await;
        }
    }

    let metadata =
        |(commit, _): &(Option<Committed>, bool)| commit.as_ref().map(|it| it.metadata.clone()).unwrap_or_default();
    let mut sources = partition.feeds.iter().zip(found).filter(|(feed, _)| feed.view.assigned().role == Role::Source);
    let is_resumed = sources.all(|(_, found)| state_words(&metadata(found)).any(|word| word == WITH_STATE));
    let mut saved = Vec::new();
    for shard in &partition.stores.shards {
        let note = StoreNote::all(&metadata(&found[0])).find(|note| *note.name == *shard.head().rules.name);
        let mut restore =
            Restore { partition, shard: &**shard, note, held: &mut held, sources: Vec::new(), times: None };
        let is_trusted = is_resumed && restore.note.is_some();
        saved.push(restore.insist(is_trusted).await);
        // A rewind does no harm to blocked keys.
        if !is_trusted
            && *shard.head().rules.name != *BLOCKED
            && let Err(why) = restore.check_offsets(found)
        {
            return restore.stop(&why).await;
        }
    }
    rest(false);
    let keys: usize = partition.stores.shards.iter().map(|shard| shard.head().keys()).sum();
    let from_snapshots = saved.iter().flatten().count();
    tracing::info!(partition = %partition.first().view.partition(), keys, from_snapshots, after = ?began.elapsed(), "restored");
    saved
}

impl Restore<'_> {
    async fn insist(&mut self, is_trusted: bool) -> Option<i64> {
        let context = self.partition.context();
        let memory = &context.state.memory;
        let mut failures = 0;
        loop {
            let problem = match self.try_once(is_trusted).await {
                Ok(saved) => return saved,
                Err(problem) => problem,
            };
            self.shard.reset(0);
            match problem {
                Problem::Wrong(why) => return self.stop(&why).await,
                Problem::Passing(why) => {
                    self.show(&why);
                    failures += 1;
                    sleep(context.env.jitter(BACKOFF.after(failures))).await;
                }
                Problem::Full(bytes) => {
                    self.held.keep(self.partition.sources(), HoldReason::State, NO_FETCH, &memory.advice());
                    sleep(context.env.jitter(FULL_CHECK)).await;
                    while memory.used() + bytes > memory.limit {
                        sleep(context.env.jitter(FULL_CHECK)).await;
                    }
                }
            }
        }
    }

    async fn try_once(&mut self, is_trusted: bool) -> Result<Option<i64>, Problem> {
        let site = &self.shard.head().site;
        let changelog = self.partition.changelog(self.shard);
        if self.note.as_ref().is_some_and(|note| note.misses(Some(short_id(site.id)))) {
            return Err(self.wrong(format!("{} was deleted and made anew", changelog.topic)));
        }
        let ends = self.partition.context().logs.ends(std::slice::from_ref(&changelog)).await;
        let end = ends.map_err(|error| Problem::Passing(error.to_string()))?[0];
        let keys = self.note.as_ref().and_then(|note| note.keys);

        let mut saved = None;
        if let Some(keys) = keys.filter(|_| is_trusted) {
            saved = self.try_snapshot(keys, end).await?;
        }
        if saved.is_none() {
            self.shard.reset(keys.unwrap_or(0));
            self.replay(0, end, !is_trusted).await?;
            self.check(keys)?;
        }
        self.shard.set_times(self.note.as_ref().and_then(|note| note.times).or(self.times));
        site.destination.set_committed_end(changelog.partition, end);
        Ok(saved)
    }

    /// `None` at any doubt.
    async fn try_snapshot(&mut self, keys: u64, end: i64) -> Result<Option<i64>, Problem> {
        let Some(mut snapshot) = Snapshot::open(self.partition, self.shard).await else { return Ok(None) };
        self.show("reading its snapshot");
        self.shard.reset(keys);
        let loaded = async {
            if snapshot.offset > end {
                return Err(Problem::Passing("it is ahead of the changelog".to_owned()));
            }
            while let Some(raw) = snapshot.next().await.map_err(|error| Problem::Passing(error.to_string()))? {
                self.load(&raw, i64::MIN, false).await?;
            }
            self.replay(snapshot.offset, end, false).await?;
            // A snapshot that is older than a tombstone which Kafka has since removed has a key too many.
            match self.shard.take_unfit().is_none() && self.shard.head().keys() as u64 == keys {
                true => Ok(snapshot.offset),
                false => Err(Problem::Passing("it does not come to the keys that the commit counts".to_owned())),
            }
        };
        match loaded.await {
            Ok(offset) => Ok(Some(offset)),
            Err(Problem::Passing(why) | Problem::Wrong(why)) => {
                tracing::warn!(changelog = %self.partition.changelog(self.shard), why, "not using the snapshot");
                Ok(None)
            }
            Err(full) => Err(full),
        }
    }

    /// The end may be a marker, or lie behind an open transaction, so it goes by the position.
    async fn replay(&mut self, from: i64, end: i64, reads_marks: bool) -> Result<(), Problem> {
        let changelog = self.partition.changelog(self.shard);
        let mut log = None;
        let mut position = from;
        while position < end {
            let open = || self.partition.context().logs.read(&changelog, self.shard.head().site.id, from, Some(end));
            match log.get_or_insert_with(open).next().await {
                Event::Batch(raw) => {
                    self.load(&raw, position, reads_marks).await?;
                    position = raw.next_offset();
                    self.show(&format!("{} of {} offsets", position.min(end) - from, end - from));
                }
                Event::Advanced(to) => position = to.offset,
                Event::Lost { to, .. } => position = to,
                Event::Fault(error) => self.show(&error.to_string()),
                Event::Healed => {}
                Event::Truncated(_) | Event::Recreated => {
                    return Err(Problem::Passing(format!("{changelog} was truncated or made anew")));
                }
            }
        }
        Ok(())
    }

    async fn load(&mut self, raw: &RawBatch, mut from: i64, reads_marks: bool) -> Result<(), Problem> {
        let Self { partition, shard, .. } = *self;
        let context = partition.context();
        let (batch, _lease) = replay::open(context, raw).map_err(Problem::Passing)?;
        let mut damage = None;
        let load = || {
            let records = batch.records().map_while(|record| record.map_err(|error| damage = Some(error)).ok());
            let first = from;
            shard.load(&mut records.filter(|record| record.offset >= first)).map_err(|(offset, setback)| {
                from = offset;
                setback
            })
        };
        let show = |why: String| self.held.keep(partition.sources(), HoldReason::Registry, NO_FETCH, &why);
        let loaded = replay::insist(context, load, show).await;
        loaded.map_err(|fault| {
            self.wrong(format!("a stored value cannot be read: {}", partition.first().describe(&fault)))
        })?;
        if let Some(error) = damage {
            return Err(Problem::Passing(error.to_string()));
        }
        if reads_marks {
            self.read_marks(&batch);
        }
        if context.state.memory.is_full() {
            return Err(Problem::Full(shard.head().bytes()));
        }
        tokio::task::yield_now().await;
        Ok(())
    }

    fn read_marks(&mut self, batch: &Batch) {
        for record in batch.records().map_while(Result::ok).filter(|record| record.headers.len() > 1) {
            let sources = SourceMark::read(record.headers);
            if !sources.is_empty() {
                self.sources = sources;
                self.times = Times::read(record.headers);
            }
        }
    }

    fn check(&self, keys: Option<u64>) -> Result<(), Problem> {
        let first = self.partition.first();
        let changelog = self.partition.changelog(self.shard);
        if let Some((count, key, fault)) = self.shard.take_unfit() {
            let key = if first.context.spec.redact_errors {
                "one".to_owned()
            } else {
                format!("\"{}\"", key[..key.len().min(100)].escape_ascii())
            };
            let why = format!(
                "{count} keys in {changelog} have values that no longer fit the store's type, such as {key}: {}; deploy \
                 a type that reads them, or remove each with `--key` or all of them",
                first.describe(&fault)
            );
            return Err(Problem::Wrong(format!("{why} by {}", self.reset_command())));
        }
        let found = self.shard.head().keys() as u64;
        match keys.filter(|keys| found < *keys) {
            Some(keys) => Err(self.wrong(format!("{changelog} has lost records: it has {found} keys, and had {keys}"))),
            None => Ok(()),
        }
    }

    /// A commit that was not stored with this state must not lie before it.
    fn check_offsets(&self, found: &[(Option<Committed>, bool)]) -> Result<(), String> {
        for (feed, (_, is_restart)) in self.partition.feeds.iter().zip(found) {
            let source = feed.view.partition();
            let Some(mark) = self.sources.iter().find(|mark| *mark.topic == *source.topic) else { continue };
            let store = &self.shard.head().rules.name;
            let reset = self.reset_command();
            let start = feed.view.outbox.start();
            if mark.id != short_id(feed.view.assigned().topic_id) {
                let why = format!("{} was made anew, and the store {store} holds the old one's records", source.topic);
                return Err(format!("{why}; stop the group, and empty it with {reset}"));
            } else if start < mark.offset && !is_restart {
                let SourceMark { topic, offset, .. } = mark;
                let group = &feed.context.spec.source.group;
                return Err(format!(
                    "the group starts {source} at offset {start}, and the store {store} has counted the records before \
                     {offset}; stop the group, and either empty the store with {reset}, or go on from there with \
                     `kafka-consumer-groups --group {group} --topic {topic}:{} --reset-offsets --to-offset {offset} --execute`",
                    source.partition
                ));
            }
        }
        Ok(())
    }

    fn reset_command(&self) -> String {
        let first = self.partition.first();
        reset_command(&first.view.source.name, &first.context.spec.source.group, Some(&self.shard.head().rules.name))
    }

    fn wrong(&self, why: String) -> Problem {
        Problem::Wrong(format!("{why}; stop the group, and go on with an empty store after {}", self.reset_command()))
    }

    fn show(&mut self, progress: &str) {
        let detail = format!("restoring {}: {progress}", self.shard.head().rules.name);
        self.held.keep(self.partition.sources(), HoldReason::Restore, NO_FETCH, &detail);
    }

    async fn stop<T>(&mut self, why: &str) -> T {
        self.held.keep(self.partition.sources(), HoldReason::State, NO_FETCH, why);
        pending().await
    }
}
