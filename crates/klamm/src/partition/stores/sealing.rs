//! Seals checkpoints, and holds or reopens the partition when they cannot be stored.

use std::future::pending;
use std::time::Duration;

use klamm_client::batch::HeaderBuf;
use klamm_client::produce::Outgoing;
use klamm_dlq::stores::{SourceMark, StoreNote, WITH_STATE, short_id};
use tokio::time::{sleep, timeout};

use super::partition::{HeldAll, Partition};
use crate::assignment::Role;
use crate::holds::{NO_CALL, NO_FETCH, NO_LIVE};
use crate::partition::replay;
use crate::setback::Setback;
use crate::state::AnyShard;
use crate::{HoldReason, LONGEST_WAIT};

/// How often a partition that is held for its size looks again.
const FULL_CHECK: Duration = Duration::from_secs(1);
/// A partition whose values passed their check, and then failed, shows that for this long before it runs again.
const UNSTORABLE_WAIT: Duration = Duration::from_secs(30);

/// It never returns.
pub(super) async fn keep_sealing(partition: &Partition<'_>) {
    let memory = &partition.context().state.memory;
    let mut full = None;
    loop {
        let asked = partition.checkpoints.until_asked();
        let before = partition.stores.bytes();
        let is_asked = timeout(if full.is_some() { FULL_CHECK } else { LONGEST_WAIT }, asked).await.is_ok();
        if is_asked && !seal(partition).await {
            return pending().await;
        }
        // Timers and redrives go on, since they are what frees memory.
        let may_hold = memory.is_full() && (full.is_some() || partition.stores.bytes() > before);
        if !may_hold {
            full = None;
            continue;
        }
        full.get_or_insert_with(HeldAll::default).keep(
            partition.sources(),
            HoldReason::State,
            NO_FETCH | NO_LIVE,
            &memory.advice(),
        );
    }
}

/// False if a value cannot be written. The partition then starts again from its commit, to find the record that set it.
pub(super) async fn seal(partition: &Partition<'_>) -> bool {
    let context = partition.context();
    let mut held = HeldAll::default();
    let show = |why: String| held.keep(partition.feeds, HoldReason::Registry, NO_FETCH | NO_CALL, &why);
    let Err(fault) = replay::insist(context, || try_seal(partition), show).await else { return true };
    let detail = format!("{}; its records since the last commit run again", partition.first().describe(&fault));
    held.keep(partition.feeds, HoldReason::State, NO_FETCH | NO_CALL, &detail);
    let setting = &partition.stores.setting;
    context.state.lessons.lock().entry(partition.first().view.partition().clone()).or_default().checks_values = true;
    if setting.checks_values {
        sleep(UNSTORABLE_WAIT).await;
    }
    partition.first().reopen();
    false
}

/// No record runs meanwhile. What was written before a setback stays in the open checkpoint.
fn try_seal(partition: &Partition<'_>) -> Result<(), Setback> {
    let Partition { feeds, stores, checkpoints } = partition;
    let mut sources = HeaderBuf::default();
    for feed in partition.sources() {
        let outbox = &feed.view.outbox;
        let offset = outbox.ahead(|ahead| ahead.end()).max(outbox.passed());
        let topic = feed.view.source.name.to_string();
        SourceMark { topic, id: short_id(outbox.assigned.topic_id), offset }.write(&mut sources);
    }
    let now_ms = partition.context().env.now_ms();
    let tag = checkpoints.tag();
    for shard in &stores.shards {
        let changelog = &shard.head().site.destination;
        let mut send =
            |record: Outgoing<'_>| checkpoints.changelogs.send(changelog, stores.setting.partition, &record, tag);
        shard.drain(now_ms, sources.as_headers(), &mut send)?;
    }
    let mut words =
        Some(stores.shards.iter().fold(WITH_STATE.to_owned(), |words, it| format!("{words} {}", note(&**it))));
    for feed in *feeds {
        let is_source = feed.view.assigned().role == Role::Source;
        feed.view.outbox.seal(checkpoints.open(), words.take().or(is_source.then(|| WITH_STATE.to_owned())));
    }
    checkpoints.seal();
    Ok(())
}

fn note(shard: &dyn AnyShard) -> StoreNote {
    let head = shard.head();
    StoreNote {
        name: head.rules.name.to_string(),
        id: short_id(head.site.id),
        keys: Some(head.keys() as u64),
        times: shard.times(),
    }
}

/// Later records have seen the changes of one whose output the broker refuses, so all since the last commit run again.
///
/// It never returns.
pub(super) async fn undo_refusals(partition: &Partition<'_>) {
    let refusal = partition.checkpoints.output.refused().await;
    let first = partition.first();
    tracing::warn!(partition = %first.view.partition(), error = %refusal.error, "output was refused; its records since the last commit run again");
    if let Some(author) = partition.checkpoints.author(refusal.tag) {
        let mut lessons = first.context.state.lessons.lock();
        lessons.entry(first.view.partition().clone()).or_default().refuse(author, refusal.error.to_string());
    }
    first.reopen();
    pending().await
}

/// Holds the partition while its topics would make its state wrong. It never returns.
pub(super) async fn hold_on_trouble(partition: &Partition<'_>) {
    let Some(guard) = &partition.context().state.changelogs.guard else { return pending().await };
    let mut trouble = guard.trouble.subscribe();
    let mut held = HeldAll::default();
    loop {
        let now = guard.trouble.borrow().clone();
        match &now {
            Some(why) => held.keep(partition.feeds, HoldReason::State, NO_FETCH | NO_CALL, why),
            None => held.end(),
        }
        drop(trouble.wait_for(|next| *next != now).await);
    }
}
