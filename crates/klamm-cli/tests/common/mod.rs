//! What the command's tests and benchmarks share. Each helper panics when it fails.

// Each target uses a part.
#![allow(dead_code, unused_imports)]

mod desk;
mod kills;
mod shell;
mod totals;

pub use self::desk::{Desk, places};
pub use self::kills::{Fate, redrive_with_kills};
pub use self::shell::{Ran, Running, Shell, column, peak_mib};
pub use self::totals::{with_blocked_keys, with_totals};

/// How many letters a benchmark uses: `KLAMM_LETTERS`, or else its own number.
pub fn letters(default: i64) -> i64 {
    std::env::var("KLAMM_LETTERS").map_or(default, |count| count.parse().expect("KLAMM_LETTERS is a number"))
}
