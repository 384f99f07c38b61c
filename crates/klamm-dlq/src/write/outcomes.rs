//! What has become of the copies that a run queued.

use std::fmt;

use crate::client::{Dlq, Extent};
use crate::error::Result;
use crate::ledger::Key;
use crate::read::Scan;
use crate::state::State;

/// How a run's copies stand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Those that succeeded.
    pub recovered: u64,
    /// Those that became dead letters again.
    pub failed_again: u64,
    /// Those that have not settled.
    pub queued: u64,
}

/// The copies that a run has queued, and how far the DLQ has been searched for those that failed again.
pub(super) struct Copies {
    pub keys: Vec<Key>,
    searched: Extent,
}

impl Copies {
    pub fn new(dlq: &Dlq) -> Self {
        Self { keys: Vec::new(), searched: dlq.extent.clone() }
    }

    /// Cancel-safe.
    pub async fn check(&mut self, Scan { dlq, ledger, .. }: &mut Scan) -> Result<Outcome> {
        let now = dlq.client.existing(dlq.name()).await?;
        ledger.follow(now.after(&self.searched)).await?;
        self.searched = now;
        ledger.catch_up().await?;
        let count = |state| self.keys.iter().filter(|key| ledger.book.state(**key) == state).count() as u64;
        let (recovered, failed_again) = (count(State::Recovered), count(State::FailedAgain));
        Ok(Outcome { recovered, failed_again, queued: self.keys.len() as u64 - recovered - failed_again })
    }
}

/// Follows the copies of a finished run. It needs no lock.
pub struct Outcomes {
    pub(super) scan: Scan,
    pub(super) copies: Copies,
}

impl Outcomes {
    /// Reads what the pipeline has written since the last call. Cancel-safe.
    pub async fn check(&mut self) -> Result<Outcome> {
        self.copies.check(&mut self.scan).await
    }
}

impl fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes")
            .field("dlq", &self.scan.dlq)
            .field("copies", &self.copies.keys.len())
            .finish_non_exhaustive()
    }
}
