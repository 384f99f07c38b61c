use std::fmt;

/// One fault tends to break a guarantee for many records, and the first few say enough.
const SHOWN: usize = 10;

/// One part of klamm's promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Guarantee {
    /// Every record that the group has moved past was handled, dropped or dead-lettered.
    Delivery,
    /// Records are first handled in the order of their partition, or of their key.
    Order,
    /// No commit passes a record that is not settled yet.
    Commit,
    /// Only a record that is itself to blame becomes a dead letter. Overload and outages make none.
    Blame,
    /// The group commits the end of every partition.
    Progress,
    /// With [`Audit::exactly_once`](crate::Audit::exactly_once): a record ends once for each time that it was sent or redriven.
    Once,
}

/// A record for which a guarantee did not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// What did not hold.
    pub guarantee: Guarantee,
    /// The record's partition in the source topic.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// What happened to it, for a person.
    pub detail: String,
}

impl Violation {
    pub(super) fn new(guarantee: Guarantee, (partition, offset): (i32, i64), detail: impl Into<String>) -> Self {
        Self { guarantee, partition, offset, detail: detail.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: partition {} offset {} {}", self.guarantee, self.partition, self.offset, self.detail)
    }
}

/// The verdict on a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a report fails no test by itself; call `assert_kept`"]
pub struct Report {
    /// Empty if every guarantee held.
    pub violations: Vec<Violation>,
    /// Records that were handled.
    pub handled: u64,
    /// Records that have a dead letter.
    pub dead_lettered: u64,
    /// Times that a record was handled again. By themselves these break nothing: see [`Guarantee::Once`].
    pub duplicates: u64,
}

impl Report {
    /// How many violations of one guarantee there are.
    pub fn count(&self, guarantee: Guarantee) -> usize {
        self.violations.iter().filter(|violation| violation.guarantee == guarantee).count()
    }

    /// Panics, and shows the first violations, unless every guarantee held.
    #[track_caller]
    pub fn assert_kept(&self) {
        assert!(self.violations.is_empty(), "{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { violations, handled, dead_lettered, duplicates } = self;
        write!(f, "{handled} handled, {dead_lettered} dead-lettered, {duplicates} duplicates, ")?;
        write!(f, "{} violations", violations.len())?;
        violations.iter().take(SHOWN).try_for_each(|violation| write!(f, "\n  {violation}"))
    }
}
