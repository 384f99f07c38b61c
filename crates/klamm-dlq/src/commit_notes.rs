//! What a pipeline tells other processes, such as that a partition is held: in words of its commit's metadata.

use std::fmt;

/// The first word of all metadata that klamm commits.
pub const COMMIT_PREFIX: &str = "klamm:1";

/// `metadata`, with the word that tells one transaction's commit from every other's.
pub fn transaction_metadata(metadata: &str, token: u64) -> String {
    format!("{} txn={token:016x}", if metadata.is_empty() { COMMIT_PREFIX } else { metadata })
}

/// Whether a transaction stored this metadata.
pub fn is_transactional(metadata: &str) -> bool {
    metadata.starts_with(COMMIT_PREFIX) && metadata.contains(" txn=")
}

/// A note is committed again this often, and one that has missed a few renewals was left by a process that died.
const RENEWAL_MS: i64 = 20_000;
const STALE_MS: i64 = 4 * RENEWAL_MS;

/// The stored form is `held=overload since=1700000000000 until=1700003600000 seen=1700000020000`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldNote {
    /// The hold's reason, as metrics name it.
    pub reason: String,
    /// When it began, in milliseconds since 1970.
    pub since_ms: i64,
    /// When a wait ends that the downstream asked for.
    pub until_ms: Option<i64>,
    seen_ms: i64,
}

impl HoldNote {
    /// A note whose text stays the same until its renewal is due.
    pub fn new(reason: &str, since_ms: i64, until_ms: Option<i64>, now_ms: i64) -> Self {
        Self { reason: reason.to_owned(), since_ms, until_ms, seen_ms: now_ms - now_ms.rem_euclid(RENEWAL_MS) }
    }

    /// The note in a commit's metadata, if it has one that is still being renewed.
    pub fn current(metadata: &str, now_ms: i64) -> Option<Self> {
        let words = metadata.strip_prefix(COMMIT_PREFIX)?.strip_prefix(' ')?.split(' ');
        let word = |name: &str| words.clone().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let time = |name| word(name)?.parse::<i64>().ok();
        let note = Self {
            reason: word("held")?.to_owned(),
            since_ms: time("since")?,
            until_ms: time("until"),
            seen_ms: time("seen")?,
        };
        (now_ms.saturating_sub(note.seen_ms) < STALE_MS).then_some(note)
    }
}

impl fmt::Display for HoldNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = self.until_ms.map(|until| format!(" until={until}")).unwrap_or_default();
        write!(f, "held={} since={}{until} seen={}", self.reason, self.since_ms, self.seen_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes_and_goes_stale() {
        let note = HoldNote::new("overload", 1000, Some(3_601_000), 25_000);
        assert_eq!(note.to_string(), "held=overload since=1000 until=3601000 seen=20000");
        let metadata = format!("klamm:1 starts=1 deaths=0 {note}");
        assert_eq!(HoldNote::current(&metadata, 99_999), Some(note));
        assert_eq!(HoldNote::current(&metadata, 100_000), None);
        assert_eq!(HoldNote::current("klamm:1 starts=1 deaths=0", 0), None);
    }

    #[test]
    fn a_transactions_word_never_changes() {
        assert_eq!(transaction_metadata("", 255), "klamm:1 txn=00000000000000ff");
        assert_eq!(transaction_metadata("klamm:1 of=2", 1), "klamm:1 of=2 txn=0000000000000001");
        assert_eq!(["klamm:1 txn=1", "klamm:1 of=2", "other txn=1"].map(is_transactional), [true, false, false]);
    }
}
