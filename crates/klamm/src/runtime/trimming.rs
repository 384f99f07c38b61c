//! Has one member of the group trim a source's dead-letter topics.

use std::sync::Arc;
use std::time::Duration;

use klamm_dlq::{Ledgers, Topics};
use tokio::time::sleep;

use crate::observe::Monitor;

const INTERVAL: Duration = Duration::from_secs(3600);

/// It never returns.
pub(super) async fn keep_trimming(monitor: Arc<Monitor>, ledgers: Ledgers, topics: Topics) {
    if topics.all().next().is_none() {
        return std::future::pending().await;
    }
    loop {
        monitor.until_in_charge(topics.source()).await;
        if let Err(error) = ledgers.trim(&topics).await {
            tracing::warn!(group = monitor.group, dlq = topics.dlq(), %error, "could not trim old, closed dead letters, which takes the Delete right");
        }
        sleep(INTERVAL).await;
    }
}
