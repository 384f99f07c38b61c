//! What a commit's metadata says, as in `klamm:1 starts=3 deaths=1 intent`. A reader passes over words that it does not know.

use std::fmt;
use std::str::FromStr;

use klamm_client::group::Committed;
use klamm_dlq::stores::state_words;
use klamm_dlq::{COMMIT_PREFIX as PREFIX, HoldNote};

use super::ahead::Ahead;

/// One death can be anybody's fault. The start after this many turns careful.
const UNCLEAN_STARTS: u32 = 2;
const DEATHS_TO_CONVICT: u32 = 2;

pub(crate) fn is_klamms(metadata: &str) -> bool {
    metadata.split(' ').next() == Some(PREFIX)
}

/// The source's count of partitions by which a member reads this retry or parked partition, if one says that it does.
pub(crate) fn claim(metadata: &str) -> Option<usize> {
    number(metadata, "of=")
}

/// Under `offsets_from`, the offset after the last record that the handler had taken.
pub(crate) fn handled(metadata: &str) -> Option<i64> {
    number(metadata, "handled=")
}

/// The records past this commit that have settled.
pub(super) fn ahead(commit: &Committed) -> Option<Ahead> {
    Ahead::parse(commit.position.offset, &number::<String>(&commit.metadata, "ahead=")?)
}

fn number<T: FromStr>(metadata: &str, name: &str) -> Option<T> {
    metadata.split(' ').filter(|_| is_klamms(metadata)).find_map(|word| word.strip_prefix(name)?.parse().ok())
}

/// The words of a commit.
#[derive(Default)]
pub(crate) struct Words {
    pub starts: Option<Starts>,
    pub claim: Option<usize>,
    pub handled: Option<i64>,
    /// An [`Ahead::text`].
    pub ahead: Option<String>,
    /// What it says of stores.
    pub state: Option<String>,
    pub hold: Option<HoldNote>,
}

impl Words {
    /// Those of a commit that stay true until its offset moves.
    pub fn lasting(commit: &Committed) -> Self {
        let state = Vec::from_iter(state_words(&commit.metadata)).join(" ");
        Self {
            starts: Some(Starts::parse(&commit.metadata)).filter(|starts| *starts != Starts::default()),
            ahead: ahead(commit).and_then(|ahead| ahead.text(commit.position.offset)),
            state: Some(state).filter(|words| !words.is_empty()),
            ..Self::default()
        }
    }

    /// Empty where there is nothing to say.
    pub fn metadata(self) -> String {
        let words = [
            self.starts.map(|it| it.to_string()),
            self.claim.map(|count| format!("of={count}")),
            self.handled.map(|offset| format!("handled={offset}")),
            self.ahead.map(|text| format!("ahead={text}")),
            self.state,
            self.hold.map(|it| it.to_string()),
        ];
        let words = words.into_iter().flatten().reduce(|words, more| words + " " + &more);
        words.map(|words| format!("{PREFIX} {words}")).unwrap_or_default()
    }
}

/// A partition's unclean starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Starts {
    /// Tenures that began at this offset and have not ended in good order, the present one included.
    pub starts: u32,
    /// Times the process died while the record at this offset ran alone.
    pub deaths: u32,
    /// Whether that record is running alone now.
    pub intent: bool,
}

impl Starts {
    /// Another program's metadata reads as none.
    pub fn parse(metadata: &str) -> Self {
        let mut found = Self::default();
        if is_klamms(metadata) {
            for word in metadata.split(' ') {
                match word.split_once('=') {
                    Some(("starts", count)) => found.starts = count.parse().unwrap_or(0),
                    Some(("deaths", count)) => found.deaths = count.parse().unwrap_or(0),
                    _ => found.intent |= word == "intent",
                }
            }
        }
        found
    }

    /// Those of a tenure that finds these.
    pub fn restarted(self) -> Self {
        let deaths = self.deaths.saturating_add(self.intent.into());
        Self { starts: self.starts.saturating_add(1), deaths, intent: false }
    }

    pub fn calls_for_care(&self) -> bool {
        self.starts > UNCLEAN_STARTS || self.deaths > 0
    }

    pub fn convicts(&self) -> bool {
        self.deaths >= DEATHS_TO_CONVICT
    }
}

impl fmt::Display for Starts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let intent = if self.intent { " intent" } else { "" };
        write!(f, "starts={} deaths={}{intent}", self.starts, self.deaths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let found = Starts { starts: 3, deaths: 1, intent: true };
        assert_eq!(Words { starts: Some(found), ..Words::default() }.metadata(), "klamm:1 starts=3 deaths=1 intent");
        assert_eq!(Words { claim: Some(2), ..Words::default() }.metadata(), "klamm:1 of=2");
        assert_eq!(Words { handled: Some(7), ..Words::default() }.metadata(), "klamm:1 handled=7");
        let lasting = "klamm:1 ahead=9,0,4 state store=totals,000000ff,7";
        let position = klamm_client::partition::Position::at(10);
        assert_eq!(Words::lasting(&Committed { position, metadata: format!("{lasting} txn=0") }).metadata(), lasting);
        assert_eq!(handled("klamm:1 handled=7 txn=00000000000000ff"), Some(7));
        assert_eq!(["klamm:1 of=2", "klamm:1", "of=2"].map(claim), [Some(2), None, None]);
        assert_eq!(Starts::parse("klamm:1 starts=3 deaths=1 intent"), found);
        assert_eq!(Starts::parse("klamm:1 starts=1 deaths=0 later=x"), Starts { starts: 1, ..Starts::default() });
    }

    #[test]
    fn other_programs_metadata_says_nothing() {
        for metadata in ["", "AgAAAYx9 intent", "klamm:10 starts=9", "klamm:1 starts=-4"] {
            assert_eq!(Starts::parse(metadata), Starts::default(), "{metadata}");
        }
    }

    #[test]
    fn only_two_deaths_on_an_intent_convict() {
        let unclean = (0..9).fold(Starts::default(), |found, _| found.restarted());
        assert!(unclean.calls_for_care() && !unclean.convicts());
        let once = Starts { intent: true, ..unclean }.restarted();
        assert!(!once.restarted().convicts());
        assert!(Starts { intent: true, ..once }.restarted().convicts());
    }
}
