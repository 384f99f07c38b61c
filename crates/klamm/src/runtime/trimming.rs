//! Has one member of the group trim a source's dead-letter topics.

use std::sync::Arc;
use std::time::Duration;

use klamm_client::partition::TopicPartition;
use klamm_dlq::{Ledgers, Topics};
use tokio::time::sleep;

use super::Board;

const INTERVAL: Duration = Duration::from_secs(3600);
/// How often a member looks whether the job has become its own.
const TURN_CHECK: Duration = Duration::from_secs(2);

/// It never returns.
pub(super) async fn keep_trimming(board: Arc<Board>, ledgers: Ledgers, topics: Topics) {
    if topics.all().next().is_none() {
        return std::future::pending().await;
    }
    let first = TopicPartition::new(topics.source(), 0);
    loop {
        while !board.state().lanes.contains_key(&first) {
            sleep(TURN_CHECK).await;
        }
        if let Err(error) = ledgers.trim(&topics).await {
            let (group, dlq) = (&board.group, topics.dlq());
            tracing::warn!(group, dlq, %error, "could not trim old, closed dead letters, which takes the Delete right");
        }
        sleep(INTERVAL).await;
    }
}
