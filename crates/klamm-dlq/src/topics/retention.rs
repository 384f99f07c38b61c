//! How long each of a group's topics keeps its records, and which of them klamm trims.

use std::time::Duration;

use super::shape::{Role, Shape};

pub(super) type Configs = Vec<(String, String)>;

pub(super) const HOUR_MS: i64 = 3_600_000;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;
pub(super) const FOREVER: &str = "-1";

/// How long records stay that nothing needs any more.
pub(crate) const TRIM_AFTER_MS: i64 = 30 * DAY_MS;

/// With the value [`TRIM_AFTER_MS`], this marks a topic that klamm may trim. One that somebody else made to keep all
/// must not be trimmed, and Kafka heeds this property only on compacted topics.
const TRIM_MARK: &str = "delete.retention.ms";

/// What release 1 gave a DLQ, and a parked topic beyond its delay.
const FIRST_RETENTION_MS: i64 = 30 * DAY_MS;

/// Kafka's default, for a topic whose properties cannot be read.
const DEFAULT_SEGMENT_MS: i64 = 7 * DAY_MS;

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The properties that make a topic keep records this long, where for ever is the greatest number.
pub(super) fn configs(retention_ms: i64) -> Configs {
    match retention_ms {
        i64::MAX => vec![("retention.ms".into(), FOREVER.into()), (TRIM_MARK.into(), TRIM_AFTER_MS.to_string())],
        millis => vec![("retention.ms".into(), millis.to_string())],
    }
}

impl Shape {
    /// `retention.ms`, where for ever is the greatest number.
    pub(super) fn retention(&self) -> Option<i64> {
        self.number("retention.ms").map(|ms| if ms < 0 { i64::MAX } else { ms })
    }

    /// Whether klamm removes what is closed and old.
    pub fn is_trimmed(&self) -> bool {
        self.number(TRIM_MARK) == Some(TRIM_AFTER_MS)
    }

    /// The same DLQ, keeping letters at least as long as `role` asks. Its ledger has to fit that.
    pub(super) fn as_asked(&self, role: Role) -> Self {
        let mut asked = self.clone();
        asked.configs.extend(configs(role.retention(None).max(self.retention().unwrap_or(0))));
        asked
    }

    /// The longest that a record can stay: Kafka deletes a segment once its newest record is old enough.
    fn lifetime(&self) -> i64 {
        self.retention().unwrap_or(i64::MAX).saturating_add(self.number("segment.ms").unwrap_or(DEFAULT_SEGMENT_MS))
    }
}

impl Role {
    /// The retention that a new topic gets.
    pub(super) fn retention(self, dlq: Option<&Shape>) -> i64 {
        match (self, dlq) {
            (Self::Dlq(Some(expiry)), _) => millis(expiry),
            (Self::Ledger, Some(dlq)) => dlq.lifetime().saturating_add(DAY_MS),
            _ => i64::MAX,
        }
    }

    /// The least retention that draws no warning.
    pub(super) fn least_retention(self, dlq: Option<&Shape>) -> i64 {
        match (self, dlq) {
            (Self::Ledger, Some(dlq)) => dlq.lifetime().saturating_add(1),
            _ => self.retention(dlq),
        }
    }

    /// Whether klamm chose this topic's retention, and would now choose another. An operator's choice stands.
    pub(super) fn is_outdated(self, topic: &Shape) -> bool {
        let has = |name: &str, value: &str| topic.configs.get(name).is_some_and(|found| found == value);
        let is_klamms = match self {
            Self::Dlq(_) => {
                topic.retention() == Some(FIRST_RETENTION_MS)
                    || (topic.is_trimmed() && topic.retention() == Some(i64::MAX))
            }
            Self::Parked(delay) => topic.retention() == Some(millis(delay).saturating_add(FIRST_RETENTION_MS)),
            Self::Ledger | Self::Deferred => false,
        };
        is_klamms
            && has("cleanup.policy", "delete")
            && has("compression.type", "producer")
            && has("retention.bytes", FOREVER)
            && topic.retention() != Some(self.retention(None))
    }
}
