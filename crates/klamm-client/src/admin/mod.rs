//! Topics and offsets. Each call tries again, for a bounded time, after errors that pass.

mod access;
mod offsets;
mod producers;
mod topics;

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, sleep};

pub use self::access::{Access, Allowed, group_access, require, topic_access};
pub use self::offsets::{At, delete_records, list_offsets, list_ranges};
pub use self::producers::{OpenTransaction, open_transactions};
pub use self::topics::{NewTopic, add_partitions, alter_topic, create_topic, delete_topic, topic_config};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Result};

/// Long enough for an election, and short enough for a start to fail within 15 s.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// News of a new topic usually reaches all brokers within a few of the first pauses.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// Repeats `attempt` while its error passes and `time` lasts.
pub(crate) async fn retry<T, F>(cluster: &Cluster, time: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + time;
    let mut failures = 0;
    loop {
        failures += 1;
        let pause = BACKOFF.after(failures);
        match attempt().await {
            Err(error) if error.is_retriable() && Instant::now() + pause < deadline => {
                tracing::debug!(%error, "trying again");
                sleep(cluster.env().jitter(pause)).await;
            }
            result => return result,
        }
    }
}

/// As [`Error::check`], with the broker's own explanation.
fn check(code: i16, message: Option<&StrBytes>, doing: impl Display) -> Result<()> {
    Error::check(code, doing).map_err(|error| error.quoting(message.map(StrBytes::as_str)))
}

/// The one result in the answer to a request about one thing.
fn only<T>(results: &[T], doing: impl Display) -> Result<&T> {
    let missing = || Error::new(crate::error::ErrorKind::Protocol, format_args!("could not {doing}: empty answer"));
    results.first().ok_or_else(missing)
}

/// How long a broker may work on a request: a little less than we wait, so that its own verdict arrives.
fn broker_timeout_ms(cluster: &Cluster) -> i32 {
    (cluster.settings().request_timeout.as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
}
