//! A record that a later release wrote.

/// Enough of an unknown word to recognize it.
const SHOWN_BYTES: usize = 40;

/// A record in a version of the format, or with an action, that this release does not know.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record has {header}={value:?}, which this release of klamm does not know; upgrade klamm")]
pub struct Unreadable {
    header: &'static str,
    value: String,
}

impl Unreadable {
    pub(super) fn new(header: &'static str, value: &[u8]) -> Self {
        Self { header, value: String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]).into_owned() }
    }
}
