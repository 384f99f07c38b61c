//! Counts the letters that nobody has acted on.

use super::{Filter, Scan};
use crate::client::Dlq;
use crate::error::Result;

/// The dead letters that nobody has acted on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// How many there are.
    pub count: u64,
    /// When the oldest was written, in milliseconds since 1970.
    pub oldest_ms: Option<i64>,
    /// How many of them are [older than their ledger](Scan::uncertain).
    pub uncertain: u64,
}

impl Pending {
    pub(crate) async fn add(&mut self, scan: &mut Scan) -> Result<()> {
        while let Some(letter) = scan.next().await? {
            let time = letter.record().timestamp;
            self.count += 1;
            self.oldest_ms = Some(self.oldest_ms.map_or(time, |old| old.min(time)));
            self.uncertain = scan.uncertain();
        }
        Ok(())
    }
}

impl Dlq {
    /// Counts the pending letters.
    pub async fn pending(&self) -> Result<Pending> {
        let mut pending = Pending::default();
        pending.add(&mut self.count_pending()).await.map(|()| pending)
    }

    pub(crate) fn count_pending(&self) -> Scan {
        let mut scan = self.scan_unordered(Filter::pending());
        scan.counts_expired = false;
        scan
    }
}
