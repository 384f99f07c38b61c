//! Reads the tables of `lookup` whole and follows them, and holds the feeds while one cannot be trusted.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use klamm_client::batch::RawBatch;
use klamm_client::fetch::Event;
use klamm_client::partition::TopicPartition;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::feed::Feed;
use super::replay::{self, BACKOFF};
use super::shared::TableState;
use crate::HoldReason;
use crate::fault::Fault;
use crate::holds::{NO_CALL, NO_FETCH};
use crate::state::{AnyTable, Share};

/// How often a quiet table is checked for new partitions, and a full one for room.
const CHECK: Duration = Duration::from_secs(5);

fn first_hold(tables: &[TableState]) -> Option<(HoldReason, String)> {
    tables.iter().find_map(|table| table.hold.clone())
}

pub(super) async fn until_whole(context: &Context) {
    drop(context.state.tables.subscribe().wait_for(|tables| first_hold(tables).is_none()).await);
}

/// It never returns.
pub(super) async fn hold_unless_whole(feed: &Feed<'_>) {
    let mut tables = feed.context.state.tables.subscribe();
    let mut shown = None;
    let mut held = None;
    while let Ok(hold) = tables.wait_for(|tables| first_hold(tables) != shown).await.map(|tables| first_hold(&tables)) {
        shown = hold;
        match shown.clone() {
            Some((reason, detail)) => feed.holds.keep(&mut held, reason, NO_FETCH | NO_CALL, detail, None),
            None => held = None,
        }
    }
}

/// It never returns.
pub(crate) async fn keep_loading(context: &Context) {
    let keep = |(index, table): (usize, &'_ std::sync::Arc<dyn AnyTable>)| {
        let table = table.clone();
        async move {
            let loader = Loader { context, table: &*table, index, share: context.state.memory.share() };
            for failures in 1.. {
                let Err(why) = loader.load().await;
                table.clear();
                loader.publish(Some((HoldReason::State, format!("the table {} is read again: {why}", table.topic()))));
                sleep(context.env.jitter(BACKOFF.after(failures))).await;
            }
        }
    };
    join_all(context.spec.source.tables.iter().enumerate().map(keep)).await;
    std::future::pending().await
}

struct Loader<'a> {
    context: &'a Context,
    table: &'a dyn AnyTable,
    index: usize,
    share: Share,
}

impl Loader<'_> {
    /// Gives why it must start over.
    async fn load(&self) -> Result<std::convert::Infallible, String> {
        let logs = &self.context.logs;
        let name = self.table.topic();
        let topic = logs.topic(name).ok_or("there is no such topic")?;
        let partitions = (0..topic.partitions.len() as i32).map(|number| TopicPartition::new(name.clone(), number));
        let partitions: Vec<_> = partitions.collect();
        let ends = logs.ends(&partitions).await.map_err(|error| error.to_string())?;
        let follow = |(index, partition)| {
            let log = logs.read(partition, topic.id, 0, None);
            stream::unfold(log, move |mut log| async move { Some(((index, log.next().await), log)) }).boxed()
        };
        let mut events = stream::select_all(partitions.iter().enumerate().map(follow));
        let mut positions = vec![0; partitions.len()];
        let mut faults = BTreeMap::new();
        loop {
            let read: i64 = positions.iter().zip(&ends).map(|(position, end)| *position.min(end)).sum();
            let all: i64 = ends.iter().sum();
            if read == all {
                self.table.set_whole();
            }
            let progress = || (HoldReason::Restore, format!("reading the table {name}: {read} of {all} offsets"));
            self.publish(faults.values().next().cloned().or((read < all).then(progress)));
            while self.context.state.memory.is_full() && self.share.get() > 0 && read < all {
                self.publish(Some((HoldReason::State, self.context.state.memory.advice())));
                sleep(CHECK).await;
            }
            if logs.topic(name).is_some_and(|now| now.partitions.len() != partitions.len()) {
                return Err("it has gained partitions".to_owned());
            }
            let Ok(Some((index, event))) = timeout(CHECK, events.next()).await else { continue };
            match event {
                Event::Batch(raw) => {
                    self.take(&raw, positions[index]).await?;
                    positions[index] = raw.next_offset();
                    tokio::task::yield_now().await;
                }
                Event::Advanced(to) => positions[index] = to.offset,
                Event::Lost { to, .. } => positions[index] = to,
                Event::Fault(error) => {
                    drop(faults.insert(index, (HoldReason::Fetch, format!("the table {name}: {error}"))))
                }
                Event::Healed => drop(faults.remove(&index)),
                Event::Truncated(_) | Event::Recreated => return Err("it was truncated or made anew".to_owned()),
            }
        }
    }

    async fn take(&self, raw: &RawBatch, from: i64) -> Result<(), String> {
        let Self { context, table, .. } = *self;
        let (batch, _lease) = replay::open(context, raw)?;
        let show = |why| self.publish(Some((HoldReason::Registry, format!("the table {}: {why}", table.topic()))));
        let mut has_warned = false;
        for record in batch.records() {
            let record = record.map_err(|error| error.to_string())?;
            let load = || if record.offset < from { Ok(()) } else { table.load(record, context.registry.as_ref()) };
            match replay::insist(context, load, show).await {
                Ok(()) => {}
                // No record can ask for a key that is not of the table's type.
                Err(fault @ Fault::Invalid(_)) if !std::mem::replace(&mut has_warned, true) => {
                    let error = fault.describe(context.spec.redact_errors);
                    tracing::warn!(table = %table.topic(), record.offset, ?error, "passing over rows whose keys cannot be read");
                }
                Err(Fault::Invalid(_)) => {}
                Err(fault) => return Err(fault.describe(context.spec.redact_errors)),
            }
        }
        Ok(())
    }

    fn publish(&self, hold: Option<(HoldReason, String)>) {
        let (rows, bytes) = self.table.size();
        self.share.set(bytes);
        let tables = &self.context.state.tables;
        let is_same = |it: &TableState| (&it.hold, it.size.keys, it.size.bytes) == (&hold, rows as u64, bytes);
        if !is_same(&tables.borrow()[self.index]) {
            tables.send_modify(|tables| {
                let TableState { size, hold: shown } = &mut tables[self.index];
                size.keys = rows as u64;
                size.bytes = bytes;
                *shown = hold;
            });
        }
    }
}
