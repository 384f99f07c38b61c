//! The names of stores and their changelogs.

/// What the names of klamm's own stores start with.
pub const OWN_PREFIX: &str = "klamm-";

/// Each commit names every store, in at most 4 KiB.
const MAX_NAME_BYTES: usize = 48;

/// The compacted topic that holds a store.
pub fn changelog_name(topic: &str, group: &str, store: &str) -> String {
    format!("{topic}.{group}.{store}.changelog")
}

/// A changelog's `{topic}.{group}`, and its store.
pub(super) fn split_name(changelog: &str) -> Option<(&str, &str)> {
    changelog.strip_suffix(".changelog")?.rsplit_once('.').filter(|(_, store)| check_store_name(store).is_ok())
}

/// With a dot, the changelogs of two groups could have one name.
pub fn check_store_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => Err(format!("{name:?} cannot name a store: use 1 to {MAX_NAME_BYTES} letters, digits, '-' and '_'")),
    }
}
