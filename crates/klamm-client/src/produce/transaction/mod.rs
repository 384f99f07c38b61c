//! Transactions that hold records together with a group's offsets.
//!
//! Records gather in a [`Staging`] while no transaction is open. [`Transactor::commit`] then writes some of them, stores the
//! offsets and ends the transaction, in one go. The records stay in memory until then, so that an abort loses none.

mod calls;
mod machine;
mod part;
mod staging;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

pub use self::calls::check_transactions;
use self::calls::{Calls, Failed, unavailable};
use self::machine::{Answer, Call, Machine};
pub use self::part::Part;
pub use self::staging::{Staging, Stagings};
use self::writing::Writing;
use super::Producer;
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Member;
use crate::watch;

/// A start that cannot succeed must say so within 15 s.
const START_LIMIT: Duration = Duration::from_secs(12);

/// The id under which a member of `group` writes. A static member's is the same after a restart, which then aborts at once
/// what the old process left open. Others end in `random`.
pub fn transactional_id(settings: &Settings, group: &str, random: u64) -> String {
    let prefix = settings.transactional_prefix.as_ref().map(|prefix| format!("{prefix}-")).unwrap_or_default();
    let member = settings.instance_id.clone().unwrap_or_else(|| format!("{random:016x}"));
    format!("{prefix}{group}-{member}")
}

/// A transaction that has had no effect. Its records are back in their stagings.
#[derive(Clone, Debug)]
pub struct Aborted {
    /// The first thing that went wrong.
    pub error: Error,
    /// The parts at fault, by their index. The others may well commit without them.
    pub culprits: BTreeMap<usize, Error>,
}

/// What the id of a producer's transactions starts with.
pub fn producer_id_prefix(settings: &Settings) -> String {
    format!("{}-producer-", settings.transactional_prefix.as_ref().unwrap_or(&settings.client_id))
}

/// Commits one transaction at a time under one transactional id.
pub struct Transactor {
    machine: Machine,
    calls: Calls,
    writing: Writing,
    stagings: Stagings,
    trouble: Arc<watch::Sender<Option<Error>>>,
    is_busy: bool,
}

impl Transactor {
    /// Takes the id over, which ends any transaction that is open under it. It writes to `producer`'s destinations.
    pub async fn start(producer: &Producer, id: &str) -> Result<Self> {
        let cluster = &producer.cluster;
        let mut this = Self {
            machine: Machine::new(cluster.settings().transaction_timeout),
            calls: Calls::new(cluster, id)?,
            writing: Writing::new(producer, id),
            stagings: Stagings::new(&producer.task.pool),
            trouble: Arc::default(),
            is_busy: false,
        };
        let deadline = Instant::now() + START_LIMIT;
        let mut last = Error::new(ErrorKind::Network, "the transaction coordinator did not answer");
        while let Some((pause, call)) = this.machine.next() {
            let answer = async {
                sleep(pause).await;
                this.calls.identify(call).await
            };
            let answer = timeout_at(deadline, answer).await.map_err(|_| unavailable(&last))?;
            match &answer {
                Err(error) if !error.is_retriable() => return Err(error.clone()),
                Err(error) => last = error.clone(),
                Ok(_) => {}
            }
            this.machine.answered(answer, false, Instant::now());
        }
        Ok(this)
    }

    /// Makes its stagings.
    pub fn stagings(&self) -> Stagings {
        self.stagings.clone()
    }

    /// Why nothing has been committed for some seconds, where no part is at fault.
    pub fn trouble(&self) -> Arc<watch::Sender<Option<Error>>> {
        self.trouble.clone()
    }

    /// Commits these parts together, if `member` still holds all of their tenures.
    ///
    /// It returns only when it knows the outcome and has left nothing open, however long the coordinator is away. If the
    /// future is dropped, the outcome stays unknown, and every later commit fails.
    pub async fn commit(&mut self, member: &Member, parts: &[Part]) -> Result<(), Aborted> {
        self.run(Some(member), parts).await
    }

    /// As [`commit`](Self::commit), for parts with no offsets. After an error it may be [in doubt](Self::is_in_doubt).
    pub async fn commit_records(&mut self, parts: &[Part]) -> Result<(), Aborted> {
        self.run(None, parts).await
    }

    /// Whether the last transaction may have committed despite its error.
    pub fn is_in_doubt(&self) -> bool {
        self.machine.outcome().is_err() && !self.machine.is_aborted()
    }

    async fn run(&mut self, member: Option<&Member>, parts: &[Part]) -> Result<(), Aborted> {
        if std::mem::replace(&mut self.is_busy, true) {
            let error = Error::new(ErrorKind::Closed, "an earlier transaction was given up halfway");
            return Err(Aborted { error, culprits: BTreeMap::new() });
        }
        let began = Instant::now();
        let mut culprits = BTreeMap::new();
        let has_writes = self.writing.borrow(parts);
        self.machine.begin(has_writes, member.is_some(), began);
        while let Some((pause, call)) = self.machine.next() {
            if !pause.is_zero() {
                sleep(self.calls.jitter(pause)).await;
            }
            let answer = self.call(call, member, parts).await.map_err(|failed| {
                culprits.extend(failed.culprits);
                failed.error
            });
            if let Err(error) = &answer {
                tracing::debug!(?call, %error, "a call of a transaction failed");
            }
            self.machine.answered(answer, !culprits.is_empty(), Instant::now());
            if self.machine.is_aborted() {
                self.writing.give_back(&self.stagings, began);
            }
            let trouble = self.machine.trouble(Instant::now());
            if trouble.is_some() || self.trouble.borrow().is_some() {
                self.trouble.send_replace(trouble);
            }
        }
        self.is_busy = false;
        match self.machine.outcome() {
            Ok(()) => {
                self.writing.confirm(&self.stagings, began);
                Ok(())
            }
            Err(error) => {
                self.writing.give_back(&self.stagings, began);
                Err(Aborted { error, culprits })
            }
        }
    }

    async fn call(&mut self, call: Call, member: Option<&Member>, parts: &[Part]) -> Result<Answer, Failed> {
        let Self { calls, writing, .. } = self;
        let member = || member.ok_or_else(|| Error::new(ErrorKind::Closed, "the transaction has no group"));
        match call {
            Call::Features | Call::Init => return Ok(calls.identify(call).await?),
            Call::AddPartitions(identity) => {
                let refused = calls.add_partitions(identity, &writing.partitions()).await?;
                writing.blame(&refused)?;
            }
            Call::Write(identity) => writing.write(identity).await?,
            Call::AddOffsets(identity) => calls.add_offsets(identity, member()?).await?,
            Call::Offsets(identity) => calls.commit_offsets(identity, member()?, parts).await?,
            Call::End(identity) => return Ok(calls.end(identity).await?),
            Call::Check => return Ok(calls::check(member()?, parts).await?),
        }
        Ok(Answer::Done)
    }
}
