//! Finds an operator's requests, in the ledger, to dead-letter a record that a feed is held on.

use std::time::Duration;

use klamm_client::batch::RawBatch;
use klamm_client::fetch::Event;
use klamm_client::partition::{Position, TopicPartition};
use klamm_dlq::Envelope;
use tokio::time::sleep;
use uuid::Uuid;

use super::context::Log;
use super::feed::Feed;
use crate::assignment::{Assigned, Role};
use crate::holds::ON_RECORD;

/// A hold shorter than this is over before an operator could act on it.
const WATCH_AFTER: Duration = Duration::from_secs(2);

/// Reads the feed's ledger partition whenever the feed is held on a record. That partition's own feed may be behind, or in
/// another process.
pub(super) async fn watch_ledger(feed: &Feed<'_>) {
    let own = feed.view.assigned();
    let logs = &feed.context.logs;
    let Some(retry) = feed.view.source.topics.retry().filter(|_| own.role == Role::Source) else { return };
    let mut read = (Uuid::nil(), Position::at(0));
    loop {
        feed.holds.until_lasting(ON_RECORD, WATCH_AFTER).await;
        let Some(topic) = logs.topic(retry).filter(|topic| !topic.partitions.is_empty()) else {
            sleep(WATCH_AFTER).await;
            continue;
        };
        if read.0 != topic.id {
            read = (topic.id, Position::at(0));
        }
        let partition = TopicPartition::new(retry, own.partition.partition % topic.partitions.len() as i32);
        let log = logs.open(&Assigned { partition, topic_id: topic.id, role: Role::Retry, ..own.clone() }, read.1);
        tokio::select! {
            biased;
            () = feed.holds.until_none(ON_RECORD) => {}
            () = follow(feed, log, &mut read.1) => {}
        }
    }
}

async fn follow(feed: &Feed<'_>, mut log: Box<dyn Log>, position: &mut Position) {
    loop {
        match log.next().await {
            Event::Batch(batch) => {
                note(feed, &batch);
                *position = Position::at(batch.next_offset());
                tokio::task::yield_now().await;
            }
            Event::Recreated => return,
            _ => {}
        }
    }
}

/// What cannot be read here is left to the partition's own feed, which holds on it.
fn note(feed: &Feed<'_>, batch: &RawBatch) {
    let Assigned { partition, topic_id, .. } = feed.view.assigned();
    let Ok(batch) = batch.open(feed.context.budget.batch_limit()) else { return };
    for envelope in batch.records().map_while(Result::ok).filter_map(|record| Envelope::read(record.headers).ok()) {
        if let Some(origin) = &envelope.origin
            && envelope.skips(&partition.topic, *topic_id, partition.partition, origin.offset)
            && envelope.group.as_ref().is_none_or(|group| *group == feed.context.spec.source.group)
        {
            let operator = envelope.operator.as_deref().unwrap_or("an operator");
            let note = envelope.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            feed.view.skip(origin.offset, format!("skipped by {operator}{note}"));
        }
    }
}
