//! Reads letters for a command that prints them, and says what was left out.

use anyhow::Result;
use klamm_dlq::{Filter, Letter, Passed, Scan};

use crate::select::{expired, next_page, time_doubts, uncertain};
use crate::term::{Out, letters};

/// A scan for a command that prints, and what it has to say at its end.
pub struct Listing {
    pub scan: Scan,
    pub has_until: bool,
    /// The letters given that `--until` cannot be sure of.
    pub undated: u64,
}

impl Listing {
    pub fn new(filter: Filter, start: impl FnOnce(Filter) -> Scan) -> Self {
        Self { has_until: filter.until.is_some(), scan: start(filter), undated: 0 }
    }

    pub async fn next(&mut self) -> klamm_dlq::Result<Option<Letter>> {
        let letter = self.scan.next().await?;
        self.undated += u64::from(self.has_until && letter.as_ref().is_some_and(|letter| letter.facts().is_undated));
        Ok(letter)
    }

    pub async fn page(&mut self) -> Result<Vec<Letter>> {
        next_page(async || self.next().await).await
    }

    pub fn remark(&self, out: &mut Out) -> Result<()> {
        if self.scan.uncertain() > 0 {
            out.remark(uncertain(self.scan.uncertain()))?;
        }
        remark_on(self.scan.passed(), self.undated, out)
    }
}

/// `undated` counts the letters that `--until` took by the time of their source record.
pub fn remark_on(passed: Passed, undated: u64, out: &mut Out) -> Result<()> {
    if passed.others > 0 {
        out.remark(format_args!(
            "Left out: {} of another topic or group; --dlq alone takes all.",
            letters(passed.others)
        ))?;
    }
    if passed.duplicates > 0 {
        out.remark(format_args!("Left out: {} written twice, each counted once.", letters(passed.duplicates)))?;
    }
    if passed.expired > 0 {
        out.remark(expired(passed.expired))?;
    }
    time_doubts(undated, passed.maybe_since).iter().try_for_each(|doubt| out.remark(doubt))
}
