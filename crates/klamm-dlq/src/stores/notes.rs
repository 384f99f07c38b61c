//! What a commit says of the state that was stored with it, as in `klamm:1 state store=totals,1a2b3c4d,100000`.
//!
//! A tool that moves the group's offsets drops these words, which is how a rewind shows.

use std::fmt;

use super::format::Times;
use crate::commit_notes::COMMIT_PREFIX;

/// The word on each source partition's commit. The first source's has a [`StoreNote`] for each store too.
pub const WITH_STATE: &str = "state";

/// One store in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreNote {
    /// The store.
    pub name: String,
    /// The [`short_id`](super::short_id) of its changelog.
    pub id: u32,
    /// How many keys a restore must find, unless an operator has changed them.
    pub keys: Option<u64>,
    /// For a store of windows.
    pub times: Option<Times>,
}

/// The words of a commit's metadata that are about state.
pub fn state_words(metadata: &str) -> impl Iterator<Item = &str> {
    let is_klamms = metadata.split(' ').next() == Some(COMMIT_PREFIX);
    metadata.split(' ').filter(move |word| is_klamms && (*word == WITH_STATE || word.starts_with("store=")))
}

impl StoreNote {
    /// Those in a commit's metadata.
    pub fn all(metadata: &str) -> impl Iterator<Item = Self> {
        state_words(metadata).filter_map(Self::parse)
    }

    pub(super) fn parse(word: &str) -> Option<Self> {
        let mut fields = word.strip_prefix("store=")?.split(',');
        Some(Self {
            name: fields.next()?.to_owned(),
            id: u32::from_str_radix(fields.next()?, 16).ok()?,
            keys: fields.next()?.parse().ok(),
            times: fields.next().and_then(Times::parse),
        })
    }

    /// Whether anything is lost if the changelog is not the one with this id, or there is none.
    pub fn misses(&self, id: Option<u32>) -> bool {
        self.keys != Some(0) && id != Some(self.id)
    }
}

impl fmt::Display for StoreNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "store={},{:08x},", self.name, self.id)?;
        self.keys.map_or(Ok(()), |keys| write!(f, "{keys}"))?;
        self.times.map_or(Ok(()), |times| write!(f, ",{times}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let totals = StoreNote { name: "totals".into(), id: 255, keys: Some(7), times: None };
        let times = Some(Times { closed: 60_000, jump: None });
        let sums = StoreNote { name: "sums".into(), id: 1, keys: None, times };
        let metadata = "klamm:1 state store=totals,000000ff,7 store=sums,00000001,,60000 txn=0";
        assert_eq!(format!("klamm:1 {WITH_STATE} {totals} {sums} txn=0"), metadata);
        assert_eq!(Vec::from_iter(StoreNote::all(metadata)), [totals, sums]);
        assert_eq!(state_words("other state store=totals,000000ff,7").count(), 0);
    }
}
