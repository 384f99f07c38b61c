//! What a pipeline's stores keep in Kafka: their changelogs, and their words in the group's commits.

mod block;
mod format;
mod names;
mod notes;
mod read;
mod reset;
mod topics;

pub use self::block::{BLOCKED, Block, BlockCause, Blocker, IDS_PER_MS, KEYLESS, deferred_name};
pub use self::format::{Form, Kind, Marks, SourceMark, Times, short_id, split_window_key, window_suffix};
pub use self::names::{OWN_PREFIX, changelog_name, check_store_name};
pub use self::notes::{StoreNote, WITH_STATE, state_words};
pub use self::read::{Changelog, StoredValue};
pub use self::topics::{Layout, check_policy, first_source, reset_command, survey};
