//! What has become of the copies that a run queued.

use std::fmt;

use crate::error::Result;
use crate::ledger::{Key, State};
use crate::read::Scan;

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

/// Follows the copies of a finished run. It needs no lock.
pub struct Outcomes {
    scan: Scan,
    keys: Vec<Key>,
}

impl Outcomes {
    pub(super) fn new(scan: Scan, keys: Vec<Key>) -> Self {
        Self { scan, keys }
    }

    /// Reads what the pipeline has written since the last call. Cancel-safe.
    pub async fn check(&mut self) -> Result<Outcome> {
        let Scan { dlq, ledger, .. } = &mut self.scan;
        let now = dlq.client.existing(dlq.name()).await?;
        ledger.follow(now.after(&dlq.extent)).await?;
        dlq.extent = now;
        ledger.catch_up().await?;
        let count = |state| self.keys.iter().filter(|key| ledger.book.state(**key) == state).count() as u64;
        let (recovered, failed_again) = (count(State::Recovered), count(State::FailedAgain));
        Ok(Outcome { recovered, failed_again, queued: self.keys.len() as u64 - recovered - failed_again })
    }
}

impl fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes")
            .field("dlq", &self.scan.dlq)
            .field("copies", &self.keys.len())
            .finish_non_exhaustive()
    }
}
