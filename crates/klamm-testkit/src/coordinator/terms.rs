//! The types and conversions that both group protocols and the offsets share.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

/// Gives a topic's id and partition count. It is called under the coordinator's lock.
pub(crate) type Topics = Arc<dyn Fn(&str) -> Option<(Uuid, i32)> + Send + Sync>;

pub(crate) type Outcome<T = ()> = Result<T, ResponseError>;

pub(super) type Instance = Option<StrBytes>;

pub(super) fn code(outcome: Outcome) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

pub(super) fn millis(millis: i32) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
