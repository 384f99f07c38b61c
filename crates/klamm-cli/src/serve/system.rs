//! The time, and random ids.

use anyhow::{Context, Result};

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// 128 bits that nobody can guess.
pub fn random_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("the system gives no random bytes")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
