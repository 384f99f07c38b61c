//! Finds what is due in the outboxes: for each feed by itself, or with state for each partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Checkpoints, Cut, Outbox, Sink};
use crate::assignment::Role;

/// A round waits this long for checkpoints. A task that is slower, as one with a handler that blocks, goes in the next.
const SEAL_PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Due<'a> {
    pub cut: Cut,
    outboxes: Vec<&'a Outbox>,
    /// With state, how many checkpoints it holds.
    count: i64,
}

impl Due<'_> {
    pub fn note_stored(self) {
        for commit in self.cut.commits {
            let outbox = self.outboxes.iter().find(|outbox| outbox.assigned.partition == commit.partition);
            outbox.inspect(|outbox| outbox.note_stored(commit));
        }
        confirm(&self.outboxes, self.count);
    }
}

fn confirm(outboxes: &[&Outbox], count: i64) {
    if let Some(checkpoints) = &outboxes[0].checkpoints {
        outboxes.iter().for_each(|outbox| outbox.confirm(count));
        checkpoints.confirm(count);
    }
}

/// The outboxes of each partition with state, its first source's first.
fn partitions(outboxes: &[Arc<Outbox>]) -> Vec<(&Checkpoints, Vec<&Outbox>)> {
    let mut places = HashMap::new();
    let mut partitions: Vec<(_, Vec<&Outbox>)> = Vec::new();
    for (outbox, checkpoints) in outboxes.iter().filter_map(|outbox| Some((outbox, outbox.checkpoints.as_ref()?))) {
        let place = *places.entry(Arc::as_ptr(checkpoints)).or_insert(partitions.len());
        partitions.extend((place == partitions.len()).then(|| (&**checkpoints, Vec::new())));
        partitions[place].1.push(outbox);
    }
    partitions.iter_mut().for_each(|(_, outboxes)| outboxes.sort_by_key(|it| it.assigned.role != Role::Source));
    partitions
}

/// Has each partition with changes seal its checkpoint.
pub(super) async fn seal(outboxes: &[Arc<Outbox>]) {
    let mut sealed = Vec::new();
    for (checkpoints, outboxes) in partitions(outboxes) {
        let number = checkpoints.open();
        if (checkpoints.has_changes() || outboxes.iter().any(|outbox| outbox.is_unsealed())) && checkpoints.ask() {
            sealed.push(checkpoints.until_sealed(number));
        }
    }
    if !sealed.is_empty() {
        let _ = timeout(SEAL_PATIENCE, join_all(sealed)).await;
    }
}

/// Of a partition with state, `outboxes` must have all.
pub(super) fn cut<'a>(outboxes: &'a [Arc<Outbox>], sink: &dyn Sink, now_ms: i64) -> Vec<Due<'a>> {
    let alone = outboxes.iter().filter(|outbox| outbox.checkpoints.is_none());
    let alone = alone.filter_map(|outbox| Some(Due { cut: outbox.cut(now_ms)?, outboxes: vec![outbox], count: 0 }));
    let together =
        partitions(outboxes).into_iter().filter_map(|(it, outboxes)| cut_together(it, outboxes, sink, now_ms));
    alone.chain(together).filter(|due| sink.has_topic(&due.cut.commits[0].partition.topic)).collect()
}

fn cut_together<'a>(
    checkpoints: &Checkpoints,
    outboxes: Vec<&'a Outbox>,
    sink: &dyn Sink,
    now_ms: i64,
) -> Option<Due<'a>> {
    if outboxes.iter().any(|outbox| outbox.is_void()) {
        return None;
    }
    let (count, before) = checkpoints.ready();
    let mut is_due = checkpoints.stagings().any(|staging| staging.lowest_pending().is_some_and(|tag| tag < before));
    let mut commits = Vec::new();
    for outbox in &outboxes {
        let (commit, is_new) = outbox.commit_after(count, now_ms);
        // The group checks only offsets, so the sources' always go along. A topic that was deleted has none.
        if outbox.assigned.role == Role::Source || (is_new && sink.has_topic(&commit.partition.topic)) {
            is_due |= is_new;
            commits.push(commit);
        }
    }
    if !is_due {
        confirm(&outboxes, count);
    }
    let cut = Cut { commits, stagings: checkpoints.stagings().cloned().collect(), before };
    is_due.then_some(Due { cut, outboxes, count })
}
