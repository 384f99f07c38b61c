//! What the command and the console say of blocked keys.

use klamm_dlq::keys::{BlockedKey, BlockedKeys};
use klamm_dlq::stores::KEYLESS;

use crate::payload::text_or_hex;
use crate::term::{age, count};

const HEX_BYTES: usize = 200;

pub fn followers(number: u64) -> String {
    format!("{} follower{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn keys(number: usize) -> String {
    format!("{} key{}", count(number as u64), if number == 1 { "" } else { "s" })
}

/// One sentence, unless no key is blocked.
pub fn blocked_in_all(blocked: &BlockedKeys) -> Option<String> {
    let oldest = age(blocked.keys.first()?.block.since());
    Some(format!(
        "Blocked: {} of {}, with {}; the oldest for {oldest}.",
        keys(blocked.keys.len()),
        blocked.group,
        followers(blocked.followers())
    ))
}

pub fn shown_key(key: &BlockedKey) -> String {
    if key.key.starts_with(KEYLESS) { "(none)".into() } else { text_or_hex(Some(&key.key), HEX_BYTES) }
}

/// What a key waits for.
pub fn block_detail(BlockedKey { partition, block, .. }: &BlockedKey) -> String {
    match (&block.blocker, &block.tenant) {
        (Some(blocker), _) => format!("{}[{partition}]@{}: {}", blocker.topic, blocker.offset, block.detail),
        (None, Some(tenant)) => format!("tenant {tenant}: {}", block.detail),
        (None, None) => block.detail.to_string(),
    }
}
