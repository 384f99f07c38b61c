//! The stored form of a partition's unclean starts: `klamm:1 starts=3 deaths=1 intent`, in its commit's metadata.

use std::fmt;

use klamm_dlq::COMMIT_PREFIX as PREFIX;

/// One death can be anybody's fault. The start after this many turns careful.
const UNCLEAN_STARTS: u32 = 2;
const DEATHS_TO_CONVICT: u32 = 2;

pub(crate) fn is_mark(metadata: &str) -> bool {
    metadata.split(' ').next() == Some(PREFIX)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    /// Tenures that began at this offset and have not ended in good order, the present one included.
    pub starts: u32,
    /// Times the process died while the record at this offset ran alone.
    pub deaths: u32,
    /// Whether that record is running alone now.
    pub intent: bool,
}

impl Mark {
    /// Another program's metadata reads as no mark, and words that this release does not know are passed over.
    pub fn parse(metadata: &str) -> Self {
        let mut mark = Self::default();
        if is_mark(metadata) {
            for word in metadata.split(' ') {
                match word.split_once('=') {
                    Some(("starts", count)) => mark.starts = count.parse().unwrap_or(0),
                    Some(("deaths", count)) => mark.deaths = count.parse().unwrap_or(0),
                    _ => mark.intent |= word == "intent",
                }
            }
        }
        mark
    }

    /// The mark of a tenure that finds this one.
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

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let intent = if self.intent { " intent" } else { "" };
        write!(f, "{PREFIX} starts={} deaths={}{intent}", self.starts, self.deaths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let mark = Mark { starts: 3, deaths: 1, intent: true };
        assert_eq!(mark.to_string(), "klamm:1 starts=3 deaths=1 intent");
        assert_eq!(Mark::parse("klamm:1 starts=3 deaths=1 intent"), mark);
        assert_eq!(Mark::parse("klamm:1 starts=1 deaths=0 later=x"), Mark { starts: 1, ..Mark::default() });
    }

    #[test]
    fn other_programs_metadata_is_no_mark() {
        for metadata in ["", "AgAAAYx9 intent", "klamm:10 starts=9", "klamm:1 starts=-4"] {
            assert_eq!(Mark::parse(metadata), Mark::default(), "{metadata}");
        }
    }

    #[test]
    fn only_two_deaths_on_an_intent_convict() {
        let unclean = (0..9).fold(Mark::default(), |mark, _| mark.restarted());
        assert!(unclean.calls_for_care() && !unclean.convicts());
        let once = Mark { intent: true, ..unclean }.restarted();
        assert!(!once.restarted().convicts());
        assert!(Mark { intent: true, ..once }.restarted().convicts());
    }
}
