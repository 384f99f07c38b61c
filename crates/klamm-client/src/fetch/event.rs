//! What a feed delivers.

use crate::batch::RawBatch;
use crate::error::Error;
use crate::partition::Position;

/// What a feed delivers, in the order of the log.
#[derive(Clone, Debug)]
pub enum Event {
    /// Records. The batch may begin before the feed's position, and the reader skips those records.
    Batch(RawBatch),
    /// There is nothing to read before this position: only markers, aborted records and empty batches.
    Advanced(Position),
    /// These offsets were deleted before they were read. The feed goes on at `to`.
    Lost {
        /// The first offset lost.
        from: i64,
        /// The first offset kept.
        to: i64,
    },
    /// The log no longer holds what was read from this position on. The feed goes on from there.
    Truncated(Position),
    /// The topic's name now belongs to another topic. The feed delivers nothing more.
    Recreated,
    /// The partition cannot be fetched, for a reason that a person should see. The feed keeps trying.
    Fault(Error),
    /// The fault is over.
    Healed,
}
