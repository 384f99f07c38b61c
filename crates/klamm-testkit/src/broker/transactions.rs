//! The transaction coordinator, for both versions of the protocol.
//!
//! It has no task: time-outs are applied before each request. Markers are written at once, where Kafka writes them a
//! moment after its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Kafka's default `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: i32 = 900_000;
/// The epoch after this one is kept for the marker that fences it.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// A producer id and an epoch.
pub(crate) type Producer = (i64, i16);

/// What a transaction has written to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Member {
    Partition(String, i32),
    Group(String),
}

/// What the coordinator needs of the rest of the cluster.
pub(crate) trait Host {
    fn admit(&self) -> Result<(), ResponseError>;

    fn new_producer_id(&self) -> i64;

    /// Writes the markers, and stores or drops the offsets.
    fn conclude(&self, members: BTreeSet<Member>, producer: Producer, is_commit: bool);
}

#[derive(Default)]
pub(crate) struct Transactions(Mutex<BTreeMap<String, Owner>>);

/// What is known of one transactional id.
struct Owner {
    producer: Producer,
    timeout: Duration,
    /// The open transaction, and when it is aborted.
    open: Option<(BTreeSet<Member>, Instant)>,
    /// Who ended the last one, and whether in a commit, so that the same request can be answered again.
    ended: Option<(Producer, bool)>,
}

impl Transactions {
    /// As in Kafka, an open transaction is aborted first, and the caller must ask again.
    pub fn init(&self, host: &impl Host, id: &str, timeout_ms: i32) -> Result<Producer, ResponseError> {
        host.admit()?;
        if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
            return Err(InvalidTransactionTimeout);
        }
        let timeout = Duration::from_millis(timeout_ms.unsigned_abs().into());
        let mut owners = self.0.lock();
        let new = || Owner { producer: (host.new_producer_id(), -1), timeout, open: None, ended: None };
        let owner = owners.entry(id.to_owned()).or_insert_with(new);
        let was_open = owner.open.is_some();
        owner.timeout = timeout;
        owner.ended = None;
        owner.finish(host, false, true);
        if was_open { Err(ConcurrentTransactions) } else { Ok(owner.producer) }
    }

    /// Does `act` as a part of the producer's transaction. Unless it `adds` the member, that must be in it already.
    pub fn within<T>(
        &self,
        host: &impl Host,
        id: &str,
        producer: Producer,
        member: Member,
        adds: bool,
        act: impl FnOnce() -> T,
    ) -> Result<T, ResponseError> {
        host.admit()?;
        let mut owners = self.0.lock();
        let owner = owners.get_mut(id).ok_or(InvalidProducerIdMapping)?;
        owner.check(producer)?;
        if adds {
            owner.ended = None;
            owner.open.get_or_insert_with(|| (BTreeSet::new(), Instant::now() + owner.timeout)).0.insert(member);
        } else if owner.open.as_ref().is_none_or(|(members, _)| !members.contains(&member)) {
            return Err(InvalidTxnState);
        }
        Ok(act())
    }

    /// Gives the producer of the next transaction.
    pub fn end(
        &self,
        host: &impl Host,
        id: &str,
        producer: Producer,
        is_commit: bool,
        raises_epoch: bool,
    ) -> Result<Producer, ResponseError> {
        host.admit()?;
        let mut owners = self.0.lock();
        let owner = owners.get_mut(id).ok_or(InvalidProducerIdMapping)?;
        if owner.ended != Some((producer, is_commit)) {
            owner.check(producer)?;
            if owner.open.is_none() && (is_commit || !raises_epoch) {
                return Err(InvalidTxnState);
            }
            owner.ended = Some((producer, is_commit));
            owner.finish(host, is_commit, raises_epoch);
        }
        Ok(owner.producer)
    }

    /// Aborts the transactions whose time is up.
    pub fn expire(&self, host: &impl Host) {
        let now = Instant::now();
        for owner in self.0.lock().values_mut() {
            if owner.open.as_ref().is_some_and(|(_, deadline)| *deadline <= now) {
                owner.finish(host, false, true);
            }
        }
    }
}

impl Owner {
    fn check(&self, (id, epoch): Producer) -> Result<(), ResponseError> {
        match self.producer {
            (ours, _) if ours != id => Err(InvalidProducerIdMapping),
            (_, ours) if ours != epoch => Err(InvalidProducerEpoch),
            _ => Ok(()),
        }
    }

    fn finish(&mut self, host: &impl Host, is_commit: bool, raises_epoch: bool) {
        self.producer.1 += i16::from(raises_epoch);
        if let Some((members, _)) = self.open.take() {
            host.conclude(members, self.producer, is_commit);
        }
        if self.producer.1 > LAST_EPOCH {
            self.producer = (host.new_producer_id(), 0);
        }
    }
}
