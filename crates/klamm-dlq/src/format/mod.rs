//! The stored format, version 1: a record's own key, value and headers, plus headers whose names start with `dlq.`.
//!
//! Records in this format outlive the release that wrote them, so nothing here may change its meaning.

mod builder;
mod envelope;
mod follower;
mod id;
mod mask;
mod stamp;
#[cfg(test)]
mod tests;
mod text;
mod unreadable;
mod words;

use klamm_client::batch::{HeaderBuf, Headers};

pub use self::builder::{Cause, RecordBuilder};
pub use self::envelope::Envelope;
pub use self::follower::{Follower, Unblock};
pub use self::id::{LetterId, Origin};
pub use self::mask::mask_urls;
pub(crate) use self::stamp::Stamp;
pub use self::unreadable::Unreadable;
pub use self::words::{Action, Reason};

/// The names of the headers.
pub(crate) mod name {
    pub const VERSION: &str = "dlq.version";
    pub const TOPIC: &str = "dlq.original.topic";
    pub const TOPIC_ID: &str = "dlq.original.topic.id";
    pub const PARTITION: &str = "dlq.original.partition";
    pub const OFFSET: &str = "dlq.original.offset";
    pub const ORIGINAL_TIMESTAMP: &str = "dlq.original.timestamp";
    pub const TIMESTAMP_TYPE: &str = "dlq.original.timestamp.type";
    pub const GROUP: &str = "dlq.group";
    pub const RETRY_TOPIC: &str = "dlq.retry.topic";
    pub const RETRY_TOPIC_ID: &str = "dlq.retry.topic.id";
    pub const REASON: &str = "dlq.reason";
    pub const ERROR: &str = "dlq.error";
    pub const ERROR_TYPE: &str = "dlq.error.type";
    pub const TRACE: &str = "dlq.error.trace";
    pub const SCHEMA_ID: &str = "dlq.schema.id";
    pub const TIMESTAMP: &str = "dlq.timestamp";
    pub const FIRST_FAILURE: &str = "dlq.first.failure";
    pub const ATTEMPTS: &str = "dlq.attempts";
    pub const REDRIVES: &str = "dlq.redrives";
    pub const ACTION: &str = "dlq.action";
    pub const DUE: &str = "dlq.due";
    pub const PREVIOUS: &str = "dlq.previous";
    pub const OPERATOR: &str = "dlq.operator";
    pub const NOTE: &str = "dlq.note";
    pub const EDITED: &str = "dlq.edited";
    pub const PARKED: &str = "dlq.parked";
    pub const BLOCK: &str = "dlq.block";
    pub const UNBLOCK: &str = "dlq.unblock";
    pub const TRIMMED: &str = "dlq.trimmed";
    pub const SENT_TO: &str = "dlq.sent.to";
    pub const SENT_REPAIRED: &str = "dlq.sent.repaired";
}

/// The most bytes of each header that holds free text. With two topic names and the fixed-size headers, they keep what
/// the format adds to a record under 4 KiB.
pub(crate) mod limit {
    pub const GROUP: usize = 512;
    pub const ERROR: usize = 1024;
    pub const ERROR_TYPE: usize = 256;
    pub const CAUSE: usize = 256;
    pub const CAUSES: usize = 3;
    pub const SCHEMA_ID: usize = 64;
    pub const OPERATOR: usize = 256;
    pub const NOTE: usize = 1024;
}

/// Kafka's limit on a topic's name.
pub(crate) const MAX_NAME_BYTES: usize = 249;

/// The most that the format adds to a record.
pub(crate) const ADDED_BYTES: usize = 4096;

const VERSION: &str = "1";
const PREFIX: &[u8] = b"dlq.";
const ESCAPE: &[u8] = b"dlq.escaped.";

/// Kafka's own names for the two kinds of timestamp.
const CREATE_TIME: &str = "CreateTime";
const APPEND_TIME: &str = "LogAppendTime";

/// Replaces the contents of `into` with the headers that a stored record had at first.
pub fn original_headers(stored: Headers<'_>, into: &mut HeaderBuf) {
    into.clear();
    for (name, value) in stored {
        match name.strip_prefix(ESCAPE) {
            Some(original) => into.push(original, value),
            None if name.starts_with(PREFIX) => {}
            None => into.push(name, value),
        }
    }
}

/// Appends a record's own headers, renaming those that could be taken for the format's.
fn escape(original: Headers<'_>, into: &mut HeaderBuf, scratch: &mut Vec<u8>) {
    if !original.iter().any(|(name, _)| name.starts_with(PREFIX)) {
        return into.extend(original);
    }
    for (name, value) in original {
        scratch.clear();
        if name.starts_with(PREFIX) {
            scratch.extend(ESCAPE);
        }
        scratch.extend(name);
        into.push(&*scratch, value);
    }
}
