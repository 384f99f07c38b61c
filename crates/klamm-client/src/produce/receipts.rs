//! Who waits to hear of each record, for a queue whose records are given up after a time. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use slab::Slab;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::backlog::Backlog;
use crate::error::Error;

/// A record that a broker has acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// Its partition.
    pub partition: i32,
    /// Its offset, or -1 if the broker did not say.
    pub offset: i64,
}

/// A record that was given up.
#[derive(Clone, Debug)]
pub struct Undelivered {
    /// What kept it from being written.
    pub error: Error,
    /// What is known of it.
    pub fate: Fate,
}

/// What has become of a record that was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The broker will never take it.
    Refused,
    /// It is not written, and will not be.
    Unsent,
    /// It may be written, now or later.
    InDoubt,
}

/// Where a record's outcome goes.
pub(super) type Reply = oneshot::Sender<Result<Written, Loss>>;

/// What a record takes here and in its channel.
pub(super) const RECEIPT_BYTES: usize = 160;

/// A failure that counts as unheard unless somebody [takes](Self::heard) it.
pub struct Loss {
    undelivered: Undelivered,
    unheard: Option<Unheard>,
}

/// How many records have failed with nobody listening, and the last of them.
pub(super) type Unheard = std::sync::Arc<parking_lot::Mutex<Option<(u64, Undelivered)>>>;

impl Loss {
    /// The caller takes it on to tell somebody.
    pub fn heard(mut self) -> Undelivered {
        self.unheard = None;
        self.undelivered.clone()
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        if let Some(mut unheard) = self.unheard.as_ref().map(|it| it.lock()) {
            *unheard = Some((unheard.take().map_or(0, |(count, _)| count) + 1, self.undelivered.clone()));
        }
    }
}

struct Receipt {
    /// `None` once it has been given up, while its batch is still being sent.
    reply: Option<Reply>,
    number: u64,
    deadline: Instant,
    /// Whether it is in a batch that has its sequence, from which nothing can be taken out.
    is_sealed: bool,
    /// Whether an earlier batch with it may have been appended.
    is_in_doubt: bool,
}

/// A record's tag is its key here.
#[derive(Default)]
pub(super) struct Receipts {
    all: Slab<Receipt>,
    pub queued: u64,
    pub written: u64,
    pub failed: u64,
    pub unheard: Unheard,
}

impl Receipts {
    /// Gives the record's tag.
    pub fn add(&mut self, reply: Reply, deadline: Instant) -> i64 {
        self.queued += 1;
        let receipt =
            Receipt { reply: Some(reply), number: self.queued, deadline, is_sealed: false, is_in_doubt: false };
        self.all.insert(receipt) as i64
    }

    pub fn seal(&mut self, tags: impl Iterator<Item = i64>) {
        tags.for_each(|tag| self.all[tag as usize].is_sealed = true);
    }

    pub fn unseal(&mut self, backlog: &Backlog, is_in_doubt: bool) {
        for tag in backlog.tags() {
            let receipt = &mut self.all[tag as usize];
            if !std::mem::take(&mut receipt.is_sealed) {
                return;
            }
            receipt.is_in_doubt |= is_in_doubt;
        }
    }

    /// These records are at consecutive offsets from `first`'s.
    pub fn acknowledge(&mut self, tags: impl Iterator<Item = i64>, first: Written) {
        for (tag, index) in tags.zip(0..) {
            if let Some(reply) = self.all.remove(tag as usize).reply {
                let offset = if first.offset < 0 { -1 } else { first.offset.saturating_add(index) };
                self.written += 1;
                let _ = reply.send(Ok(Written { offset, ..first }));
            }
        }
    }

    /// Tells the record's sender. It keeps its receipt until it leaves its backlog.
    pub fn fail(&mut self, tag: i64, error: &Error, fate: Fate) {
        let receipt = &mut self.all[tag as usize];
        if let Some(reply) = receipt.reply.take() {
            let is_in_doubt = receipt.is_in_doubt || (receipt.is_sealed && fate != Fate::Refused);
            let undelivered =
                Undelivered { error: error.clone(), fate: if is_in_doubt { Fate::InDoubt } else { fate } };
            self.failed += 1;
            let _ = reply.send(Err(Loss { undelivered, unheard: Some(self.unheard.clone()) }));
        }
    }

    /// Gives up the backlog's records that are due by then, or all of them. It returns the bytes that this frees.
    pub fn give_up(&mut self, backlog: &mut Backlog, due: Option<Instant>, error: impl FnOnce() -> Error) -> usize {
        let is_due = |tag: &i64| due.is_none_or(|due| self.all[*tag as usize].deadline <= due);
        let mut tags: BTreeSet<i64> = backlog.tags().take_while(is_due).collect();
        if tags.is_empty() {
            return 0;
        }
        let error = error();
        tags.iter().for_each(|tag| self.fail(*tag, &error, Fate::Unsent));
        tags.retain(|tag| !self.all[*tag as usize].is_sealed);
        tags.iter().for_each(|tag| drop(self.all.remove(*tag as usize)));
        backlog.extract(|tag| tags.contains(&tag)).cost() + tags.len() * RECEIPT_BYTES
    }

    /// Whether each record up to the one with this number has had its outcome.
    pub fn has_settled<K>(&self, backlogs: &BTreeMap<K, Backlog>, number: u64) -> bool {
        backlogs.values().all(|backlog| {
            let mut receipts = backlog.tags().map(|tag| &self.all[tag as usize]);
            receipts.find(|receipt| receipt.reply.is_some()).is_none_or(|first| first.number > number)
        })
    }
}
