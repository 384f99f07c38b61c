//! Which letters a person means. The command and the console choose them alike, and say the same of what they chose.

mod blocked;
mod json;
mod review;
mod wanted;

pub use self::blocked::{block_detail, blocked_in_all, followers, keys, shown_key};
pub use self::review::{OPEN_STATES, Review, UNPROTECTED, cautions, expired, next_page, time_doubts, uncertain};
pub use self::wanted::{Pair, Place, Wanted, has_plain_key};
